"""Which models read packed batches. The mark is on the model, since `Model(config)` shares its config."""

from torch import nn

_MARK = "_trainbook_packed"


def mark_packed(model: nn.Module) -> None:
    setattr(model, _MARK, True)


def is_packed(model: nn.Module) -> bool:
    """Whether this transformers model went through `accept_packed` or `accept_packed_t5`.

    A deep copy of such a model counts, since it has the hooks too. A reloaded one does not.
    """
    return _MARK in vars(model)

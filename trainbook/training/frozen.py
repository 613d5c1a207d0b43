"""A model of which most is frozen, as under LoRA. `build_model` can make that part, so it is never copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainbook.run.saving.weights import copy_weights


class FrozenPart:
    """It is empty unless most of the weights are frozen, so any other model's checkpoint is the whole model."""

    def __init__(self, model: nn.Module, is_sharded: bool = False) -> None:
        frozen = sum(weight.numel() for weight in model.parameters() if not weight.requires_grad)
        is_left_out = frozen > sum(weight.numel() for weight in model.parameters()) / 2 and not is_sharded
        named = model.named_parameters(remove_duplicate=False)  # a tied weight has several names
        self.names = {name for name, weight in named if is_left_out and not weight.requires_grad}
        self._as_built = {name: _checksum(model.get_parameter(name)) for name in self.names}

    def unchanged(self, model: nn.Module) -> set[str]:
        """A notebook may move a frozen weight by itself, as in a running average. Then it must be saved."""
        return {name for name in self.names if _checksum(model.get_parameter(name)) == self._as_built[name]}

    def copy_the_rest(self, model: nn.Module) -> dict[str, Tensor]:
        return copy_weights(model, without=self.unchanged(model))

    @contextmanager
    def not_missed(self, model: nn.Module) -> Iterator[None]:
        """Let `load_state_dict` take weights that lack this part, or that have a tied weight under one name."""
        expected = self.names | set(getattr(model, "all_tied_weights_keys", ()))

        def excuse(module: nn.Module, report: Any) -> None:
            report.missing_keys[:] = [name for name in report.missing_keys if name not in expected]

        with model.register_load_state_dict_post_hook(excuse):
            yield


def _checksum(weight: Tensor) -> int:
    """Its bits, added up as whole numbers, which give the same sum in any order and so on any device."""
    whole = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[weight.element_size()]
    return int(weight.detach().view(whole).sum(dtype=whole))

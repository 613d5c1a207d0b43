"""Which tokens of a packed row will be read, and a last layer that finishes no others.

A model gets every token unless it is known to read fewer, and that is known of stock code alone.
"""

import inspect
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.models.bert import modeling_bert as bert
from transformers.models.distilbert import modeling_distilbert as distilbert
from transformers.models.roberta import modeling_roberta as roberta

from trainbook.packing.attention import Blocks
from trainbook.workers.hardware import send

_TARGET_STEP = 16
# Per model whose `forward` is known: its part, if any, that is handed all the tokens.
_HEADS: dict[Any, str | None] = {
    bert.BertForSequenceClassification: None,
    roberta.RobertaForSequenceClassification: "classifier",
    distilbert.DistilBertForSequenceClassification: None,
    bert.BertForPreTraining: "cls",
    bert.BertForMaskedLM: "cls",
}
# Code is known by where it was written, since torch.compile runs a copy of it.
_source = attrgetter("co_filename", "co_firstlineno")
_HEAD_BY_SOURCE = {_source(inspect.unwrap(model.forward).__code__): head for model, head in _HEADS.items()}
_STOCK_PARTS = (
    bert.BertPooler,
    bert.BertPreTrainingHeads,
    bert.BertOnlyMLMHead,
    roberta.RobertaPooler,
    roberta.RobertaClassificationHead,
)


class Reading(NamedTuple):
    """How one call's row will be read. It travels with the call, for checkpointing reruns layers long after."""

    lengths: list[int]
    starts: Tensor
    predict_at: Tensor | None
    places: Tensor | None  # all that the last layer finishes: starts, targets and filler. None is every token.
    caller: nn.Module | None  # the model whose stock `forward` made the call
    head: str | None  # as in `_HEADS`


def is_stock(part: nn.Module) -> bool:
    return any(getattr(part.forward, "__func__", None) is kind.forward for kind in _STOCK_PARTS)


def _stock_caller(encoder: nn.Module) -> tuple[nn.Module | None, str | None]:
    """Only the stack can tell: no hook sees `super().forward(...)`, and Trainer swaps `forward` for a wrapper."""
    frame = inspect.currentframe()
    while frame is not None:
        if (source := _source(frame.f_code)) in _HEAD_BY_SOURCE and frame.f_locals["self"].base_model is encoder:
            return frame.f_locals["self"], _HEAD_BY_SOURCE[source]
        frame = frame.f_back
    return None, None


class LastLayer:
    """Finishes only a reading's `places`. They leave as (places, 1, width): a batch of one-token examples."""

    places: Tensor | None = None

    def __init__(self, layer: Any, after_mixing: str) -> None:
        layer.attention.register_forward_pre_hook(self._ask_for_fewer, with_kwargs=True)
        layer.get_submodule(after_mixing).register_forward_pre_hook(self._select)

    def plan(self, encoder: Any, last: Any, kwargs: dict[str, Any], with_filler: bool) -> Reading:
        """`last` is the encoder's last layer by now, and `kwargs` are those of its call."""
        caller, head = _stock_caller(encoder)
        tokens = kwargs["blocks"].keys
        starts = send(torch.from_numpy(tokens.starts), kwargs["blocks"].device)
        predict_at = kwargs.pop("predict_at", starts[:0] if head == "cls" else None)
        reading = Reading(tokens.counts.tolist(), starts, predict_at, None, caller, head)
        wants_states = kwargs.get("output_hidden_states")
        if caller is None or (encoder.config.output_hidden_states if wants_states is None else wants_states):
            return reading
        parts = getattr(encoder, "pooler", None), getattr(caller, head) if head else None
        is_still_last = self._ask_for_fewer in last.attention._forward_pre_hooks.values()
        if not (is_still_last and all(part is None or is_stock(part) for part in parts)):
            return reading
        targets = predict_at if head == "cls" and predict_at is not None else starts[:0]
        filler = starts.new_zeros(-len(targets) % _TARGET_STEP if with_filler else 0)
        return reading._replace(places=torch.cat([starts, targets, filler]))

    def _ask_for_fewer(self, attention: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The other tokens need not attend either. On a GPU, the host would have to wait to learn which."""
        self.places = kwargs["reading"].places if "reading" in kwargs else None
        if self.places is not None and self.places.is_cpu and (blocks := kwargs["blocks"]).form == "grouped":
            kwargs["blocks"] = Blocks(
                blocks.keys.only(self.places.numpy()), blocks.keys, blocks.form, blocks.device
            )

    def _select(self, module: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self.places is None:
            return states
        return tuple(state.index_select(1, self.places).transpose(0, 1) for state in states)

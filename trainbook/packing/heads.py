"""Hand a pooler or a head its share of a packed row, which it would take for one long example.

The hooks act only on the very tensors noted here, so on any other input a part behaves as it always did.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from trainbook.packing.reading import Reading, is_stock

# For each tensor, while it lives: a row's Reading; the examples after a first; how many targets are no filler.
_READINGS, _OTHERS, _TARGETS = WeakIdKeyDictionary(), WeakIdKeyDictionary(), WeakIdKeyDictionary()
_WORD_HEADS = ("cls.predictions", "lm_head", "vocab_transform")


def prepare_heads(model: nn.Module) -> None:
    """For any `forward` that hands the row to a stock head, or to a word head along with `predict_at`."""
    for name, part in model.named_modules():
        if name in _WORD_HEADS:
            _hook(part, _take_targets, _drop_filler)
        elif name == "classifier" and is_stock(part):
            _hook(part, _take_examples, _add_other_examples)


def prepare_pooler(encoder: nn.Module) -> None:
    """A part may have been replaced at any time, so it is hooked at the call."""
    if (pooler := getattr(encoder, "pooler", None)) is not None:
        _hook(pooler, _take_examples, _add_other_examples)


def after_layers(stack: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
    if reading := kwargs.get("reading"):
        if reading.places is None:
            output.last_hidden_state = output.last_hidden_state[:, : sum(reading.lengths)]
        elif output.last_hidden_state.shape[:2] != (len(reading.places), 1):
            raise ValueError("The last layer's hooks did not run. Packed batches do not work under torch.compile.")
        _READINGS[output.last_hidden_state] = reading


def after_encoder(encoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    if not (reading := kwargs.get("reading")):
        return output
    if states := output.hidden_states:
        output.hidden_states = tuple(each if each is None else each[:, : sum(reading.lengths)] for each in states)
    if reading.caller is not None:  # which shows `last_hidden_state` to nobody but its head
        output.last_hidden_state = _for_stock_forward(output.last_hidden_state, reading)
    return output.to_tuple() if kwargs["as_tuple"] else output


def _for_stock_forward(row: Tensor, reading: Any) -> Tensor:
    if reading.head == "classifier":
        _hook(reading.caller.classifier, _take_examples, _add_other_examples)
        return row
    if reading.head is None:
        return _first_tokens(row, reading)
    if reading.places is None:
        return row[0, reading.predict_at]
    _hook(reading.caller.cls.predictions, _take_targets, _drop_filler)
    targets = row[len(reading.lengths) :].squeeze(1)
    _TARGETS[targets] = len(reading.predict_at)
    return targets


def _hook(part: nn.Module, before: Callable[..., Any], after: Callable[..., Any]) -> None:
    if before not in part._forward_pre_hooks.values():
        part.register_forward_pre_hook(before, prepend=True)
        part.register_forward_hook(after)


def _first_tokens(row: Tensor, reading: Reading) -> Tensor:
    """As (examples, 1, width)."""
    return row[0, reading.starts, None] if reading.places is None else row[: len(reading.lengths)]


def _take_examples(part: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if not args or not (reading := _READINGS.get(args[0])):
        return args
    if is_stock(part):
        return (_first_tokens(args[0], reading),)
    first, *others = args[0].split(reading.lengths, dim=1)
    _OTHERS[first] = others
    return (first,)


def _add_other_examples(part: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
    """There is no telling what a replaced part reads, so it is run on each example alone."""
    if not args or not (others := _OTHERS.pop(args[0], None)):
        return output
    if not isinstance(output, Tensor) or output.shape[:1] != (1,):
        raise ValueError(f"To read packed batches, {type(part).__name__} must return a row for each example.")
    outputs = [output, *map(part, others)]
    pairs = zip([args[0], *others], outputs, strict=True)
    keeps_tokens = all(given.shape[:-1] == made.shape[:-1] for given, made in pairs)  # as nn.Identity does
    return torch.cat(outputs, dim=1 if keeps_tokens else 0)


def _take_targets(head: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if not args or not (reading := _READINGS.get(args[0])) or reading.predict_at is None:
        return args
    return (args[0][0, reading.predict_at], *args[1:])


def _drop_filler(head: nn.Module, args: tuple[Any, ...], logits: Any) -> Any:
    return logits[: _TARGETS[args[0]]] if args and args[0] in _TARGETS else logits

"""Teach a stock T5 to read packed batches, and to compute only the blocks that their masks would let through.

Hooks and a registered attention function do it, so the class, the weights and what is saved stay stock.
"""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainbook.packing.attention import Form, Segments, attend, attend_in_grid, default_form
from trainbook.packing.dropout import use_cheap_dropout
from trainbook.packing.filler import add_filler, drop_filler, needs_filler

T5_FAMILIES = ("t5", "mt5")
_ATTENTION_NAME = "trainbook_packed_t5"
_INPUT_STEP, _TARGET_STEP = 64, 16


@dataclass(frozen=True)
class _Blocks:
    """The nth segment of `queries` attends to the nth of `keys`."""

    queries: Segments
    keys: Segments
    form: Form


def accept_packed_t5(model: PreTrainedModel, form: Form | None = None) -> None:
    """Let a T5 take the output of `pack`, with `decoder_input_ids` packed likewise.

    `target_lengths` has a list for each input: the lengths of its targets, which all read that one encoding.
    `form` is as in `accept_packed`. Padded batches and `generate` still work.
    """
    if model.config.model_type not in T5_FAMILIES:
        raise ValueError(f"Cannot pack for {model.config.model_type}, which is no T5.")
    encoder, decoder = model.get_encoder(), model.get_decoder()
    for part in (model, encoder, decoder):  # each has a config of its own
        part.set_attn_implementation(_ATTENTION_NAME)
    model.register_forward_pre_hook(partial(_describe_blocks, form=form), with_kwargs=True)
    decoder.register_forward_hook(drop_filler, with_kwargs=True)
    first_layers = [(encoder, "0.SelfAttention"), (decoder, "0.SelfAttention"), (decoder, "1.EncDecAttention")]
    for stack, name in first_layers:
        stack.get_submodule(f"block.0.layer.{name}").register_forward_pre_hook(_bias_by_block, with_kwargs=True)
    use_cheap_dropout(model)


def _describe_blocks(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], form: Form | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if "lengths" not in kwargs:
        return args, kwargs
    device, target_lengths = kwargs["input_ids"].device, kwargs.pop("target_lengths")
    form = form or default_form(device)
    lengths = kwargs.pop("lengths")
    if needs_filler(device):
        lengths = [*lengths, add_filler(kwargs, ["input_ids"], _INPUT_STEP)]
        kwargs["filler"] = add_filler(kwargs, ["decoder_input_ids"], _TARGET_STEP)
        target_lengths = [*target_lengths, [kwargs["filler"]]]
    inputs, targets = Segments(lengths, device), Segments(list(chain(*target_lengths)), device)
    blocks = {
        "encoder": _Blocks(inputs, inputs, form),
        "decoder": _Blocks(targets, targets, "batched"),  # targets are too short to be worth a call each
        "cross": _Blocks(Segments(list(map(sum, target_lengths)), device), inputs, form),
    }
    # A 4-D mask is passed on unread. Without one, transformers would build a tokens x tokens mask.
    unread = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device)
    masks = {"attention_mask": unread, "decoder_attention_mask": unread}
    return args, kwargs | masks | {"blocks": blocks, "use_cache": False}


def _kind(attention: Any) -> str:
    return "decoder" if attention.is_causal else "cross" if attention.is_decoder else "encoder"


def _bias_by_block(
    attention: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The first layer makes the position bias for all the others, and would make it for the whole row."""
    if "blocks" not in kwargs:
        return args, kwargs
    blocks = kwargs["blocks"][_kind(attention)]
    lengths, longest = blocks.keys.lengths, max(blocks.keys.lengths)
    table = attention.compute_bias(longest, longest) if attention.has_relative_attention_bias else None
    if blocks.form == "per_segment":
        bias: Any = [None if table is None else table[0, :, :length, :length] for length in lengths]
    elif table is None:
        bias = blocks.keys.grid_mask
    else:
        allowed = blocks.keys.grid_mask.expand(-1, -1, longest, -1)
        bias = table.masked_fill(~(allowed.tril() if attention.is_causal else allowed), -torch.inf).contiguous()
    return args, kwargs | {"position_bias": bias}


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if "blocks" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    blocks, options = kwargs["blocks"][_kind(module)], (kwargs["dropout"], kwargs["scaling"])
    if query.device.type != "cpu":
        return _attend(query, key, value, blocks, kwargs["position_bias"], *options), None
    with torch.autocast("cpu", enabled=False):  # in bf16 each new length would compile kernels
        output = _attend(query.float(), key.float(), value.float(), blocks, kwargs["position_bias"], *options)
    return output.to(value.dtype), None


def _attend(
    query: Tensor, key: Tensor, value: Tensor, blocks: _Blocks, bias: Any, dropout: float, scale: float
) -> Tensor:
    if blocks.form != "per_segment":  # the variable-length kernel takes no position bias
        return attend_in_grid(query, key, value, blocks.queries, blocks.keys, bias, dropout, scale)

    def by_segment(part: Tensor, segments: Segments) -> list[Tensor]:
        return [piece.transpose(0, 1) for piece in part.squeeze(0).transpose(0, 1).split(segments.lengths)]

    parts = by_segment(query, blocks.queries), by_segment(key, blocks.keys), by_segment(value, blocks.keys)
    outputs = [attend(q, k, v, dropout, scale, own) for q, k, v, own in zip(*parts, bias, strict=True)]
    return torch.cat([output.transpose(0, 1) for output in outputs])[None]


AttentionInterface.register(_ATTENTION_NAME, _attention)
AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)

"""Teach a stock T5 to read packed batches, and to compute only the blocks that their masks would let through.

Hooks and a registered attention function do it, so the class, the weights and what is saved stay stock.
"""

from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainbook.packing.attention import Blocks, Form, default_form
from trainbook.packing.dropout import use_cheap_dropout
from trainbook.packing.filler import add_filler, drop_filler, needs_filler
from trainbook.packing.grids import Tokens
from trainbook.packing.mark import is_packed, mark_packed

T5_FAMILIES = ("t5", "mt5")
_ATTENTION_NAME = "trainbook_packed_t5"
_INPUT_STEP, _TARGET_STEP = 64, 16


def accept_packed_t5(model: PreTrainedModel, form: Form | None = None) -> None:
    """Let a T5 take the output of `pack`, with `decoder_input_ids` packed likewise.

    `target_lengths` has a list for each input: the lengths of its targets, which all read that one encoding.
    `form` is as in `accept_packed`. Padded batches and `generate` still work. A second call changes nothing.
    """
    if model.config.model_type not in T5_FAMILIES:
        raise ValueError(f"Cannot pack for {model.config.model_type}, which is no T5.")
    encoder, decoder = model.get_encoder(), model.get_decoder()
    for part in (model, encoder, decoder):  # each has a config of its own
        part.set_attn_implementation(_ATTENTION_NAME)
    if is_packed(model):
        return
    mark_packed(model)
    model.register_forward_pre_hook(partial(_describe_blocks, form=form), with_kwargs=True)
    decoder.register_forward_hook(drop_filler, with_kwargs=True)
    first_layers = [(encoder, "0.SelfAttention"), (decoder, "0.SelfAttention"), (decoder, "1.EncDecAttention")]
    for stack, name in first_layers:
        stack.get_submodule(f"block.0.layer.{name}").register_forward_pre_hook(_bias_by_block, with_kwargs=True)
    use_cheap_dropout(model)


def _describe_blocks(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], form: Form | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if "lengths" not in kwargs:
        return args, kwargs
    device, target_lengths = kwargs["input_ids"].device, kwargs.pop("target_lengths")
    form = form or default_form(device)
    input_filler = kwargs["filler"] = 0
    if needs_filler(device):
        input_filler = add_filler(kwargs, ["input_ids"], _INPUT_STEP)
        kwargs["filler"] = add_filler(kwargs, ["decoder_input_ids"], _TARGET_STEP)
    inputs = Tokens.from_lengths(kwargs.pop("lengths"), input_filler)
    targets = Tokens.from_lengths(list(chain(*target_lengths)), kwargs["filler"])
    targets_by_input = Tokens.from_lengths(list(map(sum, target_lengths)), kwargs["filler"])
    blocks = {
        "encoder": Blocks(inputs, inputs, form, device),
        "decoder": Blocks(targets, targets, form, device),
        "cross": Blocks(targets_by_input, inputs, form, device),
    }
    if device.type == "cpu" and model.lm_head.weight is model.shared.weight:
        # The output layer gives this table a whole gradient. Adding a few rows to it is cheaper than two more.
        for prefix in ("", "decoder_"):
            kwargs[f"{prefix}inputs_embeds"] = embedding(
                kwargs.pop(f"{prefix}input_ids"), model.shared.weight, sparse=True
            )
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
    blocks, biases = kwargs["blocks"][_kind(attention)], []
    if attention.has_relative_attention_bias:
        biases = blocks.with_positions(attention.compute_bias(blocks.widest, blocks.widest), attention.is_causal)
    return args, kwargs | {"position_bias": biases}


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if "blocks" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    options = kwargs["dropout"], kwargs["scaling"], kwargs["position_bias"]
    return kwargs["blocks"][_kind(module)].attend(query, key, value, *options), None


AttentionInterface.register(_ATTENTION_NAME, _attention)
AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)

"""Teach a stock BERT, RoBERTa or DistilBERT to read packed batches.

Hooks and a registered attention function do it, so the class, the weights and what is saved stay stock.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    BertForMaskedLM,
    BertForPreTraining,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainbook.packing.attention import FORMS, Form, Segments, default_form
from trainbook.packing.dropout import use_cheap_dropout
from trainbook.packing.filler import add_filler, drop_filler, needs_filler

Sequences = Sequence[Sequence[int] | NDArray[np.integer]]
_ATTENTION_NAME = "trainbook_packed"
_LENGTH_STEP = 128
# Per family: its list of layers, and a layer's first module after which tokens no longer mix.
_FAMILIES = {
    "bert": ("encoder.layer", "attention.output"),
    "roberta": ("encoder.layer", "attention.output"),
    "distilbert": ("transformer.layer", "sa_layer_norm"),
}


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in _FAMILIES and not getattr(config, "is_decoder", False)


def pack(sequences: Sequences, token_types: Sequences | None = None) -> dict[str, Any]:
    """Lay token ids end to end, as the inputs of a model that went through `accept_packed`.

    `token_types` tells a BERT which text of a pair each token is from.
    """
    rows = {"input_ids": sequences} | ({} if token_types is None else {"token_type_ids": token_types})
    inputs = {name: torch.from_numpy(np.concatenate(parts, dtype=np.int64))[None] for name, parts in rows.items()}
    return inputs | {"lengths": [len(sequence) for sequence in sequences]}


def accept_packed(model: PreTrainedModel, form: Form | None = None) -> None:
    """Let a sequence classifier, a question answerer or a BERT with pretraining heads take the output of `pack`.

    The last also takes `predict_at`, places in the packed row, and gives word logits for those alone.
    `form` picks the attention: by default `per_segment` on a CPU and `batched` anywhere else.
    Padded batches still work.
    """
    if not can_pack(model.config):
        raise ValueError(f"Cannot pack for {model.config.model_type}: ask can_pack first.")
    layers, after_mixing = _FAMILIES[model.config.model_type]
    model.set_attn_implementation(_ATTENTION_NAME)
    has_word_head = isinstance(model, BertForMaskedLM | BertForPreTraining)
    describe = partial(_describe_segments, form=form, may_fill=not has_word_head)  # its rows never recur
    model.base_model.register_forward_pre_hook(describe, with_kwargs=True)
    use_cheap_dropout(model)
    if hasattr(model, "qa_outputs"):  # this head reads every token, and its logits stay in the packed row
        model.base_model.register_forward_hook(drop_filler, with_kwargs=True)
        return
    *_, last_layer = model.base_model.get_submodule(layers).children()
    read_tokens = _ReadTokensOnly()
    model.base_model.register_forward_pre_hook(read_tokens.note_batch, with_kwargs=True)
    last_layer.get_submodule(after_mixing).register_forward_pre_hook(read_tokens.select)
    if isinstance(model, BertForMaskedLM | BertForPreTraining):
        model.cls.predictions.register_forward_pre_hook(read_tokens.for_word_head)
        if model.bert.pooler is not None:
            model.bert.pooler.register_forward_pre_hook(read_tokens.for_pooler)


def _describe_segments(
    encoder: PreTrainedModel, args: tuple[Any, ...], kwargs: dict[str, Any], form: Form | None, may_fill: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if "lengths" not in kwargs:
        return args, kwargs
    kwargs["input_ids"] = args[0] if args else kwargs["input_ids"]
    device, lengths = kwargs["input_ids"].device, kwargs.pop("lengths")
    if may_fill and needs_filler(device):
        step = min(_LENGTH_STEP, encoder.config.max_position_embeddings // 2)  # filler needs positions too
        kwargs["filler"] = add_filler(kwargs, ["input_ids", "token_type_ids"], step)
        lengths = [*lengths, kwargs["filler"]]
    segments = Segments(lengths, device)
    # RoBERTa counts positions from just after its padding id.
    offset = encoder.config.pad_token_id + 1 if encoder.config.model_type == "roberta" else 0
    return args[1:], kwargs | {
        "position_ids": (segments.positions + offset)[None],
        # A 4-D mask is passed on unread. Without one, transformers would build a tokens x tokens mask.
        "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),
        "segments": segments,
        "attention_form": form or default_form(device),
    }


class _ReadTokensOnly:
    """The heads read each example's first token and those at `predict_at`, so the last layer finishes no others.

    They leave as (tokens, 1, width): to a stock head, an ordinary batch of one-token examples.
    """

    places: Tensor | None = None
    examples = 0

    def note_batch(self, encoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.places = None
        if "segments" in kwargs:
            starts = kwargs["segments"].starts[: -1 if "filler" in kwargs else None]
            self.places, self.examples = torch.cat([starts, kwargs.pop("predict_at", starts[:0])]), len(starts)

    def select(self, module: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self.places is None:
            return states
        return tuple(state.index_select(1, self.places).transpose(0, 1) for state in states)

    def for_pooler(self, module: nn.Module, states: tuple[Tensor]) -> tuple[Tensor]:
        return states if self.places is None else (states[0][: self.examples],)

    def for_word_head(self, module: nn.Module, states: tuple[Tensor]) -> tuple[Tensor]:
        return states if self.places is None else (states[0][self.examples :].squeeze(1),)


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if "segments" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    attend = FORMS[kwargs["attention_form"]]
    return attend(query, key, value, kwargs["segments"], kwargs["dropout"], kwargs["scaling"]), None


AttentionInterface.register(_ATTENTION_NAME, _attention)
AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)

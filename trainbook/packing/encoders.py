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

from trainbook.hardware import send
from trainbook.packing.attention import Blocks, Form, default_form
from trainbook.packing.dropout import use_cheap_dropout
from trainbook.packing.filler import add_filler, drop_filler, needs_filler
from trainbook.packing.grids import Tokens

Sequences = Sequence[Sequence[int] | NDArray[np.integer]]
_ATTENTION_NAME = "trainbook_packed"
_LENGTH_STEP, _TARGET_STEP = 64, 16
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
    `form` picks the attention: by default `grouped` on a CPU and `batched` anywhere else.
    Padded batches still work.
    """
    if not can_pack(model.config):
        raise ValueError(f"Cannot pack for {model.config.model_type}: ask can_pack first.")
    layers, after_mixing = _FAMILIES[model.config.model_type]
    model.set_attn_implementation(_ATTENTION_NAME)
    model.base_model.register_forward_pre_hook(partial(_describe_blocks, form=form), with_kwargs=True)
    use_cheap_dropout(model)
    if hasattr(model, "qa_outputs"):  # this head reads every token, and its logits stay in the packed row
        model.base_model.register_forward_hook(drop_filler, with_kwargs=True)
        return
    *_, last_layer = model.base_model.get_submodule(layers).children()
    read_tokens = _ReadTokensOnly()
    model.base_model.register_forward_pre_hook(read_tokens.note_batch, with_kwargs=True)
    last_layer.register_forward_pre_hook(read_tokens.ask_for_fewer, with_kwargs=True)
    last_layer.get_submodule(after_mixing).register_forward_pre_hook(read_tokens.select)
    if isinstance(model, BertForMaskedLM | BertForPreTraining):
        model.cls.predictions.register_forward_pre_hook(read_tokens.for_word_head)
        model.cls.predictions.register_forward_hook(read_tokens.drop_filler)
        if model.bert.pooler is not None:
            model.bert.pooler.register_forward_pre_hook(read_tokens.for_pooler)


def _describe_blocks(
    encoder: PreTrainedModel, args: tuple[Any, ...], kwargs: dict[str, Any], form: Form | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if "lengths" not in kwargs:
        return args, kwargs
    kwargs["input_ids"] = args[0] if args else kwargs["input_ids"]
    device = kwargs["input_ids"].device
    filler = add_filler(kwargs, ["input_ids", "token_type_ids"], _LENGTH_STEP) if needs_filler(device) else 0
    tokens = Tokens.from_lengths(kwargs.pop("lengths"), filler)
    # RoBERTa counts positions from just after its padding id.
    offset = encoder.config.pad_token_id + 1 if encoder.config.model_type == "roberta" else 0
    return args[1:], kwargs | {
        "position_ids": send(torch.from_numpy(np.pad(tokens.positions, (0, filler)) + offset), device)[None],
        # A 4-D mask is passed on unread. Without one, transformers would build a tokens x tokens mask.
        "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),
        "blocks": Blocks(tokens, tokens, form or default_form(device), device),
        "filler": filler,
    }


class _ReadTokensOnly:
    """The heads read each example's first token and those at `predict_at`, so the last layer finishes no others.

    They leave as (tokens, 1, width): to a stock head, an ordinary batch of one-token examples.
    """

    places: Tensor | None = None
    examples = targets = 0

    def note_batch(self, encoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.places = None
        if "blocks" in kwargs:
            device = kwargs["blocks"].device
            starts = send(torch.from_numpy(kwargs["blocks"].keys.starts), device)
            targets = kwargs.pop("predict_at", starts[:0])
            self.examples, self.targets = len(starts), len(targets)
            filler = starts.new_zeros(-len(targets) % _TARGET_STEP if needs_filler(device) else 0)
            self.places = torch.cat([starts, targets, filler])

    def ask_for_fewer(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The other tokens need not attend either. On a GPU, the host would have to wait to learn which."""
        if self.places is not None and self.places.is_cpu and (blocks := kwargs["blocks"]).form == "grouped":
            kwargs["blocks"] = Blocks(
                blocks.keys.only(self.places.numpy()), blocks.keys, blocks.form, blocks.device
            )

    def select(self, module: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self.places is None:
            return states
        return tuple(state.index_select(1, self.places).transpose(0, 1) for state in states)

    def for_pooler(self, module: nn.Module, states: tuple[Tensor]) -> tuple[Tensor]:
        return states if self.places is None else (states[0][: self.examples],)

    def for_word_head(self, module: nn.Module, states: tuple[Tensor]) -> tuple[Tensor]:
        return states if self.places is None else (states[0][self.examples :].squeeze(1),)

    def drop_filler(self, module: nn.Module, states: tuple[Tensor], logits: Tensor) -> Tensor:
        return logits if self.places is None else logits[: self.targets]


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if "blocks" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    return kwargs["blocks"].attend(query, key, value, kwargs["dropout"], kwargs["scaling"]), None


AttentionInterface.register(_ATTENTION_NAME, _attention)
AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)

"""How a model turns texts into vectors, in sentence-transformers' terms, and many texts' vectors at once."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from trainbook.errors import TrainbookError
from trainbook.inference import map_by_length
from trainbook.packing import is_packed, pack
from trainbook.pretrained import load_config, load_json, load_tokenizer
from trainbook.workers.hardware import mixed_precision, send

Tokens = NDArray[np.int32]
Vectors = NDArray[np.float32]
_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32_768}
_TEXTS_AT_ONCE = 20_000
_POOLINGS = {"mean": "pooling_mode_mean_tokens", "cls": "pooling_mode_cls_token"}
_MODULES = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}


@dataclass(frozen=True)
class TextFormat:
    """What a model needs besides its weights. `pooling` is mean or cls, and a prompt goes before each text."""

    tokenizer: Any
    pooling: str
    prompts: dict[str, str]  # for a query, and for a passage
    width: int

    def tokenize(self, texts: Iterable[str], kind: str) -> list[Tokens]:
        """`kind` is query or passage. Only the start of a long text is read."""
        most = 20 * self.tokenizer.model_max_length  # characters; far more than can fit
        prompted = [self.prompts[kind] + text[:most] for text in texts]
        return [np.array(ids, np.int32) for ids in self.tokenizer(prompted, truncation=True)["input_ids"]]

    def save_pretrained(self, folder: Path) -> None:
        """The files from which `SentenceTransformer` builds the same model."""
        modules = [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (path, kind) in enumerate(_MODULES.items())
        ]
        pooling = {key: name == self.pooling for name, key in _POOLINGS.items()}
        prompts = self.prompts | {"document": self.prompts["passage"]}
        files = {
            "modules.json": modules,
            "1_Pooling/config.json": {"word_embedding_dimension": self.width, **pooling},
            "sentence_bert_config.json": {
                "max_seq_length": self.tokenizer.model_max_length,
                "do_lower_case": False,
            },
            "config_sentence_transformers.json": {"prompts": prompts, "similarity_fn_name": "cosine"},
        }
        self.tokenizer.save_pretrained(folder)
        (folder / "1_Pooling").mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def load_text_format(
    model: str, max_length: int, query_prompt: str | None = None, passage_prompt: str | None = None
) -> TextFormat:
    """The model's own pooling and prompts, unless prompts are given. A plain encoder gets mean pooling."""
    tokenizer = load_tokenizer(model, length=max_length)
    paths = {each["type"].rpartition(".")[2]: each["path"] for each in load_json(model, "modules.json") or []}
    given = load_json(model, f"{paths['Pooling']}/config.json") if "Pooling" in paths else {"pooling_mode": "mean"}
    chosen = [key for key, value in given.items() if key.startswith("pooling_mode_") and value]
    modes = [name for name, key in _POOLINGS.items() if [key] == chosen or given.get("pooling_mode") == name]
    if not modes or not given.get("include_prompt", True) or paths.keys() - set(_MODULES.values()):
        raise TrainbookError(f"model {model} does more than pool by the mean or the first token. Choose another.")

    own = (load_json(model, "config_sentence_transformers.json") or {}).get("prompts") or {}
    if not any(own.values()) and re.search(r"(^|[/-])e5-(small|base|large)(-v2)?$", model.rstrip("/")):
        own = {"query": "query: ", "passage": "passage: "}  # E5 needs these, and its files do not say so
    prompts = {
        "query": own.get("query", "") if query_prompt is None else query_prompt,
        "passage": own.get("document") or own.get("passage", "") if passage_prompt is None else passage_prompt,
    }
    return TextFormat(tokenizer, modes[0], prompts, load_config(model).hidden_size)


def token_vectors(encoder: Any, texts: Sequence[Tokens]) -> list[Tensor]:
    """For each text, its tokens' vectors as (tokens, width). A packed model computes no padding."""
    device, lengths = next(encoder.parameters()).device, [len(text) for text in texts]
    if is_packed(getattr(encoder, "module", encoder)):
        row = encoder(input_ids=send(pack(texts)["input_ids"], device), lengths=lengths).last_hidden_state[0]
        return list(_at_least_fp32(row).split(lengths))
    padding = encoder.config.pad_token_id or 0
    ids = pad_sequence([torch.from_numpy(text).long() for text in texts], batch_first=True, padding_value=padding)
    is_real = torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]
    rows = encoder(input_ids=send(ids, device), attention_mask=send(is_real.long(), device)).last_hidden_state
    return [row[:length] for row, length in zip(_at_least_fp32(rows), lengths, strict=True)]


def pooled(encoder: Any, texts: Sequence[Tokens], pooling: str) -> Tensor:
    """(texts, width), each of length 1, as `SentenceTransformer` gives them."""
    vectors = [each[0] if pooling == "cls" else each.mean(dim=0) for each in token_vectors(encoder, texts)]
    return normalize(torch.stack(vectors), dim=1)


@dataclass(frozen=True)
class Embedder:
    """Many texts' vectors, in batches of bounded size that the workers share. All of them must call it."""

    text_format: TextFormat
    precision: str = "fp32"

    def __call__(self, encoder: Any, texts: Iterable[str], kind: str) -> Vectors:
        parts, remaining = [np.zeros((0, self.text_format.width), np.float32)], iter(texts)
        while some := list(islice(remaining, _TEXTS_AT_ONCE)):
            parts.append(self._of_tokens(encoder, self.text_format.tokenize(some, kind)))
        return np.concatenate(parts)

    def _of_tokens(self, encoder: Any, texts: list[Tokens]) -> Vectors:
        def embed(encoder: Any, some: list[Tokens]) -> Vectors:
            return pooled(encoder, some, self.text_format.pooling).float().cpu().numpy()

        device = next(encoder.parameters()).device
        at_once = _TOKENS_AT_ONCE.get(device.type, 2048)
        with mixed_precision(device, self.precision):
            return np.stack(map_by_length(encoder, texts, list(map(len, texts)), at_once, embed))


def _at_least_fp32(vectors: Tensor) -> Tensor:
    return vectors.to(torch.promote_types(vectors.dtype, torch.float32))

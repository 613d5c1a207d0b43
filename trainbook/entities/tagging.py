"""A tagger on many texts at once, and what it is saved with."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainbook.batches import Row
from trainbook.entities import decoding
from trainbook.entities.decoding import Entity, Window, cut_into_windows, decode, is_within_word
from trainbook.errors import TrainbookError
from trainbook.inference import map_by_length
from trainbook.pretrained import load_tokenizer
from trainbook.workers.hardware import to_device

_TOKENS_AT_ONCE, _TEXTS_AT_ONCE = 2048, 2000
_MOST_SHARE_WITHIN_WORDS = 0.02
_MOST_TYPES = 500


def load_tagger_tokenizer(model: str, max_length: int) -> Any:
    """Its `model_max_length` is the length of a window, and is saved with it."""
    tokenizer = load_tokenizer(model, length=max_length)
    if not tokenizer.is_fast:
        raise TrainbookError(f"The tokenizer of {model} does not say where its tokens lie. Choose another model.")
    return tokenizer


def types_in(rows: Iterable[Row]) -> list[str]:
    types = sorted({span["type"] for row in rows for span in row["spans"]})
    if len(types) > _MOST_TYPES:
        raise TrainbookError(
            f"The spans have {len(types):,} types, such as {types[0]!r:.40}, and {_MOST_TYPES} is the limit. "
            "Give each span the kind of thing that it is, and not its own name."
        )
    return types


def are_whole_words(rows: Iterable[Row]) -> bool:
    """Whether nearly all the entities start and end at a word's edge. In Korean or Arabic many do not."""
    inside = [
        is_within_word(row["text"], span["start"]) or is_within_word(row["text"], span["end"])
        for row in rows
        for span in row["spans"]
    ]
    return sum(inside) <= _MOST_SHARE_WITHIN_WORDS * len(inside)


def tag_texts(model: Any, tokenizer: Any, texts: Iterable[str]) -> list[list[Entity]]:
    """What `find_entities` gives for each text, but in batches, and shared among the workers."""
    found, remaining = list[list[Entity]](), iter(texts)
    while some := list(islice(remaining, _TEXTS_AT_ONCE)):
        cut = [cut_into_windows(tokenizer, text) for text in some]
        logits = iter(_logits_of(model, tokenizer, [window for _, windows in cut for window in windows]))
        for text, (offsets, windows) in zip(some, cut, strict=True):
            own = list(islice(logits, len(windows)))
            found.append(decode(text, offsets, np.concatenate(own), model.config) if own else [])
    return found


def _logits_of(model: Any, tokenizer: Any, windows: Sequence[Window]) -> list[NDArray[np.float32]]:
    """Of each window's own tokens."""

    def own_logits(model: Any, some: list[Window]) -> list[NDArray[np.float32]]:
        rows = {"input_ids": [window.input_ids for window in some]}
        batch = to_device(dict(tokenizer.pad(rows, padding_side="right", return_tensors="pt")), device)
        logits = model(**batch).logits.float().cpu().numpy()
        return [row[window.own] for row, window in zip(logits, some, strict=True)]

    device, lengths = next(model.parameters()).device, [len(window.input_ids) for window in windows]
    return map_by_length(model, windows, lengths, _TOKENS_AT_ONCE, own_logits)


@dataclass(frozen=True)
class WithDecoding:
    """For `Run.finish`: saves the tokenizer, and `decoding.py` beside it."""

    tokenizer: Any

    def save_pretrained(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        shutil.copyfile(decoding.__file__, folder / "decoding.py")

"""A tagger on many texts at once, and what it is saved with."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainbook import workers
from trainbook.batches import Batch, Row
from trainbook.entities import decoding
from trainbook.entities.decoding import Entity, Window, cut_into_windows, decode, is_within_word
from trainbook.errors import TrainbookError
from trainbook.inference import map_batches
from trainbook.pretrained import load_tokenizer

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
            found.append(decode(text, offsets, torch.cat(own), model.config) if own else [])
    return found


def _logits_of(model: Any, tokenizer: Any, windows: Sequence[Window]) -> list[Tensor]:
    """Of each window's own tokens. Windows of like length go together, whatever the number of workers."""
    groups: list[list[int]] = []
    for place in sorted(range(len(windows)), key=lambda place: -len(windows[place].input_ids)):
        if not groups or len(groups[-1]) >= _TOKENS_AT_ONCE // len(windows[groups[-1][0]].input_ids):
            groups.append([])
        groups[-1].append(place)

    def collate(one_group: list[list[int]]) -> Batch:
        rows = {"input_ids": [windows[place].input_ids for place in one_group[0]]}
        return dict(tokenizer.pad(rows, padding_side="right", return_tensors="pt"))

    def logits_of(model: Any, batch: Batch) -> Any:
        return model(**batch).logits.float().cpu().numpy()

    batches = map_batches(model, groups, collate, workers.count(), logits_of) if groups else []
    by_place = {place: row for pair in zip(groups, batches, strict=True) for place, row in zip(*pair, strict=True)}
    return [torch.from_numpy(by_place[place][window.own]) for place, window in enumerate(windows)]


@dataclass(frozen=True)
class WithDecoding:
    """For `Run.finish`: saves the tokenizer, and `decoding.py` beside it."""

    tokenizer: Any

    def save_pretrained(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        shutil.copyfile(decoding.__file__, folder / "decoding.py")

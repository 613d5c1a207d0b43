"""A split's tokens cut into examples. Every token is in exactly one, and none crosses a document's end."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.pretraining.settings import PretrainingSettings
from trainbook.pretraining.tokens import DOCUMENT, LINE, SENTENCE, WORD, Tokens, mapped
from trainbook.storage.cache import cached_folder

_CHUNK_TOKENS = 500_000
_STAND_INS_TRIED = 8


@dataclass
class Window:
    ids: NDArray[np.int64]
    starts: NDArray[np.uint8]
    document: int

    @cached_property
    def cut_level(self) -> int:
        return min(int(self.starts[1:].max(initial=0)), SENTENCE)

    @cached_property
    def cuts(self) -> NDArray[np.intp]:
        """Where it can be cut in two: between sentences, or if it has only one, between words."""
        return np.flatnonzero(self.starts[1:] >= self.cut_level) + 1


@dataclass
class Windows:
    """A sequence of `Window`s of at most `room` tokens each, whose bounds are mapped from `folder`."""

    tokens: Tokens
    room: int
    folder: Path

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        return mapped(self.folder / "bounds", np.int64)

    @cached_property
    def _documents(self) -> NDArray[np.int64]:
        return mapped(self.folder / "documents", np.int64)

    @property
    def document_count(self) -> int:
        return int(self._documents[-1]) + 1

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, index: int) -> Window:
        document, span = self._documents.item(index), slice(*self._bounds[index : index + 2].tolist())
        return Window(self.tokens.ids[span].astype(np.int64), self.tokens.starts[span], document)

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self.tokens, self.room, self.folder)

    def from_another_document(self, window: Window, cut: int, random: np.random.Generator) -> NDArray[np.int64]:
        """Text to put in the place of `window.ids[cut:]`.

        Of a few drawn at random, it is the closest in length and in how it starts, so that neither gives it away.
        """
        first, end = np.searchsorted(self._documents, [window.document, window.document + 1]).tolist()
        wanted, room, choices = len(window.ids) - cut, self.room - cut, []
        for drawn in random.integers(len(self) - (end - first), size=_STAND_INS_TRIED).tolist():
            other = self[drawn if drawn < first else drawn + end - first]
            sizes = len(other.ids) - other.cuts if len(other.cuts) else np.ones(1, np.intp)
            size = sizes[np.argmin(abs(sizes - wanted) + self.room * (sizes > room))]
            flaws = (other.cut_level != window.cut_level, size > room, abs(size - wanted))
            choices.append((flaws, other.ids[-size:][:room]))
        return min(choices, key=lambda choice: choice[0])[1]


def cut_windows(tokens: Tokens, length: int, settings: PretrainingSettings) -> Windows:
    """As many whole sentences as fit in `length` beside the special tokens, of one document or of one line.

    A sentence that is too long is cut between words.
    """
    room, limit = length - (3 if settings.has_pairs else 2), LINE if settings.line_by_line else DOCUMENT
    key = [tokens.stem.parent.name, tokens.stem.name, room, limit]
    windows = Windows(
        tokens, room, cached_folder("windows-1", key, lambda draft: _write(tokens, room, limit, draft))
    )
    if settings.objective == "mlm+nsp" and windows.document_count < 2:
        raise TrainbookError(
            f"objective mlm+nsp draws its wrong sentences from another document, and the {tokens.stem.name} text "
            "has only one. Give more documents, with a blank line between them, or use mlm+sop or mlm."
        )
    return windows


def _write(tokens: Tokens, room: int, limit: int, folder: Path) -> None:
    offset, documents, total = 0, 0, len(tokens.starts)
    with (folder / "bounds").open("wb") as bounds_file, (folder / "documents").open("wb") as documents_file:
        while offset < total:
            size = min(_CHUNK_TOKENS, total - offset)
            starts = np.append(tokens.starts[offset : offset + size + room], DOCUMENT)
            ends, place, places = _window_ends(starts, room, limit), 0, []
            while place < size:
                places.append(place)
                place = ends.item(place)
            numbers = documents + np.cumsum(starts[places] == DOCUMENT, dtype=np.int64)
            bounds_file.write((np.array(places, np.int64) + offset).tobytes())
            documents_file.write((numbers - 1).tobytes())
            offset, documents = offset + place, int(numbers[-1])
        bounds_file.write(np.int64(total).tobytes())


def _window_ends(starts: NDArray[np.integer], room: int, limit: int) -> NDArray[np.intp]:
    """For each place but the last, where a window that starts there would end."""
    places = np.arange(len(starts))
    ends = farthest = np.minimum(places[:-1] + room, places[-1])
    for level in (WORD, SENTENCE):
        latest = np.maximum.accumulate(np.where(starts >= level, places, 0))[farthest]
        ends = np.where(latest > places[:-1], latest, ends)
    next_limit = np.minimum.accumulate(np.where(starts >= limit, places, places[-1])[::-1])[::-1][1:]
    return np.minimum(ends, next_limit)

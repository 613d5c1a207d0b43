"""Move the tokens of a packed row into grids, where each example has a line of its own, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainbook.workers.hardware import send

Integers = NDArray[np.int64]


class Tokens(NamedTuple):
    """Some tokens of a row of `row_length`: their `places` in rising order, and the `counts` of each example."""

    places: Integers
    counts: Integers
    row_length: int

    @classmethod
    def from_lengths(cls, lengths: Sequence[int], filler: int = 0) -> "Tokens":
        return cls(np.arange(sum(lengths)), np.array(lengths), sum(lengths) + filler)

    @property
    def starts(self) -> Integers:
        return self.counts.cumsum() - self.counts

    @property
    def positions(self) -> Integers:
        """Each token's rank within its own example."""
        return np.arange(len(self.places)) - self.starts.repeat(self.counts)

    def only(self, places: Integers) -> "Tokens":
        places = np.unique(places)
        return Tokens(places, np.diff(places.searchsorted(self.counts.cumsum()), prepend=0), self.row_length)


class Grids:
    """A grid for each group of examples, of the given width. Slots that no token fills hold zeros."""

    def __init__(self, tokens: Tokens, groups: list[Integers], widths: list[int], device: torch.device) -> None:
        self.shapes = [(len(group), width) for group, width in zip(groups, widths, strict=True)]
        line_widths = np.repeat(widths, list(map(len, groups)))
        line_starts = np.empty_like(tokens.counts)
        line_starts[np.concatenate(groups)] = line_widths.cumsum() - line_widths
        slots = line_starts.repeat(tokens.counts) + tokens.positions
        self._to_grids = _Route(tokens.places, slots, line_widths.sum(), device)
        self._to_row = _Route(slots, tokens.places, tokens.row_length, device)

    def spread(self, row: Tensor) -> list[Tensor]:
        """(1, heads, tokens, head size) becomes an (examples, heads, width, head size) for each grid."""
        slots = _Move.apply(row.squeeze(0).transpose(0, 1), self._to_grids, self._to_row)
        parts = slots.split([count * width for count, width in self.shapes]) if len(self.shapes) > 1 else [slots]
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self.shapes, strict=True)]

    def collect(self, grids: list[Tensor]) -> Tensor:
        """The way back, to (1, tokens, heads, head size)."""
        parts = [grid.transpose(1, 2).flatten(0, 1) for grid in grids]
        return _Move.apply(torch.cat(parts) if len(parts) > 1 else parts[0], self._to_row, self._to_grids)[None]


class _Route:
    def __init__(self, sources: Integers, destinations: Integers, size: int, device: torch.device) -> None:
        index = np.full(size, -1)
        index[destinations] = sources
        self._index = send(torch.from_numpy(index.clip(0)), device)
        self._empty = send(torch.from_numpy(np.flatnonzero(index < 0)), device)

    def __call__(self, tokens: Tensor) -> Tensor:
        moved = tokens.contiguous().index_select(0, self._index)
        return moved.index_fill_(0, self._empty, 0) if len(self._empty) else moved


class _Move(torch.autograd.Function):
    """No token goes to two places, so gradients just travel back. Autograd would add them up, far more slowly."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, there: _Route, back: _Route) -> Tensor:
        context.back = back
        return there(tokens)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.back(*gradients), None, None

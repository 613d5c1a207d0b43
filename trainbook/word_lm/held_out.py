"""Validation and test text for data that has none, cut from the training text."""

from collections.abc import Sequence

import numpy as np

from trainbook.errors import TrainbookError
from trainbook.readers.held_out_text import FEWEST_BLOCKS, HELD_OUT_SHARE, MOST_BLOCKS, HoldOut
from trainbook.word_lm.vocabulary import END_ID, Ids

FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 250_000
_BLOCK_TOKENS = 400


def choose_cuts(data: str, ids: Ids, splits: int, hold_out: HoldOut) -> list[int]:
    """The start and the end of each block. The blocks go to each of that many held-out `splits` in turn."""
    size = min(int(len(ids) * HELD_OUT_SHARE), MOST_HELD_OUT)
    if size < FEWEST_HELD_OUT:
        raise TrainbookError(
            f"data {data} is too short to split: it has {len(ids):,} tokens, and needs "
            f"{FEWEST_HELD_OUT / HELD_OUT_SHARE:,.0f}. Give more text."
        )
    return _at_the_end(ids, splits, size) if hold_out == "end" else _throughout(ids, splits, size)


def cut_splits(ids: Ids, cuts: Sequence[int], names: Sequence[str]) -> dict[str, Ids]:
    """The held-out splits of these `names`, and what is left as `train`."""
    pieces = np.split(ids, cuts)
    held_out = {name: np.concatenate(pieces[1::2][turn :: len(names)]) for turn, name in enumerate(names)}
    return held_out | {"train": np.concatenate(pieces[::2])}


def _at_the_end(ids: Ids, splits: int, size: int) -> list[int]:
    cuts: list[int] = []
    end = len(ids)
    for _ in range(splits):
        start = end - size
        line_ends = np.flatnonzero(ids[start - size // 2 : start] == END_ID)
        start += line_ends[-1] + 1 - size // 2 if len(line_ends) else 0
        cuts, end = [start, end, *cuts], start
    return cuts


def _throughout(ids: Ids, splits: int, size: int) -> list[int]:
    per_split = min(max(size // _BLOCK_TOKENS, FEWEST_BLOCKS), MOST_BLOCKS)
    blocks, length, cuts = per_split * splits, size // per_split, []
    for number in range(1, blocks + 1):
        start = _nearest_line_start(ids, number * len(ids) // (blocks + 1) - length // 2, reach=length // 2)
        cuts += [start, _nearest_line_start(ids, start + length, reach=length // 2)]
    return cuts


def _nearest_line_start(ids: Ids, place: int, reach: int) -> int:
    """`place` itself, if no line starts within `reach` of it."""
    starts = place - reach + np.flatnonzero(ids[place - reach - 1 : place + reach] == END_ID)
    return min(starts.tolist(), key=lambda start: abs(start - place), default=place)

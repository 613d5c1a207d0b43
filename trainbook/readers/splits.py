"""Seeded splits and subsets of a table with a `label` column. Its `key` column is equal for copies."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.progress import say

MOST_HELD_OUT = 5_000
Tell = Callable[[str], None]


def complete_splits(
    data: str, given: dict[str, pd.DataFrame], key: str, share: float, most: int | str, seed: int, tell: Tell = say
) -> dict[str, pd.DataFrame]:
    """Train, validation and test. Each that is missing is a `share` of train, of at most `most` rows."""
    splits = use_validation_as_test(given, tell)
    size = min(math.ceil(len(splits["train"]) * share), MOST_HELD_OUT)
    size = min(size, most) if isinstance(most, int) else size
    for name in ("test", "validation"):
        if name not in splits:
            splits["train"], splits[name] = hold_out(splits["train"], size, seed, key)
            if splits[name].empty:
                raise TrainbookError(
                    f"{data} has too few different {key}s to spare a {name} split. Give at least three per class."
                )
    return splits


def use_validation_as_test(given: dict[str, pd.DataFrame], tell: Tell = say) -> dict[str, pd.DataFrame]:
    """The splits that have rows. Many data sets keep their test labels secret, and are compared on validation."""
    splits = {name: table for name, table in given.items() if len(table)}
    if "validation" in splits and "test" not in splits:
        tell("There are no labelled test rows, so the validation split is the test split.")
        splits["test"] = splits.pop("validation")
    return splits


def hold_out(table: pd.DataFrame, size: int, seed: int, key: str = "text") -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rest, and about `size` rows in the classes' proportions.

    Copies stay on one side, and every class keeps a row in the rest.
    """
    ids = pd.Series(pd.factorize(table[key])[0], index=table.index)
    distinct = _interleave_classes(table[~ids.duplicated()], seed)
    spare = distinct[distinct["label"].duplicated(keep="last")]
    chosen = spare.index[: max(round(size * len(distinct) / len(table)), 1)]
    is_held_out = ids.isin(ids[chosen])
    return table[~is_held_out], table[is_held_out]


def subset(table: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """At most `size` rows in the classes' proportions, and not the first rows of a sorted file."""
    return table if len(table) <= size else _interleave_classes(table, seed)[:size].sort_index()


def _interleave_classes(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A shuffle whose every prefix is stratified: each class is spread evenly along it."""
    shuffled = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    by_class = shuffled.groupby("label")["label"]
    place = (by_class.cumcount() + 0.5) / by_class.transform("size")
    return shuffled.iloc[np.argsort(place.to_numpy(), kind="stable")]

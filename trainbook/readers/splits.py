"""Seeded splits and subsets of a table with a `label` column. Its `key` column is equal for copies."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.history import History
from trainbook.progress import say
from trainbook.readers.split_names import SPLITS

MOST_HELD_OUT = 5_000
Tell = Callable[[str], None]


def complete_splits(
    data: str, given: dict[str, pd.DataFrame], key: str, share: float, most: int | str, seed: int, tell: Tell = say
) -> dict[str, pd.DataFrame]:
    """Train, validation and test. Each that is missing is a `share` of train, of at most `most` rows.

    The column `was_in` has the split that a row was in for the model that this run starts from, or is empty.
    Such a row stays there, and only the others are shared out.
    """
    splits = use_validation_as_test(given, tell)
    size = min(math.ceil(len(splits["train"]) * share), MOST_HELD_OUT)
    size = min(size, most) if isinstance(most, int) else size
    most_new = max((splits["train"]["was_in"] == "").sum() // 3, 1)
    for name in ("test", "validation"):
        if name not in splits:
            rest = splits["train"]
            is_held_out, new = rest["was_in"] == name, rest[rest["was_in"] == ""]
            if (wanted := min(size - is_held_out.sum(), most_new)) > 0 and len(new):
                is_held_out |= rest.index.isin(hold_out(new, wanted, seed, key)[1].index)
            splits["train"], splits[name] = rest[~is_held_out], rest[is_held_out]
            if splits[name].empty and len(new) < len(rest):
                raise all_trained_on(data, name)
            if splits[name].empty:
                raise TrainbookError(
                    f"{data} has too few different {key}s to spare a {name} split. Give at least three per class."
                )
    return splits


def find_copies(
    data: str, splits: dict[str, pd.DataFrame], key: str, earlier: History, tell: Tell = say
) -> tuple[dict[str, NDArray[np.bool_]], History]:
    """Which held-out rows are trained on, here or by an earlier run, and this run's history. `key` has hashes."""
    history = earlier.with_splits(*(splits[name][key] for name in SPLITS))
    copies = {name: history.includes(splits[name][key]) for name in SPLITS[1:]}
    for name, is_copy in copies.items():
        if is_copy.all():
            raise all_trained_on(data, name)
        if is_copy.any():
            tell(f"Rows left out of {name}, since the model trains or has trained on them: {is_copy.sum():,}.")
    return copies | {"train": np.zeros(len(splits["train"]), bool)}, history


def all_trained_on(data: str, split: str) -> TrainbookError:
    return TrainbookError(
        f"{data} has no row for a {split} split that the model does not train on, in this run or in one that it "
        f"started from. Add some new rows, or give a {split} file that shares none with the training rows."
    )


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

"""Seeded splits and subsets of a table with `text` and `label` columns."""

import numpy as np
import pandas as pd


def hold_out(table: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rest, and about `size` rows in the classes' proportions.

    Copies of a text stay on one side, and every class keeps a text in the rest.
    """
    text_ids = pd.Series(pd.factorize(table["text"].str.strip().str.lower())[0], index=table.index)
    distinct = _interleave_classes(table[~text_ids.duplicated()], seed)
    spare = distinct[distinct["label"].duplicated(keep="last")]
    chosen = spare.index[: max(round(size * len(distinct) / len(table)), 1)]
    is_held_out = text_ids.isin(text_ids[chosen])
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

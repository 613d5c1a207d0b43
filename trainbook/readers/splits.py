"""The three splits: what people call them, and how rows are shared out among them under a seed."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.history import History
from trainbook.progress import say

SPLITS = ("train", "validation", "test")
_ALIASES = {
    "training": "train",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "testing": "test",
    "testa": "validation",  # as in CoNLL's own files
    "testb": "test",
}
MOST_HELD_OUT = 5_000
Tell = Callable[[str], None]
GroupsOf = Callable[[pd.DataFrame], pd.Series | None]


def split_name(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def split_in(name: str) -> str | None:
    """The one split that a file's name mentions, as dev-v2.0 does."""
    splits = {split_name(word) for word in re.findall("[a-z]+", name.lower())} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None


@dataclass(frozen=True)
class Splits:
    """`drawn` has each split's rows. Those that the model trains on too have `is_copy`, and are not `kept`."""

    drawn: dict[str, pd.DataFrame]
    is_copy: dict[str, NDArray[np.bool_]]
    kept: dict[str, pd.DataFrame]
    counts: dict[str, int]
    unused_training_rows: int
    history: History


@dataclass(frozen=True)
class Splitting:
    """A split that `data` lacks is a `share` of train. The nouns are for messages."""

    data: str
    seed: int
    max_train_examples: int | str
    max_eval_examples: int | str
    noun: str
    share: float = 0.1
    group_noun: str = "group"

    def split(
        self, index: pd.DataFrame, earlier: History, tell: Tell = say, groups_of: GroupsOf | None = None
    ) -> Splits:
        """`index` has each row's given `split`, a `hash` that copies share, and a `label` to stratify by.

        It may have a `given_group`, which overrules `groups_of`, and a `time`, by which the latest are held out.
        """
        drawn = {name: rows for name in SPLITS if len(rows := index[index["split"] == name])}
        if "validation" in drawn and "test" not in drawn:  # many data sets keep their test labels secret
            tell("There are no labelled test rows, so the validation split is the test split.")
            drawn["test"] = drawn.pop("validation")
        missing = [name for name in ("test", "validation") if name not in drawn]
        train = drawn["train"]
        if "time" in train and "test" not in missing:
            tell("The data has test rows of its own, and time_column does not change them.")
        groups = groups_of(train) if groups_of else None
        if "given_group" in train:
            groups = train["given_group"].where(train["given_group"] != "", train["hash"].astype(str))
        drawn |= self._cut(train, missing, earlier, groups)
        for name in [*missing, "train"][::-1] if "time" in train and missing else ():
            first, last = drawn[name].sort_values("time")["written_time"].iloc[[0, -1]]
            tell(f"The {name} rows run from {first} to {last}.")
        training_rows = len(drawn["train"])
        limits = (self.max_train_examples, self.max_eval_examples, self.max_eval_examples)
        drawn = {name: subset(drawn[name], limit, self.seed) for name, limit in zip(SPLITS, limits, strict=True)}

        history = earlier.with_splits(*(drawn[name]["hash"] for name in SPLITS))
        is_copy = {name: history.includes(drawn[name]["hash"]) for name in SPLITS[1:]}
        for name, copies in is_copy.items():
            if copies.all():
                raise all_trained_on(self.data, name)
            if copies.any():
                tell(f"Rows left out of {name}, since the model trains or has trained on them: {copies.sum():,}.")
        kept = drawn | {name: drawn[name][~copies] for name, copies in is_copy.items()}
        counts = {name: len(rows) for name, rows in kept.items()}
        counts["unused"] = len(index) - sum(map(len, drawn.values()))
        if overlap := len(index) - sum(counts.values()):
            counts["overlap"] = overlap
        return Splits(drawn, is_copy, kept, counts, training_rows - counts["train"], history)

    def _cut(
        self, train: pd.DataFrame, missing: list[str], earlier: History, groups: pd.Series | None
    ) -> dict[str, pd.DataFrame]:
        """A row that an earlier run has met stays in its split, and only the others are shared out."""
        size = min(math.ceil(len(train) * self.share), MOST_HELD_OUT)
        size = min(size, self.max_eval_examples) if isinstance(self.max_eval_examples, int) else size
        was_in = pd.Series(earlier.split_of(train["hash"]), train.index)
        if (times := train.get("time")) is not None:  # what was the latest then may be old now
            was_in = was_in.where(was_in == "train", "")
            times = times if groups is None else times.groupby(groups).transform("min")
        if groups is not None:
            is_trained = (was_in == "train").groupby(groups).transform("any")
            was_in = (
                was_in.mask(was_in == "").groupby(groups).transform("first").mask(is_trained, "train").fillna("")
            )
        most_new = max((was_in == "").sum() // 3, 1)
        splits = {}
        for name in missing:
            is_held_out, new = was_in == name, train[was_in == ""]
            if (wanted := size - is_held_out.sum()) > 0 and len(new):
                if times is not None:
                    chosen = hold_out_latest(times.loc[new.index], min(wanted, most_new))
                elif groups is None:
                    chosen = hold_out_rows(new, min(wanted, most_new), self.seed)
                else:
                    chosen = hold_out_groups(groups.loc[new.index], wanted, self.seed)
                is_held_out |= train.index.isin(chosen)
            if not is_held_out.any() and len(new) < len(train):
                raise all_trained_on(self.data, name)
            if not is_held_out.any():
                noun = "time" if times is not None else self.noun if groups is None else self.group_noun
                each = " per class" if noun == self.noun and train["label"].nunique() > 1 else ""
                raise TrainbookError(
                    f"{self.data} has too few different {noun}s to spare a {name} split. "
                    f"Give at least three{each}."
                )
            splits[name], train, was_in = train[is_held_out], train[~is_held_out], was_in[~is_held_out]
        return splits | {"train": train}


def all_trained_on(data: str, split: str) -> TrainbookError:
    return TrainbookError(
        f"{data} has no row for a {split} split that the model does not train on, in this run or in one that it "
        f"started from. Add some new rows, or give a {split} file that shares none with the training rows."
    )


def hold_out_rows(table: pd.DataFrame, size: int, seed: int) -> pd.Index:
    """About `size` rows in the classes' proportions. Copies go together, and every class leaves a row behind."""
    distinct = _interleave_classes(table[~table["hash"].duplicated()], seed)
    spare = distinct[distinct["label"].duplicated(keep="last")]
    chosen = spare["hash"].iloc[: max(round(size * len(distinct) / len(table)), 1)]
    return table.index[table["hash"].isin(chosen)]


def hold_out_groups(groups: pd.Series, size: int, seed: int) -> pd.Index:
    """The rows of whole groups, taken at random until there are `size`. The largest group always stays."""
    sizes = groups.value_counts(sort=False)
    sizes = sizes.drop(sizes.idxmax())
    sizes = sizes.iloc[np.random.default_rng(seed).permutation(len(sizes))]
    count = min(int(sizes.cumsum().searchsorted(size)) + 1, max(len(sizes) // 2, 1))
    return groups.index[groups.isin(sizes.index[:count])]


def hold_out_latest(times: pd.Series, size: int) -> pd.Index:
    """The `size` latest rows, and all of the same time as those, unless that would be most of the rows."""
    boundary = times.nlargest(size).min()
    return times.index[times >= boundary if (times >= boundary).mean() <= 0.5 else times > boundary]


def subset(table: pd.DataFrame, size: int | str, seed: int) -> pd.DataFrame:
    """At most `size` rows in the classes' proportions, and not the first rows of a sorted file."""
    if isinstance(size, str) or len(table) <= size:
        return table
    return _interleave_classes(table, seed)[:size].sort_index()


def _interleave_classes(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A shuffle whose every prefix is stratified: each class is spread evenly along it."""
    shuffled = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    by_class = shuffled.groupby("label")["label"]
    place = (by_class.cumcount() + 0.5) / by_class.transform("size")
    return shuffled.iloc[np.argsort(place.to_numpy(), kind="stable")]

"""What a person should know of their labelled rows before training on them."""

from collections.abc import Callable

import pandas as pd

SKEWED = 5  # times as many rows in the largest class as in the smallest
MOST_CLASSES_LISTED = 12


class DataReport:
    """`lines` are for the reader, and `counts` for `results.json`."""

    def __init__(self, where: Callable[[int], str]) -> None:
        self.lines: list[str] = []
        self.counts: dict[str, int] = {}
        self._where = where

    def count(self, name: str, meaning: str, count: int, first: str) -> None:
        self.counts[name] = count
        if count:
            self.lines.append(f"{meaning}: {count:,}, such as {first}.")

    def count_rows(self, name: str, meaning: str, rows: pd.Index) -> None:
        self.count(name, meaning, len(rows), self._where(rows[0]) if len(rows) else "")

    def describe_merges(self, merges: list[str]) -> None:
        self.counts["merged_classes"] = len(merges)
        self.lines += merges[:MOST_CLASSES_LISTED]
        if more := merges[MOST_CLASSES_LISTED:]:
            self.lines.append(f"{len(more):,} more classes have several spellings.")

    def describe_rows(self, table: pd.DataFrame) -> None:
        """Of all the labelled rows, in the splits that they came in."""
        alone = table.index[~table["label"].duplicated(keep=False)]
        self.count_rows("alone_in_class", "Rows with a label that no other has, as a slip or a total would", alone)
        self.count_rows(
            "duplicates", "Rows that repeat an earlier text, and are kept", table.index[table["text"].duplicated()]
        )
        is_disputed = table["label"] != table.groupby("text")["label"].transform("first")
        self.count_rows(
            "conflicting_labels", "Of those, with another label than the first", table.index[is_disputed]
        )
        is_overlap = table["split"] != table.groupby("text")["split"].transform("first")
        self.count_rows("overlap", "Held-out rows whose text is in an earlier split too", table.index[is_overlap])

    def describe_classes(self, splits: dict[str, pd.DataFrame], names: dict[str, str]) -> None:
        sizes = splits["train"]["label"].value_counts().reindex(list(names), fill_value=0)
        listed = sizes if len(sizes) <= MOST_CLASSES_LISTED else sizes.iloc[sizes.argsort().iloc[[-1, 0]]]
        shares = ", ".join(f"{names[key]!r} {size / sizes.sum():.0%}" for key, size in listed.items())
        self.lines.append(
            f"Training rows by class{'' if listed is sizes else ', largest and smallest'}: {shares}."
        )
        if sizes.max() >= SKEWED * sizes.min():
            self.lines.append(
                f"The classes are skewed, from {sizes.max():,} rows to the {sizes.min():,} of "
                f"{names[sizes.idxmin()]!r}. If the small ones matter as much, set class_weights to true."
            )
        tested = set(splits["test"]["label"])
        if untested := [name for key, name in names.items() if key not in tested]:
            self.lines.append(
                f"Classes with no test row, and so no score: {len(untested):,}, such as {untested[0]!r}."
            )

"""What only shows once all of a classifier's labels are read: which mean none, and whether the rest will do."""

from collections.abc import Mapping

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.labels import NO_LABEL, are_ids, non_classes, note_on_minus_one, unclear_labels
from trainbook.readers.checked_rows import CheckedRows, Report

SKEWED = 5  # times as many rows in the largest class as in the smallest
MOST_CLASSES_LISTED = 12


def drop_unlabelled(rows: CheckedRows, is_declared: bool, are_classes: bool) -> set[str]:
    """Returns the classes of the training rows that are left."""
    index = rows.index
    is_training, is_minus_one = index["split"] == "train", index["label"] == NO_LABEL
    trained = set(index["label"][is_training])
    gaps = {""} if is_declared else non_classes(trained, are_classes)
    if not (is_declared or are_classes) and (unclear := unclear_labels(trained)):
        row = (index["label"] == unclear[0]).idxmax()
        raise rows.first.ask(
            f"{rows.where(row)}: is {index['spelling'][row]} a class, or the mark of a missing label?",
            f"Set labels_are_classes to true, or set missing_labels to {index['spelling'][row]}.",
        )
    if not are_classes and (note := note_on_minus_one(trained - gaps)):
        rows.report.tell(note)
    is_secret = is_minus_one.groupby(index["split"]).transform("all") & (not is_declared)
    is_gap = index["label"].isin(gaps) | (is_secret & ~is_training)
    if meaningless := sorted(set(index["spelling"][is_gap & is_training]) - {""}):
        listed = ", ".join(map(repr, meaningless))
        rows.report.tell(f"Taken to mean no label: {listed}. If it is a class, set labels_are_classes to true.")
    rows.skip("no label", is_gap)
    return trained - gaps


def check_classes(data: str, rows: CheckedRows, trained: set[str]) -> None:
    index, column = rows.index, rows.columns["label"]
    count = int((index["split"] == "train").sum())
    if len(trained) < 2:
        found = f"one class, {index['spelling'].iloc[0]!r}," if trained else "no class"
        raise TrainbookError(
            f"Column {column!r} of {data} has {found} among its training rows with a text. "
            "A classifier needs two or more: check label_column."
        )
    if are_ids(len(trained), count):
        raise TrainbookError(
            f"Column {column!r} of {data} has {len(trained):,} different values in {count:,} rows, "
            "so it is not a class. Set label_column to the column that is."
        )
    if len(unseen := index[~index["label"].isin(trained)]):
        raise TrainbookError(
            f"{rows.where(unseen.index[0])}: the {unseen['split'].iloc[0]} split has the label "
            f"{unseen['spelling'].iloc[0]!r}, which no training row has. "
            "Add training rows for it, or remove those rows."
        )


def describe_classes(splits: Mapping[str, pd.DataFrame], names: dict[str, str], report: Report) -> None:
    sizes = splits["train"]["label"].value_counts().reindex(list(names), fill_value=0)
    listed = sizes if len(sizes) <= MOST_CLASSES_LISTED else sizes.iloc[sizes.argsort().iloc[[-1, 0]]]
    shares = ", ".join(f"{names[key]!r} {size / sizes.sum():.0%}" for key, size in listed.items())
    report.tell(f"Training rows by class{'' if listed is sizes else ', largest and smallest'}: {shares}.")
    if not sizes.min():
        report.tell(
            f"No training row is left for {names[sizes.idxmin()]!r}, so the model cannot learn that class."
        )
    elif sizes.max() >= SKEWED * sizes.min():
        report.tell(
            f"The classes are skewed, from {sizes.max():,} rows to the {sizes.min():,} of "
            f"{names[sizes.idxmin()]!r}. If the small ones matter as much, set class_weights to true."
        )
    tested = set(splits["test"]["label"])
    if untested := [name for key, name in names.items() if key not in tested]:
        report.tell(f"Classes with no test row, and so no score: {len(untested):,}, such as {untested[0]!r}.")

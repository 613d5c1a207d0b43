"""Texts with one class each: find the columns, name the classes, split, and account for every row."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import pandas as pd
import xxhash

from trainbook.cache import cached_folder
from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers.sources import SPLITS, read_source
from trainbook.readers.splits import complete_splits, subset

TEXT_NAMES = ("text", "review", "sentence", "content", "comment", "body")
LABEL_NAMES = ("label", "labels", "stars", "rating", "class", "category", "sentiment", "target")
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class LabelledTexts:
    """`splits` has train, validation and test, each with `text` and a `label` that indexes `label_names`.

    `rows` counts each split, the `unused` rows past a limit, and the `skipped` ones without a text or label.
    """

    splits: datasets.DatasetDict
    label_names: list[str]
    rows: dict[str, int]
    unused_training_rows: int
    fingerprint: str


def read_labelled_texts(
    data: str,
    *,
    seed: int,
    text_column: str | None = None,
    label_column: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
) -> LabelledTexts:
    """Read a Hub id, a file or a folder of split files. Splits that it lacks are cut from `train`."""
    tables = read_source(data)
    rows_read = sum(map(len, tables.values()))
    columns = _choose_columns(data, tables["train"], text_column, label_column)
    usable = {name: _usable_rows(data, name, tables[name], *columns) for name in SPLITS if name in tables}
    skipped = sum(len(tables[name]) - len(table) for name, table in usable.items())
    label_names = _label_names(data, usable, tables["train"][columns[1]])
    splits = complete_splits(data, usable, "text", HELD_OUT_SHARE, max_eval_examples, seed)
    training_rows = len(splits["train"])
    for name, limit in zip(SPLITS, (max_train_examples, max_eval_examples, max_eval_examples), strict=True):
        chosen = subset(splits[name], limit, seed) if isinstance(limit, int) else splits[name]
        splits[name] = chosen.assign(label=pd.Index(label_names).get_indexer(chosen["label"]))
    if splits["train"]["label"].nunique() < 2:
        raise TrainbookError(f"max_train_examples of {max_train_examples} leaves one class. Raise it.")
    counts = {name: len(splits[name]) for name in SPLITS}
    counts |= {"unused": rows_read - skipped - sum(counts.values()), "skipped": skipped}
    say(f"Read {rows_read:,} rows: texts from {columns[0]!r}, {len(label_names)} classes from {columns[1]!r}.")
    say("Rows: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".")
    if skipped:
        say("The skipped rows have no text or no label.")
    if counts["unused"]:
        say("To use the unused rows, set max_train_examples and max_eval_examples to all.")
    fingerprint = _fingerprint(splits, label_names)
    stored = _memory_mapped(splits, fingerprint)
    return LabelledTexts(stored, label_names, counts, training_rows - counts["train"], fingerprint)


def _choose_columns(data: str, table: pd.DataFrame, text: str | None, label: str | None) -> tuple[str, str]:
    columns = [str(column) for column in table.columns]
    listed = f"Its columns are: {', '.join(map(repr, columns))}."

    def choose(parameter: str, given: str | None, usual: tuple[str, ...], taken: str | None) -> str:
        if given is not None and given not in columns:
            raise TrainbookError(f"{data} has no column {given!r}. {listed} Set {parameter} to one of them.")
        others = [column for column in columns if column != taken]
        found = [column for column in others if column.strip().lower() in usual]
        candidates = [given] if given is not None else found or (others if taken else [])
        if len(candidates) != 1:
            raise TrainbookError(f"Cannot tell which column of {data} to use. {listed} Set {parameter}.")
        return candidates[0]

    if label is None:
        text = choose("text_column", text, TEXT_NAMES, None)
    label = choose("label_column", label, LABEL_NAMES, text)
    text = choose("text_column", text, TEXT_NAMES, label)
    if text == label or columns.count(text) + columns.count(label) > 2:
        raise TrainbookError(f"The text and the label need a column each in {data}, named apart. {listed}")
    return text, label


def _usable_rows(data: str, split: str, table: pd.DataFrame, text: str, label: str) -> pd.DataFrame:
    for column in (text, label):
        if column not in table.columns:
            raise TrainbookError(f"The {split} split of {data} has no column {column!r}. Name it as train does.")
        is_plain = table[column].map(pd.api.types.is_scalar).to_numpy(dtype=bool, na_value=True)
        if not is_plain.all():
            raise TrainbookError(
                f"{data}, {split} row {is_plain.argmin() + 1}: {column!r} holds a list or an object. "
                "Each row needs one text and one label."
            )
    # A categorical's names come from the data set's own metadata, and stay as they are.
    has_names = isinstance(table[label].dtype, pd.CategoricalDtype)
    labels = table[label].astype(object).map(str if has_names else _label_text, na_action="ignore")
    rows = pd.DataFrame({"text": table[text].astype("string"), "label": labels.astype("string")}).fillna("")
    return rows[(rows["text"].str.strip() != "") & (rows["label"] != "")]


def _label_text(value: Any) -> str:
    """A column with gaps is often saved as floats, so 5.0 is the class 5."""
    text = str(value).strip()
    whole, point, decimals = text.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and not decimals.strip("0") else text


def _label_names(data: str, splits: dict[str, pd.DataFrame], column: pd.Series) -> list[str]:
    present, rows = set(splits["train"]["label"]), len(splits["train"])
    if len(present) < 2:
        raise TrainbookError(
            f"Column {column.name!r} of {data} has {'one class' if present else 'no class'} among its "
            "training rows with a text. A classifier needs two or more: check label_column."
        )
    if len(present) > max(20, rows / 2):
        raise TrainbookError(
            f"Column {column.name!r} of {data} has {len(present):,} different values in {rows:,} rows, so it "
            "is not a class. Set label_column to the column that is."
        )
    for split, table in splits.items():
        if unseen := sorted(set(table["label"]) - present):
            raise TrainbookError(
                f"The {split} split of {data} has the label {unseen[0]!r}, which no training row has. "
                "Add training rows for it, or remove those rows."
            )
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [name for name in map(str, column.cat.categories) if name in present]
    try:
        return sorted(sorted(present), key=float)
    except ValueError:
        return sorted(present)


def _fingerprint(splits: dict[str, pd.DataFrame], label_names: list[str]) -> str:
    digest = xxhash.xxh3_128(json.dumps(label_names).encode())
    for name in SPLITS:
        for text, label in zip(splits[name]["text"], splits[name]["label"], strict=True):
            digest.update(f"{name} {label} {len(text)} {text}".encode())
    return digest.hexdigest()


def _memory_mapped(splits: dict[str, pd.DataFrame], fingerprint: str) -> datasets.DatasetDict:
    """On disk, a machine's workers share the rows, and `Dataset.map` caches what it makes of them."""

    def store(folder: Path) -> None:
        rows = {name: datasets.Dataset.from_pandas(splits[name], preserve_index=False) for name in SPLITS}
        datasets.DatasetDict(rows).save_to_disk(folder)

    return datasets.DatasetDict.load_from_disk(cached_folder("labelled-1", fingerprint, store))

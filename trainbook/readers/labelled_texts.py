"""Texts with one class each: find the columns, name the classes, split, and account for every row."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of
from trainbook.progress import say
from trainbook.readers.columns import TextColumns, choose_columns, given_names, holds_prose
from trainbook.readers.data_report import DataReport
from trainbook.readers.labelled_rows import LabelledRows
from trainbook.readers.labels import NO_LABEL, class_of, name_classes, non_classes
from trainbook.readers.sources import open_source
from trainbook.readers.split_names import SPLITS
from trainbook.readers.splits import complete_splits, find_copies, subset
from trainbook.readers.tables import Table
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json

HELD_OUT_SHARE = 0.1
_SUMMARY, _HASHES = "summary.json", "hashes.npz"


@dataclass(frozen=True)
class LabelledTexts:
    """`splits` has train, validation and test, each with `text` and a `label` that indexes `label_names`.

    With two `text_columns` the second is `text_pair`. `rows` counts each split, the `unused` rows past a limit,
    the `skipped` ones, and any `overlap`: held-out rows that the model trains on too, which are in no split. Those
    of the data's own test split are `test_copies`. `report` counts why rows were skipped, and the copies.
    """

    splits: datasets.DatasetDict
    label_names: list[str]
    text_columns: list[str]
    rows: dict[str, int]
    report: dict[str, int]
    unused_training_rows: int
    fingerprint: str
    label_column: str
    test_copies: datasets.Dataset
    history: History


def read_labelled_texts(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    text_column: TextColumns = None,
    label_column: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
) -> LabelledTexts:
    """Read a Hub id, a file or a folder. Splits that it lacks are cut from `train`.

    If `model` comes from a run, no row that it has trained on is held out, and its text columns are the default.
    The rows stay on disk, where a machine's workers share them and a second run finds them.
    """
    source = open_source(data, config, [*given_names(text_column), *filter(None, [label_column])])
    limits = dict(zip(SPLITS, (max_train_examples, max_eval_examples, max_eval_examples), strict=True))
    earlier = text_history(model)
    folder = cached_folder(
        "labelled-3",
        [data, source.version, text_column, label_column, seed, limits, earlier.digest, earlier.columns],
        lambda draft: _prepare(data, source.tables(), text_column, label_column, seed, limits, earlier, draft),
    )
    summary = read_json(folder / _SUMMARY)
    say("\n".join(summary["lines"]))
    splits = {name: datasets.Dataset.from_file(str(folder / f"{name}.arrow")) for name in SPLITS}
    earlier = earlier.reading(summary["fields"]["text_columns"], summary["table_columns"])
    with np.load(folder / _HASHES) as hashes:
        history = earlier.with_splits(*(hashes[name] for name in SPLITS))
        is_copy = {name: history.includes(hashes[name]) for name in SPLITS[1:]}
    test_copies = splits["test"].select(np.flatnonzero(is_copy["test"]))
    splits |= {name: splits[name].select(np.flatnonzero(~each)) for name, each in is_copy.items() if each.any()}
    return LabelledTexts(
        datasets.DatasetDict(splits), **summary["fields"], test_copies=test_copies, history=history
    )


def text_history(model: str | None) -> History:
    def read_again(settings: Mapping[str, Any]) -> tuple[str, History]:
        names = ("seed", "text_column", "label_column", "max_train_examples", "max_eval_examples")
        options = {name: settings[name] for name in names}
        texts = read_labelled_texts(settings["data"], config=settings["data_config"], **options)
        return texts.fingerprint, texts.history

    return history_of(model, "labelled texts", read_again)


def _prepare(
    data: str,
    tables: dict[str, list[Table]],
    text_column: TextColumns,
    label_column: str | None,
    seed: int,
    limits: dict[str, int | str],
    earlier: History,
    folder: Path,
) -> None:
    if not tables.get("train") or not tables["train"][0].opening:
        raise TrainbookError(f"The train split of {data} has no rows. It needs a row for each example.")
    first = tables["train"][0]
    if text_column is None and earlier.columns and set(earlier.columns) <= set(first.columns):
        text_column = earlier.columns
    texts, label = choose_columns(first, text_column, label_column)
    rows = LabelledRows(folder / "read.arrow", texts, label)
    rows.read(tables)
    report = DataReport(rows.where)
    report.count("no_text", "Rows skipped for having no text", rows.without_text, rows.first_without_text)
    table, names = _find_classes(data, rows, first.class_names.get(label), report)
    report.describe_rows(table)

    table = table.assign(was_in=earlier.split_of(table["text"]))
    given = {name: table[table["split"] == name] for name in SPLITS}
    splits = complete_splits(data, given, "text", HELD_OUT_SHARE, limits["test"], seed, report.lines.append)
    training_rows = len(splits["train"])
    splits |= {name: subset(splits[name], limit, seed) for name, limit in limits.items() if isinstance(limit, int)}
    if splits["train"]["label"].nunique() < 2:
        raise TrainbookError(f"max_train_examples of {limits['train']} leaves one class. Raise it.")
    is_copy, _ = find_copies(data, splits, "text", earlier, report.lines.append)
    np.savez(folder / _HASHES, **{name: splits[name]["text"] for name in SPLITS})
    report.describe_classes({name: splits[name][~is_copy[name]] for name in SPLITS}, names)
    counts = {name: int(np.sum(~is_copy[name])) for name in SPLITS}
    counts["unused"] = len(table) - sum(map(len, splits.values()))
    if overlap := sum(int(each.sum()) for each in is_copy.values()):
        counts["overlap"] = overlap
    counts["skipped"] = report.counts["no_text"] + report.counts["no_label"]

    fields = {
        "label_names": list(names.values()),
        "text_columns": texts,
        "label_column": label,
        "rows": counts,
        "report": report.counts,
        "unused_training_rows": training_rows - counts["train"],
        "fingerprint": _write_splits(rows, splits, names, folder),
    }
    notes = [note for shards in tables.values() for each in shards for note in each.notes] + rows.notes
    opening = _describe_choice(first, texts, label, len(names), counts, was_guessed=text_column is None)
    write_json(
        folder / _SUMMARY,
        {"fields": fields, "table_columns": first.columns, "lines": notes + opening + report.lines},
    )
    (folder / "read.arrow").unlink()


def _describe_choice(
    table: Table, texts: list[str], label: str, classes: int, counts: dict[str, int], was_guessed: bool
) -> list[str]:
    chosen = f"{'pairs of ' * (len(texts) > 1)}texts from {' and '.join(map(repr, texts))}"
    lines = [
        f"Read {sum(counts.values()):,} rows: {chosen}, {classes} classes from {label!r}.",
        "Rows: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".",
    ]
    others = [column for column in table.columns if column not in (*texts, label) and holds_prose(table, column)]
    if was_guessed and others and len(texts) == 1:
        lines.append(
            f"{others[0]!r} is text too. To read both as a pair, set text_column to {[others[0], *texts]}."
        )
    if counts["unused"]:
        lines.append("To use the unused rows, set max_train_examples and max_eval_examples to all.")
    return lines


def _find_classes(
    data: str, rows: LabelledRows, declared: list[str] | None, report: DataReport
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The rows that have a class, with its key as `label`, and the classes' names by key, in order."""
    table = rows.index()
    if not (table["split"] == "train").any():
        named = " or ".join(map(repr, rows.text_columns))
        raise TrainbookError(f"Column {named} of {data} is empty in every training row. Check text_column.")
    spellings = table["spelling"].value_counts().to_dict()
    # Names that the data set itself declares stay as they are.
    table["label"] = table["spelling"].map({each: each if declared else class_of(each) for each in spellings})
    trained = set(table["label"][table["split"] == "train"])
    gaps = {""} if declared else non_classes(trained)
    is_secret = (table["label"] == NO_LABEL).groupby(table["split"]).transform("all") & (not declared)
    is_gap = table["label"].isin(gaps) | (is_secret & (table["split"] != "train"))
    report.count_rows("no_label", "Rows skipped for having no label", table.index[is_gap])
    if meaningless := sorted(set(table["spelling"][is_gap & (table["split"] == "train")]) - {""}):
        report.lines.append(
            f"Taken to mean no label: {', '.join(map(repr, meaningless))}. If it is a class, rename it."
        )
    table, trained = table[~is_gap], trained - gaps
    _check_classes(data, rows, table, trained)
    if declared:
        return table, {name: name for name in declared if name in trained}
    names, merges = name_classes(spellings, trained)
    report.describe_merges(merges)
    return table, names


def _check_classes(data: str, rows: LabelledRows, table: pd.DataFrame, trained: set[str]) -> None:
    count = int((table["split"] == "train").sum())
    if len(trained) < 2:
        found = f"one class, {table['spelling'].iloc[0]!r}," if trained else "no class"
        raise TrainbookError(
            f"Column {rows.label_column!r} of {data} has {found} among its training rows with a text. "
            "A classifier needs two or more: check label_column."
        )
    if len(trained) > max(20, count / 2) or len(trained) == count > 5:
        raise TrainbookError(
            f"Column {rows.label_column!r} of {data} has {len(trained):,} different values in {count:,} rows, "
            "so it is not a class. Set label_column to the column that is."
        )
    if len(unseen := table[~table["label"].isin(trained)]):
        raise TrainbookError(
            f"{rows.where(unseen.index[0])}: the {unseen['split'].iloc[0]} split has the label "
            f"{unseen['spelling'].iloc[0]!r}, which no training row has. "
            "Add training rows for it, or remove those rows."
        )


def _write_splits(rows: LabelledRows, splits: dict[str, pd.DataFrame], names: dict[str, str], folder: Path) -> str:
    """A file for each split, with its rows in the order in which they were read. Returns their fingerprint."""
    digest = xxhash.xxh3_128(json.dumps(list(names.values())).encode())
    schema = rows.schema.append(pa.field("label", pa.int64()))
    for split in SPLITS:
        chosen = splits[split].index.to_numpy()
        labels = pd.Index(list(names)).get_indexer(splits[split]["label"]).astype(np.int64)
        with pa.OSFile(str(folder / f"{split}.arrow"), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            start = 0
            for batch in rows.batches():
                part = slice(*chosen.searchsorted([start, start + len(batch)]))
                kept = batch.take(chosen[part] - start).append_column("label", pa.array(labels[part]))
                start += len(batch)
                if len(kept):
                    writer.write_batch(kept)
                    for *texts, label in zip(*kept.to_pydict().values(), strict=True):
                        digest.update("".join(f"{split} {label} {len(text)} {text}" for text in texts).encode())
    return digest.hexdigest()

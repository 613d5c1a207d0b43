"""The reader of every task's rows: file -> records -> chosen columns -> checked values -> splits -> cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import datasets
import numpy as np

from trainbook.errors import TrainbookError
from trainbook.history import History
from trainbook.progress import say
from trainbook.readers.checked_rows import CheckedRows, batches_in
from trainbook.readers.fields import Field
from trainbook.readers.layout import Layout, as_layout
from trainbook.readers.sources import Source
from trainbook.readers.splits import SPLITS, Splitting
from trainbook.settings.reading import MOST_SKIPPED_SHARE, RowOptions, TableOptions, table_options
from trainbook.storage.cache import cached_folder
from trainbook.storage.code_version import version_of_code
from trainbook.storage.files import read_json, write_json

_UNSPLIT, _SUMMARY, _HASHES, _PLACES = "unsplit.arrow", "summary.json", "hashes.npz", "places.arrow"


@dataclass(frozen=True)
class SplitRows:
    """`splits` has train, validation and test, with a column for each field. `columns` says where each came from.

    `rows` counts each split, the `unused` rows past a limit, the `skipped` ones, and any `overlap`: held-out rows
    that the model trains on too, which are in no split. Those of the data's own test split are `test_copies`.
    `report` counts why rows were skipped, and the copies. `facts` has what the layout found out.
    `places` says where each training row stands in the user's files, in a column of that name.
    """

    splits: datasets.DatasetDict
    test_copies: datasets.Dataset
    history: History
    places: datasets.Dataset
    rows: dict[str, int]
    unused_training_rows: int
    fingerprint: str
    columns: dict[str, str]
    report: dict[str, int]
    facts: dict[str, Any]


@dataclass(frozen=True)
class NewRows:
    """The `rows` that a model has not trained on. `left_out` counts the others, by the reason."""

    rows: datasets.Dataset
    left_out: Mapping[str, int]
    history: History


def read_rows(
    data: str,
    fields: Sequence[Field] | Layout,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    **options: Unpack[RowOptions],
) -> SplitRows:
    """Read a Hub id, a file or a folder. Splits that it lacks are cut from `train`.

    If `model` comes from a run, no row that it has trained on is held out, and its columns are the first choice.
    The rows stay on disk, where a machine's workers share them and a second run finds them.
    """
    if unknown := [name for name in options if name not in RowOptions.__annotations__]:
        raise TypeError(f"read_rows() got an unexpected keyword argument {unknown[0]!r}")
    layout, marking = as_layout(fields), [options.get("group_column"), options.get("time_column")]
    names = [*layout.header_names(), *filter(None, marking)]
    source = layout.source(data, table_options({**options, "config": config}), names)
    earlier = layout.history(model)
    group = next((field.name for field in layout.fields if field.keeps_together and not marking[0]), "group")
    splitting = Splitting(data, seed, max_train_examples, max_eval_examples, layout.noun, group_noun=group)
    code = version_of_code(layout, _prepare)
    folder = cached_folder(
        "rows",
        [source.version, vars(splitting), options, earlier.digest, earlier.columns, code],
        lambda draft: _prepare(source, layout, splitting, earlier, options, draft),
        reuse=not any(field.holds is Path for field in layout.fields),  # the key knows nothing of those files
    )
    summary = read_json(folder / _SUMMARY)
    say("\n".join(summary["lines"]))
    splits = {name: datasets.Dataset.from_file(str(folder / f"{name}.arrow")) for name in SPLITS}
    test_copies = splits["test"].select(summary["copies"]["test"])
    for name, copies in summary["copies"].items():
        if copies:
            splits[name] = splits[name].select(np.delete(np.arange(len(splits[name])), copies))
    with np.load(folder / _HASHES) as hashes:
        history = replace(earlier.reading(*summary["columns"]), **hashes)
    places = datasets.Dataset.from_file(str(folder / _PLACES))
    return SplitRows(datasets.DatasetDict(splits), test_copies, history, places, **summary["result"])


def read_new_rows(
    data: str, layout: Layout, earlier: History, options: TableOptions, folder: Path, only_test: bool = False
) -> NewRows:
    """All the rows of `data`, whatever their split, that `earlier` lacks. They are stored in `folder`.

    With `only_test`, they are those that it records as test rows, if it records any.
    """
    rows = _checked_rows(data, layout.source(data, options, layout.header_names()), layout, earlier, {}, folder)
    layout.check_new(data, rows)
    say("\n".join([f"Read {len(rows.index):,} rows: {rows.describe_columns() or data}.", *rows.report.lines]))
    is_trained = earlier.includes(rows.index["hash"])
    left_out = {"trained_on": int(is_trained.sum())}
    for reason, count in rows.report.left_out.items():
        left_out["without" + reason.removeprefix("no") if reason.startswith("no_") else reason] = count
    is_scored = earlier.split_of(rows.index["hash"]) == "test" if only_test and len(earlier.test) else ~is_trained
    if not is_scored.any():
        raise nothing_to_score(data, left_out)
    rows.write(folder / "new.arrow", rows.index.index[is_scored])
    history = earlier.reading(rows.input_columns, rows.first.columns)
    return NewRows(datasets.Dataset.from_file(str(folder / "new.arrow")), left_out, history)


def nothing_to_score(data: str, left_out: Mapping[str, int]) -> TrainbookError:
    counts = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in left_out.items() if count)
    return TrainbookError(f"{data} has no labelled row that the model has not trained on ({counts}). Give others.")


def _checked_rows(
    data: str, source: Source, layout: Layout, earlier: History, options: RowOptions, folder: Path
) -> CheckedRows:
    tables = source.tables()
    if not tables.get("train") or not tables["train"][0].opening:
        raise TrainbookError(f"The train split of {data} has no rows. It needs a row for each example.")
    return CheckedRows(folder / _UNSPLIT, tables, layout, earlier.columns, options)


def _prepare(
    source: Source, layout: Layout, splitting: Splitting, earlier: History, options: RowOptions, folder: Path
) -> None:
    rows = _checked_rows(splitting.data, source, layout, earlier, options, folder)
    most_skipped = options.get("max_skipped_share", MOST_SKIPPED_SHARE)
    rows.refuse_many_skipped(splitting.data, most_skipped)
    layout.check_all(splitting.data, rows)
    rows.refuse_many_skipped(splitting.data, most_skipped)  # a layout may have skipped more
    splits = layout.limit(splitting, rows.index).split(rows.index, earlier, rows.report.tell, layout.groups)
    if (groups := rows.index.get("given_group")) is not None:
        is_seen = (
            groups.isin(splits.kept["train"]["given_group"]) & (groups != "") & (rows.index["split"] != "train")
        )
        rows.count(
            "group_overlap",
            "Rows of a held-out file whose group is in train too, which flatter the score",
            is_seen,
        )
    layout.check_splits(rows, splits.kept)
    counts = splits.counts | {"skipped": rows.report.left_out.total()}
    opening = [
        f"Read {sum(counts.values()):,} rows: {layout.describe(rows)}.",
        "Rows: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".",
    ]
    if counts["unused"]:
        opening.append("To use the unused rows, set max_train_examples and max_eval_examples to all.")

    for name in SPLITS:
        rows.write(folder / f"{name}.arrow", splits.drawn[name].index)
    rows.write_places(folder / _PLACES, splits.drawn["train"].index)
    (folder / _UNSPLIT).unlink()
    np.savez(
        folder / _HASHES, own=splits.history.own, validation=splits.history.validation, test=splits.history.test
    )
    stored = ((name, batch) for name in SPLITS for batch in batches_in(folder / f"{name}.arrow"))
    result = {
        "rows": counts,
        "unused_training_rows": splits.unused_training_rows,
        "fingerprint": layout.fingerprint((name, row) for name, batch in stored for row in batch.to_pylist()),
        "columns": rows.columns,
        "report": rows.report.counts,
        "facts": rows.report.facts,
    }
    summary = {
        "result": result,
        "lines": opening + rows.report.lines,
        "columns": [rows.input_columns, rows.first.columns],
        "copies": {name: np.flatnonzero(is_copy).tolist() for name, is_copy in splits.is_copy.items()},
    }
    write_json(folder / _SUMMARY, summary)

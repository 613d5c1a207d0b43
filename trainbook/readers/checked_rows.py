"""One pass over the tables: the rows go to a file, and only a few numbers for each stay in memory."""

import math
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trainbook.errors import TrainbookError, first_line
from trainbook.labels import class_of
from trainbook.readers.columns import given_column
from trainbook.readers.fields import arrow_type
from trainbook.readers.tables.table import Row, Table, is_blank, value_in
from trainbook.readers.times import as_times
from trainbook.settings.reading import RowOptions, are_too_many

if TYPE_CHECKING:
    from trainbook.readers.layout import Layout

Example = tuple[Table, int | str, Row, Row]  # a table, a place in it, the checked row, and the record as read
_BATCH_ROWS, _BATCH_CHARACTERS = 1000, 10_000_000


class Report:
    """`lines` are for the person who reads, and `counts` and `facts` for the notebook and `results.json`."""

    def __init__(self) -> None:
        self.counts, self.left_out = Counter[str](), Counter[str]()
        self.facts: dict[str, Any] = {}
        self._lines: dict[str, str] = {}
        self._first: dict[str, str] = {}

    @property
    def lines(self) -> list[str]:
        return list(self._lines.values())

    def tell(self, line: str) -> None:
        self._lines[line] = line

    def count(self, name: str, meaning: str, example: str, count: int = 1, is_left_out: bool = False) -> None:
        self.counts[name] += count
        self.left_out[name] += count * is_left_out
        if count:
            first = self._first.setdefault(name, example)
            self._lines[name] = f"{meaning}: {self.counts[name]:,}, such as {first}."

    def skip(self, reason: str, example: str, count: int = 1) -> None:
        self.count(reason.replace(" ", "_"), f"Rows skipped for having {reason}", example, count, is_left_out=True)


class CheckedRows:
    """`index` has each row's `split` and its layout's marks, under the row's number in the order of reading."""

    def __init__(
        self,
        file: Path,
        tables: dict[str, list[Table]],
        layout: "Layout",
        trained_on: Sequence[str],
        options: RowOptions,
    ) -> None:
        self._file, self._layout, self.report = file, layout, Report()
        self._skipped = Counter[str]()  # by split, and only those that the user may not have meant
        tables = {split: list(map(layout.unnested, shards)) for split, shards in tables.items()}
        self.first = tables["train"][0]
        self._marking = {
            mark: given_column(self.first, str(options.get(parameter)), parameter)
            for mark, parameter in (("given_group", "group_column"), ("time", "time_column"))
            if options.get(parameter)
        }
        self.columns = layout.choose_columns(self.first, trained_on)
        self.input_columns = [self.columns[field.name] for field in layout.inputs if field.name in self.columns]
        self._schema = pa.schema([(field.name, arrow_type(field.holds)) for field in layout.fields])
        self._tables: list[Table] = []
        self._places: list[int | str] = []
        self._names: dict[str, list[str]] = {name: [] for name in ("split", "label", *self._marking)}
        self._numbers: dict[str, array[int]] = defaultdict(lambda: array("Q"), hash=array("Q"))
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, self._schema) as writer:
            for batch in in_batches(self._values(tables)):
                writer.write_batch(self._as_arrow(batch))
        self.index = pd.DataFrame(
            {name: pd.Series(values, dtype=object) for name, values in self._names.items()}
            | {name: np.asarray(values, np.uint64) for name, values in self._numbers.items()}
        )
        if "time" in self.index:
            self.index["written_time"] = self.index["time"]
            times = self.index["time"][self.index["split"] == "train"]
            self.index["time"] = as_times(times[times != ""], self.where)
            self.skip("no time", self.index.index.isin(times.index[times == ""]))

    def where(self, row: int) -> str:
        return self._tables[row].where(self._places[row])

    def describe_columns(self) -> str:
        found = {name: column for name, column in self.columns.items() if self.first.find(column)}
        return ", ".join(f"{name} from {column!r}" for name, column in found.items())

    def count(self, name: str, meaning: str, is_counted: pd.Series) -> None:
        rows = self.index.index[is_counted]
        self.report.count(name, meaning, self.where(rows[0]) if len(rows) else "", len(rows))

    def skip(self, reason: str, is_skipped: Any, is_meant: bool = False) -> None:
        skipped, self.index = self.index[is_skipped], self.index[~is_skipped]
        self.report.skip(reason, self.where(skipped.index[0]) if len(skipped) else "", len(skipped))
        self._skipped.update([] if is_meant else skipped["split"])

    def refuse_many_skipped(self, data: str, most_share: float) -> None:
        """A held-out split may have no usable row at all, since its labels may be secret."""
        kept = Counter(self.index["split"])
        for split, count in self._skipped.items():
            share = count / max(count + kept[split], 1)
            if kept["train"] and not (kept[split] and are_too_many(count, count + kept[split], most_share)):
                continue
            fix = f"Correct them, or set max_skipped_share to {math.ceil(100 * share) / 100:g} to go without them."
            fix = fix if kept[split] else "Correct them, or choose other columns."
            if self.report.counts["an_unsaved_formula"]:
                fix += " To give formulas their values, open the workbook and save it again."
            problem = f"{count:,} of the {count + kept[split]:,} {split} rows of {data} would be skipped."
            raise TrainbookError("\n".join([f"{problem} {fix}", *self.report.lines, self.first.preview()]))

    def count_copies(self, noun: str) -> None:
        index, copies = self.index, self.index.groupby("hash")
        self.count("duplicates", f"Rows that repeat an earlier {noun}, and are kept", index["hash"].duplicated())
        if index["label"].nunique() > 1:
            is_disputed = index["label"] != copies["label"].transform("first")
            self.count("conflicting_labels", "Of those, with another label than the first", is_disputed)
        is_overlap = index["split"] != copies["split"].transform("first")
        self.count("overlap", f"Held-out rows whose {noun} is in an earlier split too", is_overlap)

    def write(self, file: Path, rows: pd.Index) -> None:
        """Store these rows, in the order in which they were read."""
        chosen, start = rows.to_numpy(), 0
        schema = self._layout.as_stored(pa.RecordBatch.from_pylist([], self._schema)).schema
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in batches_in(self._file):
                first, last = chosen.searchsorted([start, start + len(batch)])
                if last > first:
                    writer.write_batch(self._layout.as_stored(batch.take(chosen[first:last] - start)))
                start += len(batch)

    def write_places(self, file: Path, rows: pd.Index) -> None:
        schema = pa.schema([("place", pa.string())])
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for start in range(0, len(rows), _BATCH_ROWS):
                places = list(map(self.where, rows[start : start + _BATCH_ROWS]))
                writer.write_batch(pa.record_batch([places], schema=schema))

    def _values(self, tables: dict[str, list[Table]]) -> Iterator[list[Any]]:
        names = self._schema.names
        for split, shards in tables.items():
            for note in (note for table in shards for note in table.notes):
                self.report.tell(note)
            for table, place, row, record in self._layout.examples(split, shards, self.columns, self.report):
                marks = self._layout.marks(row)
                self._tables.append(table)
                self._places.append(place)
                self._names["split"].append(split)
                self._names["label"].append(sys.intern(marks.pop("label")))  # so that a label is held once
                for name, number in marks.items():
                    self._numbers[name].append(number)
                for mark, column in self._marking.items():
                    value = value_in(record, column if column in record else table.find(column) or column)
                    text = "" if is_blank(value) else str(value).strip()
                    self._names[mark].append(text if mark == "time" else sys.intern(class_of(text)))
                yield [row[name] for name in names]
            left_out = self.report.left_out
            self._skipped[split] = left_out.total() - left_out["duplicates"] - self._skipped.total()

    def _as_arrow(self, batch: list[list[Any]]) -> pa.RecordBatch:
        try:
            return pa.record_batch(list(zip(*batch, strict=True)), schema=self._schema)
        except (pa.ArrowException, UnicodeError, OverflowError) as error:
            raise TrainbookError(
                f"Cannot store a row at or after {self.where(len(self._places) - len(batch))}: "
                f"{first_line(error)}. Make each field's convert return what the field holds."
            ) from error


def batches_in(file: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(file)) as source:
        yield from pa.ipc.open_stream(source)


def in_batches(rows: Iterable[list[Any]]) -> Iterator[list[list[Any]]]:
    batch, characters = [], 0
    for row in rows:
        batch.append(row)
        characters += sum(map(len, map(str, row)))
        if len(batch) >= _BATCH_ROWS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch

"""How the tables of one task are read: from their records to checked rows."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of
from trainbook.readers.checked_rows import CheckedRows, Example, Report
from trainbook.readers.columns import column_for
from trainbook.readers.fields import Field, SkipRow
from trainbook.readers.sources import Source, checksum_of, open_source
from trainbook.readers.splits import Splitting
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import Row, Rows, is_blank, value_in
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import Watch

Columns = dict[str, str]  # each field's column, by the field's name


class Layout:
    """A task's `fields`, with what must see more than one value. Either function may raise `ValueError`.

    `unnest(record)` comes before the columns are chosen, and yields the records within one, each after its place
    there: `("question 2", {...})`, or `("", {...})` for a record that is only reshaped. `check_row(row)` comes
    after the fields are checked, returns the row to keep, and may raise `SkipRow`.

    A reader that guesses its columns, or must see all the rows to check them, overrides the methods.
    """

    noun = "input"  # what copies have in common, for messages

    def __init__(
        self,
        fields: Sequence[Field],
        unnest: Callable[[Row], Iterable[tuple[str, Row]]] | None = None,
        check_row: Callable[[Row], Row] | None = None,
    ) -> None:
        self.fields, self.unnest, self.check_row = list(fields), unnest, check_row
        self.first_choices: Mapping[str, str | None] = {}  # columns to take if a table has them, by field
        if not self.inputs or sum(field.keeps_together for field in fields) > 1:
            raise ValueError("Give at least one field the role of input, and keeps_together to one at most.")

    @property
    def inputs(self) -> list[Field]:
        return [field for field in self.fields if field.role == "input"]

    def history(self, model: str | None) -> History:
        return history_of(model, "rows")

    def source(self, data: str, options: TableOptions, names: Sequence[str]) -> Source:
        """The tables of `data`. A task whose files are not all tables makes tables of them here."""
        return open_source(data, options, names)

    def header_names(self) -> list[str]:
        """Names that mark a table's header."""
        chosen = [field.column for field in self.fields if field.column]
        return [*chosen, *(name for field in self.fields for name in (field.name, *field.usual_names))]

    def unnested(self, table: Table) -> Table:
        if (unnest := self.unnest) is None:
            return table

        def stream(watch: Watch) -> Rows:
            for place, record in table.stream(watch):
                try:
                    parts = [("", record)] if all(map(is_blank, record.values())) else list(unnest(record))
                except ValueError as error:
                    raise TrainbookError(f"{table.where(place)}: {error}") from None
                yield from ((f"{place}, {part}" if part else place, inner) for part, inner in parts)

        return replace(table, stream=stream)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        """`trained_on` has the columns that the model's inputs came from, which are the first choice."""
        inputs = [field.name for field in self.inputs]
        earlier = dict(self.first_choices)
        if len(trained_on) == len(inputs):
            earlier.update(zip(inputs, trained_on, strict=True))
        columns = {field.name: column_for(field, table, earlier.get(field.name)) for field in self.fields}
        for field in self.fields:
            if field.role == "target" and columns[field.name] in map(columns.get, inputs):
                raise TrainbookError(
                    f"Column {columns[field.name]!r} of {table.source} is an input, so it cannot be the "
                    f"{field.name} too. Set {field.name}_column to another."
                )
        return columns

    def examples(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        """The rows of one split that pass their checks."""
        for table in filter(lambda table: table.opening, tables):
            own_columns = self.columns_in(table, split, columns, report)
            for place, record in table.rows(f"reading {split}"):
                try:
                    row = self.checked_values(record, own_columns, table, place)
                    yield table, place, self.check_row(row) if self.check_row else row, record
                except SkipRow as reason:
                    report.skip(str(reason), table.where(place))
                except ValueError as error:
                    raise TrainbookError(f"{table.where(place)}: {error}") from None

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        row = {}
        for field in self.fields:
            value = value_in(record, column := columns[field.name])
            if field.role != "input" and field.holds in (str, [str]) and (names := table.class_names.get(column)):
                value = _named(value, names)
            try:
                row[field.name] = field.read(value, table.source)
            except ValueError as error:
                raise TrainbookError(f"{table.where(place)}: {column!r} {error}") from None
        for field in self.fields:  # only now, so that a fault is never hidden by a blank before it
            is_empty_input = field.role == "input" and row[field.name] == []  # an empty target may be meant
            if field.required and (row[field.name] is None or is_empty_input):
                raise SkipRow(f"no {field.name}")
        return row

    def marks(self, row: Row) -> dict[str, Any]:
        """What splitting needs of a row: a `hash` that copies share, a `label` to stratify by, and its `group`."""
        inputs = "\0".join(text for field in self.inputs for text in _texts_in(_content(field, row)))
        group = next((row[field.name] for field in self.fields if field.keeps_together), None)
        return {
            "hash": hash_of(" ".join(inputs.lower().split())),
            "label": "\0".join(str(row[field.name]) for field in self.fields if field.stratifies),
            "group": 0 if is_blank(group) else hash_of(str(group).strip()),
        }

    def check_all(self, data: str, rows: CheckedRows) -> None:
        """What takes all the rows to judge, before they are split for training. It may drop some of them."""
        rows.count_copies(self.noun)

    def check_new(self, data: str, rows: CheckedRows) -> None:
        """The same, for rows on which a saved model is to be scored."""

    def limit(self, splitting: Splitting, index: pd.DataFrame) -> Splitting:
        """With any limits on the splits' sizes that depend on the rows."""
        return splitting

    def groups(self, index: pd.DataFrame) -> pd.Series | None:
        """What stays in one split, if that is more than a row and its copies."""
        if "group" not in index or not index["group"].any():
            return None
        return index["group"].where(index["group"] != 0, index["hash"])

    def check_splits(self, rows: CheckedRows, splits: Mapping[str, pd.DataFrame]) -> None:
        """What only shows once the rows are split. Anything short of an error goes in `rows.report`."""

    def describe(self, rows: CheckedRows) -> str:
        """What was read, for the report's first line."""
        return rows.describe_columns()

    def as_stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch

    def fingerprint(self, rows: Iterable[tuple[str, Row]]) -> str:
        """Of the stored rows, each after its split."""
        digest = xxhash.xxh3_128()
        for split, row in rows:
            digest.update(json.dumps([split, *(_content(field, row) for field in self.fields)]).encode())
        return digest.hexdigest()

    def columns_in(self, table: Table, split: str, columns: Columns, report: Report) -> Columns:
        """As this table spells them. A held-out file may keep its answers secret."""
        found = {name: table.find(column) for name, column in columns.items()}
        for field in self.fields:
            if field.required and found[field.name] is None:
                missing = f"{table.source} has no column {columns[field.name]!r}"
                if split == "train" or field.role == "input":
                    raise TrainbookError(f"{missing}. Name its columns as train does.")
                report.tell(f"{missing}, so its rows have no {field.name}.")
        return {name: found[name] or column for name, column in columns.items()}


def as_layout(fields: Sequence[Field] | Layout) -> Layout:
    return fields if isinstance(fields, Layout) else Layout(fields)


def hash_of(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())


def _content(field: Field, row: Row) -> Any:
    """A file counts by what it holds, so that data can move."""
    value = row[field.name]
    return checksum_of(Path(value)) if field.holds is Path and value else value


def _named(value: Any, names: Sequence[str]) -> Any:
    """A `ClassLabel` holds its class's number, or -1 for none."""
    if isinstance(value, list):
        return [_named(each, names) for each in value]
    return names[value] if value is not None and 0 <= value < len(names) else None


def _texts_in(value: Any) -> list[str]:
    """Each as it is. The text of a whole list would spell a line break as a backslash and an n."""
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts_in(part)]
    return [str(value)]

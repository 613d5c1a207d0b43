"""The rows that a saved model is to answer: a table, the lines of a text file, or a folder of .txt files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.predicting.output import Predictions
from trainbook.progress import say
from trainbook.readers.class_folders import TEXTS, files_under, text_kind
from trainbook.readers.column_names import USUAL_NAMES, find_column, plain_name
from trainbook.readers.columns import TextColumns, find_texts, given_names, given_texts, holds_prose
from trainbook.readers.fields import Field, SkipRow
from trainbook.readers.labelled_texts import TEXT_FIELDS
from trainbook.readers.layout import Columns, Layout
from trainbook.readers.sources import text_files_table
from trainbook.readers.tables import ENDINGS, Table, open_table
from trainbook.readers.tables.table import JOINED, Row, have_fields, lines_table
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import ending, read_lines

BATCH_SIZE = 16
# From some rows' input fields to each row's answers.
Answer = Callable[[list[Row]], Iterable[Sequence[Any]]]


def existing_path(source: str, parameter: str = "predict") -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise TrainbookError(
            f"{parameter} {source} does not exist (looked for {path.absolute()}). Check the path."
        )
    return path


def open_inputs(
    source: str, options: TableOptions, header_names: list[str], may_be_lines: bool, parameter: str = "predict"
) -> Table:
    """Lines and whole files are the column `text`."""
    path, encoding = existing_path(source, parameter), options.get("encoding")
    if path.is_dir():
        if not (files := files_under(path, TEXTS) or files_under(path, text_kind(path, ENDINGS))):
            raise TrainbookError(f"{parameter} {source} has no .txt files. Give a folder of them, or a table.")
        table = text_files_table(path, [(file, {"file": str(file.relative_to(path))}) for file in files], encoding)
    elif may_be_lines and holds_plain_lines(path, header_names, options):
        table = lines_table(path, encoding, lambda line: {"text": line})
    else:
        table = open_table(path, header_names, **options)
    if not table.opening:
        raise TrainbookError(f"{parameter} {source} is empty. Give it some texts.")
    return table


def open_texts(
    source: str,
    trained_on: list[str],
    options: TableOptions | None = None,
    given: TextColumns = None,
    label_column: str | None = None,
) -> tuple[Table, Layout, Columns]:
    """For a model of one or two texts, whose columns may be told by what they hold."""
    names = [part for name in (*trained_on, *given_names(given)) for part in name.split(JOINED)]
    table = open_inputs(source, options or {}, names, len(trained_on) == 1 and not given)
    is_named = label_column and not label_column.startswith("column ")
    no_texts = {"file", find_column(str(label_column), table.columns) if is_named else None}
    found = columns_like(
        trained_on, table, [name for name in table.columns + table.nested_columns if name not in no_texts], given
    )
    columns = dict(zip(TEXT_FIELDS, found, strict=False))
    return table, Layout([Field(name) for name in columns]), columns


def columns_like(trained_on: list[str], table: Table, candidates: list[str], given: TextColumns) -> list[str]:
    """Those that the user gave, or else those of the same names, or else the only ones that hold text."""
    columns = given_texts(table, given) or list(filter(None, map(table.find, trained_on)))
    if not given and (len(columns) < len(trained_on) or any(name.startswith("column ") for name in trained_on)):
        prose = [name for name in candidates if holds_prose(table, name)]
        if sorted(prose) != sorted(columns) or not prose:
            columns = find_texts(table, candidates) if len(prose) <= len(trained_on) else []
    if len(columns) != len(trained_on):
        wanted = "two" if len(trained_on) > 1 else "one"
        raise table.ask(
            f"The model reads {' and '.join(map(repr, trained_on))}, which {table.source} lacks.",
            f"Give it a header with the model's names, or set text_column to {wanted} of them.",
        )
    return columns


def check_rows(table: Table, layout: Layout, columns: Columns) -> list[str]:
    """Read it to its end, where JSON may still bring a new column. Returns the columns that CSV can hold."""
    is_bytes, count = dict[str, bool](), 0
    for place, record in table.rows("checking"):
        count += _inputs_of(record, layout, columns, table, place) is not None
        is_bytes |= {name: is_bytes.get(name) or isinstance(value, bytes) for name, value in record.items()}
    named = " and ".join(repr(column) for column in columns.values() if table.find(column) or column in is_bytes)
    if not count:
        raise TrainbookError(f"{table.source} has no {layout.fields[0].name} in {named}. Give it some.")
    say("\n".join([*table.notes, f"To predict: {count:,} rows from {named} of {table.source}."]))
    return [name for name in is_bytes if not is_bytes[name]]


def answer_each_row(
    table: Table,
    layout: Layout,
    columns: Columns,
    answers: Sequence[str],
    answer: Answer,
    at_once: int = BATCH_SIZE,
) -> Predictions:
    """A row with no input keeps its place, with empty answers, so that they can be pasted beside the input."""
    carried = check_rows(table, layout, columns)

    def answered() -> Iterator[list[Any]]:
        records = table.rows("predicting", with_blank=True)
        while batch := list(islice(records, at_once)):
            rows = [_inputs_of(record, layout, columns, table, place) for place, record in batch]
            found = iter(answer(filled) if (filled := list(filter(None, rows))) else [])
            for (_, record), row in zip(batch, rows, strict=True):
                yield [*map(record.get, carried), *(next(found) if row else [None] * len(answers))]

    return Predictions(carried, answers, answered())


def _inputs_of(record: Row, layout: Layout, columns: Columns, table: Table, place: int | str) -> Row | None:
    try:
        return layout.checked_values(record, columns, table, place)
    except SkipRow:
        return None


def holds_plain_lines(path: Path, names: list[str], options: TableOptions) -> bool:
    """Unless it has a header or looks like a table throughout, a text file's commas are part of its texts."""
    if ending(path) in set(ENDINGS) - {".txt"} or options.get("separator") or options.get("header"):
        return False
    lines = list(islice(filter(None, map(str.strip, read_lines(path, encoding=options.get("encoding")))), 50))
    cells = re.split("[,;|]", lines[0]) if lines else []
    known = {*map(plain_name, names), "text"} | (USUAL_NAMES if all(" " not in each for each in cells) else set())
    is_table = (
        have_fields(lines)
        if len(lines) > 4
        else any(re.search(r'\t|^__label__|^\[?\{"', each) for each in lines[:1])
    )
    return not is_table and not known & set(map(plain_name, cells))

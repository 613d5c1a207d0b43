"""Open the texts that a saved model is to read: a table, the lines of a text file, or a folder of .txt files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.predicting.task import Predictions, existing_path
from trainbook.progress import say
from trainbook.readers.class_folders import TEXTS, files_under
from trainbook.readers.column_names import find_column, plain_name
from trainbook.readers.columns import TextColumns, find_texts, given_names, given_texts, holds_prose
from trainbook.readers.labelled_rows import clean_text
from trainbook.readers.sources import text_files_table
from trainbook.readers.tables import Table, open_table
from trainbook.readers.tables.table import Rows
from trainbook.storage.text_files import Watch, ending, read_lines

BATCH_SIZE = 16
# From each row's one or two texts to its answers.
Answer = Callable[[list[list[str]]], Sequence[Sequence[Any]]]


def open_texts(
    source: str,
    trained_on: list[str],
    sheet: str | None = None,
    given: TextColumns = None,
    label_column: str | None = None,
) -> tuple[Table, list[str]]:
    """The table, and its columns that answer to those of training."""
    path = existing_path(source)
    if path.is_dir():
        if not (files := files_under(path, TEXTS)):
            raise TrainbookError(f"predict {source} has no .txt files. Give a folder of them, or a table.")
        table = text_files_table(path, [(file, {"file": str(file.relative_to(path))}) for file in files])
    elif (
        ending(path) == ".txt" and len(trained_on) == 1 and not given and not _names_a_column(path, trained_on[0])
    ):
        table = Table(str(path), lambda watch: _lines(path, watch), unit="line")
    else:
        table = open_table(path, sheet, expected=[*trained_on, *given_names(given)])
    if not table.opening:
        raise TrainbookError(f"predict {source} is empty. Give it some texts.")
    is_named = label_column and not label_column.startswith("column ")
    no_texts = {"file", find_column(str(label_column), table.columns) if is_named else None}
    return table, columns_like(trained_on, table, [name for name in table.columns if name not in no_texts], given)


def columns_like(trained_on: list[str], table: Table, candidates: list[str], given: TextColumns) -> list[str]:
    """Those that the user gave, or else those of the same names, or else the only ones that hold text."""
    columns = given_texts(table, given) or list(filter(None, (find_column(n, table.columns) for n in trained_on)))
    if not given and (len(columns) < len(trained_on) or any(name.startswith("column ") for name in trained_on)):
        prose = [name for name in candidates if holds_prose(table, name)]
        columns = find_texts(table, candidates) if len(prose) <= len(trained_on) else []
    if len(columns) != len(trained_on):
        raise TrainbookError(
            f"The model reads {' and '.join(map(repr, trained_on))}, and {table.source} has the columns "
            f"{', '.join(map(repr, table.columns[:30]))}. Give it a header with the model's names, or set "
            f"text_column to {'two' if len(trained_on) > 1 else 'one'} of them."
        )
    return columns


def check_rows(table: Table, columns: list[str]) -> tuple[list[str], int]:
    """Read it to its end, where JSON may still bring a new column. Returns the columns, and the count of texts."""
    is_bytes, count = dict[str, bool](), 0
    for place, row in table.rows("checking"):
        count += all(_texts_of(table, columns, place, row))
        is_bytes |= {name: is_bytes.get(name) or isinstance(value, bytes) for name, value in row.items()}
    if not count:
        raise TrainbookError(f"{table.source} has no text in {' and '.join(map(repr, columns))}. Give it some.")
    return [name for name in is_bytes if not is_bytes[name]], count


def answer_each_row(table: Table, columns: list[str], answers: Sequence[str], answer: Answer) -> Predictions:
    """A row with no text keeps its place, with empty answers, so that they can be pasted beside the input."""
    carried, count = check_rows(table, columns)
    say("\n".join([*table.notes, f"Reading {count:,} texts from {' and '.join(map(repr, columns))}."]))

    def answered() -> Iterator[list[Any]]:
        rows = table.rows("predicting", with_blank=True)
        while batch := list(islice(rows, BATCH_SIZE)):
            texts = [_texts_of(table, columns, *row) for row in batch]
            found = iter(answer(filled) if (filled := list(filter(all, texts))) else [])
            for (_, row), own in zip(batch, texts, strict=True):
                yield [*map(row.get, carried), *(next(found) if all(own) else [None] * len(answers))]

    return Predictions(carried, answers, answered())


def _texts_of(table: Table, columns: list[str], place: int | str, row: dict[str, Any]) -> list[str]:
    if any(isinstance(row.get(column), list | dict | bytes) for column in columns):
        raise TrainbookError(f"{table.where(place)}: the text is a list or an object. Give one text.")
    return [clean_text(row.get(column)) for column in columns]


def _names_a_column(path: Path, name: str) -> bool:
    """Or has tabs. Otherwise its commas are part of its texts."""
    first = next(filter(str.strip, read_lines(path)), "")
    cells = first.replace(";", ",").replace("|", ",").split(",")
    return "\t" in first.strip() or bool({plain_name(name), "text"} & set(map(plain_name, cells)))


def _lines(path: Path, watch: Watch) -> Rows:
    for number, line in enumerate(read_lines(path, watch), start=1):
        yield number, {"text": line.strip()}

"""One file as a table. Values stay as they were written: the text "NA" is not a missing value."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from trainbook.errors import TrainbookError
from trainbook.readers.tables.arrow import dataset_table, parquet_table
from trainbook.readers.tables.delimited import delimited_table
from trainbook.readers.tables.json_rows import json_table
from trainbook.readers.tables.table import Row, Table, lines_table
from trainbook.readers.tables.workbooks import WORKBOOKS, workbook_table
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import encoding_of, ending, note_on, opening_of

__all__ = ["ENDINGS", "WORKBOOKS", "Table", "dataset_table", "open_table"]

_DELIMITED, _JSON = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson")
ENDINGS = (*_DELIMITED, *_JSON, *WORKBOOKS, ".parquet")
_FASTTEXT_LABEL = re.compile(r"__label__([^\s,]+)(?:\s*,)?")


def open_table(
    path: Path, expected: Collection[str] = (), keeps_spaces: bool = False, **options: Unpack[TableOptions]
) -> Table:
    """Only its opening is read now. `expected` has names of columns, which help to find a header.

    `keeps_spaces` leaves a field of a CSV file those that it begins with, for where offsets count them.
    """
    if ending(path) in WORKBOOKS:
        table = workbook_table(path, expected, options)
    elif options.get("config") is not None:
        raise TrainbookError(f"A config is for a Hub id or a workbook's sheet, and {path} is neither. Remove it.")
    elif ending(path) == ".parquet":
        table = parquet_table(path)
    else:
        encoding = options.get("encoding") or encoding_of(path)
        table = _text_table(path, encoding, expected, options, keeps_spaces)
        table = replace(table, notes=[*note_on(path, [] if options.get("encoding") else [encoding]), *table.notes])
    if not table.opening:
        raise TrainbookError(f"{path} has no rows. It needs a row for each example.")
    return table


def _text_table(
    path: Path, encoding: str, expected: Collection[str], options: TableOptions, keeps_spaces: bool
) -> Table:
    opening = opening_of(path, encoding).lstrip()
    if re.match(r"<(!doctype|html|\?xml)|version https://git-lfs", opening, re.IGNORECASE):
        raise TrainbookError(f"{path} is a web page or a Git LFS pointer, not a table. Download the file itself.")
    if ending(path) in _JSON or (ending(path) != ".csv" and re.match(r'(\[\s*)?\{\s*"', opening)):
        return json_table(path, encoding)
    if re.match(r"__label__[^\s,;]+ ", opening) and not options.get("separator"):
        return lines_table(path, encoding, _fasttext_row)
    return delimited_table(path, expected, options | {"encoding": encoding}, keeps_spaces)


def _fasttext_row(line: str) -> Row:
    return {"label": _FASTTEXT_LABEL.findall(line), "text": _FASTTEXT_LABEL.sub("", line).strip()} if line else {}

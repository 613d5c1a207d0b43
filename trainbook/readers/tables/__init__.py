"""One file as a table. Values stay as they were written: the text "NA" is not a missing value."""

from collections.abc import Collection
from pathlib import Path
from typing import Unpack

from trainbook.errors import TrainbookError
from trainbook.readers.tables.arrow import dataset_table, parquet_table
from trainbook.readers.tables.delimited import delimited_table
from trainbook.readers.tables.json_rows import json_table
from trainbook.readers.tables.table import Table
from trainbook.readers.tables.workbooks import workbook_table
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import ending

__all__ = ["ENDINGS", "WORKBOOKS", "Table", "dataset_table", "open_table"]

_DELIMITED, _JSON, WORKBOOKS = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm")
ENDINGS = (*_DELIMITED, *_JSON, *WORKBOOKS, ".parquet")


def open_table(path: Path, expected: Collection[str] = (), **options: Unpack[TableOptions]) -> Table:
    """Only its opening is read now. `expected` has names of columns, which help to find a header."""
    kind, sheet = ending(path), options.get("config")
    if kind not in ENDINGS:
        raise TrainbookError(f"Cannot read {path}. Save it as one of: {', '.join(ENDINGS)}.")
    if kind in WORKBOOKS:
        table = workbook_table(path, sheet, expected)
    elif sheet is not None:
        raise TrainbookError(f"A config is for a Hub id or a workbook's sheet, and {path} is neither. Remove it.")
    elif kind in _DELIMITED:
        table = delimited_table(path, expected)
    else:
        table = json_table(path) if kind in _JSON else parquet_table(path)
    if not table.opening:
        raise TrainbookError(f"{path} has no rows. It needs a row for each example.")
    return table

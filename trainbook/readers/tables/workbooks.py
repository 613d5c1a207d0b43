"""An Excel sheet, through openpyxl. A formula gives the value that was saved with it, and no macro runs."""

import datetime
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from trainbook.errors import TrainbookError, first_line, unknown_name
from trainbook.readers.column_names import USUAL_NAMES, plain_name
from trainbook.readers.tables.grids import Cells, grid_table
from trainbook.readers.tables.table import Table
from trainbook.storage.limits import LARGEST_WORKBOOK
from trainbook.storage.text_files import Watch


def workbook_table(path: Path, sheet: str | None, expected: Collection[str]) -> Table:
    with _opened(path) as workbook:
        names = [
            each.title for each in workbook.worksheets if each.sheet_state == "visible" or each.title == sheet
        ]
    if sheet is not None and sheet not in names:
        raise TrainbookError(f"{path}: {unknown_name('sheet', sheet, names)}")

    def table_of(name: str) -> Table:
        source = f"{path}, sheet {name!r}" if len(names) > 1 else str(path)
        notes = [f"Reading {source}."] * (len(names) > 1)
        return grid_table(source, lambda watch: _cells(path, name, watch), expected, notes, is_sheet=True)

    tables = {name: table_of(name) for name in ([sheet] if sheet else names)}
    filled = {name: table for name, table in tables.items() if len(table.opening) > 1} or tables
    known = USUAL_NAMES | set(map(plain_name, expected))
    named = {name: table for name, table in filled.items() if known & set(map(plain_name, table.columns))}
    if len(candidates := named or filled) != 1:
        raise TrainbookError(
            f"Cannot tell which sheet of {path} to use: {', '.join(map(repr, candidates))}. Set data_config to "
            "one of them, or save it as a file of its own."
        )
    return candidates.popitem()[1]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > LARGEST_WORKBOOK:
                raise TrainbookError(f"{path} unpacks to over {LARGEST_WORKBOOK / 1e9:g} GB. Save it as CSV.")
        with (
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            yield book
    except TrainbookError:
        raise
    except Exception as error:  # the archive, the XML and each of its parts fail in their own ways
        raise TrainbookError(
            f"Cannot read {path}: {first_line(error)}. Save it again as .xlsx, without a password."
        ) from error


def _cells(path: Path, name: str, watch: Watch) -> Iterator[tuple[int, Cells]]:
    with _opened(path) as workbook:
        sheet = workbook[name]
        stated_rows = sheet.max_row or 1
        sheet.reset_dimensions()  # some programs state a wrong size, and rows past it would be lost
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number % 1000 == 0:
                watch(number / stated_rows)
            yield number, [_as_text(cell) for cell in row]


def _as_text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return unescape(value).replace("\r\n", "\n") if isinstance(value, str) else str(value)

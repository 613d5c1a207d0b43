"""The sheet of a workbook that holds the table. A formula gives its saved value, and no macro runs."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from trainbook.errors import TrainbookError, first_line, unknown_name
from trainbook.readers.column_names import USUAL_NAMES, plain_name
from trainbook.readers.tables.grids import grid_table
from trainbook.readers.tables.headers import MOST_TITLE_ROWS, Cells
from trainbook.readers.tables.sheets import Sheet, ods_sheets, xls_sheets, xlsx_sheets
from trainbook.readers.tables.table import Table, question
from trainbook.settings.reading import TableOptions
from trainbook.storage.limits import LARGEST_WORKBOOK
from trainbook.storage.text_files import Watch, ending, unwatched

WORKBOOKS = {".xlsx": xlsx_sheets, ".xlsm": xlsx_sheets, ".xls": xls_sheets, ".ods": ods_sheets}
_BYTES_A_CELL = 20  # about what its markup takes


def workbook_table(path: Path, expected: Collection[str], options: TableOptions) -> Table:
    with _explained(path):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(part.file_size for part in archive.infolist()))
        sheets = {sheet.name: sheet for sheet in WORKBOOKS[ending(path)](path)}
    if (name := options.get("config")) is None:
        name = _only_table(path, [sheet for sheet in sheets.values() if sheet.is_visible], expected)
    if name not in sheets:
        raise TrainbookError(f"{path}: {unknown_name('sheet', name, list(sheets))}")
    source = f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)
    table = grid_table(source, partial(_grid, path, sheets[name]), expected, options.get("header"), is_sheet=True)
    return replace(table, notes=[f"Reading {source}."] * (len(sheets) > 1) + [*table.notes])


def _only_table(path: Path, sheets: list[Sheet], expected: Collection[str]) -> str:
    """Beside a table, a sheet of a few lone cells is taken for notes."""
    known, openings = USUAL_NAMES | set(map(plain_name, expected)), {}
    for sheet in sheets:
        rows = (list(filter(str.strip, cells)) for _, cells in _grid(path, sheet, unwatched))
        openings[sheet.name] = list(islice(filter(None, rows), MOST_TITLE_ROWS))
    filled = {name: rows for name, rows in openings.items() if len(rows) > 1}
    tables = [
        name
        for name, rows in filled.items()
        if max(map(len, rows)) > 1 or len(rows) == MOST_TITLE_ROWS or plain_name(rows[0][0]) in known
    ] or list(filled or openings)
    if len(tables) != 1:
        problem = f"Cannot tell which sheet of {path} to use: {', '.join(map(repr, tables))}."
        shown = (f"{name}: {openings[name][:2]}" for name in tables)
        raise question(f"{problem} Set data_config to one of them.", shown)
    return tables[0]


def _grid(path: Path, sheet: Sheet, watch: Watch) -> Iterator[tuple[int, Cells]]:
    """A cell that is merged with those below it stands in each of their rows, as it does on the screen."""
    reaching: dict[int, tuple[int, str]] = {}  # by column: the last row, and the value
    size = 0  # a workbook stores a repeated text or row once, so its files do not tell
    with _explained(path):
        for number, cells in sheet.rows(watch):
            for at, last in sheet.merged.get(number, {}).items():
                reaching[at] = last, cells[at] if at < len(cells) else ""
            reaching = {at: each for at, each in reaching.items() if each[0] >= number}
            for at, (_, value) in reaching.items() if any(cells) else ():
                cells += [""] * (at + 1 - len(cells))
                cells[at] = value
            _check_size(path, size := size + sum(map(len, cells)) + _BYTES_A_CELL * len(cells))
            yield number, cells


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST_WORKBOOK:
        raise TrainbookError(f"{path} unpacks to over {LARGEST_WORKBOOK / 1e9:g} GB. Save it as CSV.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except TrainbookError:
        raise
    except Exception as error:  # the archive, the XML and each of its parts fail in their own ways
        fix = "Save it again as .xlsx or .csv, without a password. If it is really text, rename it to .csv."
        raise TrainbookError(f"Cannot read {path}: {first_line(error)}. {fix}") from error

"""The cells of Excel's and LibreOffice's sheets, as the screen shows them. Only dates are written otherwise."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, iterparse

import openpyxl
import xlrd
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape

from trainbook.readers.tables.headers import Cells
from trainbook.readers.tables.table import Unreadable
from trainbook.storage.limits import LONGEST_ROW, MOST_COLUMNS
from trainbook.storage.text_files import Watch

SheetRows = Iterator[tuple[int, Cells]]
Merged = dict[int, dict[int, int]]  # by a merged cell's row and column, the last row that it reaches
_LITERAL = r'((?:"[^"]*"|\\.|[^#0?@"\\])*)'
_NUMBER_FORMAT = re.compile(rf"{_LITERAL}([#,0]*[#0])(?:\.(0*)(#*))?{_LITERAL}")
_MOST_ROWS = 2**20


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Callable[[Watch], SheetRows]
    merged: Merged


def xlsx_sheets(path: Path) -> Iterator[Sheet]:
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
    load = partial(openpyxl.load_workbook, read_only=True, data_only=True)

    def rows(name: str, unsaved: dict[int, list[int]], watch: Watch) -> SheetRows:
        with path.open("rb") as file, closing(load(file)) as book:
            stated_rows = book[name].max_row or 1
            book[name].reset_dimensions()  # some programs state a wrong size, and rows past it would be lost
            for number, row in enumerate(book[name].iter_rows(), start=1):
                watch(number / stated_rows)
                cells = [_shown(cell.value, cell.number_format, cell.data_type == "e") for cell in row]
                for at in unsaved.get(number, ()):
                    cells[at] = Unreadable("=")
                yield number, cells

    with path.open("rb") as file, closing(load(file)) as book:
        for sheet in book.worksheets:
            merged: Merged = {}
            unsaved: dict[int, list[int]] = {}
            for tag, element in _elements(sheet._get_source(), "row"):  # a streamed sheet tells of neither
                if tag == "mergeCell":
                    left, top, _, bottom = range_boundaries(element.attrib["ref"])
                    merged.setdefault(top, {})[left - 1] = bottom
                elif (
                    tag == "c" and len(element) and element[0].tag.endswith("}f") and element.get("t", "n") == "n"
                ):
                    number, at = coordinate_to_tuple(element.attrib["r"])
                    unsaved.setdefault(number, []).extend([] if element.findtext("{*}v") else [at - 1])
            yield Sheet(sheet.title, sheet.sheet_state == "visible", partial(rows, sheet.title, unsaved), merged)


def xls_sheets(path: Path) -> Iterator[Sheet]:
    book = xlrd.open_workbook(path, formatting_info=True, ragged_rows=True, logfile=io.StringIO())

    def shown(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return _shown(moment if cell.value >= 1 else moment.time())
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return Unreadable(xlrd.error_text_from_code[cell.value])
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return _shown(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    def rows(sheet: Any, watch: Watch) -> SheetRows:
        return enumerate((list(map(shown, row)) for row in sheet.get_rows()), start=1)

    for sheet in book.sheets():
        merged: Merged = {}
        for top, bottom, left, _ in sheet.merged_cells:
            merged.setdefault(top + 1, {})[left] = bottom
        yield Sheet(sheet.name, not sheet.visibility, partial(rows, sheet), merged)


def ods_sheets(path: Path) -> Iterator[Sheet]:
    """The file holds each cell's text as it is shown, and writes equal neighbours once, with their number."""

    def elements() -> Iterator[tuple[str, Element]]:
        with zipfile.ZipFile(path) as archive:
            yield from _elements(archive.open("content.xml"), "table-row")

    def rows(index: int, merged: Merged, watch: Watch) -> SheetRows:
        number = 1
        for tag, element in elements():
            if (index := index - (tag == "table")) == 0 and tag == "table-row":
                cells: Cells = []
                at = 0
                for cell in element:
                    if span := _attribute(cell, "number-rows-spanned"):
                        merged.setdefault(number, {})[at] = number + int(span) - 1
                    width = _repeats(cell, "columns", MOST_COLUMNS + 1 - at)
                    if text := _ods_cell(cell):  # empty cells pad each row to the sheet's edge
                        cells += [""] * (at - len(cells)) + [text] * width
                    at += width
                count = _repeats(element, "rows", _MOST_ROWS - number + 1)
                yield from ((number + each, [*cells]) for each in range(count if any(cells) else min(count, 1000)))
                number += count

    hidden, index = set(), 0
    for tag, element in elements():
        if tag == "style" and any(_attribute(each, "display") == "false" for each in element):
            hidden.add(_attribute(element, "name"))
        elif tag == "table":
            merged: Merged = {}
            is_visible = _attribute(element, "style-name") not in hidden
            yield Sheet(_attribute(element, "name"), is_visible, partial(rows, index, merged), merged)
            index += 1


def _ods_cell(cell: Element) -> str:
    text = "\n".join(map(_ods_text, cell.findall("{*}p")))
    if _attribute(cell, "formula") and re.fullmatch(r"#[A-Z/0]+[!?]?|Err:\d+", text):
        return Unreadable(text)
    if _attribute(cell, "formula") and cell.find("{*}p") is None and not _attribute(cell, "value"):
        return Unreadable("=")
    moment = _attribute(cell, "date-value").replace("T", " ").removesuffix(" 00:00:00")
    return moment or text or _attribute(cell, "value")


def _ods_text(element: Element) -> str:
    spaces = " " * min(int(_attribute(element, "c") or 1), LONGEST_ROW // 10_000)
    own = {"s": spaces, "tab": "\t", "line-break": "\n"}.get(element.tag.rpartition("}")[2], element.text or "")
    return own + "".join(_ods_text(inner) + (inner.tail or "") for inner in element)


def _repeats(element: Element, of: str, most: int) -> int:
    return min(int(_attribute(element, f"number-{of}-repeated") or 1), most)


def _attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith("}" + name)), "")


def _elements(file: Any, row_tag: str) -> Iterator[tuple[str, Element]]:
    """Each as it ends, after its tag. A row is then emptied, so that a long sheet takes little memory."""
    with file:
        for _, element in iterparse(file):
            yield (tag := element.tag.rpartition("}")[2]), element
            if tag == row_tag:
                element.clear()


def _shown(value: Any, number_format: str | None = None, is_error: bool = False) -> str:
    if isinstance(value, str):
        return Unreadable(value) if is_error else unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _shown_number(value, number_format or "")
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


def _shown_number(value: float, number_format: str) -> str:
    """Percentages, currencies, decimals, thousands and leading zeros. Under any other format it stays plain."""
    positive, negative, *_ = [*number_format.split(";"), ""]
    section = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', negative if value < 0 and negative else positive)
    if not (match := _NUMBER_FORMAT.fullmatch(re.sub(r"\[[^\]]*\]|[_*].", "", section))):
        return str(int(value)) if value == int(value) else f"{value:.15g}"
    before, whole, decimals, optional, after = match.groups("")
    number = Decimal(f"{abs(value):.15g}") * (100 if "%" in re.sub(r'"[^"]*"|\\.', "", before + after) else 1)
    with localcontext(rounding=ROUND_HALF_UP):
        digits, _, fraction = f"{number:{',' * (',' in whole)}.{len(decimals + optional)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    before, after = (re.sub(r'"([^"]*)"|\\(.)', r"\1\2", each) for each in (before, after))
    sign = "-" * (value < 0 and not negative)
    return f"{sign}{before}{digits.zfill(whole.count('0'))}{'.' * bool(fraction)}{fraction}{after}".strip()

"""CSV and its kin, through Python's `csv`. Titles and prose mislead its Sniffer, so this tries each way."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.readers.tables.grids import QUOTING, Cells, grid_table
from trainbook.readers.tables.table import Table
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, ending, open_text, read_lines, too_long

# Of equally good ones the first wins, since prose is least likely to hold it.
SEPARATORS = "\t;|,"
_DECLARED = re.compile(r'"?sep=([^\n"])"?[ ,;\t]*\n', re.IGNORECASE)
_TITLE = re.compile(r'\A([^\n"]+\n){1,3}\n(?=.+\n.+\n)')
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPENING_CHARACTERS = 500_000


def delimited_table(path: Path, expected: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    with open_text(path) as (text, _):
        opening = text.read(_OPENING_CHARACTERS)
    if re.match(r"\s*<(!doctype|html|\?xml)|version https://git-lfs", opening, re.IGNORECASE):
        raise TrainbookError(f"{path} is a web page or a Git LFS pointer, not a table. Download the file itself.")
    declared = _DECLARED.match(opening)
    opening = opening[declared.end() :] if declared else opening
    default = "," if ending(path) == ".csv" else "\t"
    separator, *rivals = [declared[1]] if declared else _find_separators(opening) or [default]
    is_literal = separator in "\t|" and _has_literal_quotes(path, separator, opening, bool(declared))

    def grid(watch: Watch) -> Iterator[tuple[int, Cells]]:
        return islice(_records(path, separator, is_literal, watch), bool(declared), None)

    notes = [
        f"{path} is read as fields between {separator!r}, though {rival!r} fits as well. If that is the one, "
        f"add a first line of sep={rival}"
        for rival in rivals
    ]
    return grid_table(str(path), grid, expected, notes)


def _find_separators(opening: str) -> list[str]:
    """Those that cut the most rows into the same number of fields. None may: a table can have one column."""
    opening = _TITLE.sub("", opening)

    def fit(separator: str) -> tuple[float, int]:
        rows = _parse_opening(opening, separator, csv.QUOTE_MINIMAL)
        ways = [rows, _parse_opening(opening, separator, csv.QUOTE_NONE)] if separator in "\t|" else [rows]
        shares = [_usual_width(each)[1] for each in ways]
        return max(shares), -sum(cell.count('"') % 2 for cells in rows for cell in cells)

    fits = {separator: fit(separator) for separator in SEPARATORS}
    return [separator for separator, each in fits.items() if each == max(fits.values()) and each[0] > 0.5]


def _parse_opening(opening: str, separator: str, quoting: Any) -> list[Cells]:
    """Up to the first fault, which counts as a row of one field."""
    reader = csv.reader(
        io.StringIO(opening), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows = []
    try:
        for cells in islice(reader, 200):
            rows.append(cells)
    except csv.Error:
        rows.append(["fault"])
    return [cells for cells in rows if any(map(str.strip, cells))]


def _usual_width(rows: list[Cells]) -> tuple[int, float]:
    """The commonest number of fields above one, and the share of the rows that have it."""
    width, count = max(
        Counter(len(cells) for cells in rows if len(cells) > 1).items(), key=_by_count, default=(1, 0)
    )
    return width, count / max(len(rows), 1)


def _by_count(pair: tuple[int, int]) -> tuple[int, int]:
    return pair[1], pair[0]


def _has_literal_quotes(path: Path, separator: str, opening: str, is_declared: bool) -> bool:
    """Whether every line is a whole row, and some quote does not enclose a field.

    Many tab-separated files quote nothing. Read as CSV, a text that opens with a quote would swallow rows.
    """
    width, share = _usual_width(_parse_opening(opening, separator, csv.QUOTE_NONE))
    quoted_width, quoted_share = _usual_width(_parse_opening(opening, separator, csv.QUOTE_MINIMAL))
    if quoted_width < width and quoted_share >= share:  # the quotes enclose separators
        return False
    lines = (line.rstrip("\n").split(separator) for line in islice(read_lines(path), is_declared, None))

    def is_title(cells: Cells) -> bool:
        return len(cells) < width and not cells[-1].count('"') % 2

    has_stray_quote = False
    for cells in dropwhile(is_title, lines):
        if any(map(str.strip, cells)) and (len(cells) < width or any(map(str.strip, cells[width:]))):
            return False
        has_stray_quote = has_stray_quote or any(
            '"' in cell and not _QUOTED.fullmatch(cell.strip()) for cell in cells
        )
    # With one column, a stray quote cannot be told from a quoted text of several lines.
    return has_stray_quote and width > 1


def _records(path: Path, separator: str, is_literal: bool, watch: Watch) -> Iterator[tuple[int, Cells]]:
    """Each after the line that it starts on."""
    start, length = 1, 0

    def lines() -> Iterator[str]:
        nonlocal length
        for line in read_lines(path, watch):
            if (length := length + len(line)) > LONGEST_ROW:
                raise too_long(f"{path}, line {start}")
            yield line

    quoting: Any = csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines(), delimiter=separator, quoting=quoting, skipinitialspace=separator != " ", strict=True
    )
    try:
        for cells in reader:
            yield start, cells
            start, length = reader.line_num + 1, 0
    except csv.Error as error:
        if "end of data" in str(error):
            problem = "a quote opens and is never closed. If the file is cut short, copy it again."
        else:
            problem = "a quoted text goes on after its closing quote."
        raise TrainbookError(f"{path}, line {start}: {problem} {QUOTING}") from None

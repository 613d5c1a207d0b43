"""CSV and its kin, through Python's `csv`. Titles and prose mislead the sniffers, so this tries each separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.readers.tables.grids import QUOTING, grid_table
from trainbook.readers.tables.headers import Cells
from trainbook.readers.tables.table import Table, question
from trainbook.settings.reading import TableOptions
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, ending, opening_of, read_lines, too_long

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_DECLARED = re.compile(r'"?sep=([^\n"])"?[ ,;\t]*\n', re.IGNORECASE)
_TITLE = re.compile(r'\A([^\n"]+\n){1,3}\n(?=.+\n.+\n)')
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


def delimited_table(path: Path, expected: Collection[str], options: TableOptions, keeps_spaces: bool) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    encoding = options.get("encoding")
    declared = _DECLARED.match(opening := opening_of(path, encoding))
    opening = _TITLE.sub("", opening[declared.end() if declared else 0 :])
    given = options.get("separator") or (declared[1] if declared else None)
    only, given = re.findall(r"(?is)^(?:(first|last) (?=.))?(.*)", given or "")[0]
    separator = _SEPARATOR_NAMES.get(given.lower(), given) if given else _find_separator(path, opening)
    if separator in "\"'\r\n":
        raise TrainbookError(f"separator cannot be {given!r}. Give what is between the fields, or the word tab.")
    is_csv = len(separator) == 1 and not only
    lines = islice(read_lines(path, encoding=encoding), bool(declared), None)
    quote = _find_quote(opening, separator, lines) if is_csv else None

    def grid(watch: Watch) -> Iterator[tuple[int, Cells]]:
        lines = read_lines(path, watch, encoding)
        if is_csv:
            return islice(_records(path, lines, separator, quote, keeps_spaces), bool(declared), None)
        cut = str.rsplit if only.lower() == "last" else str.split
        return enumerate((cut(line.rstrip("\n"), separator, 1 if only else -1) for line in lines), start=1)

    return grid_table(str(path), grid, expected, options.get("header"))


def _find_separator(path: Path, opening: str) -> str:
    """The one that cuts the most rows into the same number of fields. None may: a table can have one column."""

    def fit(separator: str) -> tuple[float, int]:
        quotes = ['"', "'"] if separator == "," else ['"', "'", None]
        ways = [_parse(opening, separator, quote) for quote in quotes]
        unpaired_quotes = sum(cell.count('"') % 2 for cells in ways[0] for cell in cells)
        return max(_usual_width(rows)[1] for rows in ways), -unpaired_quotes

    fits = {separator: fit(separator) for separator in "\t;|,"}
    best = [separator for separator, each in fits.items() if each == max(fits.values()) and each[0] > 0.5]
    if len(best) > 1 and "\t" not in best:  # a text holds no tab by chance
        choices = " or ".join(map(repr, best))
        raise question(f"The fields of {path} may lie between {choices}. Set separator.", opening.splitlines())
    return best[0] if best else "," if ending(path) == ".csv" else "\t"


def _find_quote(opening: str, separator: str, lines: Iterator[str]) -> str | None:
    """None where quotes are plain text, as in many tab-separated files: a stray one would swallow rows."""
    (width, share), double, single = (_usual_width(_parse(opening, separator, each)) for each in (None, '"', "'"))
    opened = [len(re.findall(rf"(?m)(?:^|{re.escape(separator)}){quote}", opening)) for quote in "\"'"]
    is_in_most_lines = opened[1] > max(opened[0], opening.count("\n") / 2)
    if single[1] > max(double[1], share) or (single[1] >= double[1] > 0 and is_in_most_lines):
        return "'"
    if separator in ", " or width == 1 or (double[0] < width and double[1] >= share):
        return '"'
    rows, has_stray_quote = (line.rstrip("\n").split(separator) for line in lines), False
    for cells in dropwhile(lambda cells: len(cells) < width and not cells[-1].count('"') % 2, rows):  # a title
        if any(map(str.strip, cells)) and (len(cells) < width or any(map(str.strip, cells[width:]))):
            return '"'  # this line is no whole row
        quoting = (cell for cell in map(str.strip, cells) if '"' in (cell if separator in "\t|" else cell[:1]))
        has_stray_quote |= not all(map(_QUOTED.fullmatch, quoting))
    return None if has_stray_quote else '"'


def _reader(lines: Iterator[str], separator: str, quote: str | None, keeps_spaces: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    skip = separator != " " and not keeps_spaces
    return csv.reader(
        lines, delimiter=separator, quotechar=quote, quoting=quoting, skipinitialspace=skip, strict=True
    )


def _parse(opening: str, separator: str, quote: str | None) -> list[Cells]:
    """Up to the first fault, which counts as a row of one field."""
    rows: list[Cells] = []
    try:
        rows.extend(islice(_reader(io.StringIO(opening), separator, quote), 200))
    except csv.Error:
        rows += [["fault"]] * (
            len(rows) + 1 if quote == "'" else 1
        )  # apostrophes are far likelier than such quotes
    return [cells for cells in rows if any(map(str.strip, cells))]


def _usual_width(rows: list[Cells]) -> tuple[int, float]:
    """The commonest number of fields above one, and the share of the rows that have it."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(len(rows), 1)


def _records(
    path: Path, lines: Iterator[str], separator: str, quote: str | None, keeps_spaces: bool
) -> Iterator[tuple[int, Cells]]:
    """Each after the line that it starts on."""
    start, length = 1, 0

    def measured() -> Iterator[str]:
        nonlocal length
        for line in lines:
            if (length := length + len(line)) > LONGEST_ROW:
                raise too_long(f"{path}, line {start}")
            yield line

    reader = _reader(measured(), separator, quote, keeps_spaces)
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

"""What every kind of table has in common. Rows arrive one at a time, so a table of any length fits in memory."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.progress import Progress
from trainbook.readers.column_names import find_column
from trainbook.storage.limits import LONGEST_ROW, MOST_COLUMNS
from trainbook.storage.text_files import Watch, read_lines, too_long, unwatched

Row = dict[str, Any]
# Each row after its place: a line or a row counted from 1, or a file's name.
Rows = Iterator[tuple[int | str, Row]]
OPENING_ROWS = 1000
_OPENING_CHARACTERS = 5_000_000
_MOST_NESTED = 200
_FIELDS = re.compile(r'[\t|]|^(__label__|\[?\{"|-?\d+ )|^[^\s,;]+[,;]\S|\S[,;][^\s,;]+$')
JOINED = " + "  # between the names of columns that are read as one text


class Unreadable(str):
    """A sheet's cell that has no value, and yet is not empty."""

    @property
    def reason(self) -> str:
        return "an unsaved formula" if self.startswith("=") else "an error cell"


@dataclass(frozen=True)
class Table:
    """`class_names` has the names of a Hugging Face `ClassLabel` column, whose values are their numbers.

    `is_untyped` marks a format whose values are all text. `notes` says how it was read, where that was a choice.
    In a grid, an empty line or a repeat of the header is a row with no columns.
    """

    source: str
    stream: Callable[[Watch], Rows]
    unit: str = "row"
    is_untyped: bool = False
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @cached_property
    def opening(self) -> list[Row]:
        rows, characters = [], 0
        for _, row in islice(self._checked(unwatched), OPENING_ROWS):
            rows.append(row)
            if (characters := characters + _length(row) + _file_bytes(row)) > _OPENING_CHARACTERS:
                break
        return rows

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.opening for name in row))

    @cached_property
    def nested_columns(self) -> list[str]:
        """The fields of objects within a row, such as data.text."""
        return list(dict.fromkeys(name for row in self.opening for name in _nested(row)))[:_MOST_NESTED]

    def find(self, name: str) -> str | None:
        """As this table spells it. It may be a nested field, or several columns that are joined."""
        found = find_column(name, self.columns) or find_column(name, self.nested_columns)
        if found or JOINED not in name:
            return found
        parts = list(map(self.find, name.split(JOINED)))
        return None if None in parts else JOINED.join(map(str, parts))

    def preview(self) -> str:
        return _preview(str({name: _shortened(value) for name, value in row.items()}) for row in self.opening[:3])

    def ask(self, problem: str, fix: str) -> TrainbookError:
        shown = ", ".join(repr(_shortened(name)) for name in (self.columns + self.nested_columns)[:30])
        return TrainbookError(f"{problem} Its columns are: {shown}. {fix}\n{self.preview()}")

    def rows(self, activity: str = "reading", with_blank: bool = False) -> Rows:
        progress = Progress(activity, 100, keep=False, in_percent=True)
        yield from self._checked(lambda share: progress.update(min(int(100 * share), 99)), with_blank)
        progress.update(100)

    def where(self, place: int | str) -> str:
        return f"{self.source}, {self.unit} {place}"

    def _checked(self, watch: Watch, with_blank: bool = False) -> Rows:
        for place, row in self.stream(watch):
            if len(row) > MOST_COLUMNS:
                raise too_wide(self.where(place))
            if _length(row) > LONGEST_ROW:
                raise too_long(self.where(place))
            if with_blank or not all(map(is_blank, row.values())):
                yield place, row


def lines_table(path: Path, encoding: str | None, as_row: Callable[[str], Row]) -> Table:
    """A row for each line, which `as_row` gets without the space around it."""

    def stream(watch: Watch) -> Rows:
        return enumerate((as_row(line.strip()) for line in read_lines(path, watch, encoding)), start=1)

    return Table(str(path), stream, unit="line")


def have_fields(lines: Sequence[str]) -> bool:
    """Whether these look like a table's rows, and not like plain sentences."""
    return sum(bool(_FIELDS.search(line)) for line in lines) > 0.8 * len(lines)


def value_in(row: Row, column: str) -> Any:
    """The value of any column that `Table.find` gives. Joined columns are a line each, less the empty ones."""
    if column in row:
        return row[column]
    if JOINED in column:
        parts = [part for name in column.split(JOINED) if not is_blank(part := value_in(row, name))]
        faulty = next((part for part in parts if isinstance(part, Unreadable | list | dict | bytes)), None)
        return "\n".join(str(part).strip() for part in parts) if faulty is None else faulty
    outer, _, inner = column.partition(".")
    return value_in(row[outer], inner) if isinstance(row.get(outer), dict) else None


def question(problem: str, first_rows: Iterable[str]) -> TrainbookError:
    return TrainbookError(f"{problem}\n{_preview(first_rows)}")


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # NaN alone differs from itself


def too_wide(where: str) -> TrainbookError:
    return TrainbookError(f"{where}: there are over {MOST_COLUMNS:,} columns. Give a row for each example.")


def _nested(row: Row, prefix: str = "") -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _nested(value, f"{prefix}{name}.")
        elif prefix:
            yield prefix + name


def _preview(rows: Iterable[str]) -> str:
    return "\n  ".join(["The first rows, as they were read:", *(_shortened(row, 300) for row in islice(rows, 5))])


def _shortened(value: Any, most: int = 60) -> Any:
    return value if len(text := str(value)) <= most else text[: most - 1] + "…"


def _file_bytes(row: Row) -> int:
    """A Hub data set holds a recording or a picture as an object with its `bytes`."""
    files = (value.get("bytes") for value in row.values() if isinstance(value, dict))
    return sum(len(content) for content in files if isinstance(content, bytes))


def _length(row: Row) -> int:
    return sum([len(value) for value in row.values() if isinstance(value, str)])

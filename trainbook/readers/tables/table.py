"""What every kind of table has in common. Rows arrive one at a time, so a table of any length fits in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.progress import Progress
from trainbook.storage.limits import LONGEST_ROW, MOST_COLUMNS
from trainbook.storage.text_files import Watch, too_long, unwatched

Row = dict[str, Any]
# Each row after its place: a line or a row counted from 1, or a file's name.
Rows = Iterator[tuple[int | str, Row]]
OPENING_ROWS = 1000
_OPENING_CHARACTERS = 5_000_000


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
            if (characters := characters + _length(row)) > _OPENING_CHARACTERS:
                break
        return rows

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.opening for name in row))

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


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # NaN alone differs from itself


def too_wide(where: str) -> TrainbookError:
    return TrainbookError(f"{where}: there are over {MOST_COLUMNS:,} columns. Give a row for each example.")


def _length(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, str))

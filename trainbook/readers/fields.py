"""What a task needs of each row, and how a cell's value becomes that."""

import ast
import math
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from trainbook.labels import class_of
from trainbook.readers.tables.table import Unreadable, is_blank
from trainbook.storage.structures import parse_json

_ARROW_TYPES = {str: pa.string(), Path: pa.string(), float: pa.float64(), int: pa.int64()}
_NESTED = (list, dict, bytes)


class SkipRow(Exception):
    """Leaves a row out, and counts it. Its message completes "Rows skipped for having", as "no answer" does."""


@dataclass(frozen=True)
class Field:
    """One value of each row. It is in the user's `column`, or else in that called `name` or one of `usual_names`.

    - `holds` is str, float, int, Path (a file, seen from its table's folder), or lists and dicts of the first
      three, such as `[{"role": str, "content": str}]`.
    - `convert` replaces the usual reading of a value that is not blank. It may raise `SkipRow`, or a `ValueError`
      whose message follows the column's name and gives the fix.
    - A blank value becomes `default`. If that is None and the field is `required`, the row is skipped.
    - The fields whose `role` is "input" are what a saved model is given, and rows that agree in them are copies.
    - `stratifies` gives each split the same mix of this field's values.
    - `keeps_together` leaves all the rows with one value, such as a speaker's, in one split.
    """

    name: str
    usual_names: Sequence[str] = ()
    _: KW_ONLY
    column: str | None = None
    holds: Any = str
    convert: Callable[[Any], Any] | None = None
    required: bool = True
    default: Any = None
    role: Literal["input", "target", "extra"] = "input"
    stratifies: bool = False
    keeps_together: bool = False

    def __post_init__(self) -> None:
        if self.role not in ("input", "target", "extra"):
            raise ValueError(f"The role of {self.name} cannot be {self.role!r}. Choose input, target or extra.")
        try:
            arrow_type(self.holds)
        except KeyError:
            kinds = "str, float, int, Path, or a list or dict of those"
            raise ValueError(f"{self.name} cannot hold {self.holds}. Choose {kinds}.") from None

    def read(self, value: Any, source: str) -> Any:
        """The checked value of a cell of the file `source`."""
        if is_blank(value):
            return self.default
        if isinstance(value, Unreadable):
            raise SkipRow(value.reason)
        if self.holds is Path and not isinstance(value, Path):  # a layout may have found the file already
            value = (Path(source).parent / Path(as_text(value)).expanduser()).absolute()
        elif isinstance(self.holds, _NESTED) and isinstance(value, str):
            value = from_cell(value, source)
        value = self.convert(value) if self.convert else _read_as(self.holds, value)
        if value is None:
            return self.default
        return _existing_file(value) if self.holds is Path else value


def as_text(value: Any) -> str:
    """Composed accents, one kind of line end, and no half of an emoji, which cannot be tokenized."""
    text = str(single(value)).strip().replace("\r\n", "\n")
    return text if text.isascii() else unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def as_number(value: Any) -> float:
    """A decimal comma is understood, but 1,000 is refused: it may be one or a thousand."""
    with suppress(ValueError):
        if math.isfinite(number := float(class_of(str(value)))):
            return number
    raise ValueError(f"holds {value!r:.50}, which is not a plain number. Correct it, or leave it blank.")


def single(value: Any) -> Any:
    if isinstance(value, _NESTED):
        raise ValueError("holds a list or an object. Give it one value in each row.")
    return value


def arrow_type(holds: Any) -> pa.DataType:
    if isinstance(holds, list):
        return pa.list_(arrow_type(holds[0]))
    if isinstance(holds, dict):
        return pa.struct({key: arrow_type(inner) for key, inner in holds.items()})
    return _ARROW_TYPES[holds]


def from_cell(text: str, source: str) -> Any:
    """A CSV cell holds a list as JSON, or as Python writes it if pandas saved the file."""
    with suppress(ValueError):
        return parse_json(text, source)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = ast.literal_eval(text)
        if repr(value) == text.strip():  # not so for NumPy's ['a' 'b'], whose texts Python would join into one
            return value
    return text


def _read_as(holds: Any, value: Any) -> Any:
    if value is None:
        raise ValueError("has a null among its values. Fill it in, or remove the row.")
    if holds is str:
        return as_text(value)
    if holds is float:
        return as_number(value)
    if holds is int:
        if not (number := as_number(value)).is_integer() or abs(number) >= 2**53:
            raise ValueError(f"holds {value!r:.50}, which is not a whole number of up to 15 digits. Correct it.")
        return int(number)
    if isinstance(holds, list):
        if not isinstance(value, list):
            raise ValueError(f'holds {value!r:.50}, which is not a list. Write it as in ["a", "b"].')
        return [_read_as(holds[0], each) for each in value]
    if isinstance(holds, dict):
        if not isinstance(value, dict) or not value.keys() >= holds.keys():
            raise ValueError(f"holds {value!r:.50}. Give an object with the keys {', '.join(holds)}.")
        return {key: _read_as(inner, value[key]) for key, inner in holds.items()}
    return value


def _existing_file(path: Path) -> str:
    if not Path(path).is_file():
        raise ValueError(f"names {path}, which is not a file. Give its path from the table's folder.")
    return str(path)

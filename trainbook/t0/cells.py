"""A file's cells as a template needs them: each is written as it was typed, and compared as what it means."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

from trainbook.labels import GAPS, SHEET_ERRORS
from trainbook.readers.fields import Field
from trainbook.readers.tables.table import is_blank

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# 007 is a code, and 1,000 may be one or a thousand, so both stay text.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17}|(?=\.))(\.\d{1,30}|,(?!\d{3}$)\d{1,30})?([eE][-+]\d\d?)?", re.ASCII)
_ANY_LIST = Field("cell", holds=[str], convert=lambda parsed: parsed)
_LONGEST_NUMBER = 40  # characters
_CODE = re.compile(r"0\d+")
_TRUTHS = {"true": True, "false": False}
_ANSWERS = {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
_GAPS_AMONG_NUMBERS = GAPS - SHEET_ERRORS
_GAPS_ANYWHERE = {"nan", "NaN", *map(str.upper, SHEET_ERRORS)}


class Gap(str):
    """Text that stands for no value, such as NA among numbers."""


class Whole(int):
    """A table does not say whether 1 is a number or text, so it equals both."""

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == other if type(other) is str else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


class Listed(list[Any]):
    """A list that a cell spells out as `text`."""

    def __init__(self, items: Sequence[Any], text: str) -> None:
        super().__init__(items)
        self.text = text

    def __str__(self) -> str:
        return self.text


def _by_value(operation: Callable[[Any, Any], Any]) -> Callable[["Spelt", Any], Any]:
    """Beside other text it is text, and otherwise its value."""

    def apply(cell: "Spelt", other: Any) -> Any:
        if isinstance(other, Spelt):
            return operation(cell.value, other.value)
        return operation(str(cell) if isinstance(other, str) else cell.value, other)

    return apply


@Number.register
class Spelt(str):
    """Text such as 1.0 or TRUE, with its `value`.

    Where it `may_be_text`, `{% if cell %}` may ask whether it is true or whether it is filled in.
    """

    value: float
    may_be_text: bool

    __hash__ = str.__hash__
    __lt__, __le__, __gt__, __ge__ = map(_by_value, (operator.lt, operator.le, operator.gt, operator.ge))
    __add__, __sub__, __mod__ = map(_by_value, (operator.add, operator.sub, operator.mod))
    __truediv__, __floordiv__ = map(_by_value, (operator.truediv, operator.floordiv))
    __radd__, __rsub__ = _by_value(lambda a, b: b + a), _by_value(lambda a, b: b - a)
    __rtruediv__, __rfloordiv__ = _by_value(lambda a, b: b / a), _by_value(lambda a, b: b // a)

    def __eq__(self, other: object) -> bool:
        if type(other) is not str:
            return bool(self.value == (other.value if isinstance(other, Spelt) else other))
        return str(self) == other or _TRUTHS.get(other.lower()) is self.value or other == f"{self.value:.15g}"

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        if self.may_be_text and not self.value:
            raise ValueError(
                f"it asks whether {self!r} is true, which it is as text and is not as an answer. "
                f"Compare it instead: != {self!r} for the answer, or != '' for a cell that is filled in"
            )
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        if self.value % 1:
            raise TypeError(f"{self} is not a whole number")
        return int(self.value)

    def __neg__(self) -> float:
        return -self.value

    def __abs__(self) -> float:
        return abs(self.value)

    def __round__(self, digits: int | None = None) -> float:
        return round(self.value, digits)

    def __format__(self, form: str) -> str:
        return format(self.value if form.endswith(tuple("defg%,")) else str(self), form)

    def lower(self) -> str:
        """Jinja's sort, min and max call it, and would then put 10.5 before 9.5."""
        return str(self).lower() if isinstance(self.value, bool) else self


def key_in(mapping: Any, key: Any) -> Any:
    """A cell equals both its text and its value, but can hash like only one of them."""
    if isinstance(key, Spelt | Whole) and isinstance(mapping, dict):
        return next((each for each in mapping if key == each), key)
    return key


def meanings(column: Sequence[Any], is_untyped: bool) -> dict[str, Any]:
    """What replaces each text of a column. `is_untyped` marks a format whose values are all text."""
    texts = Counter(cell for cell in column if type(cell) is str and not is_blank(cell))
    numbers = sum(isinstance(cell, int | float) and not is_blank(cell) for cell in column)
    gaps = {text: Gap(text) for text in _GAPS_ANYWHERE & texts.keys()}
    words = {text: text.strip().lower() for text in texts.keys() - gaps.keys() if len(text) <= _LONGEST_NUMBER}
    filled = texts.total() - sum(texts[text] for text in gaps)
    answers = {text: _ANSWERS[word] for text, word in words.items() if word in _ANSWERS}
    values = {text: value for text, word in words.items() if (value := _value_of(word)) is not None}
    more_gaps = {text: Gap(text) for text, word in words.items() if word in _GAPS_AMONG_NUMBERS}
    unmarked = filled - sum(texts[text] for text in more_gaps)
    if answers and sum(texts[text] for text in answers | values) == unmarked:
        return gaps | {text: _spelt(text, value, True) for text, value in (answers | values).items()}
    known = numbers + sum(texts[text] for text in values)
    if known <= (numbers + unmarked) / 2 or any(map(_CODE.fullmatch, words.values())):
        return gaps | (_lists(texts.keys() - gaps.keys()) if is_untyped else {})
    if is_untyped and known == unmarked and all(_WHOLE_NUMBER.fullmatch(words[text]) for text in values):
        return gaps | more_gaps | {text: Whole(text) for text in values}
    may_be_text = known < numbers + unmarked or not (is_untyped or numbers)
    spelt = {
        text: _spelt(text, value, may_be_text and words[text] not in _TRUTHS) for text, value in values.items()
    }
    return gaps | more_gaps | spelt


def _value_of(word: str) -> float | None:
    if _NUMBER.fullmatch(word := word.replace("\u2212", "-")):
        with suppress(ValueError):
            return int(word) if word.lstrip("+-").isdigit() else float(word.replace(",", "."))
    return _TRUTHS.get(word)


def _spelt(text: str, value: float, may_be_text: bool) -> Spelt:
    cell = Spelt(text)
    cell.value, cell.may_be_text = value, may_be_text
    return cell


def _lists(texts: set[str]) -> dict[str, Listed]:
    """If each is a list, in JSON or as pandas saves one."""
    lists = {}
    for text in texts:
        if not text.startswith("[") or not isinstance(items := _ANY_LIST.read(text, "a cell"), list):
            return {}
        lists[text] = Listed(items, text)
    return lists

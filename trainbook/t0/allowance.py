"""What a template may spend on one row. It is counted and never timed, so every machine gives the same verdict."""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from jinja2.utils import Namespace

from trainbook.errors import TrainbookError
from trainbook.t0.cells import Spelt

# Each grows with the characters of the row and of the template, so that a long document is no fault.
LONGEST_VALUE, LONGER_BY_CHARACTER = 20_000, 10
STEPS, STEPS_BY_CHARACTER, MOST_STEPS = 20_000, 50, 1_000_000
CHARACTERS_A_STEP, ITEMS_A_STEP = 100, 10
MOST_BITS, MOST_ITEMS = 10_000, 2_000_000
_MOST_FORESEEN = 100_000_000  # characters, for a loose bound on a result that is then measured exactly

_TEXTS = (str, bytes)
_COLLECTIONS: tuple[type[Any], ...] = (list, tuple, set, type({}.keys()), type({}.values()), type({}.items()))
# The filters and methods whose result can be far larger than what they are given.
_TAKE_A_WIDTH = {"batch", "center", "ljust", "rjust", "round", "to_bytes", "zfill"}
_REPEAT_AN_ARGUMENT = {"expandtabs", "indent", "join", "tojson", "translate", "urlize", "wordwrap"}
_PERCENT_WIDTHS = re.compile(r"[%)][-#0 +*]*(\d*)\.?(\d*)")


class OverLimit(TrainbookError):
    """Whoever knows the data set and the row adds them to the message."""


class Allowance:
    """`given` is the row and the template. It is measured only once the fixed part of a limit is used up."""

    def __init__(self, given: Any, steps: float = STEPS) -> None:
        self._given, self._fixed_steps, self._steps = given, steps, 0.0

    @cached_property
    def _characters(self) -> int:
        return sum(_size(self._given))

    def spend(self, steps: float) -> None:
        self._steps += steps
        if self._steps > self._fixed_steps:
            most = min(self._fixed_steps + STEPS_BY_CHARACTER * self._characters, MOST_STEPS)
            if self._steps > most:
                raise OverLimit(f"it takes over {most:,} steps. Shorten its loops, or prepare the data first.")

    def require_room(self, size: float) -> None:
        if size > LONGEST_VALUE and size > (most := LONGEST_VALUE + LONGER_BY_CHARACTER * self._characters):
            raise OverLimit(f"it makes a value of over {most:,} characters or items. Repeat or pad it less.")

    def count(self, value: Any) -> int:
        """Pay for handling a value, and return its size."""
        if isinstance(value, str) and len(value) <= LONGEST_VALUE:  # the usual case, kept quick
            self.spend(1 + len(value) / CHARACTERS_A_STEP)
            return len(value)
        if isinstance(value, int) and value.bit_length() > MOST_BITS:
            raise _too_large()
        characters, items = _size(value)
        self.require_room(characters + items if items <= MOST_ITEMS else float("inf"))
        self.spend(1 + characters / CHARACTERS_A_STEP + items / ITEMS_A_STEP)
        return characters + items

    def foresee(self, name: str, values: Sequence[Any]) -> None:
        """Before an operator, a filter or a method runs on `values`: one call could fill the memory."""
        sizes = [self.count(value) for value in values]
        numbers = [abs(value) for value in values[1:] if isinstance(value, (int, Spelt))]
        if name == "*" and isinstance(values[0], int) != isinstance(values[1], int):
            times, size = (values[0], sizes[1]) if isinstance(values[0], int) else (values[1], sizes[0])
            self.require_room(times * size)
        elif name == "**" and isinstance(values[0], int) and numbers:
            if (values[0].bit_length() - 1) * numbers[0] > MOST_BITS:
                raise _too_large()
        elif name == "%" and not isinstance(values[0], int | float):
            self._foresee_percent(str(values[0]), values[1:], sum(sizes[1:]))
        elif name in _TAKE_A_WIDTH:
            self.require_room(max(numbers, default=0))
        elif name in _REPEAT_AN_ARGUMENT:
            self._require_about(sizes[0] * max([0, *numbers, *sizes[1:]]))
        elif name == "replace" and len(values) > 2:
            old, new = map(str, values[1:3])
            self._require_about((str(values[0]).count(old) if isinstance(values[1], str) else sizes[0]) * len(new))

    def _foresee_percent(self, form: str, values: Sequence[Any], size: int) -> None:
        widths = [float(digits) for pair in _PERCENT_WIDTHS.findall(form) for digits in pair if digits]
        if "*" in form:  # the width is then among the values
            given = [each for value in values for each in (value if isinstance(value, tuple) else [value])]
            widths += [abs(each) for each in given if isinstance(each, int)]
        self._require_about(form.count("%") * (max(widths, default=0) + size))

    def _require_about(self, size: float) -> None:
        if size > _MOST_FORESEEN:
            self.require_room(float("inf"))


ALLOWANCE: ContextVar[Allowance] = ContextVar("allowance")


def _too_large() -> OverLimit:
    return OverLimit(f"it makes a number of over {MOST_BITS:,} bits. Use smaller powers and products.")


def _size(value: Any) -> tuple[int, int]:
    """Its characters and items as if written out: a list that holds another twice counts it twice."""
    characters, items, pending = 0, 0, [value]
    while pending and items <= MOST_ITEMS:
        value = pending.pop()
        if type(value) is Namespace:
            value = value._Namespace__attrs
        if isinstance(value, _TEXTS):
            characters += len(value)
        elif isinstance(value, int):
            characters += value.bit_length() // 4
        elif isinstance(value, range):
            items += len(value)
        elif isinstance(value, _COLLECTIONS):
            items += len(value)
            pending += value
        elif isinstance(value, dict):
            items += len(value)
            pending += [*value, *value.values()]
    return characters, items

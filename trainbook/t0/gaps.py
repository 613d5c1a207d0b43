"""Whether a template needs a value that a row lacks. A blank title is harmless, and a blank label is not."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from trainbook.readers.tables.table import Unreadable, is_blank
from trainbook.t0.cells import Gap, Spelt
from trainbook.t0.data_sets import DataSet
from trainbook.t0.sandbox import MissingValue
from trainbook.t0.templates import SEPARATOR, Prompt, Template, TemplateFault, code_in, is_named

MOST_TRIALS = 8
_PLAIN_FIELD = re.compile(r"\{\{-?\s*\w+\s*-?\}\}")
_CONDITION = re.compile(r"\{%-?\s*(el)?if\b.*?%\}", re.DOTALL)


class GapCheck:
    """It finds out by trial: it fills a row's gaps with values from the same columns, and sees what changes."""

    def __init__(self, template: Template, data_set: DataSet) -> None:
        self._template, self._data_set = template, data_set
        self._fillers: dict[str, list[Any]] = {}
        self._fields = self._named_in(template.code)
        self._deciding = self._named_in(_PLAIN_FIELD.sub("", template.code))
        asked, *targets = template.jinja.split(SEPARATOR)
        is_file = isinstance(data_set.rows, list)
        self._inputs = self._named_in(_CONDITION.sub("", code_in(asked))) if is_file and len(targets) == 1 else []

    def apply(self, row: Mapping[str, Any], random: np.random.Generator) -> Prompt | None:
        """Raises `MissingValue` for a row that is to be skipped and counted."""
        gaps = [name for name in self._fields if self._is_gap(name, row.get(name))]
        if not gaps:
            return self._template.apply(row, random)
        for name in gaps:
            if isinstance(cell := row.get(name), Unreadable):
                raise MissingValue(f"{cell.reason} in {name}")
        row = {**row, **{name: None for name in gaps if isinstance(row.get(name), float)}}  # NaN is true to Python
        missing = MissingValue(f"no value in {' or '.join(gaps)}")
        try:
            prompt = self._template.apply(row, random)
        except MissingValue:
            raise missing from None
        except TemplateFault:
            if any(self._filled_targets(row, gaps)):
                raise missing from None
            raise
        if prompt is None:
            is_needed = any(self._filled_targets(row, gaps))
        else:
            has_no_input = bool(self._inputs) and set(self._inputs) <= set(gaps)
            is_the_target = any(
                isinstance(row.get(name), Gap | int) and str(row[name]).strip() == prompt.target for name in gaps
            )
            is_needed = has_no_input or is_the_target or self._passes_for_a_value(row, gaps)
        if is_needed:
            raise missing
        return prompt

    def _passes_for_a_value(self, row: Mapping[str, Any], gaps: list[str]) -> bool:
        """Whether the column decides the target, and a gap gets one of its answers, as from an `else`."""
        if not set(gaps) & set(self._deciding):
            return False
        targets = set(self._filled_targets(row, [name for name in gaps if name in self._deciding])) - {None}
        return len(targets) > 1 and self._target(row) in targets

    def _filled_targets(self, row: Mapping[str, Any], gaps: list[str]) -> Iterator[str | None]:
        fillers = {name: values for name in gaps if (values := self._fillers_for(name))}
        for turn in range(max(map(len, fillers.values()), default=0)):
            yield self._target({**row, **{name: values[turn % len(values)] for name, values in fillers.items()}})

    def _target(self, row: Mapping[str, Any]) -> str | None:
        with suppress(TemplateFault, MissingValue):
            if prompt := self._template.apply(row):
                return prompt.target
        return None

    def _fillers_for(self, name: str) -> list[Any]:
        """The values that the template mentions, and then the commonest."""
        if name not in self._fillers:
            values = [value for value in self._data_set.values_of(name) if not self._is_gap(name, value)]
            by_text, code = {str(value): value for value in values}, self._template.code.lower()
            commonest = [text for text, _ in Counter(map(str, values)).most_common()]
            commonest.sort(key=lambda text: text.lower() not in code)
            self._fillers[name] = [by_text[text] for text in commonest[:MOST_TRIALS]]
        return self._fillers[name]

    def _is_gap(self, name: str, value: Any) -> bool:
        if type(value) is str:
            return is_blank(value)
        if isinstance(value, Spelt):
            return False
        is_unlabelled = name in self._data_set.class_columns and value == -1
        return is_blank(value) or isinstance(value, Gap | Unreadable) or is_unlabelled

    def _named_in(self, code: str) -> list[str]:
        return [name for name in self._data_set.columns if is_named(name, code)]

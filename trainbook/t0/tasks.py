"""A task is a data set under one template. Its prompts are made when they are asked for, and never stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.batches import Row
from trainbook.errors import TrainbookError
from trainbook.t0.allowance import OverLimit
from trainbook.t0.data_sets import DataSet
from trainbook.t0.gaps import GapCheck
from trainbook.t0.sandbox import MissingValue
from trainbook.t0.templates import Prompt, Template, TemplateFault

Skipped = dict[str, set[int]]  # for each reason, the places of the rows


@dataclass(frozen=True)
class Task:
    """Its rows are the data set's, less those at the sorted places in `set_aside`."""

    data_set: DataSet
    name: str
    template: Template
    set_aside: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.data_set) - len(self.set_aside)

    def prompt(self, row: int, random: np.random.Generator) -> Prompt | None:
        """`None` where the template skips the row."""
        passed = np.searchsorted(self.set_aside - np.arange(len(self.set_aside)), row, side="right")
        place = int(row + passed)
        return self.apply(place, self.data_set.rows[place], random)

    def fixed_prompt(self, place: int, skipped: Skipped | None = None) -> Prompt | None:
        """For a row that is scored, by its place in the data set. It is the same in every run."""
        return self.apply(place, self.data_set.rows[place], np.random.default_rng(place), skipped)

    def apply(
        self, place: int, row: Mapping[str, Any], random: np.random.Generator, skipped: Skipped | None = None
    ) -> Prompt | None:
        """A row that lacks a value which the template needs is added to `skipped`."""
        try:
            return self._gap_check.apply(row, random)
        except MissingValue as missing:
            if skipped is not None:
                skipped.setdefault(missing.reason, set()).add(place)
            return None
        except (TemplateFault, OverLimit) as fault:
            raise self.error(f"row {place + 1:,}", str(fault)) from None

    @cached_property
    def _gap_check(self) -> GapCheck:
        return GapCheck(self.template, self.data_set)

    def error(self, rows: str, problem: str) -> TrainbookError:
        return TrainbookError(f"Data set {self.data_set.name}, template {self.name}, {rows}: {problem}")

    def yields_nothing(self, rows: int, skipped: Skipped) -> TrainbookError:
        fix = (
            f"Rows have {next(iter(skipped))}. Fill them in."
            if skipped
            else "Check its {% if %}, and that input and target are not empty."
        )
        return self.error(f"all {rows:,} rows", f"it yields nothing. {fix}")


class ScoredPrompts:
    """Rows for `map_batches`. Each of `pairs` is a task's number and a row's place in its data set."""

    def __init__(self, tasks: Sequence[Task], pairs: Sequence[tuple[int, int]]) -> None:
        self._tasks, self._pairs = tasks, np.array(pairs, dtype=np.int32)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Prompt:
        number, place = self._pairs[index].tolist()
        prompt = self._tasks[number].fixed_prompt(place)
        assert prompt is not None
        return prompt

    def sample(self, most: int) -> Iterator[tuple[Task, list[Prompt]]]:
        """Each task, with its first prompts."""
        for number, task in enumerate(self._tasks):
            yield task, [self[index] for index in np.flatnonzero(self._pairs[:, 0] == number)[:most]]

    def origin(self, index: int) -> Row:
        number, place = self._pairs[index].tolist()
        task = self._tasks[number]
        return {"data_set": task.data_set.name, "template": task.name, "row": place + 1}

    def answers(self, before: Sequence[int], after: Sequence[int]) -> pd.DataFrame:
        """A line for each prompt, given the place of the choice that each of two models picked for it."""
        lines = []
        for index, picks in enumerate(zip(before, after, strict=True)):
            prompt = self[index]
            earlier, predicted = (prompt.choices[pick] for pick in picks)
            asked = {"choices": len(prompt.choices), "label": prompt.choices.index(prompt.target)}
            right = {"before": earlier == prompt.target, "after": predicted == prompt.target}
            lines.append(self.origin(index) | asked | right | {"target": prompt.target, "predicted": predicted})
        return pd.DataFrame(lines)

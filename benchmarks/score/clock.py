"""A clock that runs while a recipe works, stands still while it is validated, and stops it at the goal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.speed.timing import now


@dataclass(frozen=True)
class Goal:
    """`score` is of the notebook's first validation metric."""

    score: float
    lower_is_better: bool = False

    def is_passed_by(self, score: float) -> bool:
        return score <= self.score if self.lower_is_better else score >= self.score


class Reached(Exception):
    """It ends a training from within."""


@dataclass
class Clock:
    """`checks` has the seconds so far and the score at each validation."""

    goal: Goal
    checks: list[tuple[float, float]] = field(default_factory=list)
    _seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.checks[-1][0]

    @property
    def reached(self) -> bool:
        return self.goal.is_passed_by(self.checks[-1][1])

    @contextmanager
    def running(self) -> Iterator[None]:
        self._seconds -= now()
        try:
            yield
        finally:
            self._seconds += now()

    def check(self, validate: Callable[[], Mapping[str, float]]) -> Mapping[str, float]:
        """Call it while the clock is running."""
        self._seconds += now()
        scores = validate()
        self.checks.append((self._seconds, float(next(iter(scores.values())))))
        self._seconds -= now()
        if self.reached:
            raise Reached
        return scores

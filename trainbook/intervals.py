"""How far a score would move on other rows from the same source: a 95% interval, by SciPy's bootstrap."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

RESAMPLES = 1000


class Interval(NamedTuple):
    """`value`, give or take `margin`. With a single row the margin is infinite."""

    value: float
    margin: float

    def named(self, name: str, lowest: float = -math.inf, highest: float = math.inf) -> dict[str, float]:
        """As `results.json` has it: `name`, `name_low` and `name_high`, within what the score can be."""
        low, high = max(self.value - self.margin, lowest), min(self.value + self.margin, highest)
        return {name: self.value, f"{name}_low": low, f"{name}_high": high}


def share_with_interval(name: str, right: int, count: int) -> dict[str, float]:
    """With Wilson's interval, which keeps its width when every answer is right, or none is."""
    low, high = stats.binomtest(right, count).proportion_ci(method="wilson")
    return {name: right / count, f"{name}_low": float(low), f"{name}_high": float(high)}


def interval(
    score: Callable[..., float],
    answers: ArrayLike,
    *others: ArrayLike,
    groups: ArrayLike | None = None,
    against: ArrayLike | None = None,
) -> Interval:
    """`score(answers, *others)`, where each has an entry for each row, as in `interval(np.mean, is_right)`.

    Rows that share a value in `groups`, such as the questions on one passage, are alike, so they are drawn
    together. `against` has another system's answers to the same rows. The result is then the gain over that
    system, and both are scored on each draw.
    """
    columns = [_by_row(each) for each in (answers, *others)]
    rival = None if against is None else _by_row(against)
    lengths = {len(_by_row(each)) for each in (answers, *others, groups, against) if each is not None}
    if len(lengths) > 1:
        raise ValueError(f"Each argument needs an entry for each row, and their lengths are {sorted(lengths)}.")
    members = _members(groups, len(columns[0]))

    def score_of(rows: NDArray[np.intp]) -> float:
        own, *shared = (column[rows] for column in columns)
        return float(score(own, *shared) - (0 if rival is None else score(rival[rows], *shared)))

    def score_of_groups(drawn: NDArray[np.intp]) -> float:
        return score_of(drawn if members is None else np.concatenate([members[group] for group in drawn]))

    value, count = score_of(np.arange(len(columns[0]))), len(columns[0] if members is None else members)
    if count < 2 or not math.isfinite(value):
        return Interval(value, math.inf)
    draws: Any = stats.bootstrap(
        (np.arange(count),), score_of_groups, n_resamples=RESAMPLES, batch=10, method="percentile", random_state=0
    )
    # With few groups the draws' own percentiles lie too close together. Student's t allows for that.
    spread = np.nanstd(draws.bootstrap_distribution) * math.sqrt(count / (count - 1))
    return Interval(value, float(stats.t.ppf(0.975, count - 1) * spread))


def interval_of_mean(values: ArrayLike, groups: ArrayLike) -> Interval:
    """The same as `interval(np.mean, values, groups=groups)`, and quick where groups are large or many."""
    by_group = pd.Series(np.asarray(values, float)).groupby(_numbered(groups))
    if by_group.ngroups < 2 or np.isnan(by_group.obj).any():  # pandas would add a NaN as 0
        return interval(np.mean, values)
    return interval(lambda sums, sizes: sums.sum() / sizes.sum(), by_group.sum(), by_group.size())


def _by_row(values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError:  # rows of unequal lengths, such as each sentence's tags
        return np.fromiter(values, object)


def _members(groups: ArrayLike | None, rows: int) -> list[NDArray[np.intp]] | None:
    """Each group's rows. One group alone says nothing of others, so then the rows are drawn one by one."""
    if groups is None:
        return None
    members = list(pd.Series(range(rows)).groupby(_numbered(groups)).indices.values())
    return members if len(members) > 1 else None


def _numbered(groups: Any) -> NDArray[np.intp]:
    return pd.Series(groups).factorize(use_na_sentinel=False)[0]

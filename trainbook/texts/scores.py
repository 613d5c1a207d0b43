"""The metrics of tags and of scores, with their 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from trainbook.intervals import interval

Indicators = NDArray[np.bool_]  # (rows, tags)


def as_indicators(tags_by_row: Sequence[Sequence[int]], tags: int) -> Indicators:
    """From each row's list of tag numbers to a row with a place for every tag."""
    indicators = np.zeros((len(tags_by_row), tags), bool)
    for row, numbers in enumerate(tags_by_row):
        indicators[row, numbers] = True
    return indicators


def f1_by_tag(predicted: Indicators, truth: Indicators) -> NDArray[np.float64]:
    return 2 * (predicted & truth).sum(0) / np.maximum(predicted.sum(0) + truth.sum(0), 1)


def macro_f1(predicted: Indicators, truth: Indicators) -> float:
    """The mean of the F1 of each tag that the rows have."""
    present = truth.any(0)
    return float(f1_by_tag(predicted, truth)[present].mean()) if present.any() else float(not predicted.any())


def micro_f1(predicted: Indicators, truth: Indicators) -> float:
    """The F1 of all the decisions together, in which a common tag counts for more."""
    return macro_f1(predicted.reshape(-1, 1), truth.reshape(-1, 1))


def tag_metrics(predicted: Indicators, truth: Indicators) -> dict[str, float]:
    macro, micro = (interval(score, predicted, truth) for score in (macro_f1, micro_f1))
    return macro.named("macro_f1", 0, 1) | micro.named("micro_f1", 0, 1)


def pearson(predicted: NDArray[Any], truth: NDArray[Any]) -> float:
    """0 where either side is constant, since it then says nothing about the other."""
    is_defined = np.ptp(predicted) > 0 and np.ptp(truth) > 0
    return float(np.corrcoef(predicted, truth)[0, 1]) if is_defined else 0.0


def spearman(predicted: ArrayLike, truth: ArrayLike) -> float:
    return pearson(stats.rankdata(predicted), stats.rankdata(truth))


def regression_metrics(predicted: NDArray[Any], truth: NDArray[Any]) -> dict[str, float]:
    return (
        interval(spearman, predicted, truth).named("spearman", -1, 1)
        | interval(pearson, predicted, truth).named("pearson", -1, 1)
        | interval(np.mean, abs(predicted - truth)).named("mean_absolute_error", lowest=0)
    )

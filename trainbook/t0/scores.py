"""Held-out accuracy before and after training, with intervals from resampling rows."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.intervals import Interval, interval

MEAN = "mean of all"
_LOWEST = {"before": 0.0, "after": 0.0, "gain": -1.0}


def held_out_scores(answers: pd.DataFrame) -> pd.DataFrame:
    """A line for each data set, with its median over templates, and a last line for the mean of those.

    `answers` has a line for each prompt: `data_set`, `template`, `row`, its number of `choices`, the right one's
    place as `label`, and whether the model was right `before` and `after`. A row is resampled whole, with all its
    templates and both models' answers, so the interval of `gain` is a paired one.
    """
    lines, found = {}, {}
    for name, own in answers.groupby("data_set", sort=False):
        commonest = own.groupby("template")["label"].agg(lambda labels: labels.value_counts(normalize=True).max())
        lines[name] = {"chance": (1 / own["choices"]).mean(), "majority": commonest.median()}
        table = own.pivot(index="row", columns="template", values=["before", "after"]).astype(float)
        found[name] = {
            "before": interval(_median_accuracy, table["before"]),
            "after": interval(_median_accuracy, table["after"]),
            "gain": interval(_median_accuracy, table["after"], against=table["before"]),
        }
    lines[MEAN] = pd.DataFrame(lines).mean(axis=1).to_dict()
    found[MEAN] = {column: _mean_of([each[column] for each in found.values()]) for column in _LOWEST}
    for name, line in lines.items():
        for column, lowest in _LOWEST.items():
            line |= found[name][column].named(column, lowest, 1.0)
    return pd.DataFrame(lines).T


def headline_scores(scores: pd.DataFrame, column: str) -> dict[str, float]:
    """For `results.json`: the mean of `before` or of `after`, and its interval."""
    return {f"held_out_accuracy{end}": float(scores[column + end].iloc[-1]) for end in ("", "_low", "_high")}


def _median_accuracy(is_right: NDArray[np.float64]) -> float:
    """`is_right` is (rows, templates), and NaN where a template skips a row. One that skips most may get none."""
    asked = np.isfinite(is_right).sum(0)
    return float(np.median(np.nansum(is_right, 0)[asked > 0] / asked[asked > 0]))


def _mean_of(intervals: list[Interval]) -> Interval:
    """The data sets are independent, so their margins add up as the sides of a right triangle do."""
    values, margins = zip(*intervals, strict=True)
    return Interval(float(np.mean(values)), math.hypot(*margins) / len(margins))

"""Held-out accuracy before and after training, with intervals from resampling rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

RESAMPLES = 2000
MEAN = "mean of all"


def held_out_scores(answers: pd.DataFrame) -> pd.DataFrame:
    """A line for each data set, with its median over templates, and a last line for the mean of those.

    `answers` has a line for each prompt: `data_set`, `template`, `row`, its number of `choices`, the right one's
    place as `label`, and whether the model was right `before` and `after`. A row is resampled whole, with all its
    templates and both models' answers, so the interval of `gain` is a paired one.
    """
    random, samples, guesses = np.random.default_rng(0), {}, {}
    for name, own in answers.groupby("data_set", sort=False):
        samples[name] = _resampled_medians(own, random)
        commonest = own.groupby("template")["label"].agg(lambda labels: labels.value_counts(normalize=True).max())
        guesses[name] = np.array([(1 / own["choices"]).mean(), commonest.median()])
    samples[MEAN], guesses[MEAN] = (np.mean(list(each.values()), axis=0) for each in (samples, guesses))
    lines = {}
    for name, sample in samples.items():
        before, after = sample.T
        lines[name] = dict(zip(["chance", "majority"], guesses[name], strict=True))
        for column, values in {"before": before, "after": after, "gain": after - before}.items():
            low, high = np.quantile(values[1:], [0.025, 0.975])
            lines[name] |= {column: values[0], f"{column}_low": low, f"{column}_high": high}
    return pd.DataFrame(lines).T


def headline_scores(scores: pd.DataFrame, column: str) -> dict[str, float]:
    """For `results.json`: the mean of `before` or of `after`, and its interval."""
    return {f"held_out_accuracy{end}": float(scores[column + end].iloc[-1]) for end in ("", "_low", "_high")}


def _resampled_medians(answers: pd.DataFrame, random: np.random.Generator) -> NDArray[np.float64]:
    """(1 + RESAMPLES, before and after). The first line is of the rows as they are."""
    table = answers.pivot(index="row", columns="template", values=["before", "after"]).astype(float)
    right, asked, rows = table.fillna(0).to_numpy(), table.notna().to_numpy(float), len(table)
    accuracies = []
    for sample in range(1 + RESAMPLES):
        times = np.bincount(random.integers(rows, size=rows), minlength=rows) if sample else np.ones(rows)
        with np.errstate(invalid="ignore"):  # a template that skips most rows may get none
            accuracies.append((times @ right) / (times @ asked))
    return np.nanmedian(np.reshape(accuracies, (1 + RESAMPLES, 2, -1)), axis=2)

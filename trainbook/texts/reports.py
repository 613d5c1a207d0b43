"""What a user does next: which labels fail, how many rows need no review, and which labels look wrong."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support

from trainbook.intervals import Interval, interval
from trainbook.predicting.output import as_cell
from trainbook.progress import say
from trainbook.run import Run
from trainbook.storage.files import writing_whole

FEWEST_ANSWERED = 20  # validation rows, under which their accuracy is too much a matter of luck


def scores_by_label(predicted: NDArray[Any], truth: NDArray[Any], names: Sequence[str]) -> pd.DataFrame:
    """For class numbers or for (rows, tags) indicators, with the worst F1 first and labels without rows last."""
    numbers = list(range(len(names)))
    if truth.shape[1:] == (1,):  # scikit-learn would take a lone tag for two classes
        predicted, truth, numbers = predicted.ravel(), truth.ravel(), [1]
    columns = precision_recall_fscore_support(truth, predicted, labels=numbers, zero_division=0)
    table = pd.DataFrame(dict(zip(["precision", "recall", "f1", "support"], columns, strict=True)), list(names))
    table["support"] = table["support"].astype(int)
    return table.iloc[np.lexsort((table["f1"], table["support"] == 0))]


def confused_pairs(predicted: NDArray[Any], truth: NDArray[Any], names: Sequence[str]) -> pd.DataFrame:
    """Each kind of mistake with its count of rows, the commonest first."""
    mistakes = pd.DataFrame({"label": np.take(names, truth), "predicted": np.take(names, predicted)})
    return mistakes[truth != predicted].value_counts().reset_index(name="rows")


def automation(
    confidence: Mapping[str, NDArray[Any]], is_right: Mapping[str, NDArray[np.bool_]], target: float
) -> dict[str, Any]:
    """The lowest confidence from which validation's answers reach the `target` accuracy, checked on test.

    The `threshold` is None if there is no such confidence, and then every row needs review.
    """
    order = np.argsort(-confidence["validation"], kind="stable")
    ranked, answered = confidence["validation"][order], np.arange(1, len(order) + 1)
    accuracy = is_right["validation"][order].cumsum() / answered
    ends_a_tie = np.append(ranked[1:] < ranked[:-1], True)
    reaching = np.flatnonzero((accuracy >= target) & ends_a_tie & (answered >= FEWEST_ANSWERED))
    if not len(reaching):
        say(f"No confidence leaves {FEWEST_ANSWERED} answers that are {target:.0%} right, so all need review.")
        return {"target_accuracy": target, "threshold": None, "share_answered": 0.0}
    threshold = float(ranked[reaching[-1]])
    is_answered = confidence["test"] >= threshold
    found = {"target_accuracy": target, "threshold": threshold, "share_answered": float(is_answered.mean())}
    outcome = f"On test, that is {is_answered.mean():.0%} of the rows"
    if is_answered.any():
        found |= interval(np.mean, is_right["test"][is_answered]).named("accuracy", 0, 1)
        outcome += f", and {found['accuracy']:.1%} of them are right"
    say(f"For {target:.0%} accuracy, accept answers from a confidence of {threshold:.3f}. {outcome}.")
    return found


def verdict(gain: Interval, metric: str, baseline_name: str, unused_rows: int) -> dict[str, Any]:
    """Say whether the model beats its baseline. The result is for `run.finish`, whose closing lines repeat it."""
    found = gain.named(metric, -2, 2)
    low, high = found[f"{metric}_low"], found[f"{metric}_high"]
    difference = f"{metric} {gain.value:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
    if low > 0:
        sentence = f"The model is ahead of the best baseline, {baseline_name}: {difference}."
    else:
        standing = "BEHIND" if high < 0 else "NOT clearly ahead of"
        rows = "max_train_examples all" if unused_rows else "more labelled rows"
        advice = f"Try {rows}, correcting wrong labels, or a larger model."
        sentence = f"The model is {standing} the best baseline, {baseline_name}: {difference}. {advice}"
    say(sentence)
    return {"baseline_name": baseline_name, "gain_over_baseline": found, "verdict": sentence}


def write_suspect_labels(run: Run, suspects: pd.DataFrame) -> None:
    """As `suspect_labels.csv`, in which no text runs as a formula. A finished run's may have been edited."""
    path = run.folder.suspect_labels
    if run.is_main and not (run.folder.is_finished and path.exists()):
        with writing_whole(path, "utf-8-sig") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(suspects.columns)
            writer.writerows(map(as_cell, row) for row in suspects.itertuples(index=False))
    say(f"The {len(suspects):,} most suspect training labels are in {path}")

"""Classification metrics as local `evaluate` modules: nothing is downloaded, and no lock file is shared."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, f1_score

from trainbook.errors import TrainbookError, first_line
from trainbook.intervals import share_with_interval


class _ClassMetric(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({name: datasets.Value("int64") for name in ("predictions", "references")})
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class _Accuracy(_ClassMetric):
    """The share of right answers, with its 95% Wilson interval."""

    def _compute(self, predictions: list[int], references: list[int]) -> dict[str, float]:
        right = int(accuracy_score(references, predictions, normalize=False))
        return share_with_interval("accuracy", right, len(references))


class _MacroF1(_ClassMetric):
    """F1 averaged over the classes that the rows have, so that a rare class counts as much as a common one."""

    def _compute(self, predictions: list[int], references: list[int]) -> dict[str, float]:
        present = np.unique(references)
        return {"macro_f1": f1_score(references, predictions, labels=present, average="macro", zero_division=0)}


class _WithinOne(_ClassMetric):
    """The share of answers at most one point from the truth, on the labels' own scale."""

    def _compute(self, predictions: list[int], references: list[int], scale: list[float]) -> dict[str, float]:
        points = np.array(scale)
        return {"within_one": np.mean(abs(points[predictions] - points[references]) <= 1)}


class ClassificationMetrics:
    """Call it with predicted and true class indices to get every score by name.

    `within_one` is there when three or more labels all start with a number, unless `is_scale` is false, as it
    is for digits. `extra` holds `evaluate` ids or paths, as a list or as a dict of each one's `compute`
    arguments. They are loaded and tried here, so that a bad one fails before training.
    """

    def __init__(
        self, label_names: Sequence[str], extra: Sequence[str] | Mapping[str, Any] = (), is_scale: bool = True
    ) -> None:
        self._modules: list[tuple[Any, Mapping[str, Any]]] = [
            (metric(keep_in_memory=True), {}) for metric in (_Accuracy, _MacroF1)
        ]
        numbers = [re.match(r"-?\d+(\.\d+)?", name) for name in label_names]
        if is_scale and len(numbers) > 2 and all(numbers):
            scale = [float(number[0]) for number in numbers if number]
            self._modules.append((_WithinOne(keep_in_memory=True), {"scale": scale}))
        classes = list(range(len(label_names)))
        for name in extra:
            arguments = (extra[name] if isinstance(extra, Mapping) else None) or {}
            try:
                module = evaluate.load(name, keep_in_memory=True)
                module.compute(predictions=classes, references=classes, **arguments)
            except Exception as error:  # a metric is the user's code, and may raise anything
                raise TrainbookError(
                    f"Cannot use {name} from extra_metrics: {first_line(error)}. Give an evaluate id (which "
                    "needs the Hub) or a script's path, with any arguments, as in {f1: {average: micro}}."
                ) from error
            self._modules.append((module, arguments))

    def __call__(self, predictions: ArrayLike, references: ArrayLike) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for module, arguments in self._modules:
            computed = module.compute(
                predictions=np.asarray(predictions), references=np.asarray(references), **arguments
            )
            # An extra metric never replaces a built-in one of the same name.
            scores |= {
                f"{module.name}_{name}" if name in scores else name: np.asarray(value).tolist()
                for name, value in computed.items()
            }
        return scores

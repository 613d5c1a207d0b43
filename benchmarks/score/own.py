"""A notebook's own cells, unedited, on the clock. The one change is that they validate more often."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from benchmarks.notebook_cells import run_cells
from benchmarks.score.clock import Clock
from trainbook import training
from trainbook.run import Run


class _Trained(Exception):
    """It skips the cells after training."""


def train_own(notebook: str, parameters: dict[str, Any], clock: Clock, check_every: int) -> None:
    """The clock covers `train` and `fit_once`, in which a probe is fitted. It leaves out data and baselines."""
    train, fit_once = training.train, Run.fit_once

    def timed_fit(run: Run, function: Callable[[], Any]) -> Any:
        with clock.running():
            return fit_once(run, function)

    def timed_train(run: Run, build_model: Any, batches: Any, loss: Any, *, validate: Any, **recipe: Any) -> None:
        batches.validates_after = lambda step: step % check_every == 0
        with clock.running():
            train(run, build_model, batches, loss, validate=lambda it: clock.check(lambda: validate(it)), **recipe)
        raise _Trained

    with patch.object(training, "train", timed_train), patch.object(Run, "fit_once", timed_fit):
        try:
            run_cells(notebook, parameters)
        except _Trained:
            return

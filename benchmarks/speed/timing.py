"""The clock, and the notebooks' own way to train."""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.notebook_cells import Notebook, options_of_train
from trainbook.batches import Batch, Batches, Rows, Steps
from trainbook.run import Run
from trainbook.training import train


def now() -> float:
    """The time, once a GPU has finished what it was given."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class _EnoughSteps(Exception):
    pass


def time_steps(
    training: Callable[[], Any], steps: int, during: AbstractContextManager[Any] | None = None
) -> float:
    """The seconds from the end of a training's first step, which sets up the optimizer, to `steps` steps later."""
    times: list[float] = []
    taken = 0

    def after_step(optimizer: torch.optim.Optimizer, *call: Any) -> None:
        nonlocal taken
        if isinstance(optimizer, torch.optim.SparseAdam):  # it is the second optimizer of its step
            return
        taken += 1
        if taken == 1:
            stack.enter_context(during or nullcontext())
        if taken in (1, steps + 1):
            times.append(now())
        if taken == steps + 1:
            raise _EnoughSteps

    with ExitStack() as stack:
        stack.callback(register_optimizer_step_post_hook(after_step).remove)
        try:
            training()
        except _EnoughSteps:
            return times[1] - times[0]
    raise RuntimeError(f"The training ended after {taken} of {steps + 1} steps.")


@dataclass
class _WithLeadIn:
    """The same steps, after one more that is not timed."""

    batches: Steps

    def indices(self, step: int) -> NDArray[np.int64]:
        return self.batches.indices(max(step - 1, 0))

    def load(self, step: int, indices: NDArray[np.int64]) -> Batch:
        return self.batches.load(max(step - 1, 0), indices)

    def progress_after(self, steps: int) -> dict[str, float]:
        return self.batches.progress_after(steps)

    def validates_after(self, steps: int) -> bool:
        return False


def recipe_of(notebook: Notebook) -> dict[str, Any]:
    """What the notebook passes to `train`, but for the run's length and validation, which the benchmark sets."""
    own = ("steps", "auto_epochs", "validate", "validate_first")
    return {name: value for name, value in options_of_train(notebook).items() if name not in own}


@dataclass
class OwnTraining:
    """The notebook's cells through `train`. `steps` of `batches(seed)` hold `items` examples or tokens."""

    notebook: Notebook
    batches: Callable[[int], Steps]
    steps: int
    items: int

    @classmethod
    def on_rows(cls, notebook: Notebook, rows: Rows, **options: Any) -> "OwnTraining":
        """One epoch. Each round shuffles anew, so it meets new shapes as a real run does."""
        size = notebook["settings"].batch_size

        def batches(seed: int) -> Batches:
            return Batches(rows, notebook["collate"], size, seed, **options)

        return cls(notebook, batches, len(rows) // size, len(rows))

    def __call__(self, seed: int, during: AbstractContextManager[Any] | None = None) -> float:
        """Examples or tokens a second."""
        notebook = self.notebook
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            settings = notebook["settings"].model_copy(update={"output_dir": folder, "save_steps": 10**9})
            run, batches = Run(notebook["run"].notebook, settings), _WithLeadIn(self.batches(seed))

            def training() -> None:
                model, loss = notebook["build_model"], notebook["summed_loss"]
                # Long enough for the log's interval to be a real run's.
                train(run, model, batches, loss, steps=1000, validate=lambda model: {}, **recipe_of(notebook))

            return self.items / time_steps(training, self.steps, during)

"""What the speed benchmarks share: the clock, the rounds, and the two ways to train."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from datasets import Dataset
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import Trainer, TrainingArguments
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.notebook_cells import Notebook
from trainbook.batches import Batches, Steps
from trainbook.run import Run
from trainbook.training import train

Model = TypeVar("Model", bound=torch.nn.Module)
# Trains once, briefly if it is told that this is the warm-up, and returns its speed.
Way = Callable[[bool], float]


def now() -> float:
    """The time, once a GPU has finished what it was given."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch:
    """From the first forward pass in training to the end of the last optimizer step."""

    def __init__(self, steps: int) -> None:
        self.steps_left, self.started, self.seconds = steps, 0.0, 0.0
        self._hook = register_optimizer_step_post_hook(self._after_step)

    def watch(self, model: Model) -> Model:
        model.register_forward_pre_hook(self._before_forward)
        return model

    def _before_forward(self, model: torch.nn.Module, inputs: Any) -> None:
        if model.training and not self.started:
            self.started = now()

    def _after_step(self, *step: Any) -> None:
        self.steps_left -= 1
        if self.steps_left == 0:
            self.seconds = now() - self.started

    def stop(self) -> float:
        self._hook.remove()
        assert self.seconds > 0
        return self.seconds


def median_speeds(ways: Mapping[str, Way], repeats: int) -> dict[str, float]:
    """The ways take turns, so that a slow minute of the machine's falls on all of them."""
    speeds: dict[str, list[float]] = {name: [] for name in ways}
    for repeat in range(repeats + 1):
        for name, way in ways.items():
            with contextlib.redirect_stdout(io.StringIO()):
                # A GPU builds kernels for each shape, so its warm-up must see them all.
                speeds[name].append(way(repeat == 0 and not torch.cuda.is_available()))
        shown = ", ".join(f"{name} {each[-1]:.2f}" for name, each in speeds.items())
        print(f"round {repeat}: {shown if repeat else 'warmed up'}", flush=True)
    medians = {name: statistics.median(each[1:]) for name, each in speeds.items()}
    for name, speed in medians.items():
        ratio = "" if name == "trainbook" else f"  trainbook is {medians['trainbook'] / speed:.2f} times as fast"
        print(f"{name:<14} {speed:9.2f}{ratio}")
    return medians


def time_trainbook(notebook: Notebook, batches: Steps, steps: int, **options: Any) -> float:
    """The seconds that `train` takes with the notebook's model and loss."""
    stopwatch = Stopwatch(steps)
    with tempfile.TemporaryDirectory() as folder:
        settings = notebook["settings"].model_copy(update={"output_dir": folder, "save_steps": 10**9})
        train(
            Run(notebook["run"].notebook, settings),
            lambda: stopwatch.watch(notebook["build_model"]()),
            batches,
            notebook["summed_loss"],
            steps=steps,
            validate=lambda model: {"nothing": 0.0},
            **options,
        )
    return stopwatch.stop()


def trainbook_rows_a_second(notebook: Notebook, rows: Dataset, brief: bool) -> float:
    """One epoch of these rows, through the notebook's own `collate` and schedule."""
    settings = notebook["settings"]
    rows = rows.take(settings.batch_size) if brief else rows
    batches = Batches(rows, notebook["collate"], settings.batch_size, settings.seed)
    options = {name: notebook.get(name) for name in ("schedule", "learning_rate_of")}
    return len(rows) / time_trainbook(notebook, batches, batches.steps_per_epoch, **options)


def time_stock(run: Run, model: torch.nn.Module, collator: Any, rows: Dataset, **options: Any) -> float:
    """The seconds that stock `Trainer` takes over `rows`, in their order and in the run's precision."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=run.settings.batch_size,
            num_train_epochs=1,
            learning_rate=run.settings.learning_rate,
            train_sampling_strategy="sequential",
            bf16=run.precision == "bf16",
            fp16=run.precision == "fp16",
            use_cpu=run.device.type == "cpu",
            save_strategy="no",
            disable_tqdm=True,
            report_to="none",
            **options,
        )
        stopwatch = Stopwatch(len(rows) // run.settings.batch_size)
        Trainer(stopwatch.watch(model), arguments, collator, rows).train()
    return stopwatch.stop()


def grouped_rows(rows: Dataset, batch_size: int, steps: int) -> Dataset:
    """Whole batches from stock grouping over all the rows, spread evenly from the shortest to the longest.

    Grouping only the few rows that are timed would pad far more than a real run does, and flatter us.
    """
    lengths = rows["length"][:]
    order = get_length_grouped_indices(lengths, batch_size, generator=torch.Generator().manual_seed(0))
    starts = range(0, len(order) - batch_size + 1, batch_size)
    batches = sorted((order[start : start + batch_size] for start in starts), key=lambda b: lengths[b[0]])
    steps = min(steps, len(batches))
    chosen = [batches[int((step + 0.5) * len(batches) / steps)] for step in range(steps)]
    return rows.select([index for batch in chosen for index in batch])

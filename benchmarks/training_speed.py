"""Examples a second in `bert_yelp`'s training, beside stock `Trainer` on padded batches.

All three share the model, rows, batch size, dropout, precision and optimizer. docs/results.md has the method.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import (
    AutoModelForSequenceClassification,
    DataCollatorWithPadding,
    PreTrainedModel,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.notebook_cells import run_until_training
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.batches import Batches
from trainbook.hardware import device_name
from trainbook.pretrained import load_model
from trainbook.progress import quiet_libraries
from trainbook.readers.sources import read_source
from trainbook.run import Run
from trainbook.training import train

# The presets' models: vocabulary, width, layers and heads.
SHAPES = {"laptop": (30522, 384, 12, 12), "full": (28996, 768, 12, 12)}
Notebook = dict[str, Any]


class Stopwatch:
    """From the first forward pass in training to the end of the last optimizer step."""

    def __init__(self, steps: int) -> None:
        self.steps_left, self.started, self.seconds = steps, 0.0, 0.0
        self._hook = register_optimizer_step_post_hook(self._after_step)

    def watch(self, model: PreTrainedModel) -> PreTrainedModel:
        model.register_forward_pre_hook(self._before_forward)
        return model

    def _before_forward(self, model: torch.nn.Module, inputs: Any) -> None:
        if model.training and not self.started:
            self.started = self._now()

    def _after_step(self, *step: Any) -> None:
        self.steps_left -= 1
        if self.steps_left == 0:
            self.seconds = self._now() - self.started

    def stop(self) -> float:
        self._hook.remove()
        assert self.seconds > 0
        return self.seconds

    @staticmethod
    def _now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()


def time_trainbook(notebook: Notebook, rows: Dataset, folder: str) -> float:
    settings = notebook["settings"].model_copy(update={"output_dir": folder, "save_steps": 10**9})
    batches = Batches(rows, notebook["collate"], settings.batch_size, settings.seed)
    stopwatch = Stopwatch(batches.steps_per_epoch)
    train(
        Run("bert_yelp", settings),
        lambda: stopwatch.watch(notebook["build_model"]()),
        batches,
        notebook["summed_loss"],
        steps=batches.steps_per_epoch,
        validate=lambda model: {"nothing": 0.0},
        schedule=notebook["schedule"],
        learning_rate_of=notebook["learning_rate_of"],
    )
    return stopwatch.stop()


def time_stock(notebook: Notebook, rows: Dataset, folder: str, **padding: Any) -> float:
    settings, run = notebook["settings"], notebook["run"]
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=settings.batch_size,
        num_train_epochs=1,
        learning_rate=settings.learning_rate,
        train_sampling_strategy="sequential",  # the rows arrive in the batches that stock grouping made
        bf16=run.precision == "bf16",
        fp16=run.precision == "fp16",
        use_cpu=run.device.type == "cpu",
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
        **notebook["schedule"],
    )
    stopwatch = Stopwatch(len(rows) // settings.batch_size)
    model = stopwatch.watch(load_model(AutoModelForSequenceClassification, settings.model, notebook["config"]))
    collator = DataCollatorWithPadding(notebook["tokenizer"], **padding)
    Trainer(model, arguments, collator, rows.select_columns(["input_ids", "label"])).train()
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


def measure(notebook: Notebook, repeats: int) -> dict[str, list[float]]:
    batch_size, on_cpu = notebook["settings"].batch_size, notebook["run"].device.type == "cpu"
    rows = grouped_rows(notebook["tokens"]["train"], batch_size, steps=10 if on_cpu else 25)
    # Padded to 512, every batch costs the same, and on a CPU two of them take as long as ten of ours.
    few_rows = rows.take(2 * batch_size) if on_cpu else rows
    ways: dict[str, tuple[Dataset, Callable[..., float], dict[str, Any]]] = {
        "trainbook": (rows, time_trainbook, {}),
        "length_sorted": (rows, time_stock, {}),
        "padded_to_512": (few_rows, time_stock, {"padding": "max_length", "max_length": 512}),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for repeat in range(repeats + 1):
        for name, (timed_rows, timer, options) in ways.items():
            # The first round is a warm-up. A GPU builds kernels for each shape, so it must see them all.
            used = timed_rows.take(batch_size) if repeat == 0 and on_cpu else timed_rows
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                seconds = timer(notebook, used, folder, **options)
            if repeat:
                rates[name].append(len(used) / seconds)
        shown = ", ".join(f"{name} {rate[-1]:.2f}" for name, rate in rates.items() if rate)
        print(f"round {repeat}: {shown or 'warmed up'}", flush=True)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=SHAPES, default="laptop", help="the model, length and batch size")
    parser.add_argument("--offline", action="store_true", help="build the model from a config")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, help="write the medians here, as JSON")
    arguments = parser.parse_args()
    quiet_libraries()
    data = "Yelp/yelp_review_full" if os.environ.get("TRAINBOOK_MIRROR") else "sample:reviews"
    with tempfile.TemporaryDirectory() as scratch:
        parameters = {"preset": arguments.preset, "data": data, "max_train_examples": 4000}
        if arguments.offline:
            config = encoder_config("bert", *SHAPES[arguments.preset])
            texts = read_source(data)["train"]["text"][:10_000]
            parameters["model"] = save_encoder(Path(scratch) / "model", config, texts)
        notebook = run_until_training("bert_yelp", parameters | {"output_dir": f"{scratch}/run"})
        run, tokens = notebook["run"], notebook["lengths"].mean()
        print(f"{data}, {tokens:.0f} tokens a row; {device_name(run.device)}, {run.precision}; examples a second:")
        medians = {name: statistics.median(rates) for name, rates in measure(notebook, arguments.repeats).items()}
    for name, rate in medians.items():
        ratio = "" if name == "trainbook" else f"  trainbook is {medians['trainbook'] / rate:.2f} times as fast"
        print(f"{name:<14} {rate:9.2f}{ratio}")
    if arguments.out:
        arguments.out.write_text(json.dumps({"bert_yelp": medians}, indent=2) + "\n")


if __name__ == "__main__":
    main()

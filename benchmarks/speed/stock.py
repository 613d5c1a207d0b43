"""Stock `Trainer` on padded batches: as it is copied, and with each set of switches that might be the fastest."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from datasets import Dataset
from transformers import PreTrainedConfig, Trainer, TrainingArguments
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.speed.timing import time_steps
from trainbook.pretrained import load_model
from trainbook.run import Run
from trainbook.workers.hardware import reuse_freed_memory


@dataclass
class StockTraining:
    """One pass over `rows`, in their order. Without a `source` of weights, the model starts at random."""

    run_options: dict[str, Any]
    model_class: Any
    source: str | None
    config: PreTrainedConfig
    collator: Callable[..., Any]
    rows: list[dict[str, Any]]
    precision: str = "fp32"
    attention: str = "sdpa"
    compiled: bool = False
    tuned: bool = False
    trains_word_vectors: bool = True
    trainer_class: Any = Trainer
    arguments_class: Any = TrainingArguments
    _model: Any = field(default=None, init=False)

    def __call__(self, seed: int, brief: bool = False) -> float:
        """Examples a second. `brief` takes every fourth batch."""
        size = self.run_options["per_device_train_batch_size"]
        rows = [row for index, row in enumerate(self.rows) if not brief or index // size % 4 == 1]
        self._model = self._model or self._build_model()
        with tempfile.TemporaryDirectory() as folder:
            arguments = self.arguments_class(
                folder,
                num_train_epochs=1,
                train_sampling_strategy="sequential",
                optim="adamw_torch_fused",
                bf16=self.precision == "bf16",
                fp16=self.precision == "fp16",
                seed=seed,
                save_strategy="no",
                logging_nan_inf_filter=not self.tuned,  # it makes each step wait for a GPU
                accelerator_config={"non_blocking": self.tuned and not self.run_options["use_cpu"]},
                disable_tqdm=True,
                report_to="none",
                **self.run_options,
            )
            trainer = self.trainer_class(self._model, arguments, self.collator, rows[:size] + rows)
            seconds = time_steps(trainer.train, len(rows) // size)
        # The model keeps its autocast wrapper: accelerate wraps a model only once, whichever Trainer has it.
        self._model.zero_grad()
        return len(rows) / seconds

    def _build_model(self) -> Any:
        if self.tuned:
            reuse_freed_memory(at_most=None)  # or each round's longest batch would fault its pages in anew
        config = type(self.config).from_dict(self.config.to_dict(), attn_implementation=self.attention)
        model = load_model(self.model_class, self.source, config) if self.source else self.model_class(config)
        assert model.config._attn_implementation == self.attention
        model.get_input_embeddings().requires_grad_(self.trains_word_vectors)
        if self.compiled:
            torch._dynamo.config.recompile_limit = 32  # T5 has several kinds of layer
            # Layer by layer compiles one graph for all of them, and so takes a minute and not ten.
            for module in model.modules():
                if type(module).__name__ in (model._no_split_modules or ()):
                    module.compile(dynamic=True)
        return model


def trainer_options(run: Run, schedule: dict[str, Any]) -> dict[str, Any]:
    settings = run.settings
    sizes = {"per_device_train_batch_size": settings.batch_size, "learning_rate": settings.learning_rate}
    return sizes | {"use_cpu": run.device.type == "cpu"} | schedule


def contenders(grouped: StockTraining, run: Run) -> dict[str, StockTraining]:
    """On a CPU, SDPA has no fused kernel with dropout, so the plain attention may well beat it."""
    tuned = replace(grouped, precision=run.precision, tuned=True)
    plain = {"plain attention": replace(tuned, attention="eager")} if run.device.type == "cpu" else {}
    return {"SDPA": tuned, "SDPA, compiled": replace(tuned, compiled=True), **plain}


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

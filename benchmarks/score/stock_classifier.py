"""`bert_yelp`'s encoder and rows under stock `Trainer`, from a random head, with its fastest switches."""

import tempfile
from dataclasses import dataclass
from typing import Any

import torch
from transformers import (
    AutoModelForSequenceClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from benchmarks.notebook_cells import Notebook, run_cells
from benchmarks.score.clock import Clock
from trainbook.inference import predict_logits


@dataclass(frozen=True)
class StockClassifier:
    epochs: float
    learning_rate: float
    batch_size: int
    checks: int = 10

    def prepare(self, parameters: dict[str, Any]) -> Notebook:
        return run_cells("bert_yelp", parameters, stop_at="run.fit_once(")

    def train(self, notebook: Notebook, clock: Clock) -> None:
        run, collator = notebook["run"], DataCollatorWithPadding(notebook["tokenizer"])
        rows = {
            name: notebook["tokens"][name].select_columns(["input_ids", "label"]) for name in notebook["tokens"]
        }
        held_out = sorted(rows["validation"], key=lambda row: len(row["input_ids"]))
        truth, checks = [row["label"] for row in held_out], self.checks

        def accuracy() -> dict[str, float]:
            return {"accuracy": (predict_logits(model, held_out, collator, 16).argmax(1) == truth).mean()}

        class Check(TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
                if (state.max_steps - state.global_step) % max(state.max_steps // checks, 1) == 0:
                    clock.check(accuracy)

        on_cpu = run.device.type == "cpu"
        torch.manual_seed(run.settings.seed)
        with tempfile.TemporaryDirectory() as folder, clock.running():
            model = AutoModelForSequenceClassification.from_pretrained(
                run.settings.model,
                num_labels=len(notebook["label_names"]),
                attn_implementation="eager" if on_cpu else "sdpa",  # the winners of `make bench`'s heats
            )
            model.get_input_embeddings().requires_grad_(False)
            arguments = TrainingArguments(
                folder,
                num_train_epochs=self.epochs,
                learning_rate=self.learning_rate,
                per_device_train_batch_size=self.batch_size,
                warmup_steps=0.1,
                weight_decay=0.01,
                train_sampling_strategy="group_by_length",
                optim="adamw_torch_fused",
                bf16=run.precision == "bf16",
                fp16=run.precision == "fp16",
                use_cpu=on_cpu,
                seed=run.settings.seed,
                save_strategy="no",
                logging_nan_inf_filter=False,
                disable_tqdm=True,
                report_to="none",
            )
            Trainer(model, arguments, collator, rows["train"], callbacks=[Check()]).train()

"""Token tagging with a tiny BERT, trained in this process. Rows have unequal numbers of targets."""

import signal
from dataclasses import dataclass, field

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import AutoModelForTokenClassification, AutoTokenizer

from trainbook.batches import Batches
from trainbook.pretrained import load_config, load_model
from trainbook.run import Run
from trainbook.settings import Settings
from trainbook.training import train

PLAIN_SGD = {"optim": "sgd", "bf16": False, "max_grad_norm": 0}


def collate(rows):
    ids = torch.tensor([row["ids"] for row in rows])
    targets = torch.tensor([row["targets"] for row in rows])
    return {"input_ids": ids, "labels": (ids % 2).masked_fill(torch.arange(8) >= targets[:, None], -100)}


def summed_loss(model, batch):
    logits = model(input_ids=batch["input_ids"]).logits
    return cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="sum")


@dataclass
class ToyTask:
    """`at_step` maps a step, counted from 1, to something that is called during it."""

    model: str
    at_step: dict = field(default_factory=dict)
    steps_taken: int = 0

    def start(self, output_dir="run", **changes):
        defaults = {
            "preset": "sample",
            "data": "toy",
            "model": self.model,
            "batch_size": 8,
            "learning_rate": 0.01,
        }
        self.settings = Settings(**defaults | {"epochs": 1, "save_steps": 2, "output_dir": output_dir} | changes)
        self.run = Run("toy", self.settings)
        self.run.record_data(self.settings.data, {"train": 20}, fingerprint=self.settings.data)
        ids = torch.randint(5, 30, (20, 8), generator=torch.Generator().manual_seed(0))
        rows = Dataset.from_dict({"ids": ids.tolist(), "targets": [n % 9 for n in range(20)]})
        self.batches = Batches(rows, collate, self.settings.batch_size, self.settings.seed)
        return self

    def build_model(self):
        return load_model(
            AutoModelForTokenClassification, self.model, load_config(self.model, self.settings.dropout)
        )

    def train(self, loss=summed_loss, validate=lambda model: {"score": 0}, steps=8, **options):
        def build_model():
            model = self.build_model()
            model.register_forward_pre_hook(self._count_step)
            return model

        self.steps_taken = 0
        self.trained = train(self.run, build_model, self.batches, loss, steps=steps, validate=validate, **options)
        return self.trained.state_dict()

    def finish(self):
        self.run.finish(self.trained, AutoTokenizer.from_pretrained(self.model), {"score": 1.0}, {"score": 0.0})

    def _count_step(self, model, inputs):
        if model.training:
            self.steps_taken += 1
            self.at_step.pop(self.steps_taken, lambda model: None)(model)


def interrupt(model):
    signal.raise_signal(signal.SIGINT)


def crash(model):
    raise ZeroDivisionError

"""What each worker does in test_workers.py. It saves what it saw, under its rank."""

from pathlib import Path

import torch
from datasets import Dataset

from tests.support.toy_task import PLAIN_SGD, ToyTask, collate
from trainbook import workers
from trainbook.inference import predict_logits


def prepare():
    Path(f"prepared-by-{workers.rank()}").touch()
    return workers.rank()


def work(model, output_dir):
    task = ToyTask(model).start(
        output_dir, dropout=0, learning_rate=0.1, training_args=PLAIN_SGD | {"use_cpu": True}
    )
    weights = task.train()
    rows = {count: Dataset.from_dict(task.batches.rows[:count]) for count in (7, 2)}
    logits = {count: torch.tensor(predict_logits(task.trained, rows[count], collate, 4)) for count in rows}
    return {"weights": weights, "logits": logits, "prepared": workers.once_per_machine(prepare)}


def work_together(model):
    torch.save(work(model, "shared"), f"seen-by-{workers.rank()}.pt")

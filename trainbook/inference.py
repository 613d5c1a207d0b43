"""Run a model over held-out rows, shared among the workers, with each row counted once."""

import math
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from datasets.distributed import split_dataset_by_node
from numpy.typing import NDArray
from torch import nn

from trainbook import workers
from trainbook.batches import Collate, take_rows
from trainbook.progress import Progress


def predict_logits(model: nn.Module, rows: Dataset, collate: Collate, batch_size: int) -> NDArray[np.float32]:
    """One row of logits per row, in order, on every worker. `batch_size` is global, as in training."""
    per_worker = math.ceil(batch_size / workers.count())
    mine = split_dataset_by_node(rows, workers.rank(), workers.count()) if workers.rank() < len(rows) else []
    starts = range(0, math.ceil(len(rows) / workers.count()), per_worker)
    progress = Progress("scoring batch", len(starts), keep=False)
    was_training, pieces = model.training, []
    model.eval()
    for done, start in enumerate(starts, start=1):
        indices = range(start, min(start + per_worker, len(mine)))
        # Every worker makes the same number of calls, which a sharded model needs.
        batch = collate(take_rows(mine, indices) if indices else take_rows(rows, [0]))
        pieces.append(_logits(model, batch)[: len(indices)])
        progress.update(done)
    model.train(was_training)
    return np.concatenate(workers.gather(np.concatenate(pieces)))


@torch.no_grad()
def _logits(model: nn.Module, batch: dict[str, Any]) -> NDArray[np.float32]:
    device = next(model.parameters()).device
    inputs = {
        name: value.to(device) if isinstance(value, torch.Tensor) else value
        for name, value in batch.items()
        if name != "labels"
    }
    return model(**inputs).logits.float().cpu().numpy()

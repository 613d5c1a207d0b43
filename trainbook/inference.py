"""Run a model over held-out rows, shared among the workers, with each row counted once."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trainbook import workers
from trainbook.batches import Batch, Collate, Rows, take_rows
from trainbook.progress import Progress
from trainbook.workers.hardware import return_freed_memory, to_device

T = TypeVar("T")
_SECONDS_BETWEEN_TRIMS = 5


@torch.no_grad()
def map_batches(
    model: nn.Module, rows: Rows, collate: Collate, batch_size: int, measure: Callable[[Any, Batch], T]
) -> list[T]:
    """`measure(model, batch)` for all the rows, in order, on every worker. `batch_size` is global."""
    per_worker = math.ceil(batch_size / workers.count())
    share = math.ceil(len(rows) / workers.count())
    mine = range(len(rows))[workers.rank() * share :][:share]
    starts = range(0, share, per_worker)
    progress = Progress("scoring batch", len(starts), keep=False)
    was_training, device, results = model.training, next(model.parameters()).device, []
    model.eval()
    last_trim = time.monotonic()
    for done, start in enumerate(starts, start=1):
        indices = mine[start : start + per_worker]
        # Every worker makes the same number of calls, which a sharded model needs.
        batch = collate(take_rows(rows, indices or [0]))
        batch = to_device(batch, device)
        result = measure(model, batch)
        if indices:
            results.append(result)
        progress.update(done)
        # The small results come to lie between the large freed tensors, and the heap would grow batch by batch.
        if device.type == "cpu" and time.monotonic() - last_trim > _SECONDS_BETWEEN_TRIMS:
            return_freed_memory()
            last_trim = time.monotonic()
    model.train(was_training)
    return list(chain.from_iterable(workers.gather(results)))


def map_by_length(
    model: nn.Module,
    items: Sequence[Any],
    lengths: Sequence[int],
    tokens_at_once: int,
    measure: Callable[[Any, list[Any]], Any],
    most_at_once: float = math.inf,
) -> list[Any]:
    """A result for each item, in order. `measure(model, some_items)` gives those of a batch.

    Items of like length go together. A worker takes whole batches, so the number of workers changes no result.
    """
    groups: list[list[int]] = []
    for place in sorted(range(len(items)), key=lengths.__getitem__, reverse=True):
        if not groups or len(groups[-1]) >= min(tokens_at_once // max(lengths[groups[-1][0]], 1), most_at_once):
            groups.append([])
        groups[-1].append(place)

    def collate(one_group: list[list[int]]) -> Batch:
        return {"items": [items[place] for place in one_group[0]]}

    found = map_batches(model, groups, collate, workers.count(), lambda own, batch: measure(own, batch["items"]))
    by_place = dict(zip(chain(*groups), chain(*found), strict=True))
    return [by_place[place] for place in range(len(items))]


def predict_logits(model: nn.Module, rows: Rows, collate: Collate, batch_size: int) -> NDArray[np.float32]:
    """One row of logits per row."""
    return np.concatenate(map_batches(model, rows, collate, batch_size, _logits))


def _logits(model: nn.Module, batch: Batch) -> NDArray[np.float32]:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    output = model(**inputs)
    return getattr(output, "logits", output).float().cpu().numpy()

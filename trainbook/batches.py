"""Which rows each step trains on: a pure function of the data, the seed and the step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from numpy.typing import ArrayLike, NDArray

Row = dict[str, Any]
Batch = dict[str, Any]
Collate = Callable[[list[Row]], Batch]

# Grouping sorts this many batches together: enough for like lengths, few enough to stay random.
BATCHES_PER_GROUP = 50


class Batches:
    """An endless run of global batches. Each epoch is a new shuffle that holds every row once.

    `collate` turns a list of rows into the model's inputs and their `labels`. Given each row's length in
    `group_by_length`, a batch holds rows of like length, which spares a padded model most of its padding.
    """

    def __init__(
        self,
        rows: Dataset,
        collate: Collate,
        batch_size: int,
        seed: int,
        group_by_length: ArrayLike | None = None,
    ) -> None:
        self.rows, self.collate, self.batch_size, self.seed = rows, collate, batch_size, seed
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)
        self._lengths = None if group_by_length is None else np.asarray(group_by_length)
        self._cached_epoch = -1
        self._order = np.arange(0)

    def __getitem__(self, step: int) -> Batch:
        """The whole batch of a step, counted from 0."""
        return self.load(self.indices(step))

    def indices(self, step: int) -> NDArray[np.int64]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._cached_epoch:
            self._cached_epoch, self._order = epoch, self._shuffle(epoch)
        return self._order[position * self.batch_size : (position + 1) * self.batch_size]

    def load(self, indices: NDArray[np.int64]) -> Batch:
        return self.collate(take_rows(self.rows, indices.tolist()))

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.rows))
        if self._lengths is None:
            return order
        # The short last batch stays last, so that every other batch keeps its boundaries.
        in_full_batches = len(order) - len(order) % self.batch_size
        full, rest = order[:in_full_batches], order[in_full_batches:]
        group = np.arange(in_full_batches) // (BATCHES_PER_GROUP * self.batch_size)
        grouped = full[np.lexsort((self._lengths[full], group))].reshape(-1, self.batch_size)
        return np.concatenate([random.permutation(grouped).ravel(), rest])


def take_rows(rows: Dataset, indices: Sequence[int]) -> list[Row]:
    """Several rows in one read of the table."""
    columns = rows[indices]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

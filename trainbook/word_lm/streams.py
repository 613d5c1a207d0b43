"""The training text as parallel streams, so that each row of a batch continues that row of the batch before."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from trainbook.batches import Batch
from trainbook.errors import TrainbookError


class Streams:
    """`batch_size` equal stretches of `ids`, read `bptt` tokens a step. They overlap a little to come out even.

    A batch has `words`, their `labels`, and `continues`, which is false at the start of an epoch. Each epoch
    after the first moves the cuts by less than `bptt`. `draw(random)` adds to the batch what is drawn once a step,
    and every worker gets the same draw.
    """

    def __init__(
        self,
        ids: NDArray[np.integer],
        batch_size: int,
        bptt: int,
        seed: int,
        draw: Callable[[np.random.Generator], Batch] = lambda random: {},
    ) -> None:
        if (targets := len(ids) - 1) < batch_size * bptt:
            raise TrainbookError(
                f"The training text has {targets:,} tokens, fewer than one batch of {batch_size} x {bptt}. "
                "Give more text, or lower batch_size or bptt."
            )
        self.ids, self.batch_size, self.bptt, self._seed, self._draw = ids, batch_size, bptt, seed, draw
        self.steps_per_epoch = math.ceil(targets / (batch_size * bptt))
        self._length = min(self.steps_per_epoch * bptt, targets)
        self._starts = np.arange(batch_size) * (targets - self._length) // max(batch_size - 1, 1)

    def __getitem__(self, step: int) -> Batch:
        """The whole batch of a step, counted from 0."""
        return self.load(step, self.indices(step))

    def indices(self, step: int) -> NDArray[np.int64]:
        return np.arange(self.batch_size)

    def load(self, step: int, indices: NDArray[np.int64]) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        shift = np.random.default_rng([self._seed, 0, epoch]).integers(self.bptt) if epoch else 0
        starts = np.minimum(self._starts[indices] + shift, self._starts[-1])
        columns = np.arange(position * self.bptt, min((position + 1) * self.bptt, self._length) + 1)
        text = torch.from_numpy(self.ids[starts[:, None] + columns].astype(np.int64))
        drawn = self._draw(np.random.default_rng([self._seed, 1, step]))
        return {"words": text[:, :-1], "labels": text[:, 1:], "continues": position > 0} | drawn

    def progress_after(self, steps: int) -> dict[str, float]:
        return {"epoch": steps / self.steps_per_epoch}

    def validates_after(self, steps: int) -> bool:
        return steps % self.steps_per_epoch == 0

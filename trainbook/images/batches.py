"""Batches of images that bring their own random numbers, so that augmentation is the same on any worker."""

import numpy as np
import torch
from numpy.typing import NDArray

from trainbook.batches import Batch, Batches
from trainbook.images.labelled import ImageSplit


class ImageBatches(Batches):
    """A batch has `pixels`, `labels` and `dice`: that many numbers for each image, uniform from 0 to 1.

    They are drawn for the step's whole batch, and each share takes its own rows of them.
    """

    def __init__(self, images: ImageSplit, batch_size: int, seed: int, dice: int) -> None:
        super().__init__(images, images.collate, batch_size, seed)
        self.dice = dice

    def load(self, step: int, indices: NDArray[np.int64]) -> Batch:
        everyone = self.indices(step)
        by_row = everyone.argsort()
        places = by_row[everyone.searchsorted(indices, sorter=by_row)]
        random = np.random.default_rng(np.random.SeedSequence(self._seeds, spawn_key=[step]))
        dice = random.random((len(everyone), self.dice), np.float32)
        return super().load(step, indices) | {"dice": torch.from_numpy(dice[places])}

"""`cnn_fashion_mnist`'s network and augmentation, under fused AdamW and a one-cycle schedule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.score.clock import Clock
from benchmarks.score.plain_loop import plain_loop
from trainbook.images import ImageBatches
from trainbook.workers.hardware import to_device


@dataclass(frozen=True)
class StockCnn:
    epochs: float
    learning_rate: float
    batch_size: int
    weight_decay: float

    def prepare(self, parameters: dict[str, Any]) -> Notebook:
        return run_until_training("cnn_fashion_mnist", parameters)

    def train(self, notebook: Notebook, clock: Clock) -> None:
        run = notebook["run"]
        batches = ImageBatches(notebook["images"].train, self.batch_size, run.settings.seed, dice=6)
        steps = round(self.epochs * batches.steps_per_epoch)
        rates = self.learning_rate * np.interp(range(steps), [0, 0.2 * steps, steps], [0.04, 1, 0])

        def loss_at(step: int) -> Tensor:
            batch = to_device(batches[step], run.device)
            return notebook["summed_loss"](network, batch) / len(batch["labels"])

        torch.manual_seed(run.settings.seed)
        with clock.running():
            network = notebook["build_model"]().to(run.device)
            adamw = torch.optim.AdamW(
                network.parameters(), betas=(0.9, 0.99), weight_decay=self.weight_decay, fused=True
            )
            plain_loop(run, network, [adamw], rates, loss_at, lambda: notebook["validate"](network), clock)

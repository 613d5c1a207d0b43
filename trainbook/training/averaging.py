"""A running average of the weights, which is steadier than the weights themselves while the steps are large."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import TrainerCallback, TrainerState

from trainbook import workers
from trainbook.training.trainer import SharedBatchTrainer

AVERAGED_WEIGHTS = "averaged.safetensors"
STEPS_BETWEEN_UPDATES = 8  # neighbouring steps differ little, and an update costs a pass over all the weights


class AverageWeights(TrainerCallback):
    """It remembers about the latest `share` of the steps so far, so its memory lengthens as the run goes on."""

    def __init__(self, trainer: SharedBatchTrainer, share: float) -> None:
        self.model: Any = trainer.model
        self.frozen, self.share = trainer.frozen, share
        self.averages: dict[str, torch.Tensor] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.averages = {name: weight.detach().clone() for name, weight in trained.items()}

    @torch.no_grad()
    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        remembered_steps = self.share * state.global_step
        interval = STEPS_BETWEEN_UPDATES if remembered_steps > STEPS_BETWEEN_UPDATES else 1
        if state.global_step % interval == 0:
            for name, average in self.averages.items():
                average.lerp_(self.model.get_parameter(name), min(interval / remembered_steps, 1))

    @contextmanager
    def in_the_model(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def save(self, checkpoint: Path) -> None:
        """All workers must call it."""
        with self.in_the_model():
            weights = self.frozen.copy_the_rest(self.model)
        if workers.is_main():
            save_file(weights, checkpoint / AVERAGED_WEIGHTS)

    def restore(self, checkpoint: Path) -> None:
        with self.in_the_model():
            self.model.load_state_dict(load_file(checkpoint / AVERAGED_WEIGHTS))

    @torch.no_grad()
    def _swap(self) -> None:
        for name, average in self.averages.items():
            weight = self.model.get_parameter(name)
            self.averages[name] = weight.detach().clone()
            weight.copy_(average)

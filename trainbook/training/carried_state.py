"""A recurrent model's state between steps. It belongs to a row of the batch, and not to a worker."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainbook import workers

STATE_FILE = "carried_state.safetensors"


class CarriedState:
    """A worker keeps the same rows for as long as it lives, so states move only through a checkpoint."""

    def __init__(self) -> None:
        self._own: dict[range, Tensor] = {}
        self._restored: Tensor | None = None

    def of(self, rows: range, device: torch.device) -> Tensor | None:
        if rows not in self._own and self._restored is not None and rows:
            return self._restored[list(rows)].to(device)
        return self._own.get(rows)

    def keep(self, rows: range, state: Tensor | None) -> None:
        if state is not None and rows:
            self._own[rows] = state.detach()

    def save(self, checkpoint: Path) -> None:
        """All workers must call it."""
        shares = workers.gather({rows: state.cpu() for rows, state in self._own.items()})
        by_row = {row: state[n] for share in shares for rows, state in share.items() for n, row in enumerate(rows)}
        if by_row and workers.is_main():
            save_file({"state": torch.stack([by_row[row] for row in range(len(by_row))])}, checkpoint / STATE_FILE)

    def restore(self, checkpoint: Path) -> None:
        if (checkpoint / STATE_FILE).exists():
            self._restored = load_file(checkpoint / STATE_FILE)["state"].clone()  # rotation will delete the file

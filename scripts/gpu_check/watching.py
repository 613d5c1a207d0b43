"""Runs in a notebook's kernel, to measure what `train` did to its model. It leaves `watched.json` in the run.

A run's own scores cannot show that: a random model has no floor, and the kept weights may be the starting ones.
"""

import json
from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import set_seed

from trainbook import training
from trainbook.batches import Batch, Steps
from trainbook.packing import is_packed
from trainbook.run import Run
from trainbook.storage.files import write_whole
from trainbook.training.checkpoints import path_for
from trainbook.training.trainer import SummedLoss, terms_and_state
from trainbook.workers.hardware import to_device

Build = Callable[[], Any]
MEASURED_STEPS = 4


def watch_training() -> None:
    train = training.train

    def watched(run: Run, build_model: Build, batches: Steps, summed_loss: SummedLoss, **options: Any) -> Any:
        trained = train(run, build_model, batches, summed_loss, **options)
        write_whole(run.folder.path / "watched.json", json.dumps(_measure(run, build_model, batches, summed_loss)))
        return trained

    training.train = watched


def _measure(run: Run, build_model: Build, batches: Steps, loss: SummedLoss) -> dict[str, float]:
    set_seed(run.settings.seed)
    model = nn.Module.to(build_model(), run.device)
    last = [batches.load(step, batches.indices(step)) for step in range(run.steps)[-MEASURED_STEPS:]]
    before = _loss_on(last, model, loss)
    model.load_state_dict(load_file(path_for(run.folder.path, run.steps) / "model.safetensors"), strict=False)
    return {
        "loss_before": before,
        "loss_after": _loss_on(last, model, loss),
        "is_packed": any(map(is_packed, model.modules())) or "lengths" in last[0],
        "gap_to_rows_alone": _gap_to_rows_alone(model, batches, loss),
    }


@torch.no_grad()
def _loss_on(batches: list[Batch], model: nn.Module, loss: SummedLoss) -> float:
    """In training mode, or batch normalization's statistics, which move with no optimizer, would lower it."""
    torch.manual_seed(0)  # the same dropout each time
    return sum(_total(batch, model.train(), loss).item() for batch in batches)


def _gap_to_rows_alone(model: nn.Module, batches: Steps, loss: SummedLoss) -> float:
    """However a notebook packs or pads its batch, the gradient must be the sum of those of its rows."""
    rows, weights = batches.indices(0), [weight for weight in model.parameters() if weight.requires_grad]
    gradients = []
    # cuDNN rounds to TF32, and has no gradient for a recurrent layer that is not in training mode.
    with torch.backends.cudnn.flags(enabled=False):
        for shares in ([rows], rows[:, None]):
            model.eval().zero_grad()
            parts = [batches.load(0, share) for share in shares]
            if isinstance(loss, training.WholeBatchLoss) and len(parts) > 1:  # its rows are each other's negatives
                whole = batches.load(0, rows)
                parts = loss.share_out(model, whole, len(whole["items"]), seed=[0])
            for part in parts:
                _total(part, model, loss).backward()
            gradients.append([weight.grad for weight in weights if weight.grad is not None])
    return relative_gap(*gradients)


def relative_gap(found: list[Tensor], expected: list[Tensor]) -> float:
    ours, theirs = (torch.cat([each.to_dense().flatten().float() for each in some]) for some in (found, expected))
    return ((ours - theirs).norm() / theirs.norm()).item()


def _total(batch: Batch, model: nn.Module, loss: SummedLoss) -> Tensor:
    device = next(model.parameters()).device
    batch = to_device(batch, device)
    return torch.stack(list(terms_and_state(loss, model, batch)[0].values())).sum()

"""The usual PyTorch loop, for the models that train from scratch. It has less overhead than `Trainer`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.score.clock import Clock
from trainbook.run import Run
from trainbook.workers.hardware import mixed_precision

CHECKS = 20


def plain_loop(
    run: Run,
    model: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    rates: np.ndarray,
    loss_at: Callable[[int], Tensor],
    validate: Callable[[], Mapping[str, float]],
    clock: Clock,
) -> None:
    """`rates` has a learning rate for each step. The first optimizer's gradients are clipped."""
    clipped = [weight for group in optimizers[0].param_groups for weight in group["params"]]
    scaler = torch.GradScaler(run.device.type, enabled=run.precision == "fp16")
    for step, rate in enumerate(rates):
        with mixed_precision(run.device, run.precision):
            loss = loss_at(step)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizers[0])
        nn.utils.clip_grad_norm_(clipped, 1.0)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = float(rate)
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
        if (len(rates) - 1 - step) % max(len(rates) // CHECKS, 1) == 0:
            with torch.no_grad(), mixed_precision(run.device, run.precision):
                model.eval()
                clock.check(validate)
                model.train()

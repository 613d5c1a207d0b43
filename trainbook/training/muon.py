"""Muon (Jordan et al., 2024) for a model's hidden layers, and AdamW for its other weights, as one optimizer.

PyTorch's own Muon takes neither a convolution's filters nor any weight that is not a matrix, and always computes
in bf16, which most CPUs only emulate.
"""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS = 5
# Of the polynomial that each iteration applies to the singular values. It draws them all to between 0.7 and 1.2.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
# The root mean square of AdamW's moves. With the same, one learning rate suits both (Liu et al., 2025).
USUAL_MOVE = 0.2


def orthogonalize(matrix: Tensor) -> Tensor:
    """About `U @ Vh` of its singular value decomposition, by Newton-Schulz iteration, in products alone."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T  # so that the square below is the smaller one
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        square = matrix @ matrix.T
        factor = torch.addmm(square, square, square, beta=CUBIC, alpha=QUINTIC)
        matrix = torch.addmm(matrix, factor, matrix, beta=LINEAR)
    return matrix


class MuonWithAdamW(torch.optim.AdamW):
    """A group of `params` with `"muon": True` moves by Muon. `in_bf16` is the precision of its products."""

    def __init__(self, params: Any, in_bf16: bool = False, **options: Any) -> None:
        super().__init__(params, **options)
        self.in_bf16 = in_bf16
        self._step_supports_amp_scaling = False  # so fp16's scaler unscales first, and skips a step that overflows

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("muon") else ():
                if weight.grad is not None:
                    self._move(weight, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW passes it by
        return inspect.unwrap(torch.optim.AdamW.step)(
            self, closure
        )  # unwrapped, or a step's hooks would run twice

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.optim.Optimizer.__setstate__(self, state)  # AdamW's own would look for a step count in every weight

    def _move(self, weight: Any, rate: float, decay: float) -> None:
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        ahead = weight.grad.lerp(momentum, MOMENTUM)  # Nesterov's momentum
        is_sharded = hasattr(ahead, "full_tensor")
        matrix = (ahead.full_tensor() if is_sharded else ahead).flatten(1)  # a filter becomes a row
        move = orthogonalize(matrix.bfloat16() if self.in_bf16 else matrix).reshape(weight.shape).to(weight.dtype)
        if is_sharded:
            from trainbook.training.shards import share_of  # other runs need not import all that

            move = share_of(move, weight)
        weight.mul_(1 - rate * decay).sub_(move, alpha=rate * USUAL_MOVE * math.sqrt(max(matrix.shape)))

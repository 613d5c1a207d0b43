"""Dropout that draws a quarter of the random numbers. On a CPU, drawing them is most of dropout's cost."""

import torch
from torch import Tensor, nn


def dropout_mask(like: Tensor, rate: float) -> tuple[Tensor, float]:
    """Ones and zeros, and the chance of a one. Each 64-bit draw decides four elements, at 16 bits each."""
    levels = 2**16
    dropped = min(round(rate * levels), levels - 1)
    draws = torch.empty((like.numel() + 3) // 4, dtype=torch.int64, device=like.device).random_(-(2**63), None)
    keep = draws.view(torch.int16)[: like.numel()].view(like.shape).ge_(dropped - levels // 2)
    return keep.to(like.dtype), 1 - dropped / levels


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1) or input.device.type != "cpu":
            return super().forward(input)
        keep, share_kept = dropout_mask(input, self.p)
        return (input * keep).div_(share_kept)


def use_cheap_dropout(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, CheapDropout(module.p).train(module.training))

"""Dropout that draws two random numbers for a mask. On a CPU, drawing one for each element is most of its cost."""

from functools import cache

import torch
from torch import Tensor, nn

_LEVELS = 2**16
_POOL_SIZE, _WINDOW = 2**22, 2**20


@cache
def _pool() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    draws = torch.empty(_POOL_SIZE // 4, dtype=torch.int64, device="cpu").random_(
        -(2**63), None, generator=generator
    )
    return draws.view(torch.int16)


def dropout_mask(like: Tensor, rate: float) -> tuple[Tensor, float]:
    """Ones and zeros, and the chance of a one.

    The exclusive or of two stretches of a fixed pool of random numbers is random too, and there are 10**12 pairs
    of stretches to choose from. The choice comes from torch's generator, so a seed decides the mask.
    """
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    draws, half = torch.empty(like.shape, dtype=torch.int16), _POOL_SIZE // 2
    for part in draws.view(-1).split(_WINDOW):
        first, second = torch.randint(half - _WINDOW, (2,)).tolist()
        torch.bitwise_xor(_pool()[first:][: len(part)], _pool()[half + second :][: len(part)], out=part)
    return draws.ge_(dropped - _LEVELS // 2).to(like.device, like.dtype), 1 - dropped / _LEVELS


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1) or input.device.type != "cpu":
            return super().forward(input)
        keep, share_kept = dropout_mask(input, self.p)
        return (input * keep).mul_(1 / share_kept)


def use_cheap_dropout(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, CheapDropout(module.p).train(module.training))

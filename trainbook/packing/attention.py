"""Attention that stays within each segment of a packed row, in two forms with equal results.

Queries, keys and values arrive as (1, heads, tokens, head size); the result is (1, tokens, heads, head size).
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# cuDNN's kernel is left out: it builds a plan for each new shape, and here most batches are a new shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Segments:
    """Where the examples lie in a packed row. Worked out on the host, once for all the layers."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self._device = list(lengths), device
        self._sizes = torch.tensor(self.lengths)
        self._starts = self._sizes.cumsum(0) - self._sizes
        self._columns = torch.arange(max(self.lengths))
        self._filled = self._columns < self._sizes[:, None]

    @cached_property
    def starts(self) -> Tensor:
        return self._starts.to(self._device)

    @cached_property
    def positions(self) -> Tensor:
        """Each token's position within its own example."""
        return self._columns.expand_as(self._filled)[self._filled].to(self._device)

    @cached_property
    def grid_slots(self) -> Tensor:
        """Each token's place in the flattened (examples, longest) grid."""
        return self._filled.flatten().nonzero()[:, 0].to(self._device)

    @cached_property
    def grid_mask(self) -> Tensor:
        return self._filled[:, None, None, :].to(self._device)


def attend_per_segment(
    query: Tensor, key: Tensor, value: Tensor, segments: Segments, dropout: float, scale: float
) -> Tensor:
    """One call per example. No arithmetic is wasted and each call fits the cache, which suits a CPU."""
    pieces = zip(*(_by_token(part).split(segments.lengths) for part in (query, key, value)), strict=True)
    outputs = [_attend_alone(*(part.transpose(0, 1) for part in piece), dropout, scale) for piece in pieces]
    return torch.cat([output.transpose(0, 1) for output in outputs])[None]


def attend_batched(
    query: Tensor, key: Tensor, value: Tensor, segments: Segments, dropout: float, scale: float
) -> Tensor:
    """Pad for attention alone. The number of kernel calls is fixed, which suits a GPU."""
    examples, longest = len(segments.lengths), max(segments.lengths)

    def to_grid(part: Tensor) -> Tensor:
        tokens = _by_token(part)
        grid = tokens.new_zeros(examples * longest, *tokens.shape[1:])
        return grid.index_copy_(0, segments.grid_slots, tokens).unflatten(0, (examples, -1)).transpose(1, 2)

    with sdpa_kernel(_BACKENDS):
        output = scaled_dot_product_attention(
            to_grid(query), to_grid(key), to_grid(value), segments.grid_mask, dropout, scale=scale
        )
    return output.transpose(1, 2).flatten(0, 1).index_select(0, segments.grid_slots)[None]


def _by_token(part: Tensor) -> Tensor:
    return part.squeeze(0).transpose(0, 1)


def _attend_alone(query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float) -> Tensor:
    if dropout == 0:
        return scaled_dot_product_attention(query[None], key[None], value[None], scale=scale).squeeze(0)
    # On a CPU, SDPA with dropout has no fused kernel and spends most of its time drawing random numbers.
    weights = ((query * scale) @ key.transpose(1, 2)).softmax(-1)
    keep, share_kept = dropout_mask(weights, dropout)
    return (weights * keep) @ value / share_kept


def dropout_mask(like: Tensor, rate: float) -> tuple[Tensor, float]:
    """Ones and zeros, and the chance of a one. Each 64-bit draw decides four elements, at 16 bits each."""
    levels = 2**16
    dropped = min(round(rate * levels), levels - 1)
    draws = torch.empty((like.numel() + 3) // 4, dtype=torch.int64, device=like.device).random_(
        -(2**63), None
    )
    keep = draws.view(torch.int16)[: like.numel()].view(like.shape).ge_(dropped - levels // 2)
    return keep.to(like.dtype), 1 - dropped / levels

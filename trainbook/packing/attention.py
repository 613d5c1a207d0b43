"""Attention that stays within each segment of a packed row, in three forms with equal results.

Queries, keys and values arrive as (1, heads, tokens, head size); the result is (1, tokens, heads, head size).
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from trainbook.hardware import send
from trainbook.packing.dropout import dropout_mask

Form = Literal["per_segment", "batched", "variable_length"]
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
        return send(self._starts, self._device)

    @cached_property
    def bounds(self) -> Tensor:
        """Where each example starts, and where the last one ends."""
        return send(torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32), self._device)

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The count and the length of each run of neighbours that are equally long."""
        return [(len(list(run)), length) for length, run in groupby(self.lengths)]

    @cached_property
    def positions(self) -> Tensor:
        """Each token's position within its own example."""
        return send(self._columns.expand_as(self._filled)[self._filled], self._device)

    @cached_property
    def grid_slots(self) -> Tensor:
        """Each token's place in the flattened (examples, longest) grid."""
        return send(self._filled.flatten().nonzero()[:, 0], self._device)

    @cached_property
    def grid_mask(self) -> Tensor:
        return send(self._filled[:, None, None, :], self._device)


def default_form(device: torch.device) -> Form:
    return "per_segment" if device.type == "cpu" else "batched"


def attend_per_segment(
    query: Tensor, key: Tensor, value: Tensor, segments: Segments, dropout: float, scale: float
) -> Tensor:
    """One call per example, or per run of equally long ones. No arithmetic is wasted, which suits a CPU."""
    sizes = [count * length for count, length in segments.runs]

    def by_run(part: Tensor) -> list[Tensor]:
        pieces = zip(part.squeeze(0).transpose(0, 1).split(sizes), segments.runs, strict=True)
        return [piece.unflatten(0, shape).transpose(1, 2) for piece, shape in pieces]

    # In bf16 a CPU compiles kernels for each new length, which takes ten times as long as fp32's arithmetic.
    with torch.autocast(query.device.type, enabled=False):
        runs = zip(by_run(query.float()), by_run(key.float()), by_run(value.float()), strict=True)
        outputs = [attend(q, k, v, dropout, scale).transpose(1, 2).flatten(0, 1) for q, k, v in runs]
    return torch.cat(outputs)[None].to(value.dtype)


def attend_batched(
    query: Tensor, key: Tensor, value: Tensor, segments: Segments, dropout: float, scale: float
) -> Tensor:
    """Pad for attention alone. The number of kernel calls is fixed, which suits a GPU."""
    return attend_in_grid(query, key, value, segments, segments, segments.grid_mask, dropout, scale)


def attend_variable_length(
    query: Tensor, key: Tensor, value: Tensor, segments: Segments, dropout: float, scale: float
) -> Tensor:
    """One call of FlashAttention on the row as it lies. Where that cannot run, as in fp32, this is `batched`."""
    if not can_use_flash_attention(SDPAParams(query, key, value, None, dropout, False, False)) or key.shape[3] % 8:
        return attend_batched(query, key, value, segments, dropout, scale)
    parts = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    bounds, longest = segments.bounds, max(segments.lengths)
    # The kernel under torch.nn.attention.varlen, whose public function offers no dropout.
    kernel = torch.ops.aten._flash_attention_forward
    return kernel(*parts, bounds, bounds, longest, longest, dropout, False, False, scale=scale)[0][None]


def attend_in_grid(
    query: Tensor, key: Tensor, value: Tensor, queries: Segments, keys: Segments, mask: Tensor, dropout: float,
    scale: float,
) -> Tensor:  # fmt: skip
    """The nth segment of `queries` attends to the nth of `keys`. `mask` must hide the grid's padding."""

    def to_grid(part: Tensor, segments: Segments) -> Tensor:
        examples, tokens = len(segments.lengths), part.squeeze(0).transpose(0, 1)
        grid = tokens.new_zeros(examples * max(segments.lengths), *tokens.shape[1:])
        return grid.index_copy_(0, segments.grid_slots, tokens).unflatten(0, (examples, -1)).transpose(1, 2)

    with sdpa_kernel(_BACKENDS):
        output = scaled_dot_product_attention(
            to_grid(query, queries), to_grid(key, keys), to_grid(value, keys), mask, dropout, scale=scale
        )
    return output.transpose(1, 2).flatten(0, 1).index_select(0, queries.grid_slots)[None]


def attend(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float, bias: Tensor | None = None
) -> Tensor:
    if dropout == 0:
        return scaled_dot_product_attention(query, key, value, bias, scale=scale)
    # With dropout, SDPA has no fused kernel on a CPU, and spelling it out lets the mask be the cheap one.
    scores = (query if scale == 1 else query * scale) @ key.mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    keep, share_kept = dropout_mask(weights, dropout)
    return (weights * keep) @ value / share_kept


FORMS = {"per_segment": attend_per_segment, "batched": attend_batched, "variable_length": attend_variable_length}

"""A shuffle of any number of rows that takes no memory: each place's row is computed when it is asked for."""

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 6


class ComputedPermutation:
    """A Feistel network permutes the numbers under a power of four. Any that land past `size` go round again."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._size, self._half_bits = size, max(((size - 1).bit_length() + 1) // 2, 1)
        self._keys = random.integers(2**64, size=_ROUNDS, dtype=np.uint64)

    def __getitem__(self, places: slice) -> NDArray[np.int64]:
        numbers = self._permute(np.arange(*places.indices(self._size), dtype=np.uint64))
        while (outside := numbers >= self._size).any():
            numbers[outside] = self._permute(numbers[outside])
        return numbers.astype(np.int64)

    def _permute(self, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
        left, right = np.divmod(numbers, 2**self._half_bits)
        for key in self._keys:
            mixed = (right ^ key) * 0x9E3779B97F4A7C15
            mixed = (mixed ^ (mixed >> 32)) * 0xBF58476D1CE4E5B9
            left, right = right, left ^ (mixed >> (64 - self._half_bits))
        return (left << self._half_bits) | right

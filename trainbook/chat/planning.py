"""Settings that follow from the lengths of the examples."""

import math

import numpy as np
from numpy.typing import ArrayLike


def room_for_answers(answer_lengths: ArrayLike, max_length: int) -> int:
    """Enough new tokens for nearly any answer, and little time for a model that never stops."""
    return min(math.ceil(1.25 * np.quantile(np.asarray(answer_lengths), 0.95)) + 16, max_length)

"""The size of a run and of its baselines, from the data and the settings alone, and how long it will take."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainbook.pretrained import MEAN_POOLING
from trainbook.progress import format_duration, say
from trainbook.settings import Settings
from trainbook.training.planning import count_steps

SHORT_TEXT, FEW_ROWS = 64, 2000
WANTED_STEPS, STEPS_PER_OUTPUT = 500, 14
FEWEST_EPOCHS, MOST_EPOCHS = 2, 6
MOST_BASELINE_ROWS = 100_000
STEP_COST = 3.5  # a training step, in forward passes over the same tokens


def baseline_rows(count: int, seed: int) -> NDArray[np.intp]:
    """The training rows that the baselines are fitted to: all, unless they would not fit in memory."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:MOST_BASELINE_ROWS])


def plan_batch_size(settings: Any, lengths: ArrayLike) -> int:
    """Of `auto`: 32 is quicker, but long texts would not fit in 4 GB, and few rows would get too few steps."""
    if settings.batch_size != "auto":
        return int(settings.batch_size)
    lengths = np.asarray(lengths)
    return 32 if lengths.mean() <= SHORT_TEXT and len(lengths) >= FEW_ROWS else 16


def plan_epochs(settings: Settings, lengths: ArrayLike, outputs: int) -> int:
    """What `epochs="auto"` stands for: more for few rows or many classes, but no more than fit `token_budget`."""
    lengths = np.asarray(lengths)
    steps = max(WANTED_STEPS, STEPS_PER_OUTPUT * outputs)
    wanted = int(np.clip(round(steps / math.ceil(len(lengths) / settings.batch_size)), FEWEST_EPOCHS, MOST_EPOCHS))
    affordable = wanted if settings.token_budget == "all" else settings.token_budget // int(lengths.sum())
    return max(min(wanted, affordable), 1)


def say_expected_time(settings: Settings, lengths: ArrayLike, epochs: int, seconds_per_token: Any) -> None:
    """`epochs` is what `auto` stands for, and `seconds_per_token` was measured on a forward pass."""
    lengths = np.asarray(lengths)
    steps_per_epoch = math.ceil(len(lengths) / settings.batch_size)
    tokens = lengths.sum() * count_steps(settings, steps_per_epoch, epochs * steps_per_epoch) / steps_per_epoch
    duration = format_duration(STEP_COST * tokens * float(seconds_per_token))
    say(f"Training will read {tokens:,.0f} tokens. At the speed of the probe's pass, expect about {duration}.")


def depth_of(parameter_name: str, config: Any) -> int:
    """How many of the encoder's layers lie above this parameter. The embeddings are under them all."""
    layers = getattr(config, "num_hidden_layers", 0) - getattr(config, MEAN_POOLING, False)
    if found := re.search(r"\.layers?\.(\d+)\.", parameter_name):
        return max(layers - 1 - int(found[1]), 0)
    return layers if "embeddings" in parameter_name else 0

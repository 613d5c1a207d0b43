"""How many steps a run takes, and in how many parts it takes each."""

import math

import numpy as np
from numpy.typing import ArrayLike

from trainbook import workers
from trainbook.batches import Batches, Steps
from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import Settings

# Where a notebook does not say what `auto` means: a small data set needs more passes.
AUTO_STEPS, MOST_AUTO_EPOCHS = 250, 10
_STEPS_LOOKED_AT = 2000


def count_steps(settings: Settings, steps_per_epoch: float, auto_steps: int) -> int:
    if settings.max_steps is not None:
        return settings.max_steps
    if settings.epochs == "auto":
        return auto_steps
    return math.ceil(settings.epochs * steps_per_epoch)


def plan_steps(settings: Settings, batches: Steps, auto_epochs: float | None = None) -> int:
    """Count the steps, and say how many epochs they are. `auto_epochs` is what `epochs="auto"` stands for."""
    if (steps_per_epoch := getattr(batches, "steps_per_epoch", None)) is None:
        raise TrainbookError(f"{type(batches).__name__} has no steps_per_epoch, so give train its steps.")
    if auto_epochs is None:
        auto_epochs = min(math.ceil(AUTO_STEPS / steps_per_epoch), MOST_AUTO_EPOCHS)
    steps = count_steps(settings, steps_per_epoch, auto_steps=math.ceil(auto_epochs * steps_per_epoch))
    say(f"{steps:,} steps of {len(batches.indices(0)):,} examples: {steps / steps_per_epoch:.2f} epochs.")
    return steps


def accumulate_long_batches(run: Run, batches: Batches, lengths: ArrayLike, at_once: int) -> int:
    """Have each worker take its share of a batch in parts, each of whose `lengths` add up to `at_once` at most.

    Returns their number. The gradients are added up, so only the memory changes. `training_args` may set
    the number itself.
    """
    steps = range(min(batches.steps_per_epoch, _STEPS_LOOKED_AT))
    by_step = [np.asarray(lengths)[batches.indices(step)] for step in steps]
    most_parts = math.ceil(len(by_step[0]) / workers.count())

    def fits(parts: int) -> bool:
        stride = parts * workers.count()
        return all(each[start::stride].sum() <= at_once for each in by_step for start in range(stride))

    # Only counts that divide the share evenly, so that no part is empty.
    even = (parts for parts in range(1, most_parts) if most_parts % parts == 0)
    return int(run.options.setdefault("gradient_accumulation_steps", next(filter(fits, even), most_parts)))

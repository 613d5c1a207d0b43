"""How long a run is: `max_steps`, or else `epochs`, which may be `auto`."""

import math

from trainbook.batches import Steps
from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.settings import Settings

# Where a notebook does not say what `auto` means: a small data set needs more passes.
AUTO_STEPS, MOST_AUTO_EPOCHS = 250, 10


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

"""The parameters that both image notebooks have, and the length of their runs."""

import math
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from trainbook.batches import Batches
from trainbook.progress import say
from trainbook.settings import Settings


class ImageSettings(Settings):
    """`auto_images` and `auto_epochs` belong to the preset: `epochs="auto"` stops at whichever comes first."""

    FREE_ON_RESUME: ClassVar[set[str]] = Settings.FREE_ON_RESUME | {"max_unreadable_share"}

    data_config: str | None = None
    predict: str | None = None
    label_column: str | None = None
    max_unreadable_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    auto_images: PositiveInt
    auto_epochs: PositiveInt


def plan_steps(settings: ImageSettings, batches: Batches) -> int:
    """`auto` is a whole number of epochs, and at least one, so it leaves no image unread."""
    fitting = min(max(round(settings.auto_images / len(batches.rows)), 1), settings.auto_epochs)
    epochs = fitting if settings.epochs == "auto" else settings.epochs
    steps = math.ceil(epochs * batches.steps_per_epoch) if settings.max_steps is None else settings.max_steps
    say(f"{steps:,} steps of {settings.batch_size} images: {steps / batches.steps_per_epoch:.2f} epochs.")
    return steps

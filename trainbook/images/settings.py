"""The parameters that both image notebooks have, and the length of their runs."""

from typing import Annotated

from pydantic import Field, PositiveInt

from trainbook.batches import Batches
from trainbook.settings import Settings
from trainbook.training import planning


class ImageSettings(Settings):
    """`auto_images` and `auto_epochs` belong to the preset: `epochs="auto"` stops at whichever comes first."""

    data_config: str | None = None
    predict: str | None = None
    label_column: str | None = None
    max_unreadable_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    auto_images: PositiveInt
    auto_epochs: PositiveInt


def plan_steps(settings: Settings, batches: Batches) -> int:
    """`auto` is a whole number of epochs, and at least one, so it leaves no image unread."""
    fitting = min(max(round(settings.auto_images / len(batches.rows)), 1), settings.auto_epochs)
    return planning.plan_steps(settings, batches, auto_epochs=fitting)

"""How many steps each phase gets, and how much of the text they cover."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from trainbook.batches import Batches, PhasedBatches
from trainbook.pretraining.settings import PretrainingSettings
from trainbook.progress import format_duration, say
from trainbook.training.planning import count_steps


def plan_steps(settings: PretrainingSettings, phases: Sequence[Batches]) -> list[int]:
    """The steps of each phase. `epochs` counts the passes of all the phases together."""
    shares = [phase.share / sum(each.share for each in settings.phases) for phase in settings.phases]
    epochs_per_step = sum(share / batches.steps_per_epoch for share, batches in zip(shares, phases, strict=True))
    steps_per_epoch = (1 - 1e-12) / epochs_per_step  # a hair less, or a rounding error could add a step
    auto_steps = max(math.ceil(settings.auto_epochs * steps_per_epoch), len(phases))
    total = count_steps(settings, steps_per_epoch, min(auto_steps, settings.auto_steps))
    if settings.max_steps is None and settings.epochs != "auto":
        total = max(total, len(phases))
    return share_out(total, shares)


def share_out(total: int, shares: Sequence[float]) -> list[int]:
    """Whole numbers in the proportions of `shares`, which add up to 1. None is zero while `total` allows."""
    steps = [end - start for start, end in pairwise([0, *(round(total * part) for part in accumulate(shares))])]
    while 0 in steps and max(steps) > 1:
        steps[steps.index(max(steps))] -= 1
        steps[steps.index(0)] += 1
    return steps


def describe_unread_text(batches: PhasedBatches, lines: int, seconds_per_step: float | None) -> None:
    """Say so if training leaves text unread. Each phase draws from the whole corpus, in an order of its own."""
    passes = [steps / phase.steps_per_epoch for steps, phase in zip(batches.steps, batches.phases, strict=True)]
    if 0 < max(passes) < 1:
        unread = math.prod(1 - share for share in passes)
        needed = math.ceil(sum(batches.steps) / max(passes))
        cost = f", in about {format_duration(needed * seconds_per_step)} here" if seconds_per_step else ""
        say(
            f"About {unread:.0%} of the training text, or {unread * lines:,.0f} lines, was never read. "
            f"max_steps={needed} reads all of it{cost}."
        )

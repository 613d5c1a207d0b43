"""Hold a run's scores to the floors that lie beside its notebook."""

import math
from collections.abc import Mapping
from typing import Any

from scripts.notebook_checks import Floors, checks_of

LEAST_CHANGE = 0.03


def shortfalls(results: Mapping[str, Any]) -> list[str]:
    """What is wrong with a run's scores."""
    name, scores = results["notebook"], results["metrics"]
    floors = checks_of(name).floors[results["settings"]["preset"]]
    too_low = [
        f"{metric} of {scores[metric]:.3f} is under its floor of {floor}"
        for metric, floor in floors.at_least.items()
        if not scores[metric] >= floor
    ]
    too_high = [
        f"{metric} of {scores[metric]:.3f} is over {share:.0%} of the baseline's"
        for metric, share in floors.at_most_times_baseline.items()
        if not scores[metric] <= share * results["baseline"][metric]
    ]
    return [f"{name}: {problem}" for problem in too_low + too_high + _signs_of_no_training(floors, results)]


def _signs_of_no_training(floors: Floors, results: Mapping[str, Any]) -> list[str]:
    loss = results.get("last_validation", {}).get("loss", math.nan)
    limits = [] if floors.loss_at_most is None else [floors.loss_at_most]
    if floors.loss_at_most_times_baseline is not None:
        before = results["baseline_validation"]["loss"]
        if math.isclose(loss, before, rel_tol=LEAST_CHANGE):
            return [f"the validation loss of {loss:.3f} is still the baseline's"]
        limits.append(floors.loss_at_most_times_baseline * before)
    return [f"the validation loss of {loss:.3f} is over {limit:.3f}" for limit in limits if not loss <= limit]

"""The scores under which a notebook has stopped learning. Each lies well under what docs/results.md reports."""

from collections.abc import Mapping
from typing import Any

FLOORS: dict[str, dict[str, dict[str, float]]] = {
    "bert_yelp": {"sample": {"accuracy": 0.7}, "laptop": {"accuracy": 0.55}},
}


def shortfalls(results: Mapping[str, Any]) -> list[str]:
    """What is wrong with a run's scores. A notebook without floors is wrong too."""
    name, preset = results["notebook"], results["settings"]["preset"]
    floors = FLOORS.get(name, {}).get(preset)
    if not floors:
        return [f"{name} has no floor for {preset} in scripts/floors.py"]
    return [
        f"{name}: {metric} of {results['metrics'][metric]:.3f} is under its floor of {floor}"
        for metric, floor in floors.items()
        if not results["metrics"][metric] >= floor
    ]

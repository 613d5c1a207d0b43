"""After the workers have gone: say how the run went, and publish what the launcher added to it."""

import sys
from collections.abc import Mapping
from typing import Any

from trainbook.launchers.local import Outcome
from trainbook.storage import publishing
from trainbook.storage.files import read_json
from trainbook.storage.run_folder import RunFolder


def conclude(outcome: Outcome, folder: RunFolder | None, parameters: Mapping[str, Any]) -> None:
    if outcome.error:
        print(outcome.error if outcome.stopped else f"Error: {outcome.error}", file=sys.stderr, flush=True)
        if outcome.report and not outcome.stopped:
            print(f"The traceback is in {outcome.report}", file=sys.stderr, flush=True)
    elif folder:
        if folder.is_finished:
            print(f"\n{_headline(read_json(folder.results))}\nModel:  {folder.model}")
        print(f"Report: {outcome.report}", flush=True)
        if (publish := parameters.get("publish")) is not None and folder.is_finished:
            publishing.publish(folder, str(publish), only_changes=True, **asked_for(parameters))
            print(f"Published to {publish}", flush=True)


def asked_for(parameters: Mapping[str, Any]) -> dict[str, bool]:
    """What the notebook's parameters add to a published run. The text "false" must not count as true."""
    outputs = str(parameters.get("publish_outputs")).lower() in ("true", "t", "yes", "y", "on", "1")
    return {"outputs": outputs, "predictions": parameters.get("predict") is not None}


def _headline(results: dict[str, Any]) -> str:
    metrics = results["metrics"]
    name = next(iter(metrics))
    text = f"{name} {metrics[name]:.3f}"
    if f"{name}_low" in metrics:
        text += f" (95% interval {metrics[f'{name}_low']:.3f} to {metrics[f'{name}_high']:.3f})"
    caveat = "" if results.get("is_held_out", True) else ", on rows that the model may have trained on"
    verdict = f"\n        {results['verdict']}" if "verdict" in results else ""
    return f"Score:  {text}, baseline {results['baseline'][name]:.3f}{caveat}{verdict}"

"""After the workers have gone: say how the run went, and publish what the launcher added to it."""

import sys
from typing import Any

from trainbook import publishing
from trainbook.files import read_json
from trainbook.launchers.local import Outcome
from trainbook.run_folder import RunFolder


def conclude(outcome: Outcome, folder: RunFolder | None, publish: Any) -> None:
    if outcome.error:
        print(outcome.error if outcome.stopped else f"Error: {outcome.error}", file=sys.stderr, flush=True)
        if outcome.report and not outcome.stopped:
            print(f"The traceback is in {outcome.report}", file=sys.stderr, flush=True)
    elif folder:
        if folder.is_finished:
            print(f"\n{_headline(read_json(folder.results))}\nModel:  {folder.model}")
        print(f"Report: {outcome.report}", flush=True)
        if publish is not None and folder.is_finished:
            publishing.publish(folder, str(publish), only_changes=True)
            print(f"Published to {publish}", flush=True)


def _headline(results: dict[str, Any]) -> str:
    metrics = results["metrics"]
    name = next(iter(metrics))
    text = f"{name} {metrics[name]:.3f}"
    if f"{name}_low" in metrics:
        text += f" (95% interval {metrics[f'{name}_low']:.3f} to {metrics[f'{name}_high']:.3f})"
    return f"Score:  {text}, baseline {results['baseline'][name]:.3f}"

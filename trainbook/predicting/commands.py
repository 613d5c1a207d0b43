"""`trainbook evaluate` and `trainbook predict`, for the run of any notebook."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.predicting.task import open_task
from trainbook.progress import say
from trainbook.readers.tables import ENDINGS
from trainbook.storage.files import write_json


def evaluate(run_dir: str | Path, data: str, out: Path | None, reading: Mapping[str, Any]) -> None:
    task = open_task(run_dir, reading)
    out = _checked(out, data)
    scored = task.evaluate(data)
    left_out = {reason: count for reason, count in scored.left_out.items() if count}
    is_held_out = scored.history.is_held_out
    kind = "that the model has not trained on" if is_held_out else "that the model may have trained on"
    say(f"Scored {scored.rows:,} {scored.unit} {kind}.")
    if left_out:
        say(
            "Left out: " + ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in left_out.items()) + "."
        )
    for name, value in scored.metrics.items():
        if f"{name}_low" in scored.metrics:
            low, high = scored.metrics[f"{name}_low"], scored.metrics[f"{name}_high"]
            say(f"{name}: {value:.4f} (95% interval {low:.4f} to {high:.4f})")
        elif not name.endswith(("_low", "_high")):
            say(f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}")
    if out:
        report = {"metrics": scored.metrics, "rows": scored.rows, "left_out": left_out, "is_held_out": is_held_out}
        write_json(out, report, keep_earlier=True)
        say(f"Wrote {out}")


def predict(
    run_dir: str | Path, data: str, out: Path | None = None, reading: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Returns the first few rows."""
    task = open_task(run_dir, reading)
    if out and out.suffix.lower() in set(ENDINGS) - {".csv", ".txt"}:
        raise TrainbookError(f"Predictions are written as CSV, so {out} would not open. End its name in .csv.")
    return task.write_predictions(data, _checked(out, data))


def _checked(out: Path | None, data: str) -> Path | None:
    """Before the work, which may be long."""
    if out is None:
        return None
    out = out.expanduser()
    if out.is_dir() or out.resolve() == Path(data).expanduser().resolve():
        raise TrainbookError(f"--out {out} is {'a folder' if out.is_dir() else 'the input'}. Name a new file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise TrainbookError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return out

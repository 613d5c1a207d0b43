"""The time from calling `train` to its first batch, on resuming at step 10 and at step 1,000,000.

The late checkpoint is the early one with its step rewritten. The model is tiny, so that loading it hides nothing.
"""

import contextlib
import io
import json
import shutil
import signal
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.notebook_cells import run_until_training
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.errors import RunStopped
from trainbook.progress import quiet_libraries
from trainbook.run import Run
from trainbook.storage.files import read_json
from trainbook.training import checkpoints, train

EARLY, LATE, TOTAL = 10, 1_000_000, 2_000_000
LOG_EVERY = 100


def train_briefly(notebook: dict[str, Any], folder: Path, steps: int) -> float:
    """Take `steps` more steps, and return the seconds until the first of them had its batch."""
    moments: list[float] = []

    def summed_loss(model: Any, batch: dict[str, Any]) -> torch.Tensor:
        if model.training:
            moments.append(time.perf_counter())
            if len(moments) == steps:
                signal.raise_signal(signal.SIGTERM)
        return notebook["summed_loss"](model, batch)

    with contextlib.suppress(RunStopped), contextlib.redirect_stdout(io.StringIO()):
        run = Run("bert_yelp", notebook["settings"].model_copy(update={"output_dir": str(folder)}))
        started = time.perf_counter()
        train(
            run, notebook["build_model"], notebook["batches"], summed_loss,
            steps=TOTAL, validate=lambda model: {"nothing": 0.0},
        )  # fmt: skip
    return moments[0] - started


def move_to_late_step(folder: Path) -> None:
    checkpoint = checkpoints.path_for(folder, EARLY).rename(checkpoints.path_for(folder, LATE))
    state = checkpoint / "trainer_state.json"
    state.write_text(json.dumps(read_json(state) | {"global_step": LATE}))
    (checkpoint / checkpoints.MANIFEST).unlink()
    checkpoints.seal(checkpoint, best=None, seconds=0.0)
    line = json.loads((folder / "log.jsonl").read_text().splitlines()[0])
    steps = range(LOG_EVERY, LATE + 1, LOG_EVERY)
    (folder / "log.jsonl").write_text("".join(json.dumps(line | {"step": step}) + "\n" for step in steps))


def main() -> None:
    quiet_libraries()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = save_encoder(scratch / "model", encoder_config("bert", 200, 32, 2, 2), [])
        notebook = run_until_training("bert_yelp", {"model": model, "output_dir": scratch / "unused"})
        train_briefly(notebook, scratch / str(EARLY), EARLY)
        move_to_late_step(shutil.copytree(scratch / str(EARLY), scratch / str(LATE)))
        seconds: dict[int, list[float]] = {EARLY: [], LATE: []}
        for _ in range(7):
            for step, times in seconds.items():
                times.append(train_briefly(notebook, scratch / str(step), 1))
    early, late = (statistics.median(times) for times in seconds.values())
    print(f"First batch after step {EARLY}: {early:.3f} s; after {LATE:,}: {late:.3f} s; ratio {late / early:.2f}")


if __name__ == "__main__":
    main()

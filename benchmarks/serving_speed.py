"""Rows a second from one saved classifier: the stock pipeline, `trainbook predict`, and the exported models.

With TRAINBOOK_MIRROR set, the texts are Banking77's and Yelp's, and otherwise the sample's. The model is that of
`bert_yelp`'s `laptop` preset. Each way goes from raw texts to labels, and its clock leaves out loading the model.
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import pipeline

from benchmarks.notebook_cells import run_cells
from trainbook.exporting import serve
from trainbook.exporting.command import FULL, INT8, export
from trainbook.predicting.task import open_task
from trainbook.readers import read_labelled_texts

PIPELINE_BATCHES = (4, 16, 64)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.perf_counter() - started


def race(run: Path, exported: Path, texts: list[str], rounds: int) -> None:
    """The pipeline gets the batch size that is fastest in a heat."""
    pd.DataFrame({"text": texts}).to_csv(table := run.parent / "texts.csv", index=False)
    stock: Any = pipeline("text-classification", model=str(run / "model"), device="cpu")
    heats = {
        size: seconds_of(partial(stock, texts[: max(len(texts) // 4, 64)], batch_size=size, truncation=True))
        for size in PIPELINE_BATCHES
    }
    size = min(heats, key=heats.__getitem__)
    ways = {
        f"pipeline, batches of {size}": partial(stock, texts, batch_size=size, truncation=True),
        "trainbook predict": partial(open_task(run).write_predictions, str(table), run.parent / "labelled.csv"),
        **{file: partial(serve.load(exported, file).predict, texts) for file in (FULL, INT8)},
    }
    seconds_of(ways["trainbook predict"])  # it loads its model on first use
    times = [{name: seconds_of(way) for name, way in ways.items()} for _ in range(rounds)]
    speeds = {name: len(texts) / statistics.median(each[name] for each in times) for name in ways}
    for name, speed in speeds.items():
        print(
            f"  {name:<24} {speed:8.1f} rows a second, {speed / next(iter(speeds.values())):.2f} times", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, sets = parser.parse_args().rounds, {"sample:reviews": 200}
    if mirror := os.environ.get("TRAINBOOK_MIRROR"):
        sets = {str(Path(mirror, "files", "banking77")): 800, "Yelp/yelp_review_full": 100}
    with tempfile.TemporaryDirectory() as scratch:
        run, exported = Path(scratch, "run"), Path(scratch, "exported")
        parameters = {"preset": "laptop", "data": "sample:reviews", "max_steps": 0, "output_dir": run}
        run_cells("bert_yelp", parameters | {"training_args": {"use_cpu": True}})
        export(run, exported, int8=True)
        for data, count in sets.items():
            texts = read_labelled_texts(data, seed=0, max_train_examples=count).splits["train"]["text"][:]
            print(f"{Path(data).name}, {len(texts)} texts:")
            race(run, exported, texts, rounds)


if __name__ == "__main__":
    main()

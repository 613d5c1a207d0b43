"""Seconds until validation passes a fixed goal: each `laptop` recipe, and the best stock one that we found.

The data is read from `TRAINBOOK_MIRROR`. docs/results.md has the method, and how each stock recipe was tuned.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from benchmarks.notebook_cells import Notebook
from benchmarks.score.clock import Clock, Goal, Reached
from benchmarks.score.own import train_own
from benchmarks.score.stock_bert import StockBert
from benchmarks.score.stock_classifier import StockClassifier
from benchmarks.score.stock_cnn import StockCnn
from benchmarks.score.stock_lstm import StockLstm
from benchmarks.speed.rounds import new_process
from trainbook.workers.hardware import device_name, reuse_freed_memory


class StockRecipe(Protocol):
    def prepare(self, parameters: dict[str, Any]) -> Notebook:
        """Off the clock: the notebook's variables, for the same rows and the same validation."""

    def train(self, notebook: Notebook, clock: Clock) -> None: ...


class Row(NamedTuple):
    """`file` is under the mirror's `files/`. Without one, the data is the preset's."""

    notebook: str
    goal: Goal
    check_every: int  # of the notebook's steps
    stock: StockRecipe
    file: str | None = None


# Each goal is a little short of what the notebook's `laptop` scored before any recipe was tuned against it.
ROWS = {
    "bert_yelp": Row("bert_yelp", Goal(0.60), 38, StockClassifier(1, 1e-4, 16)),
    "bert_yelp_banking77": Row("bert_yelp", Goal(0.91), 100, StockClassifier(4, 3e-4, 32), "banking77"),
    "bert_pretraining": Row(
        "bert_pretraining", Goal(4.45, True), 100, StockBert((2000, 1500, 1000), 2e-3), "machado.txt.gz"
    ),
    "word_lm": Row("word_lm", Goal(110, True), 200, StockLstm(4.5, 6e-3, 0.1)),
    "cnn_fashion_mnist": Row("cnn_fashion_mnist", Goal(0.94), 200, StockCnn(7, 6e-3, 128, 0.04)),
}


def train_one_side(row: Row, is_stock: bool, parameters: dict[str, Any]) -> Clock:
    clock = Clock(row.goal)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        parameters = parameters | {"output_dir": folder}
        with contextlib.suppress(Reached):
            if is_stock:
                notebook = row.stock.prepare(parameters)
                reuse_freed_memory(at_most=None)  # as in the notebooks, and faster on a CPU
                row.stock.train(notebook, clock)
            else:
                train_own(row.notebook, parameters, clock, row.check_every)
    return clock


def summary(goal: Goal, own: list[Clock], stock: list[Clock]) -> dict[str, Any]:
    """The median seconds over the seeds. If the stock recipe has not `reached` the goal, the ratio is a floor."""
    sides = {"trainbook": own, "best_stock": stock}
    seconds = {side: statistics.median(clock.seconds for clock in clocks) for side, clocks in sides.items()}
    own_reached = all(clock.reached for clock in own)
    return seconds | {
        "times_sooner": seconds["best_stock"] / seconds["trainbook"] if own_reached else None,
        "reached": all(clock.reached for clock in stock),
        "trainbook_reached": own_reached,
        "goal": goal.score,
        "checks": {side: [clock.checks for clock in clocks] for side, clocks in sides.items()},
    }


def race(row: Row, mirror: Path, seeds: list[int]) -> dict[str, Any]:
    parameters = {"preset": "laptop"} | ({"data": str(mirror / "files" / row.file)} if row.file else {})
    clocks: dict[str, list[Clock]] = {"trainbook": [], "best_stock": []}
    for seed in seeds:
        for side, earlier in clocks.items():
            with new_process() as process:  # so that neither inherits the other's allocator or kernels
                clock = process.submit(
                    train_one_side, row, side == "best_stock", parameters | {"seed": seed}
                ).result()
            earlier.append(clock)
            ending = "passed the goal" if clock.reached else "was stopped short of the goal"
            print(
                f"  seed {seed}: {side} {ending} after {clock.seconds:.0f} s, at {clock.checks[-1][1]:.4g}",
                flush=True,
            )
    return summary(row.goal, *clocks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ROWS, help="one row")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="write the seconds here, as JSON")
    arguments = parser.parse_args()
    rows = {name: row for name, row in ROWS.items() if arguments.only in (None, name)}
    if not (mirror := os.environ.get("TRAINBOOK_MIRROR")):
        parser.error("set TRAINBOOK_MIRROR to the folder that holds the real data")
    for file in (Path(mirror, "files", row.file).expanduser() for row in rows.values() if row.file):
        if not file.exists():
            parser.error(f"{file} is missing. Put it there, or choose another row")
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
    results, device = {}, device_name(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    for name, row in rows.items():
        print(f"{name} to {row.goal.score}, on {device}", flush=True)
        results[name] = found = race(row, Path(mirror).expanduser(), arguments.seeds)
        if found["times_sooner"]:
            print(f"  trainbook is {'at least ' * (not found['reached'])}{found['times_sooner']:.2f} times sooner")
        if arguments.out:
            arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()

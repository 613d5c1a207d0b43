"""Race a notebook against the stock recipes. Each has a process, with its own allocator and peak memory."""

import contextlib
import io
import multiprocessing
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.speed.step_profile import describe_step, peak_bytes
from benchmarks.speed.timing import OwnTraining
from trainbook.errors import first_line
from trainbook.progress import quiet_libraries

# Trains once under a seed, and returns the examples or tokens a second.
Training = Callable[[int], float]
_in_this_process: list[Training] = []


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=quiet_libraries)


def _hold(training: Training) -> None:
    _in_this_process.append(training)


def _quietly(seed: int, training: Training | None = None) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        return (training or _in_this_process[0])(seed)


class _Rival:
    def __init__(self, training: Training) -> None:
        self.process = new_process()
        self.held = self.process.submit(_hold, training)

    def __call__(self, seed: int) -> float:
        self.held.result()
        return self.process.submit(_quietly, seed).result()


def _fastest(contenders: Mapping[str, Training]) -> _Rival:
    rivals = {name: _Rival(training) for name, training in contenders.items()}
    for name, rival in list(rivals.items()):
        try:
            rival(0)
        except Exception as error:
            if "compiled" not in name:
                raise
            print(f"  {name} cannot run here: {first_line(error)}")  # a machine may have no compiler
            rivals.pop(name).process.shutdown()
    heats = [{name: rival(seed) for name, rival in rivals.items()} for seed in (1, 2)]
    speeds = {name: max(heat[name] for heat in heats) for name in rivals}
    winner = max(speeds, key=speeds.__getitem__)
    for name, speed in speeds.items():
        print(f"  stock with {name}: {speed:,.2f}" + ", which is best_stock" * (name == winner), flush=True)
        if name != winner:
            rivals[name].process.shutdown()
    return rivals[winner]


def race(own: OwnTraining, common: Training, contenders: Mapping[str, Training], repeats: int) -> dict[str, float]:
    """The median speeds. The three take turns, so that a slow minute of the machine's falls on all of them."""
    rivals = {"best_stock": _fastest(contenders), "common": _Rival(common)}
    ways: dict[str, Training] = {"trainbook": lambda seed: _quietly(seed, own), **rivals}
    # Kernels are built for each new shape. best_stock has met its shapes, and on a CPU fp32 builds none.
    for seed in range(3):
        ways["trainbook"](seed)
    if torch.cuda.is_available():
        ways["common"](0)
    rounds = []
    for seed in range(3, 3 + repeats):
        rounds.append({name: way(seed) for name, way in ways.items()})
        print("  round: " + ", ".join(f"{name} {speed:,.2f}" for name, speed in rounds[-1].items()), flush=True)
    medians = {name: statistics.median(each[name] for each in rounds) for name in ways}
    for name, speed in medians.items():
        peak = rivals[name].process.submit(peak_bytes).result() if name in rivals else peak_bytes()
        ratio = f"; trainbook is {medians['trainbook'] / speed:.2f} times as fast" * (name in rivals)
        print(f"  {name:<10} {speed:12,.2f}, peak memory {peak / 1e9:.2f} GB{ratio}")
    for rival in rivals.values():
        rival.process.shutdown()
    print(describe_step(own, own.items / medians["trainbook"] / own.steps), flush=True)
    return medians

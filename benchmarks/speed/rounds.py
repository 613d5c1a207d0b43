"""Race a notebook against the stock recipes. Each has a process, with its own allocator and peak memory."""

import contextlib
import io
import multiprocessing
import os
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, Protocol

import torch

from benchmarks.speed.step_profile import describe_step, peak_bytes
from benchmarks.speed.timing import OwnTraining
from trainbook.errors import first_line
from trainbook.progress import quiet_libraries
from trainbook.workers.hardware import KERNEL_CACHES


class Training(Protocol):
    def __call__(self, seed: int, brief: bool = False) -> float:
        """Train once, on part of the rows if `brief`, and return the examples or tokens a second."""


class Entrants(NamedTuple):
    own: OwnTraining
    common: Training
    contenders: Mapping[str, Training]  # for the best stock recipe


_in_this_process: list[Training] = []


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=quiet_libraries)


def _hold(training: Training) -> None:
    for name in KERNEL_CACHES:  # a stock recipe does not inherit our limit
        os.environ.pop(name, None)
    _in_this_process.append(training)


def _train(seed: int, brief: bool) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        return _in_this_process[0](seed, brief)


class _Rival:
    def __init__(self, training: Training) -> None:
        self.process = new_process()
        self.held = self.process.submit(_hold, training)

    def __call__(self, seed: int, brief: bool = False) -> float:
        self.held.result()
        return self.process.submit(_train, seed, brief).result()


def _fastest(contenders: Mapping[str, Training]) -> _Rival:
    """After a warm-up, the best of three heats decides. On a CPU, they are brief."""
    rivals = {name: _Rival(training) for name, training in contenders.items()}
    brief = not torch.cuda.is_available()
    for name, rival in list(rivals.items()):
        try:
            rival(0, brief)
        except Exception as error:
            if "compiled" not in name:
                raise
            print(f"  {name} cannot run here: {first_line(error)}")  # a machine may have no compiler
            rivals.pop(name).process.shutdown()
    heats = [{name: rival(seed, brief) for name, rival in rivals.items()} for seed in range(3)]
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
    ways: dict[str, Callable[[int], float]] = {"trainbook": own, **rivals}
    # Kernels are built for each new shape, except in fp32 on a CPU. The stock batches recur, and ours do not.
    warm_ups = ["trainbook", "trainbook", "best_stock"] + ["common"] * torch.cuda.is_available()
    for seed, name in enumerate(warm_ups):
        ways[name](seed)
    rounds = []
    for seed in range(len(warm_ups), len(warm_ups) + repeats):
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

"""A mixture's steps, and a count of what they hold: cuts, unknown tokens and how full packed rows would be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainbook.batches import Batches, Collate, Prepare, Row
from trainbook.progress import say
from trainbook.t0.settings import MixtureSettings
from trainbook.training.planning import count_steps

VALIDATIONS = 5
MOST_AUTO_EPOCHS = 4
MOST_SURVEYED = 20_000
UNKNOWN_SHARE_TO_REPORT = 0.02


class MixtureBatches(Batches):
    """An epoch is a shuffle of the numbers under `total_weight`, each of which `draw` turns into an example.

    A run is often less than an epoch, so it validates at even intervals of its `steps`.
    """

    def __init__(self, total_weight: int, draw: Prepare, collate: Collate, settings: MixtureSettings) -> None:
        super().__init__(range(total_weight), collate, settings.batch_size, settings.seed, prepare=draw)
        auto_steps = min(settings.auto_steps, MOST_AUTO_EPOCHS * self.steps_per_epoch)
        self.steps = count_steps(settings, self.steps_per_epoch, auto_steps)

    @property
    def examples_drawn(self) -> int:
        """Over the whole run. An epoch's last step may be short."""
        epochs, steps = divmod(self.steps, self.steps_per_epoch)
        return epochs * len(self.rows) + steps * self.batch_size

    def examples(self, step: int) -> list[Row]:
        """A step's examples, before they are collated."""
        return self.prepared(step, self.indices(step))

    def validates_after(self, steps: int) -> bool:
        return steps % max(math.ceil(self.steps / VALIDATIONS), 1) == 0


@dataclass(frozen=True)
class Survey:
    """`fullness` is the share of real tokens in the inputs and the targets, for each way of batching."""

    truncation: dict[str, int]
    fullness: pd.DataFrame
    examples_a_row: float


def survey_batches(batches: MixtureBatches, settings: MixtureSettings, unknown_id: int | None) -> Survey:
    """Of the run's own steps, from the first, up to `MOST_SURVEYED` examples."""
    limits = np.array([settings.max_length, settings.max_target_length])
    real, padded, cut, (examples, rows, unknown) = np.zeros(2), np.zeros(2), np.zeros(2, int), (0, 0, 0)
    for step in range(min(max(batches.steps, 1), math.ceil(MOST_SURVEYED / batches.batch_size))):
        batch = batches.examples(step)
        lengths = np.array([(len(each["input"]), len(each["targets"][0])) for each in batch])
        real, padded = real + lengths.sum(0), padded + lengths.max(0) * len(batch)
        cut += np.sum([(each["input_was_cut"], each["target_was_cut"]) for each in batch], axis=0)
        examples, rows = examples + len(batch), rows + rows_needed(lengths.tolist(), limits.tolist())
        unknown += sum([*each["input"], *each["targets"][0]].count(unknown_id) for each in batch)
    say(f"Of the first {examples:,} examples, {cut[0]:,} have their input cut and {cut[1]:,} their target.")
    if unknown / real.sum() > UNKNOWN_SHARE_TO_REPORT:
        say(
            f"{unknown / real.sum():.0%} of their tokens are unknown to this model. For other scripts, try an mT5."
        )
    computed = {
        "padded to the limits": examples * limits,
        "padded to the batch's longest": padded,
        "packed into rows of the limits, as in T0": rows * limits,
        "packed into one row, as here": real,
    }
    fullness = pd.DataFrame({way: real / tokens for way, tokens in computed.items()}, ["inputs", "targets"]).T
    truncation = {"examples_counted": examples, "inputs_cut": int(cut[0]), "targets_cut": int(cut[1])}
    return Survey(truncation, fullness, examples / rows)


def rows_needed(lengths: Sequence[Sequence[int]], limits: Sequence[int]) -> int:
    """Each example goes into the first row that has room for both its input and its target."""
    room, rows = np.tile(limits, (len(lengths), 1)), 0
    for pair in lengths:
        row = int((room[: rows + 1] >= pair).all(1).argmax())
        room[row] -= pair
        rows = max(rows, row + 1)
    return rows

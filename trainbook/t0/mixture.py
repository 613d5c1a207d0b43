"""`read_mixture`: every template is tried on every row that it may meet, before any training."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from trainbook.cache import cached_folder
from trainbook.errors import TrainbookError
from trainbook.files import read_json, write_json
from trainbook.progress import Progress, say
from trainbook.t0.data_sets import load_data_set
from trainbook.t0.leaks import refuse_leaks
from trainbook.t0.mixture_files import Entry, read_entries
from trainbook.t0.tasks import ScoredPrompts, Task
from trainbook.t0.templates import Prompt

MOST_VALIDATION_ROWS = 40  # of each data set
Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Mixture:
    """`sizes` has a line for each of `tasks`: its `data_set`, `template`, `rows`, and `size` less skipped rows."""

    tasks: list[Task]
    sizes: pd.DataFrame
    validation: ScoredPrompts
    held_out: ScoredPrompts
    rows: dict[str, int]
    fingerprint: str

    def examples(self) -> pd.DataFrame:
        """A prompt from each data set, as a table to look at."""
        shown: dict[str, dict[str, str]] = {}
        for use, prompts in {"train": self.validation, "held out": self.held_out}.items():
            for index in range(len(prompts)):
                if (name := prompts.origin(index)["data_set"]) not in shown:
                    shown[name] = {"use": use, "input": prompts[index].input, "target": prompts[index].target}
        return pd.DataFrame(shown).T


def read_mixture(data: str, *, model: str, seed: int, max_eval_examples: int | str = "all") -> Mixture:
    """`max_eval_examples` limits the rows of each held-out data set. `model` may already know some of those."""
    training, held_out = read_entries(data)
    refuse_leaks(training, held_out, model)
    digest, rows = xxhash.xxh3_128(), Counter[str]()
    scored_tasks: list[Task] = []
    scored: Pairs = []
    for entry in held_out:
        own, pairs = _read_held_out(entry, seed, max_eval_examples, digest)
        scored += [(len(scored_tasks) + number, place) for number, place in pairs]
        scored_tasks += own
        rows["held_out"] += len({place for _, place in pairs})
    tasks: list[Task] = []
    validation: Pairs = []
    sizes = []
    for entry in training:
        own, counts, pairs = _read_training(entry, seed, digest)
        validation += [(len(tasks) + number, place) for number, place in pairs]
        tasks += own
        sizes += [(entry.name, task.name, len(task), count) for task, count in zip(own, counts, strict=True)]
        rows.update(train=len(own[0]), validation=len(own[0].set_aside))
    if not validation:
        raise TrainbookError(f"data {data} has no row to spare for validation. Give a data set ten rows or more.")
    say(
        f"Read {len(tasks)} tasks on {len(training)} data sets to train on, "
        f"and {len(scored_tasks)} on {len(held_out)} that are held out."
    )
    return Mixture(
        tasks,
        pd.DataFrame(sizes, columns=["data_set", "template", "rows", "size"]),
        ScoredPrompts(tasks, validation),
        ScoredPrompts(scored_tasks, scored),
        {split: rows[split] for split in ("train", "validation", "held_out")},
        digest.hexdigest(),
    )


def _read_training(entry: Entry, seed: int, digest: xxhash.xxh3_128) -> tuple[list[Task], list[int], Pairs]:
    """The tasks, their sizes, and the validation rows, which take the templates in turn."""
    data_set = load_data_set(entry, default_split="train")
    spared = min(len(data_set) // 10, MOST_VALIDATION_ROWS)
    set_aside = np.sort(np.random.default_rng(seed).choice(len(data_set), spared, replace=False))
    tasks = [Task(data_set, name, template, set_aside) for name, template in entry.templates.items()]
    key = [data_set.version, set_aside.tolist(), [repr(task.template) for task in tasks]]
    census = read_json(cached_folder("prompt-census", key, lambda to: _take_census(tasks, to)) / "census.json")
    digest.update(census["digest"].encode())
    pairs = [(turn % len(tasks), place) for turn, place in enumerate(set_aside.tolist())]
    return (
        tasks,
        census["sizes"],
        [(number, place) for number, place in pairs if tasks[number].fixed_prompt(place)],
    )


def _take_census(tasks: Sequence[Task], folder: Path) -> None:
    data_set, set_aside = tasks[0].data_set, set(tasks[0].set_aside.tolist())
    sizes, digest, random = [0] * len(tasks), xxhash.xxh3_128(), np.random.default_rng(0)
    progress = Progress(f"checking {data_set.name}: row", len(data_set), keep=False)
    for place, row in enumerate(data_set):
        for number, task in enumerate(tasks):
            prompt = task.apply(place, row, random)
            sizes[number] += prompt is not None and place not in set_aside
            digest.update(_as_bytes(prompt))
        if place % 1000 == 0 or place + 1 == len(data_set):
            progress.update(place + 1)
    if 0 in sizes:
        raise tasks[sizes.index(0)].yields_nothing(len(tasks[0]))
    write_json(folder / "census.json", {"sizes": sizes, "digest": digest.hexdigest()})


def _read_held_out(entry: Entry, seed: int, most: int | str, digest: xxhash.xxh3_128) -> tuple[list[Task], Pairs]:
    """A seeded sample of the rows that some template does not skip. All the templates share it."""
    data_set = load_data_set(entry, default_split="validation")
    tasks = [Task(data_set, name, template, np.arange(0)) for name, template in entry.templates.items()]
    pairs: Pairs = []
    taken = tried = 0
    for place in np.random.default_rng(seed).permutation(len(data_set)).tolist():
        if taken == most:
            break
        before = len(pairs)
        for number, task in enumerate(tasks):
            if prompt := task.fixed_prompt(place):
                _require_rankable(task, place, prompt)
                pairs.append((number, place))
                digest.update(_as_bytes(prompt))
        taken, tried = taken + (len(pairs) > before), tried + 1
    if silent := set(range(len(tasks))) - {number for number, _ in pairs}:
        raise tasks[min(silent)].yields_nothing(tried)
    return tasks, sorted(pairs)


def _require_rankable(task: Task, place: int, prompt: Prompt) -> None:
    if len(prompt.choices) < 2 or prompt.target not in prompt.choices:
        raise task.error(
            f"row {place + 1:,}",
            f"its target is {prompt.target!r} and its answer_choices are {prompt.choices}. "
            "Give two or more, with ||| between them, and make the target one of those.",
        )


def _as_bytes(prompt: Prompt | None) -> bytes:
    return json.dumps(prompt and [prompt.pieces, prompt.target, prompt.choices]).encode()

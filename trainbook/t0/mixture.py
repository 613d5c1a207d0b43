"""`read_mixture`: every template is tried on every row that it may meet, before any training."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of, reading_again
from trainbook.pretrained import load_tokenizer
from trainbook.progress import Progress, say
from trainbook.settings.reading import are_too_many
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json
from trainbook.t0.alike_answers import refuse_alike_choices, refuse_alike_targets
from trainbook.t0.data_sets import DataSet, load_data_set
from trainbook.t0.leaks import refuse_leaks
from trainbook.t0.mixture_files import Entry, read_entries
from trainbook.t0.tasks import ScoredPrompts, Skipped, Task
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
    history: History

    def examples(self) -> pd.DataFrame:
        """A prompt from each data set, as a table to look at."""
        shown: dict[str, dict[str, str]] = {}
        for use, prompts in {"train": self.validation, "held out": self.held_out}.items():
            for index in range(len(prompts)):
                if (name := prompts.origin(index)["data_set"]) not in shown:
                    shown[name] = {"use": use, "input": prompts[index].input, "target": prompts[index].target}
        return pd.DataFrame(shown).T


def read_mixture(
    data: str, *, model: str, seed: int, max_eval_examples: int | str = "all", max_target_length: int | None = None
) -> Mixture:
    """`max_eval_examples` limits the rows of each held-out data set.

    A row that the model trains on, here or in a run that `model` comes from, is not scored.
    With `max_target_length`, it also loads the tokenizer, and refuses answers that come out as the same tokens.
    """
    training, held_out = read_entries(data)
    refuse_leaks(training, held_out, model)
    mixture = _read(data, mixture_history(model), seed, max_eval_examples)
    if max_target_length is not None:
        tokenizer = load_tokenizer(model)
        refuse_alike_choices(mixture.held_out, tokenizer, max_target_length)
        refuse_alike_targets(mixture.tasks, tokenizer)
    return mixture


def mixture_history(model: str) -> History:
    read_again = reading_again(_read, earlier=History("prompted rows", needs_steps=True))
    return history_of(model, "prompted rows", read_again).learning_only_in_steps()


def read_scored_prompts(held_out: list[Entry], history: History) -> tuple[ScoredPrompts, int, dict[str, int]]:
    """Of all the held-out rows that `history` lacks. Also counts those rows, and why others are left out."""
    rows = Counter[str]()
    sampled = [_read_held_out(entry, 0, "all", xxhash.xxh3_128(), rows) for entry in held_out]
    prompts, kept, trained_on = _new_prompts(sampled, history)
    return prompts, kept, {"trained_on": trained_on, **rows}


def _read(data: str, earlier: History, seed: int, max_eval_examples: int | str) -> Mixture:
    training, held_out = read_entries(data)
    digest, rows = xxhash.xxh3_128(), Counter[str]()
    sampled = [_read_held_out(entry, seed, max_eval_examples, digest, rows) for entry in held_out]
    tasks: list[Task] = []
    validation: Pairs = []
    sizes, trained = [], []
    for entry in training:
        own, counts, pairs = _read_training(entry, seed, earlier, digest, rows)
        validation += [(len(tasks) + number, place) for number, place in pairs]
        tasks += own
        sizes += [(entry.name, task.name, len(task), count) for task, count in zip(own, counts, strict=True)]
        rows.update(train=len(own[0]), validation=len(own[0].set_aside))
        trained.append(np.delete(own[0].data_set.hashes(), own[0].set_aside))
    if not validation:
        raise TrainbookError(
            f"data {data} has no row to spare for validation. Give a data set ten rows or more, that the model "
            "has not trained on."
        )
    history = earlier.with_splits(np.concatenate(trained))
    if copied := [own[0].data_set.name for own, pairs in sampled if not _new_pairs(own, pairs, history)]:
        say(f"Every row of {copied[0]} is a training row too, so the scores are NOT held-out. Give it others.")
        history = replace(history, scores_copies=True)
    scored, rows["held_out"], overlap = _new_prompts(sampled, earlier if copied else history)
    if overlap:
        rows["overlap"] = overlap
        say(f"Held-out rows that are left out, since the model trains or has trained on them: {overlap:,}.")
    say(
        f"Read {len(tasks)} tasks on {len(training)} data sets to train on, "
        f"and {sum(len(own) for own, _ in sampled)} on {len(held_out)} that are held out."
    )
    table = pd.DataFrame(sizes, columns=["data_set", "template", "rows", "size"])
    return Mixture(tasks, table, ScoredPrompts(tasks, validation), scored, dict(rows), digest.hexdigest(), history)


def _new_prompts(data_sets: list[tuple[list[Task], Pairs]], history: History) -> tuple[ScoredPrompts, int, int]:
    tasks: list[Task] = []
    scored: Pairs = []
    kept = left_out = 0
    for own, pairs in data_sets:
        if not (new := _new_pairs(own, pairs, history)):
            raise TrainbookError(
                f"Data set {own[0].data_set.name} is held out, but the model has trained on its rows. "
                "Remove it from held_out."
            )
        scored += [(len(tasks) + number, place) for number, place in new]
        tasks += own
        kept += (count := len({place for _, place in new}))
        left_out += len({place for _, place in pairs}) - count
    return ScoredPrompts(tasks, scored), kept, left_out


def _new_pairs(tasks: list[Task], pairs: Pairs, history: History) -> Pairs:
    is_trained = history.includes(tasks[0].data_set.hashes())
    return [(number, place) for number, place in pairs if not is_trained[place]]


def _read_training(
    entry: Entry, seed: int, earlier: History, digest: xxhash.xxh3_128, rows: Counter[str]
) -> tuple[list[Task], list[int], Pairs]:
    """The tasks, their sizes, and the validation rows, which take the templates in turn."""
    data_set = load_data_set(entry, default_split="train")
    spared, is_trained = min(len(data_set) // 10, MOST_VALIDATION_ROWS), earlier.includes(data_set.hashes())
    set_aside = np.sort(np.random.default_rng(seed).choice(len(data_set), spared, replace=False))
    if is_trained[set_aside].sum() > spared / 2:  # the data set has changed since the earlier run
        set_aside = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(~is_trained))[:spared])
    tasks = [Task(data_set, name, template, set_aside) for name, template in entry.templates.items()]
    key = [data_set.version, set_aside.tolist(), [repr(task.template) for task in tasks]]
    census = read_json(cached_folder("prompt-census-2", key, lambda to: _take_census(tasks, to)) / "census.json")
    digest.update(census["digest"].encode())
    skipped = {reason: set(places) for reason, places in census["skipped"].items()}
    _count_skipped(data_set, skipped, rows, entry.max_skipped_share, len(data_set))
    pairs = [(turn % len(tasks), place) for turn, place in enumerate(set_aside.tolist()) if not is_trained[place]]
    return (
        tasks,
        census["sizes"],
        [(number, place) for number, place in pairs if tasks[number].fixed_prompt(place)],
    )


def _take_census(tasks: Sequence[Task], folder: Path) -> None:
    data_set, set_aside = tasks[0].data_set, set(tasks[0].set_aside.tolist())
    sizes, digest, random = [0] * len(tasks), xxhash.xxh3_128(), np.random.default_rng(0)
    skipped: Skipped = {}
    progress = Progress(f"checking {data_set.name}: row", len(data_set), keep=False)
    for place, row in enumerate(data_set):
        for number, task in enumerate(tasks):
            prompt = task.apply(place, row, random, skipped)
            sizes[number] += prompt is not None and place not in set_aside
            digest.update(_as_bytes(prompt))
        if place % 1000 == 0 or place + 1 == len(data_set):
            progress.update(place + 1)
    if 0 in sizes:
        raise tasks[sizes.index(0)].yields_nothing(len(tasks[0]), skipped)
    places = {reason: sorted(places) for reason, places in skipped.items()}
    write_json(folder / "census.json", {"sizes": sizes, "digest": digest.hexdigest(), "skipped": places})


def _read_held_out(
    entry: Entry, seed: int, most: int | str, digest: xxhash.xxh3_128, rows: Counter[str]
) -> tuple[list[Task], Pairs]:
    """A seeded sample of the rows that some template does not skip. All the templates share it."""
    data_set = load_data_set(entry, default_split="validation")
    tasks = [Task(data_set, name, template, np.arange(0)) for name, template in entry.templates.items()]
    pairs: Pairs = []
    skipped: Skipped = {}
    taken = tried = 0
    places = np.random.default_rng(seed).permutation(len(data_set)).tolist()
    for place in _each_answer_in_turn(tasks[0], places, most) if entry.balanced else places:
        if taken == most:
            break
        before = len(pairs)
        for number, task in enumerate(tasks):
            if prompt := task.fixed_prompt(place, skipped):
                _require_rankable(task, place, prompt)
                pairs.append((number, place))
                digest.update(_as_bytes(prompt))
        taken, tried = taken + (len(pairs) > before), tried + 1
    if silent := set(range(len(tasks))) - {number for number, _ in pairs}:
        raise tasks[min(silent)].yields_nothing(tried, skipped)
    _count_skipped(data_set, skipped, rows, entry.max_skipped_share, tried)
    return tasks, sorted(pairs)


def _each_answer_in_turn(task: Task, places: list[int], most: int | str) -> list[int]:
    """A row for the first choice, one for the second and so on, until the rarest answer has no more."""
    by_answer: dict[int, list[int]] = {}
    for place in places:
        if prompt := task.fixed_prompt(place):
            _require_rankable(task, place, prompt)
            by_answer.setdefault(prompt.choices.index(prompt.target), []).append(place)
            if isinstance(most, int) and min(map(len, by_answer.values())) >= most:
                break
    return [place for turn in zip(*by_answer.values(), strict=False) for place in turn]


def _count_skipped(data_set: DataSet, skipped: Skipped, rows: Counter[str], most_share: float, total: int) -> None:
    lines = [
        f"Rows of {data_set.name} skipped for having {reason}: {len(places):,}, "
        f"such as {data_set.where(min(places))}."
        for reason, places in skipped.items()
    ]
    count = len(set().union(*skipped.values()))
    if are_too_many(count, total, most_share):
        fix = "Correct them or the template, or raise max_skipped_share in that data set's entry."
        problem = f"{count:,} of {total:,} rows of {data_set.name} would be skipped."
        raise TrainbookError("\n".join([f"{problem} {fix}", *lines]))
    if skipped:
        say("\n".join(lines))
        rows["missing_values"] += count


def _require_rankable(task: Task, place: int, prompt: Prompt) -> None:
    if len(prompt.choices) < 2 or prompt.target not in prompt.choices:
        raise task.error(
            f"row {place + 1:,}",
            f"its target is {prompt.target!r} and its answer_choices are {prompt.choices}. "
            "Give two or more, with ||| between them, and make the target one of those.",
        )


def _as_bytes(prompt: Prompt | None) -> bytes:
    return json.dumps(prompt and [prompt.pieces, prompt.target, prompt.choices]).encode()

"""Questions on passages: check them, repair their offsets, split them, and account for every one."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import History, as_hashes, history_of
from trainbook.progress import say
from trainbook.readers.split_names import SPLITS
from trainbook.readers.splits import MOST_HELD_OUT, all_trained_on, find_copies, subset, use_validation_as_test
from trainbook.squad.answers import given_answers, locate
from trainbook.squad.records import Record, records_by_split
from trainbook.storage.cache import cached_folder

HELD_OUT_SHARE = 0.1
FEWEST_ARTICLES = 10  # with fewer, whole articles are too large a share to hold out
_TEXT = datasets.Value("string")
_FEATURES = datasets.Features(
    {"id": _TEXT, "question": _TEXT, "passage": _TEXT, "answers": datasets.List(_TEXT)}
    | {name: datasets.Value("int64") for name in ("answer_start", "answer_end")}
)
_NOTES = {
    "duplicates": "Questions that repeat an earlier one, id and all, and are left out",
    "skipped": "Questions left out, because no answer of theirs is in the passage or they have no text",
    "answers_moved": "Answers moved to the nearest occurrence of their text",
    "answers_skipped": "Answers left out, because their text is not in the passage",
}


@dataclass(frozen=True)
class Questions:
    """`splits` has train, validation and test, each with `id`, `question`, `passage` and the `answers`' texts.

    `answer_start` and `answer_end` bound the first answer's characters, and are -1 where there is none.
    `rows` adds up to the questions read. `repairs` counts the answers that were moved and skipped. Any `overlap`
    is held-out questions that the model trains on too, which are in no split. Those of the data's own test split
    are `test_copies`.
    """

    splits: datasets.DatasetDict
    rows: dict[str, int]
    repairs: dict[str, int]
    unused_training_rows: int
    fingerprint: str
    test_copies: datasets.Dataset
    history: History


def read_questions(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
) -> Questions:
    """Read a Hub id, a file or a folder of split files. Splits that it lacks are cut from `train`.

    If `model` comes from a run, no question that it has trained on is held out.
    """
    given, noted = checked_questions(data, config)
    if given["train"].empty:
        raise TrainbookError(f"{data} has no usable training question. Each answer must be a part of its passage.")
    earlier = question_history(model)
    splits = _complete_splits(data, given, seed, max_eval_examples, earlier)
    training_rows = len(splits["train"])
    for name, limit in zip(SPLITS, (max_train_examples, max_eval_examples, max_eval_examples), strict=True):
        splits[name] = subset(splits[name], limit, seed) if isinstance(limit, int) else splits[name]
    fingerprint = _fingerprint(splits)
    is_copy, history = find_copies(data, splits, "hash", earlier)
    copies, unused = (
        splits["test"][is_copy["test"]],
        sum(map(len, given.values())) - sum(map(len, splits.values())),
    )
    splits = {name: splits[name][~is_copy[name]] for name in SPLITS}
    rows = {name: len(splits[name]) for name in SPLITS} | {"unused": unused}
    if overlap := sum(int(each.sum()) for each in is_copy.values()):
        rows["overlap"] = overlap
    rows |= {name: len(noted[name]) for name in ("skipped", "duplicates")}
    parts = ", ".join(f"{count:,} {name}" for name, count in rows.items() if count)
    say(f"Read {sum(rows.values()):,} questions: {parts}.")
    if rows["unused"]:
        say("To use the unused ones, set max_train_examples and max_eval_examples to all.")
    if seen := int(splits["test"]["passage"].isin(set(splits["train"]["passage"])).sum()):
        say(f"New test questions on a passage that is also in train, which may flatter the score: {seen:,}.")
    repairs = {name: len(noted[name]) for name in ("answers_moved", "answers_skipped")}
    copied = datasets.Dataset.from_pandas(copies[list(_FEATURES)], _FEATURES, preserve_index=False)
    unused_training_rows = training_rows - rows["train"]
    return Questions(_memory_mapped(splits), rows, repairs, unused_training_rows, fingerprint, copied, history)


def checked_questions(data: str, config: str | None) -> tuple[dict[str, pd.DataFrame], dict[str, list[str]]]:
    """Each split's usable questions with their `hash`, and the ids of those that were left out or repaired."""
    noted: dict[str, list[str]] = {name: [] for name in _NOTES}
    given = {
        split: pd.DataFrame(_checked(records, noted)) for split, records in records_by_split(data, config).items()
    }
    for name, ids in noted.items():
        if ids:
            say(f"{_NOTES[name]}: {len(ids):,}, such as {ids[0]}.")
    for table in given.values():
        texts = map("\0".join, zip(table.get("question", []), table.get("passage", []), strict=True))
        table["hash"] = as_hashes(
            xxhash.xxh3_64_intdigest(" ".join(text.lower().split()).encode()) for text in texts
        )
    return given, noted


def question_history(model: str | None) -> History:
    def read_again(settings: Mapping[str, Any]) -> tuple[str, History]:
        options = {name: settings[name] for name in ("seed", "max_train_examples", "max_eval_examples")}
        questions = read_questions(settings["data"], config=settings["data_config"], **options)
        return questions.fingerprint, questions.history

    return history_of(model, "questions", read_again)


def _checked(records: Iterator[Record], noted: dict[str, list[str]]) -> Iterator[dict[str, Any]]:
    first_seen: dict[str, tuple[str, int]] = {}
    for number, (where, record) in enumerate(records, start=1):
        name = f"question-{number}" if record.get("id") in (None, "") else str(record["id"])
        question, passage = (_text(where, record, field) for field in ("question", "context"))
        given = given_answers(where, record)
        content = hash((question, passage, tuple(given)))
        if name in first_seen:
            if first_seen[name][1] != content:
                raise TrainbookError(
                    f"The id {name!r} is on two different questions: {first_seen[name][0]} and {where}. "
                    "Give each its own."
                )
            noted["duplicates"].append(name)
            continue
        first_seen[name] = where, content
        spans = []
        for text, start in given:
            if (span := locate(passage, text, start)) is None:
                noted["answers_skipped"].append(name)
                continue
            spans.append(span)
            if start is not None and span[0] != start + len(text) - len(text.lstrip()):
                noted["answers_moved"].append(name)
        if (given and not spans) or not question.strip() or not passage.strip():
            noted["skipped"].append(name)
            continue
        start, end = spans[0] if spans else (-1, -1)
        yield {
            "id": name, "question": question.strip(), "passage": passage,
            "answers": [passage[slice(*span)] for span in spans], "answer_start": start, "answer_end": end,
            "article": str(record.get("title") or ""), "label": bool(spans),
        }  # fmt: skip


def _text(where: str, record: dict[str, Any], field: str) -> str:
    value = record.get(field)
    if not isinstance(value, str):
        raise TrainbookError(
            f"{where}: {field!r} should be text. Each question needs question, context and answers; "
            f"this one has {', '.join(name for name, value in record.items() if value is not None)}."
        )
    # Half of an emoji, from a text cut short, cannot be tokenized. One character replaces one, so no offset moves.
    return value.encode(errors="replace").decode()


def _complete_splits(
    data: str, given: dict[str, pd.DataFrame], seed: int, most: int | str, earlier: History
) -> dict[str, pd.DataFrame]:
    """A group that an earlier run has met stays in its split, and only the others are shared out."""
    splits = use_validation_as_test(given)
    size = min(math.ceil(len(splits["train"]) * HELD_OUT_SHARE), MOST_HELD_OUT)
    size = min(size, most) if isinstance(most, int) else size
    groups = _groups(splits["train"])
    was_in = pd.Series(earlier.split_of(splits["train"]["hash"]), groups.index)
    is_trained = (was_in == "train").groupby(groups).transform("any")
    was_in = was_in.where(was_in != "").groupby(groups).transform("first").mask(is_trained, "train")
    for name in ("test", "validation"):
        if name not in splits:
            is_held_out, new = was_in == name, groups[was_in.isna()]
            if was_in.isna().all() or (is_held_out.sum() < size and new.nunique() > 1):
                is_held_out |= groups.isin(_choose_groups(data, new, size - is_held_out.sum(), seed))
            if not is_held_out.any():
                raise all_trained_on(data, name)
            splits[name], splits["train"] = splits["train"][is_held_out], splits["train"][~is_held_out]
            groups, was_in = groups[~is_held_out], was_in[~is_held_out]
    return splits


def _groups(table: pd.DataFrame) -> pd.Series:
    """What must stay on one side: articles if there are enough, and passages if not."""
    passages = pd.Series(pd.factorize(table["passage"].str.strip())[0], index=table.index)
    articles = table["article"].groupby(passages).transform("first")  # a passage may have two titles
    if articles.nunique() < FEWEST_ARTICLES:
        return passages
    return articles.where(articles != "", "passage " + passages.astype(str))


def _choose_groups(data: str, groups: pd.Series, size: int, seed: int) -> pd.Index:
    """Whole groups at random until they hold `size` questions. The largest always stays."""
    sizes = groups.value_counts(sort=False)
    sizes = sizes.drop(sizes.idxmax())
    if sizes.empty:
        raise TrainbookError(f"{data} has too few passages to hold some out. Give questions on three or more.")
    sizes = sizes.iloc[np.random.default_rng(seed).permutation(len(sizes))]
    return sizes.index[: min(int(sizes.cumsum().searchsorted(size)) + 1, max(len(sizes) // 2, 1))]


def _fingerprint(splits: dict[str, pd.DataFrame]) -> str:
    digest = xxhash.xxh3_128()
    for name in SPLITS:
        for row in splits[name][list(_FEATURES)].itertuples(index=False):
            digest.update(json.dumps([name, *row]).encode())
    return digest.hexdigest()


def _memory_mapped(splits: dict[str, pd.DataFrame]) -> datasets.DatasetDict:
    def store(folder: Path) -> None:
        rows = {
            name: datasets.Dataset.from_pandas(splits[name][list(_FEATURES)], _FEATURES, preserve_index=False)
            for name in SPLITS
        }
        datasets.DatasetDict(rows).save_to_disk(folder)

    return datasets.DatasetDict.load_from_disk(cached_folder("questions-1", _fingerprint(splits), store))

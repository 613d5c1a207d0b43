"""How large the windows may be, how many are made at once, and what cutting the questions into them has cost."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, concatenate_datasets
from transformers import PreTrainedTokenizerBase

from trainbook.batches import Batch
from trainbook.errors import TrainbookError
from trainbook.mapping import map_rows
from trainbook.progress import say
from trainbook.settings import Settings

LONGEST_QUESTION = 64
# What a window needs beside its overlap: its special tokens, a short question and some new text.
_LEAST_SPARE = 24
_LONG_PASSAGE, _TEXT_AT_ONCE = 20_000, 8_000_000  # in bytes, which follow the number of tokens in any script
_TOKEN_COLUMNS = dict.fromkeys(["input_ids", "token_type_ids", "starts", "ends"], pa.list_(pa.int32()))


def window_sizes(settings: Settings, tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """In tokens. The question gets at most half of what the overlap leaves, so every window moves on."""
    if not tokenizer.is_fast:
        raise TrainbookError(f"model {settings.model} has no fast tokenizer, so no offsets. Choose another.")
    length = min(settings.max_length, tokenizer.model_max_length)
    if length < settings.max_length:
        say(f"model {settings.model} reads at most {length} tokens, so that is the windows' length.")
    if length - settings.stride < _LEAST_SPARE:
        raise TrainbookError(
            f"A stride of {settings.stride} leaves no room in a window of {length} tokens. "
            f"Lower stride or raise max_length, until they are {_LEAST_SPARE} or more apart."
        )
    spare = length - settings.stride - tokenizer.num_special_tokens_to_add(pair=True)
    question = min(LONGEST_QUESTION, spare // 2)
    return {
        "window": length,
        "stride": settings.stride,
        "question": question,
        "answer": settings.max_answer_length,
    }


def map_questions(activity: str, questions: Dataset, function: Callable[..., Batch], **arguments: Any) -> Dataset:
    """`map_rows` with indices. Long passages go a few at a time, or their windows would fill the memory."""
    lengths = np.array([len(passage.encode()) for batch in questions.iter(8) for passage in batch["passage"]])
    part_of = np.cumsum(lengths * (lengths > _LONG_PASSAGE)) // _TEXT_AT_ONCE
    edges = [*np.unique(part_of, return_index=True)[1].tolist(), len(questions)]
    parts = []
    for first, end in pairwise(edges):
        part, options = questions.select(range(first, end)), {"cut": function, "first": first, **arguments}
        parts.append(map_rows(activity, part, _as_table, with_indices=True, **options))
    return concatenate_datasets([part for part in parts if len(part)] or parts[:1])


def _as_table(rows: Batch, indices: list[int], cut: Callable[..., Batch], first: int, **arguments: Any) -> Any:
    windows = cut(rows, [first + index for index in indices], **arguments)
    # Given lists, datasets would look at every token in Python to find their type.
    table = pa.table({name: pa.array(values, _TOKEN_COLUMNS.get(name)) for name, values in windows.items()})
    return table if len(table) else windows  # an empty table would settle the other columns' types as null


def describe_windows(
    splits: Mapping[str, Dataset], windows: Mapping[str, Dataset], sizes: Mapping[str, int]
) -> dict[str, int]:
    """Say how many windows there are, and name and count the questions that were cut short or left out."""
    if not len(windows["train"]):
        raise TrainbookError("No training question's answer fits in a window. Raise max_length or stride.")
    owners = {name: np.array(rows["question"][:]) for name, rows in windows.items()}
    ids = {name: np.array(rows["id"][:], dtype=object) for name, rows in splits.items()}
    cut = [
        each
        for name, rows in windows.items()
        for each in ids[name][np.unique(owners[name][np.array(rows["question_was_cut"][:])])]
    ]
    unfit = np.delete(ids["train"], owners["train"])
    average = np.mean(windows["train"]["length"][:])
    say(f"{len(windows['train']):,} training windows, of {average:.0f} tokens on average.")
    if cut:
        say(f"Questions cut to their first {sizes['question']} tokens: {len(cut):,}, such as {cut[0]}.")
    if len(unfit):
        say(
            f"Training questions left out, since no window holds the whole answer: {len(unfit):,}, such as "
            f"{unfit[0]}. A longer max_length or stride would keep them."
        )
    return {"questions_cut": len(cut), "answers_in_no_window": len(unfit)}

"""How large the windows may be, and what cutting the questions into them has cost."""

from collections.abc import Mapping

import numpy as np
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.settings import Settings

LONGEST_QUESTION = 64
# What a window needs beside its overlap: its special tokens, a short question and some new text.
_LEAST_SPARE = 24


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

"""How close a model's replies are to the data's own answers."""

import json
from collections import Counter
from collections.abc import Sequence
from statistics import median

import numpy as np
import pandas as pd
import regex

from trainbook.intervals import interval, share_with_interval
from trainbook.writing_systems import UNSPACED

# In a script that has no spaces, each character counts as a word. Accents and vowel signs stay in their words.
_WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!_|{UNSPACED})\w)+")
_ANSWERS_LOOKED_AT = 2000
METRICS = ("exact_match", "rouge_l", "valid_json", "stopped")


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def rouge_l(reply: str, answer: str) -> float:
    """The F1 of the longest sequence of words that both have in the same order."""
    first, second = words_in(reply), words_in(answer)
    if not first or not second:
        return float(reply == answer)
    longest, second_words = np.zeros(len(second) + 1, int), np.array(second)  # for each beginning of `second`
    for word in first:
        longest[1:] = np.maximum.accumulate(np.maximum(longest[1:], longest[:-1] + (second_words == word)))
    return 2 * int(longest[-1]) / (len(first) + len(second))


def is_json(text: str) -> bool:
    """An object or a list. A bare number parses too, but nobody means that."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def metrics_for(answers: Sequence[str], headline: str = "auto") -> list[str]:
    """The scores that suit these training answers. Unless `headline` names the first, it is `exact_match` where
    a prompt seems to have one right answer: JSON, a few words, a label that recurs, or a form such as SQL."""
    answers = answers[:: max(len(answers) // _ANSWERS_LOOKED_AT, 1)]
    are_json = np.mean([is_json(answer) for answer in answers]) >= 0.9
    length = median(len(words_in(answer)) for answer in answers)
    ((start, same_start),) = Counter(answer.split()[0] for answer in answers).most_common(1)
    is_keyword = len(start) > 1 and start.isupper()  # as SELECT is, and a polite "Thanks" is not
    is_code = is_keyword and same_start >= 0.9 * len(answers) and length <= 40
    are_labels = length <= 3 or (length <= 10 and len(set(answers)) <= len(answers) / 10)
    is_closed = are_json or is_code or are_labels
    first = headline if headline != "auto" else "exact_match" if is_closed else "rouge_l"
    return list(dict.fromkeys([first, "exact_match", "rouge_l", *["valid_json"] * bool(are_json), "stopped"]))


def mark(replies: pd.DataFrame, answers: Sequence[str]) -> pd.DataFrame:
    """`replies` has each row's `reply` and whether it `stopped`. It gains a column for each other score."""
    marks = (
        {"exact_match": reply == answer, "rouge_l": rouge_l(reply, answer), "valid_json": is_json(reply)}
        for reply, answer in zip(replies["reply"], answers, strict=True)
    )
    return replies.join(pd.DataFrame(marks, index=replies.index))


def scores_of(marks: pd.DataFrame, metrics: Sequence[str], losses: pd.DataFrame | None = None) -> dict[str, float]:
    """Each with its 95% interval. `losses` has each row's summed `loss` and its count of `tokens`."""
    scores: dict[str, float] = {}
    for name in metrics:
        if marks[name].dtype == bool:
            scores |= share_with_interval(name, int(marks[name].sum()), len(marks))
        else:
            scores |= interval(np.mean, marks[name]).named(name, lowest=0, highest=1)
    if losses is not None:
        per_token = interval(lambda sums, tokens: sums.sum() / tokens.sum(), losses["loss"], losses["tokens"])
        scores |= per_token.named("loss", lowest=0)
    return scores

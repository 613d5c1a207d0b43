"""Exact match and F1 as SQuAD 2.0 defines them, from 0 to 100."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trainbook.intervals import interval_of_mean

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def compare(prediction: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1 against the answer that suits each best. An empty prediction abstains."""
    guess = _words(prediction)
    truths = [words for words in map(_words, answers) if words] or [[]]
    return 100.0 * (guess in truths), 100 * max(_overlap(guess, truth) for truth in truths)


def squad_scores(
    predictions: Sequence[str], answers: Sequence[Sequence[str]], passages: Any = None
) -> dict[str, float]:
    """Overall, and for whichever of the answerable and the unanswerable questions there are.

    With each question's passage, or a name for it, `f1_low` to `f1_high` is a 95% interval.
    """
    each = pd.DataFrame(
        [compare(*pair) for pair in zip(predictions, answers, strict=True)], columns=["exact", "f1"]
    )
    scores = {"f1": float(each["f1"].mean())}
    if passages is not None:
        scores = interval_of_mean(each["f1"], groups=passages).named("f1", 0.0, 100.0)
    scores["exact"] = float(each["exact"].mean())
    is_answerable = np.array([len(texts) > 0 for texts in answers])
    for kind, part in {"answerable": each[is_answerable], "unanswerable": each[~is_answerable]}.items():
        if len(part):
            scores |= {f"{kind}_{name}": float(part[name].mean()) for name in ("f1", "exact")}
    return scores


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _overlap(guess: list[str], truth: list[str]) -> float:
    if not guess and not truth:
        return 1.0
    return 2 * (Counter(guess) & Counter(truth)).total() / (len(guess) + len(truth))

"""Precision, recall and F1 on exact spans, and the kinds of error."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset
from numpy.typing import NDArray

from trainbook.entities.decoding import Entity
from trainbook.entities.spans import Span
from trainbook.intervals import Interval, interval, share_with_interval

Found = Sequence[Sequence[Entity]]  # each text's entities
KINDS = ("missed", "spurious", "wrong type", "wrong boundary")
# From the counts of right, found and true entities.
_SCORES = {
    "f1": lambda right, found, true: 2 * right / max(found + true, 1),
    "precision": lambda right, found, true: right / max(found, 1),
    "recall": lambda right, found, true: right / max(true, 1),
}


def f1_of(rows: Dataset, found: Found) -> float:
    return float(_SCORES["f1"](*_counts(rows, found).sum(axis=0)))


def scores_of(rows: Dataset, found: Found) -> dict[str, float]:
    """Each with its 95% interval. A document's sentences are alike, so they are drawn together."""
    counts, scores = _counts(rows, found), dict[str, float]()
    for name in _SCORES:
        scores |= _interval(name, rows, counts).named(name, lowest=0, highest=1)
        # Resampling cannot draw what never happened. The rule of three bounds how often that does.
        unseen = min(3 / max(int(counts[:, 2].sum()), 1), 1)
        scores[f"{name}_low"] = min(scores[f"{name}_low"], 1 - unseen)
        scores[f"{name}_high"] = max(scores[f"{name}_high"], unseen)
    return scores


def gain_in_f1(rows: Dataset, found: Found, against: Found) -> dict[str, float]:
    return _interval("f1", rows, _counts(rows, found), _counts(rows, against)).named("gain", -1, 1)


def scores_by_type(rows: Dataset, found: Found) -> pd.DataFrame:
    """A row for each type, the commonest first."""
    counts: dict[str, NDArray[Any]] = {}
    for true, given in _pairs(rows, found):
        for column, spans in enumerate((true & given, given, true)):
            for span in spans:
                counts.setdefault(span.type, np.zeros(3, int))[column] += 1
    table = [
        {"type": kind, "entities": int(each[2])} | {name: float(score(*each)) for name, score in _SCORES.items()}
        for kind, each in sorted(counts.items())
    ]
    return pd.DataFrame(table).sort_values("entities", ascending=False, kind="stable", ignore_index=True)


def recall_on_unseen(rows: Dataset, found: Found, train_rows: Dataset) -> dict[str, float]:
    """On the `entities` whose words, in any letter case, are no entity of the training rows."""

    def words(text: str, start: int, end: int) -> str:
        return " ".join(text[start:end].casefold().split())

    seen = {words(row["text"], span["start"], span["end"]) for row in train_rows for span in row["spans"]}
    is_found = [
        span in given
        for text, (true, given) in zip(rows["text"], _pairs(rows, found), strict=True)
        for span in true
        if words(text, span.start, span.end) not in seen
    ]
    if not is_found:
        return {"entities": 0}
    return {"entities": len(is_found), **share_with_interval("recall", sum(is_found), len(is_found))}


def errors_in(rows: Dataset, found: Found) -> pd.DataFrame:
    """Each error's `row` and `kind`, with the `true` span and the `found` one. Either may be None."""
    errors: list[tuple[int, str, Span | None, Span | None]] = []
    for row, (true, given) in enumerate(_pairs(rows, found)):
        wrong, used = sorted(given - true), set()
        starts, ends = [span.start for span in wrong], [span.end for span in wrong]
        for span in sorted(true - given):
            near = wrong[np.searchsorted(ends, span.start, "right") : np.searchsorted(starts, span.end)]
            kind = "missed" if not near else "wrong type" if near[0][:2] == span[:2] else "wrong boundary"
            errors.append((row, kind, span, near[0] if near else None))
            used.update(near)
        errors += [(row, "spurious", None, span) for span in wrong if span not in used]
    return pd.DataFrame(errors, columns=["row", "kind", "true", "found"], dtype=object)


def count_errors(errors: pd.DataFrame) -> dict[str, int]:
    return {kind: int((errors["kind"] == kind).sum()) for kind in KINDS}


def _pairs(rows: Dataset, found: Found) -> Iterator[tuple[set[Span], set[Span]]]:
    for both in zip(rows["spans"], found, strict=True):
        true, given = ({Span(each["start"], each["end"], each["type"]) for each in spans} for spans in both)
        yield true, given


def _counts(rows: Dataset, found: Found) -> NDArray[np.int64]:
    """(texts, 3): the right, the found and the true entities."""
    return np.array([(len(true & given), len(given), len(true)) for true, given in _pairs(rows, found)])


def _interval(name: str, rows: Dataset, counts: NDArray[Any], against: NDArray[Any] | None = None) -> Interval:
    documents = [document or row for row, document in enumerate(rows["document"])]
    return interval(lambda drawn: _SCORES[name](*drawn.sum(axis=0)), counts, groups=documents, against=against)

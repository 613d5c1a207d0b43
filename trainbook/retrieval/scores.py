"""How good a ranking's first ten passages are, as trec_eval counts it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trainbook.intervals import interval
from trainbook.retrieval.collection import Query
from trainbook.retrieval.ranking import Ranking

METRICS = ("ndcg_at_10", "recall_at_10", "mrr_at_10")
_DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def marks_of(queries: Sequence[Query], ranking: Ranking) -> pd.DataFrame:
    """A row for each query, with each of its scores."""
    rows = []
    for query, numbers in zip(queries, ranking, strict=True):
        grades = np.array([query.relevant.get(number, 0) for number in numbers[:10]])
        ideal = sorted(query.relevant.values(), reverse=True)[:10]
        ndcg = grades @ _DISCOUNTS[: len(grades)] / (ideal @ _DISCOUNTS[: len(ideal)])
        ranks = np.flatnonzero(grades) + 1
        rows.append((ndcg, len(ranks) / len(query.relevant), 1 / ranks[0] if len(ranks) else 0.0))
    return pd.DataFrame(rows, columns=METRICS)


def scores_of(queries: Sequence[Query], marks: pd.DataFrame) -> dict[str, float]:
    """The means, with their 95% intervals."""
    scores, unseen = dict[str, float](), min(3 / len(marks), 1)
    for name in METRICS:
        scores |= interval(np.mean, marks[name], groups=_groups(queries)).named(name, lowest=0, highest=1)
        # Resampling cannot draw what never happened. The rule of three bounds how often that does.
        scores[f"{name}_low"] = min(scores[f"{name}_low"], 1 - unseen)
        scores[f"{name}_high"] = max(scores[f"{name}_high"], unseen)
    return scores


def gain_in_ndcg(queries: Sequence[Query], marks: pd.DataFrame, against: pd.DataFrame) -> dict[str, float]:
    found = interval(np.mean, marks["ndcg_at_10"], groups=_groups(queries), against=against["ndcg_at_10"])
    return found.named("gain", -1, 1)


def _groups(queries: Sequence[Query]) -> list[int]:
    """Queries about one passage are alike, so they are drawn together."""
    return [max(query.relevant, key=query.relevant.__getitem__) for query in queries]

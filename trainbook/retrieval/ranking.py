"""Each query's best passages: by vectors, by keywords, or by both. A ranking has their numbers, by query."""

from collections import Counter
from collections.abc import Iterable, Sequence

import bm25s
import numpy as np
import regex
import Stemmer
import torch
from bm25s.stopwords import STOPWORDS_EN
from numpy.typing import NDArray

from trainbook.retrieval.collection import Query
from trainbook.retrieval.embedding import Vectors
from trainbook.writing_systems import UNSPACED

Ranking = NDArray[np.int64]
DEPTH = 100
NONE = -1  # fills a ranking that has too few passages
_QUERIES_AT_ONCE, _PASSAGES_AT_ONCE = 512, 16_384
_WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})\w)+")
_FUSION_CONSTANT = 60


def nearest(
    queries: Vectors, passages: Vectors, depth: int = DEPTH, below: NDArray[np.float32] | None = None
) -> tuple[Ranking, Vectors]:
    """With their similarities, a block at a time. `below` has a limit on each query's similarities."""
    depth, found = min(depth, len(passages)), []
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        own = torch.from_numpy(queries[first : first + _QUERIES_AT_ONCE])
        best, numbers = torch.zeros(len(own), 0), torch.zeros(len(own), 0, dtype=torch.long)
        for start in range(0, len(passages), _PASSAGES_AT_ONCE):
            with torch.autocast("cpu", enabled=False):
                block = own @ torch.from_numpy(passages[start : start + _PASSAGES_AT_ONCE]).T
            if below is not None:
                block[block >= torch.from_numpy(below[first : first + len(own), None])] = -torch.inf
            top = block.topk(min(depth, block.shape[1]))
            best, kept = torch.cat([best, top.values], dim=1).topk(min(depth, start + block.shape[1]))
            numbers = torch.cat([numbers, start + top.indices], dim=1).gather(1, kept)
        found.append((numbers.masked_fill(best == -torch.inf, NONE).numpy(), best.numpy()))
    return np.concatenate([each for each, _ in found]), np.concatenate([each for _, each in found])


def keyword_search(queries: Sequence[str], passages: Iterable[str], depth: int = DEPTH) -> Ranking:
    """BM25, on words in lower case without their English endings, and without the commonest English words."""
    stemmer, vocabulary = Stemmer.Stemmer("english"), {"": 0}

    def words_in(text: str) -> list[str]:
        return stemmer.stemWords([word for word in _WORD.findall(text.casefold()) if word not in STOPWORDS_EN])

    documents = [
        [vocabulary.setdefault(word, len(vocabulary)) for word in words_in(text)] or [0] for text in passages
    ]
    index = bm25s.BM25()
    index.index(bm25s.tokenization.Tokenized(documents, vocabulary), show_progress=False)
    ranking = np.full((len(queries), min(depth, len(documents))), NONE)
    for row, query in zip(ranking, queries, strict=True):
        if known := [word for word in words_in(query) if word in vocabulary]:
            scores = index.get_scores(known)
            matching = np.flatnonzero(scores)
            best = matching[np.argsort(-scores[matching], kind="stable")[:depth]]
            row[: len(best)] = best
    return ranking


def fuse(*rankings: Ranking) -> Ranking:
    """Reciprocal rank fusion: from each ranking, a passage gets 1 / (60 + its rank)."""
    fused = np.full_like(rankings[0], NONE)
    for row, lists in zip(fused, zip(*rankings, strict=True), strict=True):
        points: Counter[int] = Counter()
        for numbers in lists:
            points.update({n: 1 / (_FUSION_CONSTANT + rank) for rank, n in enumerate(numbers, 1) if n != NONE})
        best = [number for number, _ in points.most_common(len(row))]
        row[: len(best)] = best
    return fused


def shortlist(queries: Sequence[Query], ranking: Ranking, passages: int, most: int) -> NDArray[np.int64]:
    """The numbers of all the passages, or if they are over `most`, of those that are relevant or ranked highest.

    A fifth are drawn at random, so that a model that has come to like other passages is caught too.
    """
    if passages <= most:
        return np.arange(passages)
    relevant = {number for query in queries for number in query.relevant}
    by_rank = [number for number in dict.fromkeys(ranking.T.flat) if number != NONE and number not in relevant]
    rivals = by_rank[: max(most * 4 // 5 - len(relevant), most // 5)]
    return np.unique([*relevant, *rivals, *np.random.default_rng(0).choice(passages, most // 5, replace=False)])

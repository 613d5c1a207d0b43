"""The plumbing of `text_embeddings`. Nothing that the other notebooks share imports it."""

from trainbook.retrieval.collection import Collection, Query, read_collection
from trainbook.retrieval.embedding import Embedder, TextFormat, Tokens, load_text_format, token_vectors
from trainbook.retrieval.ranking import fuse, keyword_search, nearest, shortlist
from trainbook.retrieval.scores import gain_in_ndcg, marks_of, scores_of
from trainbook.retrieval.task import Searcher

__all__ = [
    "Collection",
    "Embedder",
    "Query",
    "Searcher",
    "TextFormat",
    "Tokens",
    "fuse",
    "gain_in_ndcg",
    "keyword_search",
    "load_text_format",
    "marks_of",
    "nearest",
    "read_collection",
    "scores_of",
    "shortlist",
    "token_vectors",
]

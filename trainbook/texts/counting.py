"""TF-IDF features that work in any script: words, pairs of words, and runs of characters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from datasets import Dataset
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from trainbook.readers.labelled_texts import TEXT_FIELDS

MOST_CHARACTERS = 3000  # of a text, for runs of characters, which cost many times what words do
MOST_FEATURES = 200_000  # of each kind
MOST_WEIGHTS = 20_000_000  # of each kind, in a linear model with a row for each output


def tfidf_features(splits: Mapping[str, Dataset], outputs: int = 1) -> dict[str, Any]:
    """A sparse (rows, features) matrix for each split, with the vocabulary of `train`.

    A pair has the features of both texts, and of what they share, so that a linear model can compare them.
    """
    size = min(MOST_FEATURES, MOST_WEIGHTS // outputs)
    common: dict[str, Any] = {"sublinear_tf": True, "max_features": size, "dtype": np.float32}
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", **common)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), preprocessor=_opening, **common)
    counter, features = make_union(words, characters), {}
    for name, rows in sorted(splits.items(), key=lambda split: split[0] != "train"):
        texts = [text for field in TEXT_FIELDS if field in rows.column_names for text in rows[field][:]]
        counted = (counter.fit_transform if name == "train" else counter.transform)(texts).tocsr()
        if len(texts) > len(rows):
            first, second = counted[: len(rows)], counted[len(rows) :]
            shared = first.multiply(second)
            counted = sparse.hstack([first, second, shared, sparse.csr_matrix(shared.sum(1))], format="csr")
        features[name] = counted
    return features


def _opening(text: str) -> str:
    return text[:MOST_CHARACTERS].lower()

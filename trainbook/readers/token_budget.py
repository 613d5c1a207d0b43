"""How many rows fit a budget of tokens. It is judged before a tokenizer is chosen, from the texts' bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from trainbook.readers.splits import Splitting

BYTES_PER_TOKEN = 4.4  # of UTF-8: about right for English and Chinese, and on the safe side for most others
FEWEST_ROWS_PER_CLASS, FEWEST_SCORED_ROWS = 10, 1000
SCORED_SHARE = 0.1  # of the budget, for each held-out split


@dataclass(frozen=True)
class TokenBudget:
    """It stands in for a `max_train_examples` or a `max_eval_examples` of `auto`."""

    tokens: int | str = "all"
    max_length: int = 512

    def tokens_in(self, texts: Sequence[str]) -> int:
        markers = len(texts) + 1
        return min(
            math.ceil(sum(len(text.encode()) for text in texts) / BYTES_PER_TOKEN) + markers, self.max_length
        )

    def limit(self, splitting: Splitting, index: pd.DataFrame) -> Splitting:
        """`index` has each row's `tokens` and `label`."""
        if isinstance(self.tokens, str):
            return splitting
        rows = self.tokens / index["tokens"].mean()
        limits = {
            "max_train_examples": max(int(rows), FEWEST_ROWS_PER_CLASS * index["label"].nunique()),
            "max_eval_examples": max(int(SCORED_SHARE * rows), FEWEST_SCORED_ROWS),
        }
        for name, limit in limits.items():
            if getattr(splitting, name) == "auto":
                splitting = replace(splitting, **{name: limit})
        return splitting

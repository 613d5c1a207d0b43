"""Read held-out text with a model, so that every token is predicted once, on any number of workers."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainbook.batches import Batch
from trainbook.inference import map_batches
from trainbook.intervals import interval_of_mean

# Held-out text is read in passages side by side. Each starts without a state, so they are long.
PASSAGE_TOKENS = 8192
PASSAGES_AT_ONCE = 16
TOKENS_PER_DRAW = 1000
# From the model, and one passage's features and labels, to a number or a row of them for each token.
Measure = Callable[[Any, Tensor, Tensor], Tensor]


def measure_tokens(
    model: nn.Module, ids: NDArray[np.integer], measure: Measure, bptt: int, most_passages: int | str = "all"
) -> NDArray[np.float64]:
    """`measure` for each of `ids` after the first, or for a fixed sample of passages, on every worker."""
    targets = len(ids) - 1
    count = math.ceil(targets / PASSAGE_TOKENS)
    passages = [ids[start : end + 1] for start, end in pairwise(np.arange(count + 1) * targets // count)]
    if isinstance(most_passages, int) and most_passages < count:
        passages = [passages[index] for index in np.arange(most_passages) * count // most_passages]
    measured = map_batches(model, passages, _collate, PASSAGES_AT_ONCE, partial(_read, measure=measure, bptt=bptt))
    return np.concatenate(measured)


def features_of(model: nn.Module, words: Tensor, bptt: int) -> Tensor:
    """The model's features after each of `words`, which may be longer than `bptt`.

    A model that returns no state reads windows that overlap by half, or each would start with no context.
    """
    features, state = model(words[:, :bptt], None)
    pieces, stride = [features], bptt if state is not None else max(bptt // 2, 1)
    for start in range(bptt, words.shape[1], stride):
        context = bptt - stride
        features, state = model(words[:, start - context : start + stride], state)
        pieces.append(features[:, context:])
    return torch.cat(pieces, 1)


def perplexities(losses_by_split: Mapping[str, NDArray[np.floating]]) -> dict[str, float]:
    """`SPLIT_perplexity` from each token's loss, with its 95% interval as `_low` and `_high`."""
    metrics: dict[str, float] = {}
    for split, losses in losses_by_split.items():
        # Neighbouring tokens are alike, so a stretch of them counts as one draw.
        stretches = max(len(losses) // TOKENS_PER_DRAW, min(len(losses), 8))
        loss = interval_of_mean(losses, groups=np.arange(len(losses)) * stretches // len(losses))
        metrics |= {name: math.exp(min(each, 700)) for name, each in loss.named(f"{split}_perplexity").items()}
    return metrics


def _collate(passages: list[Any]) -> Batch:
    """Their lengths differ by one token at most, and the filler after a shorter one is never scored."""
    rows = [torch.tensor(passage, dtype=torch.long) for passage in passages]
    return {"text": nn.utils.rnn.pad_sequence(rows, batch_first=True), "lengths": [len(row) - 1 for row in rows]}


def _read(model: nn.Module, batch: Batch, measure: Measure, bptt: int) -> NDArray[np.float64]:
    rows = zip(
        features_of(model, batch["text"][:, :-1], bptt), batch["text"][:, 1:], batch["lengths"], strict=True
    )
    measured = [measure(model, features[:length], labels[:length]) for features, labels, length in rows]
    return torch.cat(measured).cpu().double().numpy()

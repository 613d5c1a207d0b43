"""What `word_lm` shows: word frequencies, how batches are cut, the curves, and the surprise at each word."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from trainbook.plots import BLUE, GREY, ORANGE, figure, table
from trainbook.word_lm.streams import Streams
from trainbook.word_lm.vocabulary import Vocabulary


def word_frequencies(counts: NDArray[np.int64], vocabulary: Vocabulary) -> None:
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ranks, covered = np.arange(1, len(order) + 1), counts[order].cumsum() / counts.sum()
    with figure("Each word's count by its rank, and the share of the text that the commonest cover", 2) as panels:
        zipf, cover = panels
        zipf.loglog(ranks, counts[order], color=BLUE)
        for rank in 10 ** np.arange(len(str(len(order) // 2))):
            place = (rank, counts[order[rank - 1]])
            zipf.plot(*place, "o", color=ORANGE)
            zipf.annotate(vocabulary.words[order[rank - 1]], place, (6, 3), textcoords="offset points")
        zipf.margins(0.08, 0.12)
        zipf.set(title="Count of each word", xlabel="rank", ylabel="times in the training text")
        cover.semilogx(ranks, covered, color=BLUE)
        cover.set(title="Share of the text covered", xlabel="commonest words", ylim=(0, 1.02))
        cover.yaxis.set_major_formatter("{x:.0%}")
        for axis in (zipf.xaxis, zipf.yaxis, cover.xaxis):
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter("")


def first_batches(streams: Streams, vocabulary: Vocabulary) -> None:
    """How a few streams begin and end in the first two steps."""

    def ends(ids: list[int]) -> str:
        return (
            vocabulary.decode(ids)
            if len(ids) <= 10
            else f"{vocabulary.decode(ids[:5])} … {vocabulary.decode(ids[-5:])}"
        )

    steps = range(min(streams.steps_per_epoch, 2))
    shown = {f"step {step + 1}": [ends(row.tolist()) for row in streams[step]["words"][:3]] for step in steps}
    table(pd.DataFrame(shown).rename(index=lambda index: f"stream {index + 1}"))


def perplexity_curves(log: pd.DataFrame, ngram: float) -> None:
    """Perplexity in training and on validation, and the learning rate."""
    if log.empty:
        return
    with figure("Training and validation perplexity, and the learning rate, by epoch", 2) as (score, rate):
        training, measured = np.exp(log["loss"].clip(upper=50)), log.dropna(subset="validation_perplexity")
        score.plot(log["epoch"], training, color=BLUE, label="training, with dropout")
        score.plot(measured["epoch"], measured["validation_perplexity"], "o-", color=ORANGE, label="validation")
        score.axhline(ngram, color="black", linestyle=":", label="n-gram on validation")
        top = 1.8 * max(ngram, training.min(), measured["validation_perplexity"].median())
        score.set(title="Perplexity", ylim=(0, top))
        score.legend(loc="upper right")
        rate.plot(log["epoch"], log["learning_rate"], color=BLUE)
        rate.set(title="Learning rate", ylim=(0, None))
        rate.yaxis.set_major_formatter("{x:.2g}")
        for panel in (score, rate):
            panel.set(xlabel="epoch", xlim=(0, log["epoch"].max() * 1.04))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def score_table(scores: Mapping[str, Mapping[str, float]]) -> None:
    """The results of `perplexities`, by model."""

    def cell(metrics: Mapping[str, float], split: str) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(
            *(metrics[f"{split}_perplexity{end}"] for end in ("", "_low", "_high"))
        )

    columns = {
        f"{split} perplexity (95% interval)": {name: cell(metrics, split) for name, metrics in scores.items()}
        for split in ("validation", "test")
    }
    table(pd.DataFrame(columns))


def surprise(words: Sequence[str], losses: Mapping[str, NDArray[np.floating]]) -> None:
    """The loss at each word, of two models."""
    with figure("Each model's surprise at each word of a held-out sentence", size=(9, 3.3)) as (panel,):
        places = np.arange(len(words))
        for (name, loss), offset, colour in zip(losses.items(), (-0.2, 0.2), (BLUE, GREY), strict=True):
            panel.bar(places + offset, loss, 0.4, color=colour, label=name)
        panel.set_xticks(places, [word[:18] for word in words], rotation=45, ha="right", rotation_mode="anchor")
        panel.set(title="Surprise at each word", ylabel="nats")
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))

"""What `bert_pretraining` shows: masked examples, the phases, and the loss by position."""

import html
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from transformers import PreTrainedTokenizerBase

from trainbook.batches import Row
from trainbook.plots import BLUE, GREY, ORANGE, figure, show_markup, table
from trainbook.pretraining.scores import POSITIONS_PER_BIN, Scores

_MARKS = {"masked": "#bcd8f5", "replaced": "#fbd0a6", "kept": "#d5d9dd"}
_MOST_TOKENS_SHOWN = 64


def masked_examples(examples: Sequence[Row], tokenizer: PreTrainedTokenizerBase) -> None:
    """Each example as the model reads it, with the answer beside each target."""

    def marked(text: str, kind: str) -> str:
        style = f"background: {_MARKS[kind]}; color: black; padding: 0 3px; border-radius: 3px"
        return f'<span style="{style}">{html.escape(text)}</span>'

    paragraphs, lines = ["Targets: " + " ".join(marked(kind, kind) for kind in _MARKS)], []
    for example in examples:
        words, shown = [], []
        for seen, label in list(zip(example["input_ids"].tolist(), example["labels"].tolist(), strict=True)):
            word = str(tokenizer.convert_ids_to_tokens(seen))
            kind = "kept" if seen == label else "masked" if seen == tokenizer.mask_token_id else "replaced"
            words.append(word if label < 0 else f"{word}→{tokenizer.convert_ids_to_tokens(label)}")
            shown.append(html.escape(word) if label < 0 else marked(words[-1], kind))
        ending = " …" * (len(words) > _MOST_TOKENS_SHOWN)
        ending += f" (pair label {example['pair_label']})" if example["pair_label"] >= 0 else ""
        paragraphs.append(" ".join(shown[:_MOST_TOKENS_SHOWN]) + ending)
        lines.append(" ".join(words[:_MOST_TOKENS_SHOWN]) + ending)
    show_markup("".join(f"<p>{paragraph}</p>" for paragraph in paragraphs), "\n".join(lines))


def phase_curves(log: pd.DataFrame, unigram_loss: float) -> None:
    """The losses and the learning rate across the phases."""
    if log.empty:
        return
    with figure("Training loss, validation loss and learning rate across the phases", 3) as panels:
        training, validation, rate = panels
        for phase, lines in log.groupby("phase"):
            training.plot(lines["step"], lines["loss"], color=BLUE, marker="o" * (len(lines) == 1))
            rate.plot(lines["step"], lines["learning_rate"], color=BLUE, marker="o" * (len(lines) == 1))
            start = log["step"][log["phase"] < phase].max() if phase > log["phase"].min() else 0
            rate.text(
                (start + lines["step"].max()) / 2,
                0.93,
                str(phase),
                ha="center",
                transform=rate.get_xaxis_transform(),
            )
            for panel in panels if phase % 2 == 0 else []:
                panel.axvspan(start, lines["step"].max(), color=GREY, alpha=0.3, linewidth=0)
        measured = log.dropna(subset="validation_mlm_loss")
        validation.plot(measured["step"], measured["validation_mlm_loss"], "o-", color=ORANGE, label="model")
        validation.axhline(unigram_loss, color="black", linestyle=":", label="unigram")
        validation.legend(loc="best")
        training.set(title="Training loss, all terms", ylabel="nats")
        validation.set(title="Validation mlm_loss", ylabel="nats")
        rate.set(title="Learning rate, by phase", ylim=(0, log["learning_rate"].max() * 1.18))
        rate.yaxis.set_major_formatter("{x:.2g}")
        for panel in panels:
            panel.set(xlabel="step", xlim=(0, log["step"].max() * 1.04))
            panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def loss_by_position(log: pd.DataFrame, lengths: Sequence[int], unigram: Scores) -> None:
    """The validation loss along the example, at the end of each phase. `lengths` are the phases'."""
    if log.empty:
        return
    bins = unigram.by_position
    middles = [int(name.rpartition("_")[2]) + POSITIONS_PER_BIN / 2 for name in bins]
    ends = log.groupby("phase").tail(1).set_index("phase")[[f"validation_{name}" for name in bins]]
    with figure("Validation loss by position at the end of each phase", size=(7, 3.2)) as (panel,):
        panel.plot(middles, list(bins.values()), color="black", linestyle=":", label="unigram")
        earlier = [{"color": ORANGE, "alpha": alpha} for alpha in np.linspace(1, 0.35, len(ends) - 1)]
        for (phase, losses), style in zip(ends.iterrows(), [*earlier, {"color": BLUE}], strict=True):
            panel.plot(middles, losses, "o-", label=f"after phase {phase}, length {lengths[phase - 1]}", **style)
        panel.set(
            title="Validation loss by position", xlabel="position in the example", ylabel="nats", xlim=(0, None)
        )
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def worst_mistakes(scores: Scores, tokenizer: PreTrainedTokenizerBase, count: int = 5) -> None:
    """The targets that surprised the model most, among the text around them."""
    worst = scores.targets.nlargest(count, "loss")
    piece, text = tokenizer.convert_ids_to_tokens, tokenizer.decode
    shown = {
        "text": [f"{text(row.before)} ____ {text(row.after)}" for row in worst.itertuples()],
        "answer": piece(worst["label"].tolist()),
        "guess": piece(worst["guess"].tolist()),
        "loss": worst["loss"].tolist(),
    }
    table(pd.DataFrame(shown))

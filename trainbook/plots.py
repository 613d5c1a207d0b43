"""Figures and tables in one style. Each function shows its result and returns nothing."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from trainbook import workers
from trainbook.progress import in_notebook

BLUE, ORANGE, GREY = "#2a6fb0", "#d9741a", "#b9bec4"
# An opaque white background keeps a figure legible on a dark page.
_STYLE = {
    "figure.facecolor": "white",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a label may hold a dollar sign
}
MOST_CLASSES_DRAWN = 20
_STRETCHES = 8  # a running mean covers one of this many parts of the run


@contextmanager
def figure(
    description: str, panels: int = 1, size: tuple[float, float] = (9, 3), rows: int = 1, kind: str = "png"
) -> Iterator[list[Axes]]:
    """`rows` of `panels` each. A `kind` of jpeg keeps a figure of photos small."""
    warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the tables show such labels
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        canvas = Figure(figsize=size, dpi=100, layout="constrained")
        yield list(canvas.subplots(rows, panels, squeeze=False).flat)
        if in_notebook() and workers.is_main():
            shown = {f"image/{kind}": _encoded(canvas, kind), "text/plain": description}
            display(shown, raw=True, metadata={f"image/{kind}": {"alt": description}})


def _encoded(canvas: Figure, kind: str) -> bytes:
    drawn, encoded = io.BytesIO(), io.BytesIO()
    canvas.savefig(drawn, format="png", bbox_inches="tight", pad_inches=0.06)  # so that no label is cut off
    picture = Image.open(drawn).convert("RGB")
    if kind == "png":  # a palette of 256 colours makes a chart's file a third of the size
        picture = picture.quantize(method=Image.Quantize.MAXCOVERAGE)
    picture.save(encoded, kind, optimize=True)
    return encoded.getvalue()


def table(rows: pd.DataFrame, longest_text: int = 300) -> None:
    """Show a table whose text stays text: HTML is escaped, and `$` starts no formula."""
    if rows.empty:
        return show_markup("There are none.", "There are none.")

    def readable(value: object) -> str:
        text = f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())
        return shorten(text, longest_text)

    cells = rows.map(readable)
    has_row_names = not pd.api.types.is_integer_dtype(rows.index)
    with pd.option_context("display.max_colwidth", None):
        markup = cells.to_html(index=has_row_names, border=0)
        text = cells.to_string(index=has_row_names, max_colwidth=80)
    markup = markup.replace("<td>", '<td style="text-align: left">').replace(
        "<th>", '<th style="text-align: left">'
    )
    show_markup(markup, text)


def show_markup(markup: str, text: str) -> None:
    """Escaped HTML in a notebook, and `text` in a terminal."""
    if in_notebook():
        markup = f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'
        display({"text/html": markup, "text/plain": text}, raw=True)
    elif workers.is_main():
        print(text)


def heatmaps(
    grids: Mapping[str, ArrayLike],
    rows: Sequence[str],
    columns: Sequence[str],
    xlabel: str = "",
    ylabel: str = "",
) -> None:
    """Grids of numbers side by side under their titles, such as attention weights. They share one colour scale."""
    values = np.stack([np.asarray(grid, dtype=float) for grid in grids.values()])
    finite = values[np.isfinite(values)]
    largest = np.abs(finite).max(initial=1e-9)
    colours, lowest = ("RdBu", -largest) if (finite < 0).any() else ("Blues", 0)
    side = min(0.45, 7.5 / (len(columns) * len(grids)))  # of one square, in inches
    size = (side * len(columns) * len(grids) + 2.2, side * len(rows) + 1.5)
    with figure(", ".join(grids), len(grids), size) as panels:
        for panel, title, grid in zip(panels, grids, values, strict=True):
            drawn = panel.imshow(
                grid, cmap=mpl.colormaps[colours].with_extremes(bad=GREY), vmin=lowest, vmax=largest
            )
            if side >= 0.35:  # the numbers fit into their squares
                decimals = 0 if np.all(grid == grid.round()) else 2
                for (row, column), value in np.ndenumerate(grid):
                    colour = "white" if 0.6 * largest < abs(value) <= largest else "black"
                    text = f"{value:.{decimals}f}"
                    panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
            panel.set_xticks(
                range(len(columns)), _shortened(columns), rotation=45, ha="right", rotation_mode="anchor"
            )
            panel.set_yticks(range(len(rows)), _shortened(rows))
            panel.set(title=title, xlabel=xlabel, ylabel=ylabel)
            panel.label_outer()
        if side < 0.35:
            panels[0].figure.colorbar(drawn, ax=panels, shrink=0.8)


def bars(heights: Mapping[str, ArrayLike], names: Sequence[str], xlabel: str = "") -> None:
    """A bar for each of `names`, such as a logit for each token, under each title. The highest is orange."""
    size = (min(max(0.4 * len(names) + 1.5, 5), 9), 1.5 * len(heights) + 1)
    with figure(", ".join(heights), size=size, rows=len(heights)) as panels:
        for panel, (title, row) in zip(panels, heights.items(), strict=True):
            values = np.asarray(row, dtype=float)
            panel.bar(range(len(names)), values, color=np.where(values == values.max(), ORANGE, BLUE).tolist())
            panel.set_xticks(range(len(names)), _shortened(names), rotation=45, ha="right", rotation_mode="anchor")
            panel.set(title=title, xlabel=xlabel)
            panel.label_outer()


def comparison(scores: Mapping[str, Mapping[str, float]], metric: str) -> None:
    """A bar for each system, with its 95% interval. The last is the trained model."""
    values, lows, highs = ([each[metric + end] for each in scores.values()] for end in ("", "_low", "_high"))
    with figure(f"{metric} of each system", size=(7, 0.45 * len(scores) + 1)) as (panel,):
        panel.barh(list(scores), values, color=[GREY] * (len(scores) - 1) + [BLUE])
        panel.hlines(range(len(scores)), lows, highs, color="black", linewidth=1)
        for place, (value, high) in enumerate(zip(values, highs, strict=True)):
            panel.annotate(f"{value:.3f}", (high, place), (5, 0), textcoords="offset points", va="center")
        panel.set(title=f"{metric} on the test rows, with 95% intervals", xlim=(0, max(1, *highs)))
        panel.invert_yaxis()


def shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _shortened(names: Sequence[str]) -> list[str]:
    return [shorten(name, 18) for name in names]


def lengths_and_padding(lengths: ArrayLike, cut_at: int, computed: Mapping[str, float], real: float) -> None:
    """The lengths in tokens, and how many tokens each way of batching computes per `real` one."""
    lengths = np.asarray(lengths)
    with figure("Lengths in tokens, and the share of each batching that is padding", 2) as (left, right):
        longest = max(np.quantile(lengths, 0.99), 1)
        left.hist(np.minimum(lengths, longest), bins=40, color=BLUE)
        if cut_at < longest:
            left.axvline(cut_at, color=ORANGE)
            note = f"  cut at {cut_at}: {np.mean(lengths > cut_at):.0%} of texts"
            left.text(cut_at, 0.93, note, color=ORANGE, transform=left.get_xaxis_transform())
        left.set(title="Length of the training texts", xlabel="tokens (the longest 1% are in the last bar)")
        left.set(ylabel="texts")
        ways, padding = list(computed), [tokens / real - 1 for tokens in computed.values()]
        right.barh(ways, 1, color=BLUE, label="text")
        bars = right.barh(ways, padding, left=1, color=GREY, label="padding")
        right.bar_label(bars, [f"{extra / (1 + extra):.0%} padding" for extra in padding], padding=4)
        right.set(title="Tokens computed per token of text", xlim=(0, (max(padding) + 1) * 1.45))
        right.invert_yaxis()
        right.legend(loc="lower right")


def smoothed(losses: "pd.Series[float]") -> "pd.Series[float]":
    return losses.rolling(max(len(losses) // _STRETCHES, 1), center=True, min_periods=1).mean()


def training_curves(
    log: pd.DataFrame, lower_is_better: bool = False, start: Mapping[str, float] | None = None
) -> None:
    """The loss, the learning rate and each validation score that a run's log has more than once.

    `start` has the validation scores from before the first step.
    """
    if log.empty:
        return
    if start:
        first = {"step": 0} | {f"validation_{name}": score for name, score in start.items()}
        log = pd.concat([pd.DataFrame([first]), log], ignore_index=True)
    scores = [column for column in log if column.startswith("validation_") and log[column].count() > 1]
    scores = scores[:1] + [column for column in scores[1:] if column != "validation_loss"]  # which picks nothing
    description = "Training loss and learning rate by step" + ", with the validation scores" * bool(scores)
    with figure(description, 2 + len(scores)) as panels:
        loss, rate, *others = panels
        loss.plot(log["step"], smoothed(log["loss"]), color=BLUE, label="running mean", zorder=3)
        if len(log) >= 2 * _STRETCHES:  # or the mean is of one step, and the two lines are the same
            loss.plot(log["step"], log["loss"], color=GREY, linewidth=1, label="as logged")
            loss.legend(loc="upper right")
        loss.set(title="Training loss")
        rate.plot(log["step"], log["learning_rate"], color=BLUE)
        rate.set(title="Learning rate")
        rate.yaxis.set_major_locator(MaxNLocator(4))
        rate.yaxis.set_major_formatter(lambda rate, place: np.format_float_positional(rate, 10, trim="-"))
        for panel, column in zip(others, scores, strict=True):
            measured = log.dropna(subset=column)
            panel.plot(measured["step"], measured[column], "o-", color=ORANGE)
            # Of equal scores, `train` keeps the latest.
            best = measured.sort_values([column, "step"], ascending=[lower_is_better, False]).iloc[0]
            panel.plot(best["step"], best[column], "o", color=BLUE, fillstyle="none", markersize=12)
            panel.margins(y=0.15)
            panel.set(title=f"{column.replace('_', ' ').capitalize()}: best {best[column]:.3f}")
        for panel in panels:
            panel.set(xlabel="step", xlim=(-0.04 * bool(start) * log["step"].max(), log["step"].max() * 1.04))
            panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def confusion(truth: ArrayLike, predictions: Mapping[str, ArrayLike], label_names: Sequence[str]) -> None:
    """A confusion matrix for each set of predictions, coloured by the share of the true class."""
    from sklearn.metrics import confusion_matrix  # slow to import, and only classifiers need it

    support = np.bincount(np.asarray(truth), minlength=len(label_names))
    drawn = _most_confused(np.asarray(truth), np.asarray(next(iter(predictions.values()))), support)
    names = _shortened([label_names[index] for index in drawn])
    side = max(3.6, 0.36 * len(drawn) + 1)
    size = ((side + 0.4) * len(predictions), side)
    with figure("Confusion matrix of " + " and of ".join(predictions), len(predictions), size) as panels:
        for panel, (title, predicted) in zip(panels, predictions.items(), strict=True):
            counts = confusion_matrix(truth, predicted, labels=range(len(label_names)))[np.ix_(drawn, drawn)]
            shares = counts / np.maximum(support[drawn, None], 1)
            panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.55 else "black"
                panel.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=9)
            slanted = max(map(len, names)) * len(names) > 36
            panel.set_xticks(range(len(names)), names, rotation=45 * slanted, ha="right" if slanted else "center")
            panel.set_yticks(range(len(names)), names)
            rest = f" ({len(drawn)} most confused classes)" if len(drawn) < len(label_names) else ""
            accuracy = np.mean(np.asarray(truth) == np.asarray(predicted))
            panel.set(title=f"{title}: accuracy {accuracy:.3f}", xlabel=f"predicted{rest}", ylabel="true")


def _most_confused(truth: NDArray[Any], predicted: NDArray[Any], support: NDArray[Any]) -> NDArray[Any]:
    """The classes to draw: those of the commonest mistakes, and then the largest."""
    mistakes = Counter(map(tuple, np.sort(np.stack([truth, predicted], 1)[truth != predicted]).tolist()))
    ranked = [index for pair, _ in mistakes.most_common() for index in pair]
    ranked += np.argsort(-support, kind="stable").tolist()
    return np.sort(list(dict.fromkeys(ranked))[:MOST_CLASSES_DRAWN])

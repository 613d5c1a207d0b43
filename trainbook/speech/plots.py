"""Players and figures for the speech lesson."""

import base64
import html
import io
from collections.abc import Mapping, Sequence

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from trainbook import plots
from trainbook.plots import BLUE, GREY, ORANGE, figure
from trainbook.speech.audio import RATE, Samples
from trainbook.speech.recordings import Clips
from trainbook.speech.whisper import STOCK_WINDOW

_FRAMES_A_SECOND = 100
_MOST_WORDS_DRAWN = 12


def listen(clips: Clips, **other_columns: Sequence[object]) -> None:
    """A table with a player for each clip's first 30 seconds, its transcript, and any other columns."""
    columns = {"transcript": clips.texts} | {
        name.replace("_", " "): list(each) for name, each in other_columns.items()
    }
    rows = [[plots.shorten(str(cell), 300) for cell in row] for row in zip(*columns.values(), strict=True)]
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    lines = ["".join(cell("th", html.escape(name)) for name in ["listen", *columns])]
    for index, row in enumerate(rows):
        player = _player(clips.stored(index)[: STOCK_WINDOW * RATE])
        lines.append("".join(cell("td", each) for each in [player, *map(html.escape, row)]))
    markup = "".join(f"<tr>{line}</tr>" for line in lines)
    plots.show_markup(f"<table>{markup}</table>", "\n".join(" | ".join(row) for row in [list(columns), *rows]))


def _player(audio: Samples) -> str:
    soundfile.write(mp3 := io.BytesIO(), audio.clip(-1, 1), RATE, format="MP3", compression_level=0.85)
    return f'<audio controls src="data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"></audio>'


def waveform(audio: Samples) -> None:
    """The whole clip, and its loudest fiftieth of a second."""
    start = max(int(np.abs(audio).argmax()) - RATE // 100, 0)
    times, close_up = np.arange(len(audio)) / RATE, slice(start, start + RATE // 50)
    with figure("A clip's waveform, whole and close up", 2, (9, 2.3)) as (whole, close):
        whole.plot(times, audio, color=BLUE, linewidth=0.4)
        whole.plot(times[close_up], audio[close_up], color=ORANGE, linewidth=0.8)
        whole.set(title=f"The waveform: {len(audio):,} samples", xlabel="seconds", ylabel="air pressure")
        close.plot(times[close_up], audio[close_up], ".-", color=ORANGE, linewidth=0.5, markersize=2)
        close.set(title="The orange part, with a dot for each sample", xlabel="seconds")
        close.locator_params("x", nbins=4)


def spectrograms(features: Mapping[str, ArrayLike]) -> None:
    """Each is (mel bands, frames), and is drawn under its title."""
    size = (9, 1.5 * len(features) + 0.6)
    with figure(", ".join(features), size=size, rows=len(features), kind="jpeg") as panels:
        for panel, (title, values) in zip(panels, features.items(), strict=True):
            bands, frames = np.shape(values)
            extent = (0, frames / _FRAMES_A_SECOND, 0, bands)
            panel.imshow(np.asarray(values), cmap="magma", origin="lower", aspect="auto", extent=extent)
            panel.set(title=title, ylabel="mel band")
        panels[-1].set(xlabel="seconds")


def lengths(seconds: ArrayLike, window: int) -> None:
    """The clips' lengths, beside our window and the stock one."""
    with figure("The training clips' lengths, and the window", size=(9, 2.2)) as (panel,):
        panel.hist(np.minimum(seconds, STOCK_WINDOW + 1), bins=62, range=(0, STOCK_WINDOW + 1), color=BLUE)
        panel.axvline(STOCK_WINDOW, color=GREY, label=f"the stock window: {STOCK_WINDOW} s")
        panel.axvline(window, color=ORANGE, label=f"our window: {window} s")
        panel.set(title="Length of the training clips", xlabel="seconds", ylabel="clips")
        panel.legend(loc="upper center")


def alignment(pairs: Sequence[tuple[str, str]]) -> None:
    """Each word that was said above the one that was heard, with the kind of each error."""
    pairs = pairs[:_MOST_WORDS_DRAWN]
    with figure("The words that were said and heard, aligned", size=(1.15 * len(pairs) + 0.8, 1.5)) as (panel,):
        for place, (said, heard) in enumerate(pairs):
            kind = (
                "right"
                if said == heard
                else "substitution"
                if said and heard
                else "deletion"
                if said
                else "insertion"
            )
            colour = BLUE if kind == "right" else ORANGE
            for height, word in ((2, said), (1, heard)):
                box = {"boxstyle": "round", "facecolor": "white", "edgecolor": colour}
                panel.text(place, height, plots.shorten(word, 12) or "    ", ha="center", va="center", bbox=box)
            panel.text(place, 0, kind, ha="center", va="center", color=colour)
        panel.set(xlim=(-0.6, len(pairs) - 0.4), ylim=(-0.5, 2.5), xticks=[])
        panel.set_yticks([2, 1], ["said", "heard"])
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)

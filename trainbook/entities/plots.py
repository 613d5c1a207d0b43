"""Highlighted texts and figures for the entity lesson. A user's text is escaped wherever it is shown."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from trainbook import plots
from trainbook.entities.decoding import Offsets
from trainbook.entities.scores import KINDS
from trainbook.entities.spans import Span
from trainbook.plots import BLUE, GREY, ORANGE, figure

_COLOURS = ["#fde8d4", "#dcebf8", "#dff3dc", "#f3e0f5", "#fbf4c6", "#d9f3f1"]
_MOST_SHOWN, _CONTEXT = 400, 50  # characters


def highlighted(texts: Sequence[str], spans: Iterable[Sequence[Mapping[str, Any]]], types: Sequence[str]) -> None:
    """The opening of each text, with its entities marked."""
    lines = [
        _marked(text, [Span(each["start"], each["end"], each["type"]) for each in own], types, 0, _MOST_SHOWN)
        for text, own in zip(texts, spans, strict=True)
    ]
    plots.show_markup("".join(f"<p>{markup}</p>" for markup, _ in lines), "\n".join(plain for _, plain in lines))


def errors(found: pd.DataFrame, texts: Sequence[str], types: Sequence[str], each: int = 3) -> None:
    """The first few of each kind, from the table that `errors_in` gives."""
    rows = [[(name, name) for name in ("kind", "the right answer", "the model's answer")]]
    for kind in KINDS:
        for row, _, *pair in found[found["kind"] == kind].head(each).to_numpy():
            start = min(span.start for span in pair if span) - _CONTEXT
            end = min(max(span.end for span in pair if span) + _CONTEXT, start + _MOST_SHOWN)
            sides = (_marked(texts[row], [span] if span else [], types, max(start, 0), end) for span in pair)
            rows.append([(kind, kind), *sides])
    if len(rows) == 1:
        return plots.table(pd.DataFrame())
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    lines = (
        "".join(cell("td" if number else "th", markup) for markup, _ in row) for number, row in enumerate(rows)
    )
    plots.show_markup(
        "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>",
        "\n".join(" | ".join(plain for _, plain in row) for row in rows),
    )


def _marked(text: str, spans: Sequence[Span], types: Sequence[str], start: int, end: int) -> tuple[str, str]:
    """As HTML, and as plain text."""
    markup = plain = "…" * (start > 0)
    for span in (span for span in spans if span.end <= end):
        before, words = text[start : span.start], text[span.start : span.end]
        colour = _COLOURS[types.index(span.type) % len(_COLOURS)] if span.type in types else GREY
        markup += (
            f'{html.escape(before)}<mark style="background: {colour}; color: black; padding: 2px 4px; '
            f'border-radius: 4px">{html.escape(words)} <small><b>{html.escape(span.type)}</b></small></mark>'
        )
        plain, start = f"{plain}{before}[{words}: {span.type}]", span.end
    rest = text[start:end] + "…" * (end < len(text))
    return markup + html.escape(rest), plain + rest


def alignment(text: str, spans: Sequence[Mapping[str, Any]], offsets: Offsets, tags: Sequence[str]) -> None:
    """A short text's characters, with its spans above them, and its tokens and their tags below."""
    with figure("A text's spans, characters, tokens and tags", size=(min(0.24 * len(text) + 1, 11), 2.5)) as (
        panel,
    ):
        for place, character in enumerate(text):
            panel.text(place + 0.5, 2, character, ha="center", va="center", family="monospace", fontsize=12)
        for span in spans:
            panel.barh(3, span["end"] - span["start"], 0.7, span["start"], color=_COLOURS[0], edgecolor=ORANGE)
            panel.text((span["start"] + span["end"]) / 2, 3, span["type"], ha="center", va="center")
        for (start, end), tag in zip(offsets, tags, strict=True):
            fill, edge = ("white", BLUE) if tag == "O" else (_COLOURS[0], ORANGE)
            panel.barh(1, end - start - 0.1, 0.7, start + 0.05, color=fill, edgecolor=edge)
            panel.text((start + end) / 2, 1, text[start:end], ha="center", va="center")
            panel.text((start + end) / 2, 0, tag, ha="center", va="center", fontsize=8)
        panel.set(xlim=(-0.3, len(text) + 0.3), ylim=(-0.5, 3.6), xlabel="character offset")
        panel.set_xticks(sorted({0, *(span[edge] for span in spans for edge in ("start", "end"))}))
        panel.set_yticks(range(4), ["tags", "tokens", "text", "spans"])
        panel.tick_params("y", length=0)
        panel.spines["left"].set_visible(False)

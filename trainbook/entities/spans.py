"""A row's entities in any of the usual forms, as spans of its text's characters."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import regex

from trainbook.entities.decoding import is_within_word
from trainbook.readers import SkipRow
from trainbook.writing_systems import UNSPACED

TAG = re.compile(r"O|([BIESLUM])[-_](.+)|(?-i:(\w+)[-_]([BI])|([BI]))", re.IGNORECASE)  # or PLACE-B, or B alone
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*:(?=.)")  # WikiANN's files put one before each word
_KEYS = {
    "start": ("start", "start_offset", "start_char", "begin"),
    "end": ("end", "end_offset", "end_char"),
    "type": ("label", "labels", "type", "entity_group", "entity", "tag"),
    "quote": ("text", "word"),
}
# Between two words, as running text has it. Two marks stay apart, or a tokenizer might make one token of them.
_NO_SPACE = regex.compile(
    rf"\w ([.,;:!?)\]%]+|['\u2019](s|m|d|re|ve|ll)|n't)$|^[(\[] \w|({UNSPACED}|[\u3000-\u303f\uff01-\uff1f]) "
    rf"|\ ({UNSPACED}|[\u3000-\u303f\uff01-\uff1f])",
    regex.IGNORECASE,
)
# How many places a labelling tool may count for a character. JavaScript counts most emoji as two, a browser makes
# one character of a Windows line end, and a table's reader does that after the tool has counted two.
_WIDTHS: list[Callable[[str], int]] = [
    lambda character: 1 + (character > "\uffff"),
    lambda character: character != "\r",
    lambda character: (character != "\r") + (character > "\uffff"),
    lambda character: 1 + (character == "\n"),
    lambda character: not unicodedata.combining(character),
]


class Span(NamedTuple):
    start: int
    end: int
    type: str


def from_tags(words: Sequence[str], tags: Sequence[str]) -> tuple[str, list[Span]]:
    """The words as running text, and the entities of tags in IOB1, IOB2, BIOES, BILOU or plain types."""
    if len(words) != len(tags):
        raise SkipRow("more or fewer tags than words")
    words = _without_language(words)
    text, starts = join_words(words)
    spans, is_open = list[Span](), False
    for word, start, tag in zip(words, starts, tags, strict=True):
        prefix, kind = _prefix_and_type(tag.strip())
        if prefix in "IMEL" and is_open and spans[-1].type.casefold() == kind.casefold():
            spans[-1] = spans[-1]._replace(end=start + len(word))
        elif prefix != "O":
            spans.append(Span(start, start + len(word), kind))
        is_open = prefix in "BIM"
    return text, [span for span in (_trimmed(text, span) for span in spans) if span.start < span.end]


def _prefix_and_type(tag: str) -> tuple[str, str]:
    if not (parts := TAG.fullmatch(tag)):
        return "I", tag
    return (parts[1] or parts[4] or parts[5] or "O").upper(), parts[2] or parts[3] or "ENTITY"


def _without_language(words: Sequence[str]) -> Sequence[str]:
    language = _LANGUAGE.match(words[0])
    is_shared = language and len(words) > 1 and all(word.startswith(language[0]) for word in words)
    return [word.partition(":")[2] for word in words] if is_shared else words


def is_off_by_one(text: str, start: int, end: int) -> bool:
    """Whether a span cuts a word, and would not with an inclusive end, or with offsets that count from 1."""

    def cuts(first: int, last: int) -> bool:
        return is_within_word(text, first) or is_within_word(text, last)

    return cuts(start, end) and not (cuts(start, end + 1) and cuts(start - 1, end) and cuts(start - 1, end - 1))


def join_words(words: Sequence[str]) -> tuple[str, list[int]]:
    """The text, and where each word starts in it."""
    is_spelt_out = all(len(word) == 1 for word in words) and (
        " " in words or regex.search(UNSPACED, "".join(words))
    )
    gaps = ["" if is_spelt_out or _NO_SPACE.search(f"{one} {other}") else " " for one, other in pairwise(words)]
    parts = [word + gap for word, gap in zip(words, [*gaps, ""], strict=False)]
    return "".join(parts), list(accumulate(map(len, parts), initial=0))[:-1]


def from_offsets(text: str, listed: Sequence[Any]) -> list[Span]:
    """Offsets count characters, unless only another way of counting fits the quoted words or the words' edges."""
    given = [_parts_of(each) for each in listed]
    spans, quotes = [span for span, _ in given], [quote for _, quote in given]
    whole_words, within_words = list[list[Span]](), list[list[Span]]()
    for reading in _readings(text, spans):
        if all(_is_quoted(text, span, quote) for span, quote in zip(reading, quotes, strict=True)):
            trimmed = [_trimmed(text, span) for span in reading]
            if not all(quotes) and any(is_within_word(text, edge) for span in trimmed for edge in span[:2]):
                within_words.append(trimmed)
            elif trimmed == reading and all(_ends(each) == _ends(trimmed) for each in whole_words):
                return _without_overlaps(trimmed)  # it explains the spaces that the others end in, if any
            else:
                whole_words.append(trimmed)
    if not whole_words and not _are_inside(text, spans):
        raise SkipRow("a span outside the text")
    if not whole_words and not within_words:
        raise SkipRow("a span that disagrees with its quoted words")
    return _without_overlaps([*whole_words, *within_words][0])


def _readings(text: str, spans: list[Span]) -> Iterator[list[Span]]:
    if _are_inside(text, spans):
        yield spans
    for width in _WIDTHS:
        places = {count: place for place, count in enumerate(accumulate(map(width, text), initial=0))}
        moved = [Span(places.get(span.start, -1), places.get(span.end, -1), span.type) for span in spans]
        if moved != spans and _are_inside(text, moved):
            yield moved


def _ends(spans: list[Span]) -> list[int]:
    return [span.end for span in spans]


def _are_inside(text: str, spans: list[Span]) -> bool:
    return all(0 <= span.start < span.end <= len(text) for span in spans)


def _is_quoted(text: str, span: Span, quote: str | None) -> bool:
    def plain(words: str) -> list[str]:  # Label Studio quotes a line break as a backslash and an n
        return unicodedata.normalize("NFC", words).replace("\\n", " ").split()

    return not quote or plain(text[span.start : span.end]) == plain(quote)


def _trimmed(text: str, span: Span) -> Span:
    words = text[span.start : span.end]
    start = span.start + len(words) - len(words.lstrip())
    return Span(start, start + len(words.strip()), span.type)


def _without_overlaps(spans: list[Span]) -> list[Span]:
    spans = sorted({span for span in spans if span.start < span.end})
    if any(one.end > other.start for one, other in pairwise(spans)):
        raise SkipRow("spans that overlap")
    return spans


def _parts_of(given: Any) -> tuple[Span, str | None]:
    found: dict[str, Any] = {}
    if isinstance(given, dict):
        for name, keys in _KEYS.items():
            found[name] = next((given[key] for key in keys if given.get(key) is not None), None)
    elif isinstance(given, list | tuple):
        found = dict(zip(("start", "end", "type"), given, strict=False))
    if isinstance(kind := found.get("type"), list):
        if len(kind) > 1:
            raise SkipRow("a span of several types")
        kind = kind[0] if kind else None
    offsets = [re.fullmatch(r"(-?\d{1,12})(\.0)?", str(found.get(name))) for name in ("start", "end")]
    if not (offsets[0] and offsets[1]) or kind is None or not str(kind).strip():
        raise ValueError(f'{given!r:.80} is not a span. Write each as {{"start": 0, "end": 4, "label": "PLACE"}}.')
    quote = found.get("quote")
    return Span(int(offsets[0][1]), int(offsets[1][1]), str(kind).strip()), quote if isinstance(
        quote, str
    ) else None

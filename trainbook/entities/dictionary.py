"""The baseline: look each training entity up in the text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import regex
from datasets import Dataset

from trainbook.entities.decoding import Entity
from trainbook.writing_systems import UNSPACED

_WORD = regex.compile(rf"(?:(?!{UNSPACED})\w)+|(?!\s)\X")
_MOST_WORDS = 30
Phrase = tuple[str, ...]


def look_up(train_rows: Dataset, texts: Iterable[str]) -> list[list[Entity]]:
    """The longest matches, in any letter case, each with its commonest type.

    A phrase that is more often no entity than one in the training texts, as "may" is, is left out.
    """
    types: dict[Phrase, Counter[str]] = defaultdict(Counter)
    for row in train_rows:
        for span in row["spans"]:
            types[tuple(_WORD.findall(row["text"][span["start"] : span["end"]].casefold()))][span["type"]] += 1
    openings = _openings(types)
    occurrences = Counter(phrase for text in train_rows["text"] for phrase, _, _ in _matches(text, openings))
    openings = _openings(phrase for phrase in types if 2 * types[phrase].total() >= occurrences[phrase])
    return [
        [
            {"start": start, "end": end, "text": text[start:end], "type": types[phrase].most_common(1)[0][0]}
            for phrase, start, end in _matches(text, openings)
        ]
        for text in texts
    ]


def _openings(phrases: Iterable[Phrase]) -> dict[Phrase, bool]:
    """Each phrase's first words, and whether they are a whole phrase."""
    whole = {phrase: True for phrase in phrases if 0 < len(phrase) <= _MOST_WORDS}
    return {phrase[:length]: False for phrase in whole for length in range(1, len(phrase))} | whole


def _matches(text: str, openings: dict[Phrase, bool]) -> Iterator[tuple[Phrase, int, int]]:
    found: list[Any] = list(_WORD.finditer(text))
    words, first = [word[0].casefold() for word in found], 0
    while first < len(words):
        length = longest = 0
        while first + length < len(words) and (phrase := tuple(words[first : first + length + 1])) in openings:
            length += 1
            longest = length if openings[phrase] else longest
        if longest:
            yield tuple(words[first : first + longest]), found[first].start(), found[first + longest - 1].end()
        first += max(longest, 1)

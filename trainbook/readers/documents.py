"""From lines to documents, which arrive in passages so that one of any size fits in memory."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from trainbook.readers.text_parts import Part, lines_by_part

PASSAGE_CHARACTERS = 50_000
_WIKITEXT_TITLE = re.compile(r" = [^=].* = \n?")


class Passage(NamedTuple):
    """Whole lines of one document, none of them blank, with accents in their composed form."""

    text: str
    opens_document: bool


def read_passages(parts: Sequence[Part], activity: str) -> Iterator[Passage]:
    """A document ends at a blank line, and at the end of its part."""
    for lines in lines_by_part(parts, activity):
        first = next(filter(str.strip, lines), "")
        rest = _wikitext_articles(lines) if _WIKITEXT_TITLE.fullmatch(first) else lines
        yield from _passages(chain([first], rest))


def _passages(lines: Iterable[str]) -> Iterator[Passage]:
    held: list[str] = []
    characters, opens_document = 0, True
    for line in chain(map(str.strip, lines), [""]):
        if line:
            held.append(line)
            characters += len(line)
        if held and (not line or characters >= PASSAGE_CHARACTERS):
            yield Passage(unicodedata.normalize("NFC", "\n".join(held)), opens_document)
            held, characters, opens_document = [], 0, False
        opens_document |= not line


def _wikitext_articles(lines: Iterable[str]) -> Iterator[str]:
    """WikiText has blank lines around every heading, and `<unk>` for each rare word."""
    after_blank = False
    for line in lines:
        if after_blank and _WIKITEXT_TITLE.fullmatch(line):
            yield ""
        after_blank = not line.strip()
        if not after_blank:
            yield line.replace("<unk>", "[UNK]")

"""Which part of a corpus is kept for validation. The text alone decides, so that all runs on it compare."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import xxhash

from trainbook.readers.documents import Passage

HELD_OUT_SHARE = 0.05
MOST_HELD_OUT_CHARACTERS = 1_000_000
FEWEST_HELD_OUT_CHARACTERS = 500
_CANDIDATES = 20_000


@dataclass(frozen=True)
class HeldOut:
    """`documents` by the hash of their opening, which keeps copies together; or the text from `tail` on."""

    documents: list[int]
    tail: int | None = None

    def assign(self, passages: Iterable[Passage]) -> Iterator[tuple[str, Passage]]:
        """Each passage with the name of its split."""
        if self.tail is not None:
            yield from _split_at(passages, self.tail)
            return
        chosen, split = set(self.documents), "train"
        for passage in passages:
            if passage.opens_document:
                split = "validation" if _hash(passage) in chosen else "train"
            yield split, passage


def choose_held_out(passages: Iterable[Passage]) -> HeldOut:
    """Whole documents, unless too few are short enough to spare. A corpus that is too small spares nothing."""
    sizes, total = _candidates(passages)
    wanted = min(max(int(total * HELD_OUT_SHARE), FEWEST_HELD_OUT_CHARACTERS), MOST_HELD_OUT_CHARACTERS)
    most = total // 3
    if wanted > most:
        return HeldOut([])
    for limit in (min(2 * wanted, most), most):
        chosen: list[int] = []
        held = 0
        for document, size in sorted(sizes.items()):
            # Two at least, so that a next-sentence pair has another document to draw from.
            if (held < wanted or len(chosen) < 2) and held + size <= limit:
                chosen.append(document)
                held += size
        if held >= wanted / 2 and (len(chosen) >= 2 or limit == most):
            return HeldOut(chosen)
    return HeldOut([], tail=total - wanted)


def _candidates(passages: Iterable[Passage]) -> tuple[dict[int, int], int]:
    """The sizes of the documents with the lowest hashes, a fair sample of bounded size; and the size of all."""
    sizes: dict[int, int] = {}
    highest_first: list[int] = []
    total = document = 0
    for passage in passages:
        if passage.opens_document and (document := _hash(passage)) not in sizes:
            sizes[document] = 0
            heapq.heappush(highest_first, -document)
            if len(sizes) > _CANDIDATES:
                del sizes[-heapq.heappop(highest_first)]
        if document in sizes:
            sizes[document] += len(passage.text)
        total += len(passage.text)
    return sizes, total


def _split_at(passages: Iterable[Passage], remaining: int) -> Iterator[tuple[str, Passage]]:
    for passage in passages:
        text = passage.text
        if 0 <= remaining < len(text):
            breaks = (text.rfind(separator, remaining * 3 // 4, remaining + 1) for separator in "\n ")
            cut = next((place for place in breaks if place >= 0), remaining)
            if cut:
                yield "train", Passage(text[:cut].rstrip(), passage.opens_document)
            yield "validation", Passage(text[cut:].lstrip(), True)
        else:
            yield "train" if remaining > 0 else "validation", passage
        remaining -= len(text)


def _hash(passage: Passage) -> int:
    return xxhash.xxh3_64_intdigest(passage.text.encode())

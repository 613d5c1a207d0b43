"""Which part of a corpus is kept for validation. The text alone decides, so that all runs on it compare."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from trainbook.errors import TrainbookError
from trainbook.readers.documents import Passage, read_passages
from trainbook.readers.text_parts import Parts

HoldOut = Literal["throughout", "end"]
HELD_OUT_SHARE, FEWEST_CHARACTERS, MOST_CHARACTERS = 0.05, 500, 1_000_000
FEWEST_BLOCKS, MOST_BLOCKS, _BLOCK_CHARACTERS = 3, 20, 2000
_CANDIDATES = 20_000


class HeldOut(NamedTuple):
    documents: Sequence[int] = ()  # by the hash of their opening, which keeps copies together
    stretches: Sequence[int] = ()  # the characters that go to training and to validation, in turn


def choose_held_out(parts: Parts, hold_out: HoldOut) -> HeldOut:
    """Whole documents, unless too few are short enough to spare."""
    sizes, total = _candidates(read_passages(parts["train"], "splitting"))
    wanted, most = min(max(int(total * HELD_OUT_SHARE), FEWEST_CHARACTERS), MOST_CHARACTERS), total // 3
    if total and wanted > most:
        raise TrainbookError(
            f"The text is too small to split. Give {3 * FEWEST_CHARACTERS:,} characters, or validation_data."
        )
    for limit in (min(2 * wanted, most), most):
        chosen, held = list[int](), 0
        for document, size in sizes.items():
            # Two at least, so that a next-sentence pair has another document to draw from.
            if (held < wanted or len(chosen) < 2) and held + size <= limit:
                chosen.append(document)
                held += size
        # A few short documents beside a long one, such as a book's licence, do not stand for the text.
        short = sum(size for size in sizes.values() if size <= limit)
        is_fair = hold_out == "end" or short > sum(sizes.values()) / 4
        if is_fair and held >= wanted / 2 and (len(chosen) >= 2 or limit == most):
            return HeldOut(documents=chosen)
    if hold_out == "end":
        return HeldOut(stretches=[total - wanted])
    blocks = min(max(wanted // _BLOCK_CHARACTERS, FEWEST_BLOCKS), MOST_BLOCKS)
    return HeldOut(stretches=[(total - wanted) // (blocks + 1), wanted // blocks] * blocks)


def split_passages(parts: Parts, held_out: HeldOut, activity: str) -> Iterator[tuple[str, Passage]]:
    """Each with the name of its split. A validation part comes first, so that a fault in it is found at once."""
    yield from (("validation", passage) for passage in read_passages(parts.get("validation", []), activity))
    chosen, stretches, split = set(held_out.documents), iter(held_out.stretches), "train"
    remaining = next(stretches, sys.maxsize)
    for passage in read_passages(parts["train"], activity):
        if chosen and passage.opens_document:
            split = "validation" if xxh3_64_intdigest(passage.text.encode()) in chosen else "train"
        while remaining < len(text := passage.text):
            earliest = remaining * 3 // 4 if split == "train" else remaining // 4  # a block may be a few lines
            breaks = (text.rfind(separator, earliest, remaining + 1) for separator in "\n ")
            if cut := next((place for place in breaks if place >= 0), remaining):
                yield split, Passage(text[:cut].rstrip(), passage.opens_document)
            split, remaining = "validation" if split == "train" else "train", next(stretches, sys.maxsize)
            passage = Passage(text[cut:].lstrip(), split == "validation" or (passage.opens_document and not cut))
        yield split, passage
        remaining -= len(text)


def _candidates(passages: Iterable[Passage]) -> tuple[dict[int, int], int]:
    """The sizes of the documents with the lowest hashes, a fair sample of bounded size; and the size of all."""
    sizes, total, document = dict[int, int](), 0, 0
    for text, opens_document in passages:
        document = xxh3_64_intdigest(text.encode()) if opens_document else document
        sizes[document] = sizes.get(document, 0) + len(text)
        total += len(text)
        if len(sizes) > 2 * _CANDIDATES:
            sizes = {each: sizes[each] for each in sorted(sizes)[:_CANDIDATES]}
    return {each: sizes[each] for each in sorted(sizes)[:_CANDIDATES]}, total

"""Running text as word ids: three splits, a vocabulary from the first, and a cache of both."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.history import Hashes, History, as_hashes, history_of, reading_again
from trainbook.progress import say
from trainbook.readers.splits import SPLITS
from trainbook.readers.text_parts import Part, TextColumn, lines_by_part
from trainbook.readers.text_sources import find_parts
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json
from trainbook.word_lm.vocabulary import END, END_ID, UNKNOWN, UNKNOWN_ID, Vocabulary, pattern_for

Ids = NDArray[np.int32]
HELD_OUT_SHARE = 0.05
FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 250_000
# A word seen once becomes <unk>. Otherwise training would never show one, and held-out text is full of them.
FEWEST_SIGHTINGS = 2
# In tokens. A shorter line, such as a heading, recurs without being a copy. A longer one is compared in pieces.
SHORTEST_COPY, LONGEST_COPY = 8, 1000


@dataclass
class WordText:
    """`ids` has each split after one extra `<eos>`, from which its first token is predicted."""

    source: str
    folder: Path

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_pretrained(self.folder)

    @cached_property
    def ids(self) -> dict[str, Ids]:
        return {split: np.asarray(np.load(self.folder / f"{split}.npy", mmap_mode="r")) for split in SPLITS}

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each word occurs in the training text."""
        return np.bincount(self.ids["train"][1:], minlength=len(self.vocabulary))

    @property
    def tokens(self) -> dict[str, int]:
        return {split: len(ids) - 1 for split, ids in self.ids.items()}

    @property
    def rows(self) -> dict[str, int]:
        """What a run records as its rows."""
        return self.tokens

    @property
    def unknown_rates(self) -> dict[str, float]:
        return {split: float(np.mean(ids[1:] == UNKNOWN_ID)) for split, ids in self.ids.items()}

    @property
    def fingerprint(self) -> str:
        return read_json(self.folder / "facts.json")["fingerprint"]

    @cached_property
    def history(self) -> History:
        history = History("lines of words").with_splits(hashed_lines(self.ids["train"])[0])
        is_all_copied = any(
            new_tokens(self.ids[split], history).sum() < FEWEST_HELD_OUT / 2 for split in SPLITS[1:]
        )
        return replace(history, scores_copies=bool(is_all_copied))

    def without_copies(self, by_split: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Of a value for each held-out token, those that are not in a line which the training text has too."""
        if self.history.scores_copies:
            return dict(by_split)
        return {split: values[new_tokens(self.ids[split], self.history)] for split, values in by_split.items()}

    def sentence(self, longest: int = 24) -> slice:
        """The places, among the validation tokens, of the start of a line that is mostly known words."""
        ids = self.ids["validation"]
        starts = np.flatnonzero(ids[:-1] == END_ID)[:200].tolist()
        spans = [slice(start, min(end, start + longest)) for start, end in pairwise([*starts, len(ids) - 1])]
        return max(spans, key=lambda span: sum(self.vocabulary.words[each].isalpha() for each in ids[1:][span]))

    def summary(self) -> pd.DataFrame:
        tokens = {split: f"{count:,}" for split, count in self.tokens.items()}
        unknown = {split: f"{rate:.1%}" for split, rate in self.unknown_rates.items()}
        return pd.DataFrame({"tokens": tokens, "unknown": unknown})

    def __reduce__(self) -> tuple[Any, ...]:
        return WordText, (self.source, self.folder)  # another process maps the files for itself


def read_words(
    data: str, vocab_size: int, config: str | None = None, use_cache: bool = True, text_column: str | None = None
) -> WordText:
    """A Hub id, a file or a folder. A split that is missing is cut from the end of the training text."""
    parts = text_parts(data, config, text_column)
    checksums = {split: [part.checksum() for part in parts[split]] for split in SPLITS if split in parts}
    for split in SPLITS[1:]:
        if set(checksums["train"]) == set(checksums.get(split, [])):
            raise TrainbookError(f"The {split} text of {data} is its training text. Give other text, or none.")
    folder = cached_folder(
        "words-1", [checksums, vocab_size], lambda draft: _write(data, parts, vocab_size, draft), reuse=use_cache
    )
    if missing := [split for split in SPLITS if split not in parts]:
        say(f"The end of the text is held out, for {' and '.join(missing)}.")
    text = WordText(data, folder)
    if text.history.scores_copies:
        say("The held-out text copies the training text, so the scores are NOT held-out. Give other text for it.")
    return text


def text_parts(data: str, config: str | None, text_column: str | None) -> dict[str, list[Part]]:
    return {
        split: [replace(part, rows_are_lines=True) if isinstance(part, TextColumn) else part for part in found]
        for split, found in find_parts(data, config, text_column).items()
    }


def word_history(model: str) -> History:
    return history_of(model, "lines of words", reading_again(read_words, use_cache=True))


def hashed_lines(ids: Ids) -> tuple[Hashes, NDArray[np.intp]]:
    """The hash and the length of each line after the opening `<eos>`."""
    words = ids[1:]
    ends = np.union1d(np.flatnonzero(words == END_ID) + 1, [0, len(words)])
    for start, end in zip(
        ends[:-1][np.diff(ends) > LONGEST_COPY], ends[1:][np.diff(ends) > LONGEST_COPY], strict=True
    ):
        # Cut where a pair of words says so, since the same text is then cut alike wherever it stands.
        pairs = words[start : end - 1].astype(np.int64) * 31 + words[start + 1 : end]
        ends = np.union1d(ends, start + 1 + np.flatnonzero(pairs % 61 == 0))
    lines = (words[start:end].tobytes() for start, end in pairwise(ends.tolist()))
    return as_hashes(map(xxhash.xxh3_64_intdigest, lines)), np.diff(ends)


def new_tokens(ids: Ids, history: History) -> NDArray[np.bool_]:
    """For each token after the opening `<eos>`, whether its line is new to the model."""
    hashes, lengths = hashed_lines(ids)
    return np.repeat(~history.includes(hashes) | (lengths < SHORTEST_COPY), lengths)


def _write(data: str, parts: Mapping[str, Sequence[Part]], vocab_size: int, folder: Path) -> None:
    pattern = pattern_for("\n".join(islice(_lines(parts["train"][:1]), 1000)))
    numbers: dict[str, int] = defaultdict(count(2).__next__, {END: END_ID, UNKNOWN: UNKNOWN_ID})
    splits = {split: numbered(parts[split], re.compile(pattern), numbers) for split in SPLITS if split in parts}
    for split, found in splits.items():
        if not found.any():
            raise TrainbookError(f"The {split} text of {data} is empty. Give it some words, or leave it out.")
    _cut_missing(splits, data)

    counts = np.bincount(splits["train"], minlength=len(numbers))
    commonest = np.argsort(-counts[2:], kind="stable")[: vocab_size - 2] + 2
    kept = np.concatenate([[END_ID, UNKNOWN_ID], commonest[counts[commonest] >= FEWEST_SIGHTINGS]])
    if len(kept) == 2:
        raise TrainbookError(f"No word occurs twice in {data}. Give more text, with spaces between its words.")
    id_of = np.full(len(numbers), UNKNOWN_ID, np.int32)
    id_of[kept] = np.arange(len(kept))
    every_word = list(numbers)
    vocabulary = Vocabulary([every_word[number] for number in kept], pattern)
    vocabulary.save_pretrained(folder)

    digest = xxhash.xxh3_128(" ".join(vocabulary.words).encode())
    for split in SPLITS:
        ids = np.insert(id_of[splits[split]], 0, END_ID)
        np.save(folder / f"{split}.npy", ids)
        digest.update(xxhash.xxh3_128_digest(ids.data))
    write_json(folder / "facts.json", {"fingerprint": digest.hexdigest()})


def _lines(parts: Sequence[Part]) -> Iterator[str]:
    return chain.from_iterable(lines for part in parts for lines, _ in part.blocks())


def numbered(parts: Sequence[Part], word: re.Pattern[str], numbers: Mapping[str, int]) -> Ids:
    """Each word's number in the order of first sight, with `<eos>` after every line, blank ones too."""
    found = array("i")
    for line in chain.from_iterable(lines_by_part(parts, "reading")):
        found.extend(map(numbers.__getitem__, word.findall(unicodedata.normalize("NFC", line))))
        found.append(END_ID)
    return np.frombuffer(found, np.int32)


def _cut_missing(splits: dict[str, Ids], data: str) -> None:
    total = len(splits["train"])
    size = min(int(total * HELD_OUT_SHARE), MOST_HELD_OUT)
    for split in (split for split in ("test", "validation") if split not in splits):
        if size < FEWEST_HELD_OUT:
            raise TrainbookError(
                f"data {data} is too short to split: it has {total:,} tokens, and needs "
                f"{FEWEST_HELD_OUT / HELD_OUT_SHARE:,.0f}. Give more text."
            )
        cut = len(splits["train"]) - size
        line_ends = np.flatnonzero(splits["train"][cut - size // 2 : cut] == END_ID)
        cut += line_ends[-1] + 1 - size // 2 if len(line_ends) else 0
        splits["train"], splits[split] = splits["train"][:cut], splits["train"][cut:]

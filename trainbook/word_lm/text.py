"""Running text as word ids: three splits, a vocabulary from the first, and a cache of both."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.history import Hashes, History, as_hashes, history_of, reading_again
from trainbook.progress import say
from trainbook.readers.held_out_text import HoldOut
from trainbook.readers.splits import SPLITS
from trainbook.readers.text_parts import Part, Parts, TextColumn, lines_by_part
from trainbook.readers.text_sources import find_parts
from trainbook.settings.reading import FileOptions, TableOptions
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json
from trainbook.word_lm.held_out import FEWEST_HELD_OUT, choose_cuts, cut_splits
from trainbook.word_lm.tokenizing import PATTERNS, Tokenizer, choose_tokenizer
from trainbook.word_lm.vocabulary import END, END_ID, UNKNOWN, UNKNOWN_ID, Ids, Vocabulary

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
        # A line that was cut in two is partly trained on, so it must not be scored if it is met whole.
        cut_lines = as_hashes(read_json(self.folder / "facts.json")["cut_lines"])
        history = History("lines of words").with_splits(np.append(hashed_lines(self.ids["train"])[0], cut_lines))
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
    data: str,
    vocab_size: int,
    config: str | None = None,
    use_cache: bool = True,
    text_column: str | None = None,
    *,
    tokenizer: Tokenizer = "by_commas",
    hold_out: HoldOut = "end",
    **options: Unpack[FileOptions],
) -> WordText:
    """A Hub id, a file or a folder. `hold_out` says which of the training text makes a missing split."""
    parts = text_parts(data, text_column, {**options, "config": config})
    versions = {split: [part.version for part in parts[split]] for split in SPLITS if split in parts}
    for split in SPLITS[1:]:
        if set(versions["train"]) == set(versions.get(split, [])):
            raise TrainbookError(f"The {split} text of {data} is its training text. Give other text, or none.")
    chosen = choose_tokenizer(data, parts["train"], tokenizer)
    write = partial(_write, data, parts, vocab_size, PATTERNS[chosen], hold_out)
    folder = cached_folder("words-2", [versions, vocab_size, PATTERNS[chosen], hold_out], write, reuse=use_cache)
    say("Each character is a token." if chosen == "characters" else f"Lines are cut into tokens at {chosen}.")
    if missing := [split for split in SPLITS if split not in parts]:
        what = "The end of the text is" if hold_out == "end" else "Blocks from throughout the text are"
        say(f"{what} held out, for {' and '.join(missing)}.")
    text = WordText(data, folder)
    if text.history.scores_copies:
        say("The held-out text copies the training text, so the scores are NOT held-out. Give other text for it.")
    return text


def text_parts(data: str, text_column: str | None, options: TableOptions) -> Parts:
    return {
        split: [replace(part, rows_are_lines=True) if isinstance(part, TextColumn) else part for part in found]
        for split, found in find_parts(data, text_column, options).items()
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


def _write(data: str, parts: Parts, vocab_size: int, pattern: str, hold_out: HoldOut, folder: Path) -> None:
    numbers: dict[str, int] = defaultdict(count(2).__next__, {END: END_ID, UNKNOWN: UNKNOWN_ID})
    splits = {split: numbered(parts[split], re.compile(pattern), numbers) for split in SPLITS if split in parts}
    for split in splits:
        if not splits[split].any():
            raise TrainbookError(f"The {split} text of {data} is empty. Give it some words, or leave it out.")
    missing = [split for split in SPLITS if split not in splits]
    cuts = choose_cuts(data, splits["train"], len(missing), hold_out) if missing else []
    cut_lines = [_around(splits["train"], cut) for cut in cuts if splits["train"][cut - 1] != END_ID]
    if missing:
        splits |= cut_splits(splits["train"], cuts, missing)

    counts = np.bincount(splits["train"], minlength=len(numbers))
    commonest = np.argsort(-counts[2:], kind="stable")[: vocab_size - 2] + 2
    kept = np.concatenate([[END_ID, UNKNOWN_ID], commonest[counts[commonest] >= FEWEST_SIGHTINGS]])
    if len(kept) == 2:
        raise TrainbookError(f"No word occurs twice in {data}. Give more text, or set tokenizer to characters.")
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
    hashes = [_hash_of_line_at(id_of[nearby], place) for nearby, place in cut_lines]
    write_json(folder / "facts.json", {"fingerprint": digest.hexdigest(), "cut_lines": hashes})


def _around(ids: Ids, place: int) -> tuple[Ids, int]:
    """Enough of the text to hash the line at `place`, and that place within it."""
    start = max(place - 2 * LONGEST_COPY, 0)
    return ids[start : place + 2 * LONGEST_COPY].copy(), place - start


def _hash_of_line_at(ids: Ids, place: int) -> int:
    hashes, lengths = hashed_lines(np.insert(ids, 0, END_ID))
    return int(hashes[np.searchsorted(lengths.cumsum(), place, side="right")])


def numbered(parts: Sequence[Part], word: re.Pattern[str], numbers: Mapping[str, int]) -> Ids:
    """Each word's number in the order of first sight, with `<eos>` after every line, blank ones too."""
    found = array("i")
    for line in chain.from_iterable(lines_by_part(parts, "reading")):
        found.extend(map(numbers.__getitem__, word.findall(unicodedata.normalize("NFC", line))))
        found.append(END_ID)
    return np.frombuffer(found, np.int32)

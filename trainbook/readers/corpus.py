"""Running text for a language model: checked, counted and split, and never held in memory."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import Hashes, History, history_of, reading_again
from trainbook.progress import say
from trainbook.readers.documents import Passage
from trainbook.readers.held_out_text import HeldOut, HoldOut, choose_held_out, split_passages
from trainbook.readers.splits import all_trained_on
from trainbook.readers.text_parts import Parts
from trainbook.readers.text_sources import find_parts
from trainbook.settings.reading import FileOptions
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json

# A shorter line, such as a heading, recurs without being a copy. A longer one is compared sentence by sentence.
SHORTEST_COPY, LONGEST_COPY = 20, 5000
_SENTENCE_END = re.compile(r"(?<=[.!?\u3002])")


@dataclass(frozen=True)
class Corpus:
    source: str
    parts: Parts
    history: History
    copies: Hashes  # of the validation lines that the model trains on too, which `passages` leaves out
    sizes: dict[str, dict[str, int]]  # the `documents`, `lines` and `characters` of `train` and of `validation`
    held_out: HeldOut
    fingerprint: str

    @property
    def rows(self) -> dict[str, int]:
        rows = {split: size["lines"] for split, size in self.sizes.items()}
        if overlap := len(self.copies):
            rows |= {"validation": max(rows["validation"] - overlap, 1), "overlap": overlap}
        return rows

    def passages(self, activity: str = "reading") -> Iterator[tuple[str, Passage]]:
        """One pass over the text, each passage with the name of its split. `activity` labels the progress."""
        copies = set(self.copies.tolist())
        for split, passage in split_passages(self.parts, self.held_out, activity):
            if split == "validation" and copies:
                pieces = (piece for piece, number in _hashed_pieces(passage.text) if number not in copies)
                passage = Passage("".join(pieces).removesuffix("\n"), passage.opens_document)
            yield split, passage


def read_corpus(
    data: str | Sequence[str],
    validation_data: str | Sequence[str] | None = None,
    *,
    model: str | None = None,
    config: str | None = None,
    text_column: str | None = None,
    hold_out: HoldOut = "end",
    **options: Unpack[FileOptions],
) -> Corpus:
    """Read a Hub id, or files, folders and patterns. If `model` is a run, no line that it trained on is held out.

    Without validation text, whole documents are held out. If none can be spared, `hold_out` says what is.
    """
    source = data if isinstance(data, str) else ", ".join(data)
    parts = find_parts(data, text_column, {**options, "config": config})
    if parts.pop("test", None):
        say("The test split is left unread.")
    if validation_data is not None:
        given = find_parts(validation_data, text_column, {**options})
        parts["validation"] = given.get("validation") or given["train"]
    held_out = {part.version for part in parts.get("validation", [])}
    parts["train"] = [part for part in parts["train"] if part.version not in held_out]
    if not parts["train"]:
        raise TrainbookError(f"The validation text is the same as data {source}. Give other text, or none.")
    corpus = survey(source, parts, model, hold_out)
    for split, name in {"train": source, "validation": validation_data or source}.items():
        if not corpus.sizes[split]["lines"]:
            raise TrainbookError(f"The {split} text in {name} is empty, or has blank lines only. Give some text.")
        counts = (f"{count:,} {unit if count > 1 else unit[:-1]}" for unit, count in corpus.sizes[split].items())
        say(f"{split.capitalize()}: {', '.join(counts)}.")
    if corpus.held_out.stretches:
        say(f"No document can be spared, so hold_out applies: {hold_out}. Blank lines separate documents.")
    if corpus.history.scores_copies:
        if np.isin(corpus.copies, corpus.history.earlier).all():
            raise TrainbookError(f"{all_trained_on(source, 'validation')} Or give the earlier run's hold_out.")
        say("The validation text copies the training text, so the scores are NOT held-out. Give validation_data.")
        return replace(corpus, copies=corpus.copies[:0])
    if len(corpus.copies):
        say(f"Validation lines left out, since the model trains or has trained on them: {len(corpus.copies):,}.")
    return corpus


def survey(source: str, parts: Parts, model: str | None, hold_out: HoldOut = "end") -> Corpus:
    """Split and count the parts, once for all runs, and find the lines that `model` or this run trains on."""
    key = [{split: [part.version for part in parts[split]] for split in sorted(parts)}, hold_out]
    folder = cached_folder("corpus-3", key, lambda draft: _count(parts, hold_out, draft))
    found, hashes = read_json(folder / "survey.json"), dict(np.load(folder / "hashes.npz"))
    history = history_of(model, "lines", reading_again(read_corpus)).with_splits(hashes.pop("train"))
    copies = hashes["validation"][history.includes(hashes["validation"])]
    history = replace(history, scores_copies=0 < len(copies) == len(hashes["validation"]))
    return Corpus(source, parts, history, copies, found["sizes"], HeldOut(*found["held_out"]), found["digest"])


def _count(parts: Parts, hold_out: HoldOut, folder: Path) -> None:
    held_out = HeldOut() if "validation" in parts else choose_held_out(parts, hold_out)
    sizes = {split: {"documents": 0, "lines": 0, "characters": 0} for split in ("train", "validation")}
    digest, hashes = xxhash.xxh3_128(), {split: array("Q") for split in sizes}
    for split, (text, opens_document) in split_passages(parts, held_out, "counting"):
        sizes[split]["documents"] += opens_document
        sizes[split]["lines"] += text.count("\n") + 1
        sizes[split]["characters"] += len(text)
        digest.update(f"{split} {opens_document} {len(text)} {text}".encode())
        hashes[split].extend(number for _, number in _hashed_pieces(text) if number is not None)
    np.savez(folder / "hashes.npz", train=hashes["train"], validation=hashes["validation"])
    write_json(folder / "survey.json", {"held_out": held_out, "sizes": sizes, "digest": digest.hexdigest()})


def _hashed_pieces(text: str) -> Iterator[tuple[str, int | None]]:
    """Pieces that add up to the text. One that is too short to count as a copy has no hash."""
    for line in text.split("\n"):
        for piece in _SENTENCE_END.split(line + "\n") if len(line) > LONGEST_COPY else [line + "\n"]:
            plain = piece.strip().lower().encode()
            yield piece, xxhash.xxh3_64_intdigest(plain, seed=1) if len(plain) >= SHORTEST_COPY else None

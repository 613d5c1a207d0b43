"""Running text for a language model: checked, counted and split, and never held in memory."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import Hashes, History, history_of, reading_again
from trainbook.progress import say
from trainbook.readers.documents import Passage, read_passages
from trainbook.readers.held_out_text import FEWEST_HELD_OUT_CHARACTERS, HeldOut, choose_held_out
from trainbook.readers.splits import all_trained_on
from trainbook.readers.text_parts import Part, TextFile
from trainbook.readers.text_sources import find_parts
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json

Parts = dict[str, list[Part]]
# A shorter line, such as a heading, recurs without being a copy. A longer one is compared sentence by sentence.
SHORTEST_COPY, LONGEST_COPY = 20, 5000
_SENTENCE_END = re.compile(r"(?<=[.!?\u3002])")


@dataclass(frozen=True)
class Corpus:
    """`sizes` gives the `documents`, `lines` and `characters` of `train` and of `validation`.

    `copies` has the hashes of the validation lines that the model trains on too. `passages` leaves those out.
    """

    source: str
    sizes: dict[str, dict[str, int]]
    fingerprint: str
    parts: Parts
    held_out: HeldOut | None
    history: History
    copies: Hashes

    @property
    def rows(self) -> dict[str, int]:
        rows = {split: size["lines"] for split, size in self.sizes.items()}
        if overlap := len(self.copies):
            rows |= {"validation": max(rows["validation"] - overlap, 1), "overlap": overlap}
        return rows

    def passages(self, activity: str = "reading") -> Iterator[tuple[str, Passage]]:
        """One pass over the text, each passage with the name of its split. `activity` labels the progress."""
        copies = set(self.copies.tolist())
        for split, passage in _passages(self.parts, self.held_out, activity):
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
) -> Corpus:
    """Read a Hub id, or files, folders and patterns. Without validation text, whole documents are held out.

    If `model` comes from a run, no line that it has trained on is held out.
    """
    source, parts = _name(data), find_parts(data, config, text_column)
    if parts.pop("test", None):
        say("The test split is left unread.")
    if validation_data is not None:
        given = find_parts(validation_data, None, text_column)
        parts["validation"] = given.get("validation") or given["train"]
        files = {part for part in parts["validation"] if isinstance(part, TextFile)}
        parts["train"] = [part for part in parts["train"] if not (isinstance(part, TextFile) and part in files)]
    checksums = {split: [part.checksum() for part in parts[split]] for split in sorted(parts)}
    if not checksums["train"] or set(checksums["train"]) == set(checksums.get("validation", [])):
        raise TrainbookError(f"The validation text is the same as data {source}. Give other text, or none.")
    earlier = corpus_history(model)
    corpus, hashes = _surveyed(source, parts, checksums, earlier)
    _refuse_too_little(corpus, _name(validation_data or data))
    _describe(corpus)
    if not _has_new_text(corpus, hashes):
        if len(hashes) and earlier.includes(hashes).all():
            raise all_trained_on(source, "validation")
        say("The validation text copies the training text, so the scores are NOT held-out. Give validation_data.")
        return replace(corpus, copies=hashes[:0], history=replace(corpus.history, scores_copies=True))
    if len(corpus.copies):
        say(
            f"Lines left out of validation, since the model trains or has trained on them: {len(corpus.copies):,}."
        )
    return corpus


def read_text_to_score(data: str, earlier: History, config: str | None, text_column: str | None) -> Corpus:
    """All of `data` as validation text, less the lines in `earlier`."""
    parts = [part for each in find_parts(data, config, text_column).values() for part in each]
    checksums = {"validation": [part.checksum() for part in parts]}
    corpus, hashes = _surveyed(data, {"train": [], "validation": parts}, checksums, earlier)
    if not corpus.sizes["validation"]["lines"] or not _has_new_text(corpus, hashes):
        raise TrainbookError(f"{data} has no line that the model has not trained on. Give other text.")
    return replace(corpus, sizes={"validation": corpus.sizes["validation"]})


def corpus_history(model: str | None) -> History:
    return history_of(model, "lines", reading_again(read_corpus))


def _surveyed(source: str, parts: Parts, checksums: object, earlier: History) -> tuple[Corpus, Hashes]:
    """With the hashes of its validation lines."""
    folder = cached_folder("corpus-2", checksums, lambda draft: _survey(parts, draft))
    survey, validation = read_json(folder / "survey.json"), np.load(folder / "validation.npy")
    held_out = survey["held_out"] and HeldOut(**survey["held_out"])
    history = earlier.with_splits(np.load(folder / "train.npy"))
    copies = validation[history.includes(validation)]
    return Corpus(source, survey["sizes"], survey["fingerprint"], parts, held_out, history, copies), validation


def _has_new_text(corpus: Corpus, validation: Hashes) -> bool:
    return not len(validation) or len(corpus.copies) < len(validation)


def _hashed_pieces(text: str) -> Iterator[tuple[str, int | None]]:
    """Pieces that add up to the text. One that is too short to count as a copy has no hash."""
    for line in text.split("\n"):
        for piece in _SENTENCE_END.split(line + "\n") if len(line) > LONGEST_COPY else [line + "\n"]:
            plain = piece.strip().lower().encode()
            yield piece, xxhash.xxh3_64_intdigest(plain, seed=1) if len(plain) >= SHORTEST_COPY else None


def _name(data: str | Sequence[str]) -> str:
    return data if isinstance(data, str) else ", ".join(data)


def _passages(parts: Parts, held_out: HeldOut | None, activity: str) -> Iterator[tuple[str, Passage]]:
    if held_out:
        yield from held_out.assign(read_passages(parts["train"], activity))
        return
    for split in ("validation", "train"):  # the small one first, so that a fault in it is found at once
        yield from ((split, passage) for passage in read_passages(parts[split], activity))


def _survey(parts: Parts, folder: Path) -> None:
    held_out = None if "validation" in parts else choose_held_out(read_passages(parts["train"], "splitting"))
    sizes = {split: {"documents": 0, "lines": 0, "characters": 0} for split in ("train", "validation")}
    digest, hashes = xxhash.xxh3_128(), {split: array("Q") for split in sizes}
    for split, (text, opens_document) in _passages(parts, held_out, "counting"):
        sizes[split]["documents"] += opens_document
        sizes[split]["lines"] += text.count("\n") + 1
        sizes[split]["characters"] += len(text)
        digest.update(f"{split} {opens_document} {len(text)} {text}".encode())
        hashes[split].extend(number for _, number in _hashed_pieces(text) if number is not None)
    for split, numbers in hashes.items():
        np.save(folder / f"{split}.npy", np.asarray(numbers, np.uint64))
    survey = {"held_out": held_out and asdict(held_out), "sizes": sizes, "fingerprint": digest.hexdigest()}
    write_json(folder / "survey.json", survey)


def _refuse_too_little(corpus: Corpus, validation_source: str) -> None:
    train, validation = (corpus.sizes[split]["characters"] for split in ("train", "validation"))
    if not train:
        raise TrainbookError(f"data {corpus.source} is empty, or has blank lines only. Give text to train on.")
    if not validation and corpus.held_out:
        raise TrainbookError(
            f"data {corpus.source} is too small to split: it has {train:,} characters, and needs "
            f"{3 * FEWEST_HELD_OUT_CHARACTERS:,}. Give more text, or a separate validation_data."
        )
    if not validation:
        raise TrainbookError(f"The validation text in {validation_source} is empty. Give some, or leave it out.")


def _describe(corpus: Corpus) -> None:
    for split, size in corpus.sizes.items():
        counts = (f"{count:,} {unit if count > 1 else unit[:-1]}" for unit, count in size.items())
        say(f"{split.capitalize()}: {', '.join(counts)}.")
    if corpus.held_out and corpus.held_out.tail is not None:
        say("There is no document to spare, so validation is the end of the text. Blank lines separate documents.")

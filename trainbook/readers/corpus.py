"""Running text for a language model: checked, counted and split, and never held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import xxhash

from trainbook.cache import cached_folder
from trainbook.errors import TrainbookError
from trainbook.files import read_json, write_json
from trainbook.progress import say
from trainbook.readers.documents import Passage, read_passages
from trainbook.readers.held_out_text import FEWEST_HELD_OUT_CHARACTERS, HeldOut, choose_held_out
from trainbook.readers.text_parts import Part, TextFile
from trainbook.readers.text_sources import find_parts

Parts = dict[str, list[Part]]


@dataclass(frozen=True)
class Corpus:
    """`sizes` gives the `documents`, `lines` and `characters` of `train` and of `validation`."""

    source: str
    sizes: dict[str, dict[str, int]]
    fingerprint: str
    parts: Parts
    held_out: HeldOut | None

    @property
    def rows(self) -> dict[str, int]:
        return {split: size["lines"] for split, size in self.sizes.items()}

    def passages(self, activity: str = "reading") -> Iterator[tuple[str, Passage]]:
        """One pass over the text, each passage with the name of its split. `activity` labels the progress."""
        return _passages(self.parts, self.held_out, activity)


def read_corpus(
    data: str | Sequence[str],
    validation_data: str | Sequence[str] | None = None,
    *,
    config: str | None = None,
    text_column: str | None = None,
) -> Corpus:
    """Read a Hub id, or files, folders and patterns. Without validation text, whole documents are held out."""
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
    folder = cached_folder("corpus-1", checksums, lambda draft: _survey(parts, draft / "survey.json"))
    survey = read_json(folder / "survey.json")
    held_out = survey["held_out"] and HeldOut(**survey["held_out"])
    corpus = Corpus(source, survey["sizes"], survey["fingerprint"], parts, held_out)
    _refuse_too_little(corpus, _name(validation_data or data))
    _describe(corpus)
    return corpus


def _name(data: str | Sequence[str]) -> str:
    return data if isinstance(data, str) else ", ".join(data)


def _passages(parts: Parts, held_out: HeldOut | None, activity: str) -> Iterator[tuple[str, Passage]]:
    if held_out:
        yield from held_out.assign(read_passages(parts["train"], activity))
        return
    for split in ("validation", "train"):  # the small one first, so that a fault in it is found at once
        yield from ((split, passage) for passage in read_passages(parts[split], activity))


def _survey(parts: Parts, path: Path) -> None:
    held_out = None if "validation" in parts else choose_held_out(read_passages(parts["train"], "splitting"))
    sizes, fingerprint = _count(_passages(parts, held_out, "counting"))
    write_json(path, {"held_out": held_out and asdict(held_out), "sizes": sizes, "fingerprint": fingerprint})


def _count(passages: Iterable[tuple[str, Passage]]) -> tuple[dict[str, dict[str, int]], str]:
    sizes = {split: {"documents": 0, "lines": 0, "characters": 0} for split in ("train", "validation")}
    digest = xxhash.xxh3_128()
    for split, (text, opens_document) in passages:
        sizes[split]["documents"] += opens_document
        sizes[split]["lines"] += text.count("\n") + 1
        sizes[split]["characters"] += len(text)
        digest.update(f"{split} {opens_document} {len(text)} {text}".encode())
    return sizes, digest.hexdigest()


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

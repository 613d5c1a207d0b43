"""A file's text, however it was saved: gzipped or not, in any encoding, with any line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import chardet

from trainbook.errors import TrainbookError, first_line
from trainbook.storage.limits import LONGEST_ROW

# Told now and then what share of the work is done.
Watch = Callable[[float], None]
_BLOCK = 2**20
_LEAST_CONFIDENCE = 0.15  # under this, chardet has mostly taken Western text for something else


def ending(path: Path) -> str:
    """In lower case, and without a last .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unwatched(share: float) -> None:
    pass


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[tuple[TextIO, io.BufferedReader]]:
    """The text, in which every line ends in a line feed, and the file beneath it."""
    codec = _codec(encoding or encoding_of(path))
    try:
        with _open_bytes(path) as (content, raw), io.TextIOWrapper(content, codec) as text:
            yield text, raw
    except UnicodeError:
        raise _undecodable(path, codec) from None


def opening_of(path: Path, encoding: str | None, characters: int = 500_000) -> str:
    with open_text(path, encoding) as (text, _):
        return text.read(characters)


def read_text(path: Path, most: int, fix: str, encoding: str | None = None) -> str:
    with open_text(path, encoding) as (text, _):
        pieces, length = [], 0
        while piece := text.read(_BLOCK):
            pieces.append(piece)
            if (length := length + len(piece)) > most:
                raise TrainbookError(f"{path} has over {most:,} characters. {fix}")
    return "".join(pieces)


def read_lines(path: Path, watch: Watch = unwatched, encoding: str | None = None) -> Iterator[str]:
    """Each with its line feed. One that is too long is refused before it is read whole."""
    with open_text(path, encoding) as (text, raw):
        size, number = max(path.stat().st_size, 1), 0
        while line := text.readline(LONGEST_ROW + 1):
            number += 1
            if len(line) > LONGEST_ROW:
                raise too_long(f"{path}, line {number}")
            if "\0" in line:
                raise TrainbookError(f"{path}, line {number}: this is not plain text. Export the file again.")
            if number % 1000 == 0:
                watch(raw.tell() / size)
            yield line.removeprefix("\ufeff")  # files that were joined have a byte-order mark each


def too_long(where: str) -> TrainbookError:
    return TrainbookError(
        f"{where}: the row has over {LONGEST_ROW:,} characters. Split it, or look for a quote that is not closed."
    )


def encoding_of(path: Path) -> str:
    return encodings_of([path])[0]


def encodings_of(paths: Sequence[Path]) -> list[str]:
    """What chardet makes of each. Those that are not Unicode are judged together: a short one says little."""
    found, older, samples = [], [], bytearray()
    for path in paths:
        encoding, _ = _detected(sample := _sample_of(path))
        if encoding is None:
            raise TrainbookError(f"{path} is not plain text. Unpack it if it is an archive, or else set encoding.")
        found.append(encoding if encoding.startswith("utf") else None)
        if not found[-1]:
            older.append(path)
            samples += sample[: max(2 * _BLOCK - len(samples), 0)]
    # Read in an older encoding, a UTF-8 file with one damaged byte would have all its accents garbled.
    as_utf8 = samples.decode(errors="replace")
    if sum(each > "\x7f" for each in as_utf8) > 2 * as_utf8.count("\ufffd"):
        raise _undecodable(older[0], "utf-8")
    shared, confidence = _detected(bytes(samples))
    shared = shared or "cp1252"
    if confidence < _LEAST_CONFIDENCE and samples.decode(shared, "replace") != samples.decode("cp1252", "replace"):
        raise TrainbookError(
            f"Cannot tell the encoding of {older[0]}, which may be {shared}. Set encoding to that, to cp1252 for "
            "a Western language, or to another; or save it as UTF-8."
        )
    return [each or shared for each in found]


def note_on(path: Path, encodings: Iterable[str]) -> list[str]:
    """For the reader of a report, where an encoding was a judgement."""
    older = next((each for each in encodings if not each.startswith("utf")), None)
    return [f"Text in {path} is read as {older}. If letters are wrong, set encoding."] if older else []


def _sample_of(path: Path) -> bytes:
    """The first part that is more than ASCII."""
    with _open_bytes(path) as (content, _):
        while (sample := content.read(_BLOCK)) and sample.isascii() and b"\0" not in sample:
            pass
        return sample + content.read(_BLOCK)


def _detected(sample: bytes) -> tuple[str | None, float]:
    if not sample:
        return "utf-8", 1.0
    era = chardet.EncodingEra.MODERN_WEB  # with DOS and mainframe code pages, Western text is misjudged more often
    found = chardet.detect(
        sample, encoding_era=era, max_bytes=len(sample), prefer_superset=True, compat_names=False
    )
    return found["encoding"], found["confidence"]


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise TrainbookError(f"Unknown encoding {encoding!r}. Give one such as utf-8, cp1251 or gbk.") from None
    return "utf-8-sig" if name == "utf-8" else name


def _undecodable(path: Path, codec: str) -> TrainbookError:
    return TrainbookError(
        f"{path}{_first_undecoded_line(path, codec)} is not {codec.removesuffix('-sig').upper()} text. If it is "
        "cut short or mixes encodings, export it again as UTF-8. If it is in another, set encoding to that."
    )


@contextmanager
def _open_bytes(path: Path) -> Iterator[tuple[Any, io.BufferedReader]]:
    try:
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw, raw
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise TrainbookError(f"Cannot read {path}: {cause}. Check the path, or copy it again.") from error


def _first_undecoded_line(path: Path, encoding: str) -> str:
    with _open_bytes(path) as (content, _), io.TextIOWrapper(content, encoding, "replace") as text:
        number = 1
        while piece := text.read(_BLOCK):
            before, found, _ = piece.partition("\ufffd")
            number += before.count("\n")
            if found:
                return f", line {number},"
    return ""

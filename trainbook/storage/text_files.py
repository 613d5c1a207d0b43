"""A file's text, however it was saved: gzipped or not, in UTF-8, UTF-16 or Windows-1252, with any line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from trainbook.errors import TrainbookError, first_line
from trainbook.storage.limits import LONGEST_ROW

WINDOWS = "windows-1252"
# Told now and then what share of the work is done.
Watch = Callable[[float], None]
_BLOCK = 2**20
_UNDECODED = re.compile("[\udc80-\udcff]")
_SAVE_AGAIN = "Save it again with the UTF-8 encoding."


def ending(path: Path) -> str:
    """In lower case, and without a last .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unwatched(share: float) -> None:
    pass


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, io.BufferedReader]]:
    """The text, in which every line ends in a line feed, and the file beneath it."""
    encoding = encoding_of(path)
    try:
        with _open_bytes(path) as (content, raw), io.TextIOWrapper(content, encoding) as text:
            yield text, raw
    except UnicodeError:
        raise TrainbookError(
            f"{path}{_first_undecoded_line(path, encoding)} is not {encoding.removesuffix('-sig').upper()} text "
            f"as the rest is: it is cut short, or mixes encodings. Correct it, or export it again as UTF-8."
        ) from None


def read_text(path: Path, most: int, fix: str) -> str:
    with open_text(path) as (text, _):
        pieces, length = [], 0
        while piece := text.read(_BLOCK):
            pieces.append(piece)
            if (length := length + len(piece)) > most:
                raise TrainbookError(f"{path} has over {most:,} characters. {fix}")
    return "".join(pieces)


def read_lines(path: Path, watch: Watch = unwatched) -> Iterator[str]:
    """Each with its line feed. One that is too long is refused before it is read whole."""
    with open_text(path) as (text, raw):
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
    """By the byte-order mark, or else by the first block that is not ASCII."""
    with _open_bytes(path) as (content, _):
        block = content.read(_BLOCK)
        if block.startswith(codecs.BOM_UTF8):
            return "utf-8-sig"
        if block.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        zeros = [block[start:200:2].count(0) for start in (0, 1)]
        if min(zeros) == 0 and max(zeros) > len(block[:200]) / 4:
            return "utf-16-be" if zeros[0] else "utf-16-le"
        while block.isascii() and block and b"\0" not in block:
            block = content.read(_BLOCK)
        block += content.read(_BLOCK)
    if block[:4096].count(0) > 2:  # a stray one is refused later, by its line
        raise TrainbookError(f"{path} is not plain text. Check its ending, or export it again as UTF-8 text.")
    return _utf8_or_windows(path, block)


def _utf8_or_windows(path: Path, block: bytes) -> str:
    decoded = block.decode(errors="surrogateescape")
    undecoded = len(_UNDECODED.findall(decoded))
    others = len(decoded) - len(decoded.encode("ascii", "ignore")) - undecoded
    # A UTF-8 file with a damaged or cut character is not Windows-1252, which would garble all its accents.
    if undecoded <= others:
        return "utf-8-sig"
    # Any bytes pass for Windows-1252. But a Western word has an accent or two, and another script's is all such.
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", block))) > 0.3 * (undecoded + others):
        raise TrainbookError(
            f"{path}{_first_undecoded_line(path, 'utf-8')} is not UTF-8, UTF-16 or Windows-1252. {_SAVE_AGAIN}"
        )
    return WINDOWS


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

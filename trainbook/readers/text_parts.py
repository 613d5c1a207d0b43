"""One file or Hub split as a stream of lines, in bounded memory. An empty line separates documents."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from pathlib import Path

import datasets
import xxhash

from trainbook.errors import TrainbookError
from trainbook.progress import Progress
from trainbook.readers.python_docs import python_docs
from trainbook.readers.sources import checksum_of
from trainbook.storage.files import checksum
from trainbook.storage.text_files import open_text

# A longer line is read as several, so that a corpus without line breaks fits in memory too.
LONGEST_LINE = 100_000
# Some lines, and the bytes of the source that have been read so far.
Block = tuple[list[str], int]
_ROWS_PER_BLOCK = 100


@dataclass(frozen=True)
class TextFile:
    path: Path

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def checksum(self) -> str:
        return checksum_of(self.path)

    def blocks(self) -> Iterator[Block]:
        with open_text(self.path) as (text, raw):
            unfinished = ""
            while piece := text.read(LONGEST_LINE):
                if "\0" in piece:
                    raise TrainbookError(f"{self.path} is not plain text. Export its text as a UTF-8 .txt file.")
                *lines, unfinished = (unfinished + piece).split("\n")
                if len(unfinished) > LONGEST_LINE:
                    *pieces, unfinished = _in_pieces(unfinished)
                    lines += pieces
                yield lines, raw.tell()
            if unfinished:
                yield [unfinished], raw.tell()


@dataclass(frozen=True)
class TextColumn:
    """A row is a document, unless the table is a text file in disguise, with blank rows between its documents."""

    rows: datasets.Dataset
    column: str
    rows_are_lines: bool = False  # whatever they look like

    @property
    def size(self) -> int:
        return int(self.rows.data.nbytes)

    def checksum(self) -> str:
        return " ".join([self.column, *(checksum(Path(file["filename"])) for file in self.rows.cache_files)])

    def blocks(self) -> Iterator[Block]:
        opening = [text.strip() for text in islice(chain.from_iterable(self._texts()), 1000)]
        is_file = opening.count("") > 0.02 * len(opening) and not any("\n" in text for text in opening)
        as_lines = _as_lines if is_file or self.rows_are_lines else _as_documents
        size, done = self.size, 0
        for texts in self._texts():
            done += len(texts)
            yield as_lines(texts), size * done // len(self.rows)

    def _texts(self) -> Iterator[list[str]]:
        for batch in self.rows.select_columns(self.column).iter(_ROWS_PER_BLOCK):
            yield [text or "" for text in batch[self.column]]


@dataclass(frozen=True)
class PythonDocs:
    size = 1

    def checksum(self) -> str:
        return xxhash.xxh3_128_hexdigest("\n\n".join(python_docs()).encode())

    def blocks(self) -> Iterator[Block]:
        yield _as_documents(python_docs()), self.size


Part = TextFile | TextColumn | PythonDocs


def _as_lines(texts: Iterable[str]) -> list[str]:
    return [line for text in texts for line in text.removesuffix("\n").split("\n")]


def _as_documents(texts: Iterable[str]) -> list[str]:
    lines = []
    for text in texts:
        lines += [piece for line in text.splitlines() if line.strip() for piece in _in_pieces(line)]
        lines.append("")
    return lines


def _in_pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > LONGEST_LINE:
        space = line.rfind(" ", start + LONGEST_LINE // 2, start + LONGEST_LINE)
        end = space if space > 0 else start + LONGEST_LINE
        yield line[start:end]
        start = end
    yield line[start:]


def lines_by_part(parts: Sequence[Part], activity: str) -> Iterator[Iterator[str]]:
    """Each part's lines, under one progress bar for them all."""
    progress = Progress(f"{activity} MB", math.ceil(sum(part.size for part in parts) / 1e6), keep=False)

    def lines_of(part: Part, earlier_bytes: int) -> Iterator[str]:
        for lines, bytes_read in part.blocks():
            yield from lines
            progress.update((earlier_bytes + bytes_read) // 10**6)

    yield from map(lines_of, parts, accumulate((part.size for part in parts), initial=0))
    progress.update(progress.total)

"""One file or column of a corpus as a stream of lines, in bounded memory. An empty line separates documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import datasets

from trainbook.errors import TrainbookError
from trainbook.progress import Progress
from trainbook.storage.text_files import Watch, open_text, unwatched

# A longer line is read as several, so that a corpus without line breaks fits in memory too.
LONGEST_LINE = 100_000
_ROWS_AT_ONCE = 100


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None
    version: str  # changes whenever the text does

    def lines(self, watch: Watch = unwatched) -> Iterator[str]:
        with open_text(self.path, self.encoding) as (text, raw):
            unfinished, size = "", max(self.path.stat().st_size, 1)
            while piece := text.read(LONGEST_LINE):
                if "\0" in piece:
                    raise TrainbookError(f"{self.path} is not plain text. Export its text as a UTF-8 .txt file.")
                *lines, unfinished = (unfinished + piece).split("\n")
                *pieces, unfinished = _in_pieces(unfinished)
                yield from lines + pieces
                watch(raw.tell() / size)
            if unfinished:
                yield unfinished


@dataclass(frozen=True)
class TextColumn:
    """A row is a document, unless the table is a text file in disguise, with blank rows between its documents."""

    rows: datasets.Dataset  # of that column alone
    version: str
    rows_are_lines: bool = False  # whatever they look like

    def lines(self, watch: Watch = unwatched) -> Iterator[str]:
        opening = [text.strip() for text in islice(self._texts(unwatched), 1000)]
        is_file = opening.count("") > 0.02 * len(opening) and not any("\n" in text for text in opening)
        for text in self._texts(watch):
            if is_file or self.rows_are_lines:
                yield from text.removesuffix("\n").split("\n")
            else:
                lines = [*filter(str.strip, text.splitlines()), ""]
                yield from lines if len(text) <= LONGEST_LINE else chain.from_iterable(map(_in_pieces, lines))

    def _texts(self, watch: Watch) -> Iterator[str]:
        for number, batch in enumerate(self.rows.with_format("arrow").iter(_ROWS_AT_ONCE)):
            watch(number * _ROWS_AT_ONCE / len(self.rows))
            yield from batch.column(0).fill_null("").to_pylist()


Part = TextFile | TextColumn
Parts = dict[str, list[Part]]  # by split


def lines_by_part(parts: Sequence[Part], activity: str) -> Iterator[Iterator[str]]:
    """Each part's lines, under one progress bar for them all. Read each to its end before the next."""
    progress = Progress(activity, 100, keep=False, in_percent=True)
    for done, part in enumerate(parts):
        yield part.lines(lambda share: progress.update(int(99 * (done + share) / len(parts))))  # noqa: B023
    progress.update(100)


def _in_pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > LONGEST_LINE:
        space = line.rfind(" ", start + LONGEST_LINE // 2, start + LONGEST_LINE)
        end = space if space > 0 else start + LONGEST_LINE
        yield line[start:end]
        start = end
    yield line[start:]

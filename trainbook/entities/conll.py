"""CoNLL files: a word on each line with its tag, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from trainbook.entities.spans import TAG
from trainbook.errors import TrainbookError
from trainbook.readers.tables import WORKBOOKS, Table
from trainbook.readers.tables.table import Rows, question
from trainbook.storage.text_files import Watch, encoding_of, ending, note_on, read_lines

_NEW_DOCUMENT = re.compile(r"-DOCSTART-|#\s*newdoc\b")
_NOTE = re.compile(r"#\s*[\w.-]+\s*=\s")  # as in "# text = ...", which may end in something like a tag
_CSV_HEADER = re.compile(r"[\w ]+([,;][\w ]+)+")
_LINES_LOOKED_AT = 20_000
_HEADINGS = ("tag", "label", "ner")
_PHRASES = {"B-NP", "I-NP", "B-VP", "B-PP"}


def conll_table(path: Path, encoding: str | None, tag_column: str | None) -> Table | None:
    """A row of `tokens` and `ner_tags` for each sentence, with its `document`. None for any other kind of file."""
    if ending(path) in (*WORKBOOKS, ".parquet"):
        return None
    found_encoding = encoding or encoding_of(path)
    opening = [
        line for line in islice(read_lines(path, encoding=found_encoding), _LINES_LOOKED_AT) if line.strip()
    ]
    grid = [_cells(line) for line in opening if not (line.startswith("#") or _NEW_DOCUMENT.match(line))]
    width = Counter(map(len, grid)).most_common(1)[0][0] if grid else 0
    columns = list(zip(*(cells for cells in grid if len(cells) == width), strict=True))
    tagged = [number for number, column in enumerate(columns) if _holds_tags(column)]
    if width < 2 or not tagged or len(columns[0]) < 0.8 * len(grid) or len(tagged) == width:
        return None
    if _CSV_HEADER.fullmatch(opening[0].strip()) and not any(map(TAG.fullmatch, grid[0])):
        return None  # its rows' texts and tags have spaces in them
    tags_at = _tag_column(path, columns, tagged, tag_column, opening)
    others = [number for number in range(width) if number not in tagged]
    words_at = next((n for n in others if not all(map(str.isdigit, columns[n][1:]))), others[0])
    has_prefixes = any(TAG.fullmatch(tag) and len(tag) > 1 for tag in columns[tags_at])

    def stream(watch: Watch) -> Rows:
        words, tags, first, document, has_begun = list[str](), list[str](), 0, None, False
        for number, line in enumerate(chain(read_lines(path, watch, found_encoding), ["\n"]), start=1):
            cells = _cells(line)
            if not line.strip() or _NEW_DOCUMENT.match(line):
                if words:
                    yield first, {"tokens": words, "ner_tags": tags, "document": document}
                words, tags, document = [], [], f"{path.name} {number}" if line.strip() else document
                continue
            if len(cells) > width and "\t" not in line and not line.startswith("#"):  # a word with a space in it
                extra = len(cells) - width
                cells[words_at : words_at + extra + 1] = [" ".join(cells[words_at : words_at + extra + 1])]
            tag = cells[tags_at] if len(cells) == width else ""
            is_plain_type = tag and not has_prefixes and tag.lower() not in _HEADINGS and line[0] != "#"
            if (TAG.fullmatch(tag) or is_plain_type) and not _NOTE.match(line):
                first, has_begun = first if words else number, True
                words.append(cells[words_at])
                tags.append(tag)
            elif has_begun and not line.startswith("#") and cells != ["O"]:  # a lone O is a space's tag
                raise TrainbookError(
                    f"{path}, line {number}: {line.strip()!r:.60} should have {width} columns, with a tag such as "
                    f"O or B-PLACE in column {tags_at + 1}. Correct the line."
                )

    return Table(str(path), stream, unit="line", notes=note_on(path, [] if encoding else [found_encoding]))


def _cells(line: str) -> list[str]:
    return re.split(r" *\t[ \t]*" if "\t" in line.strip() else " +", line.strip(" \t\n"))


def _holds_tags(column: Sequence[str]) -> bool:
    """Plain types, with no B- or I-, are known by the many O among them."""
    return sum(bool(TAG.fullmatch(cell)) for cell in column) > 0.5 * len(column)


def _tag_column(
    path: Path, columns: list[tuple[str, ...]], tagged: list[int], given: str | None, opening: list[str]
) -> int:
    """CoNLL-2003 tags its phrases in the same way as its entities."""
    if given and given.isdigit() and int(given) - 1 in tagged:
        return int(given) - 1
    used = [n for n in tagged if set(columns[n]) != {"O"}] or tagged[-1:]
    of_entities = [n for n in used if len(_PHRASES & set(columns[n])) < 2] or tagged[-1:]
    if len(of_entities) > 1 or (given and given.isdigit()):
        numbers = " or ".join(str(number + 1) for number in tagged)
        raise question(
            f"The tags of {path} may be in column {numbers}. Set spans_column to one.", map(str.strip, opening)
        )
    return of_entities[0]

"""Files with a word on each line, beside its tag: CoNLL's, and tables that number their sentences."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path

from trainbook.entities.spans import TAG
from trainbook.errors import TrainbookError
from trainbook.readers.tables import WORKBOOKS, Table
from trainbook.readers.tables.table import Row, Rows, is_blank, question
from trainbook.storage.text_files import Watch, encoding_of, ending, note_on, read_lines

COLUMNS = ["tokens", "ner_tags", "document"]
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|#\s*newdoc\b")
_NOTE = re.compile(r"#\s*[\w.-]+\s*=\s")  # as in "# text = ...", which may end in something like a tag
_CSV_HEADER = re.compile(r"[\w #]+([,;][\w #]+)+")
_LINES_LOOKED_AT = 20_000
_PHRASES = {"B-NP", "I-NP", "B-VP", "B-PP"}
_SENTENCES = ("sentence_id", "sentence #", "sentence_idx", "sent_id", "sentence")


def conll_table(path: Path, encoding: str | None, word_column: str | None, tag_column: str | None) -> Table | None:
    """A row of `tokens` and `ner_tags` for each sentence, with its `document`. None for any other kind of file."""
    if ending(path) in (*WORKBOOKS, ".parquet"):
        return None
    found_encoding = encoding or encoding_of(path)
    lines = list(islice(read_lines(path, encoding=found_encoding), _LINES_LOOKED_AT))
    opening = [line.strip() for line in lines if line.strip()]
    grid = [_cells(line) for line in opening if not (line.startswith("#") or _NEW_DOCUMENT.match(line))]
    width = Counter(map(len, grid)).most_common(1)[0][0] if grid else 0
    columns = list(zip(*(cells for cells in grid if len(cells) == width), strict=True))
    tagged = [number for number, column in enumerate(columns) if _holds_tags(column)]
    if not 0 < len(tagged) < width or len(columns[0]) < 0.8 * len(grid):
        return None
    has_header = not any(map(TAG.fullmatch, grid[0]))
    if has_header and (_CSV_HEADER.fullmatch(opening[0]) or (width > 2 and len(opening) == len(lines))):
        return None  # a table, whose rows have spaces in them or number their sentences
    tags_at = _tag_column(path, columns, tagged, tag_column, opening)
    words_at = _word_column(columns, tagged, word_column)
    tags_seen = Counter(columns[tags_at][has_header:])
    prefixed = sum(count for tag, count in tags_seen.items() if TAG.fullmatch(tag) and tag.upper() != "O")
    has_plain_types = 2 * prefixed < tags_seen.total() - tags_seen["O"]

    def is_tag(cell: str, may_be_prose: bool) -> bool:
        return bool(TAG.fullmatch(cell) or (has_plain_types and cell and (cell in tags_seen or not may_be_prose)))

    def stream(watch: Watch) -> Rows:
        words, tags, first, document = list[str](), list[str](), 0, None
        for number, line in enumerate(chain(read_lines(path, watch, found_encoding), ["\n"]), start=1):
            if not line.strip() or _NEW_DOCUMENT.match(line):
                if words:
                    yield first, dict(zip(COLUMNS, (words, tags, document), strict=True))
                words, tags, document = [], [], f"{path.name} {number}" if line.strip() else document
                continue
            cells, may_be_prose = _cells(line), line.startswith("#") or not first
            if (extra := len(cells) - width) > 0 and "\t" not in line and not line.startswith("#"):
                at = tags_at if tags_at == width - 1 and TAG.fullmatch(cells[tags_at]) else words_at
                cells[at : at + extra + 1] = [" ".join(cells[at : at + extra + 1])]  # it has a space in it
            if len(cells) == width and is_tag(cells[tags_at], may_be_prose) and not _NOTE.match(line):
                first = first if words else number
                words.append(cells[words_at])
                tags.append(cells[tags_at])
            elif line[0].isspace() and len(cells) == 1 and TAG.fullmatch(cells[0]):  # the word is a space
                words.append(" ")
                tags.append(cells[0])
            elif not may_be_prose:
                raise TrainbookError(
                    f"{path}, line {number}: {line.strip()!r:.60} should have {width} columns, with a tag such as "
                    f"O or B-PLACE in column {tags_at + 1}. Correct the line."
                )

    return Table(str(path), stream, unit="line", notes=note_on(path, [] if encoding else [found_encoding]))


def sentences_of(table: Table) -> Table:
    """A table with a row for each word and a column of sentences, as one with a row for each sentence."""
    sentence, word, tag = (
        next(filter(None, map(table.find, names)), None)
        for names in (
            _SENTENCES,
            ("word", "words", "token", "tokens", "text"),
            ("tag", "ner", "label", "labels", "tags"),
        )
    )
    if not (sentence and word and tag and _holds_tags([str(row.get(tag)) for row in table.opening])):
        return table

    def stream(watch: Watch) -> Rows:
        first: int | str = 0
        current: Row = {}
        latest = None
        for place, row in table.stream(watch):
            if is_blank(row.get(tag)):
                continue
            if not current or (not is_blank(row.get(sentence)) and row[sentence] != latest):  # a blank continues
                yield from [(first, current)] if current else []
                first, latest, current = place, row.get(sentence), row | {"tokens": [], "ner_tags": []}
            current["tokens"].append(row.get(word) or "")
            current["ner_tags"].append(row[tag])
        yield first, current

    return replace(table, stream=stream)


def _cells(line: str) -> list[str]:
    return re.split(r" *\t[ \t]*" if "\t" in line.strip() else " +", line.strip(" \t\n"))


def _holds_tags(column: Sequence[str]) -> bool:
    """Plain types, with no B- or I-, are known by the many O among them."""
    tags = [cell for cell in column if TAG.fullmatch(cell) and not TAG.fullmatch(cell.partition(" ")[2])]
    return len(tags) > 0.5 * len(column) or column.count("O") > 0.3 * len(column)


def _word_column(columns: list[tuple[str, ...]], tagged: list[int], given: str | None) -> int:
    """The first that is no count, and no sentence's name."""
    others = [number for number in range(len(columns)) if number not in tagged]
    if given and given.isdigit() and int(given) - 1 in others:
        return int(given) - 1

    def holds_words(column: Sequence[str]) -> bool:
        counts = sum(bool(re.fullmatch(r"[\d.-]+", cell)) for cell in column)
        return max(counts, sum(one == other for one, other in pairwise(column))) < 0.5 * len(column)

    return next((number for number in others if holds_words(columns[number])), others[0])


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
        raise question(f"The tags of {path} may be in column {numbers}. Set spans_column to one.", opening)
    return of_entities[0]

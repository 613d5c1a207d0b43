"""The texts in a cell, and the passages in a file or a folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import Any, NamedTuple

from trainbook.errors import TrainbookError
from trainbook.predicting.tables import open_inputs
from trainbook.readers import SkipRow, as_text
from trainbook.readers.column_names import plain_name
from trainbook.readers.columns import holds_prose
from trainbook.readers.fields import from_cell
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import OPENING_ROWS, Rows, Unreadable, is_blank, value_in
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import Watch, unwatched

QUERIES = ["query", "question", "anchor", "claim"]
# In the order of choice: beside a context, an answer is only a few words of it.
PASSAGES = [
    *("passage", "positive", "positives", "pos", "positive_passages", "positive_ctxs", "positive_text"),
    *("passages.passage_text", "context", "document", "answer"),
]
PASSAGE_IDS = ["corpus_id", "passage_id", "doc_id", "docid", "pid"]
QUERY_IDS = ["query_id", "qid"]
_ANY_IDS = ["_id", "id"]


class Passage(NamedTuple):
    """`name` is its id, if the file has ids, and `place` its row or line."""

    name: str | None
    place: int | str
    title: str
    body: str

    @property
    def text(self) -> str:
        return f"{self.title} {self.body}".strip()


def items_in(value: Any, table: Table) -> list[Any]:
    """A cell's list, or its one value."""
    if isinstance(value, Unreadable):
        raise SkipRow(value.reason)
    if isinstance(value, str) and re.match(r"""\[\s*(["'{]|[-\d., ]*\]$)""", value):
        value = from_cell(value, table.source)
    return value if isinstance(value, list) else [value]


def text_of(item: Any) -> str:
    """An object's is its title and its text."""
    if isinstance(item, dict) and "text" not in item:
        raise ValueError(f"has an object with the keys {', '.join(item)}. Put its passage under the key text.")
    parts = [item.get("title"), item["text"]] if isinstance(item, dict) else [item]
    return " ".join(as_text(part) for part in parts if not is_blank(part))


def texts_in(value: Any, table: Table) -> list[str]:
    return list(filter(None, map(text_of, items_in(value, table))))


def passages_in(
    source: str, options: TableOptions, names: Sequence[str | None] = PASSAGES, ids: Sequence[str] = PASSAGE_IDS
) -> Iterator[Passage]:
    """From a table, a text file, or a folder of .txt files. `names` are the columns that may hold the texts."""
    known, ids = [*filter(None, names), "text", "contents", "body"], [*_ANY_IDS, *ids]
    table = _unwrapped(open_inputs(source, options, [*known, "title", *ids], True, parameter="passages"))
    prose = [name for name in table.columns if holds_prose(table, name)]
    found = sorted(filter(None, map(table.find, known)), key=lambda name: name not in prose)
    is_id_and_text = table.columns == ["column 1", "column 2"] and prose != ["column 1"]  # as in MS MARCO
    if not (column := next(iter(found), "column 2" if is_id_and_text else prose[0] if len(prose) == 1 else None)):
        raise table.ask(f"Cannot tell which column of {source} holds the texts.", "Call it text.")
    title = table.find("title") if plain_name(column) == "text" else None
    identifier = "column 1" if is_id_and_text else next(filter(None, map(table.find, [*ids, "file"])), None)
    for place, row in table.rows("reading passages"):
        try:
            bodies = texts_in(value_in(row, column), table)
        except SkipRow:
            continue
        except ValueError as error:
            raise TrainbookError(f"{table.where(place)}: {column!r} {error}") from None
        name = text_of(row.get(identifier or "")) or None
        passages = (Passage(name, place, text_of(row.get(title or "")), body) for body in bodies or [""])
        yield from (passage for passage in passages if passage.text)


def _unwrapped(table: Table) -> Table:
    """Where lines break in mid-sentence, and empty lines part the paragraphs, a paragraph is a passage."""
    if table.unit != "line" or table.columns != ["text"]:
        return table
    lines = [row["text"] for _, row in islice(table.stream(unwatched), OPENING_ROWS)]
    breaks = [(one, other) for one, other in pairwise(lines) if one and other]
    wrapped = sum(len(str(one)) > 40 and str(other)[0].islower() for one, other in breaks)
    if wrapped <= len(breaks) / 2 or len(breaks) >= len(list(filter(None, lines))) - 1:
        return table

    def stream(watch: Watch) -> Rows:
        for _, group in groupby(table.stream(watch), key=lambda line: bool(line[1]["text"])):
            places, rows = zip(*group, strict=True)
            yield places[0], {"text": " ".join(row["text"] for row in rows)}

    return replace(table, stream=stream)

"""From `data` to flat records, one for each question, as they were written."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers.column_names import plain_name
from trainbook.readers.sources import open_source
from trainbook.readers.tables import Table
from trainbook.storage.structures import parse_json

# Where a question stands, for messages, and its fields.
Record = tuple[str, dict[str, Any]]
_FIELDS = (
    "id",
    "title",
    "question",
    "context",
    "answers",
    "answer",
    "answer_start",
    "is_impossible",
    "paragraphs",
    "qas",
)
_SPELLINGS = {plain_name(name): name for name in _FIELDS} | {"passage": "context", "answertext": "answer"}


def records_by_split(data: str, config: str | None = None) -> dict[str, Iterator[Record]]:
    """A lone file is the `train` split."""
    tables = open_source(data, config).tables()
    return {split: chain.from_iterable(map(_records, shards)) for split, shards in tables.items()}


def _records(table: Table) -> Iterator[Record]:
    for note in table.notes:
        say(note)
    for place, row in table.rows():
        record = respelt(row)
        if "paragraphs" in record:
            yield from questions_of_article(f"{table.source}, article {place}", record)
            continue
        if table.is_untyped and "answers" in record:
            record["answers"] = _from_cell(record["answers"], table.where(place))
        yield table.where(place), record


def questions_of_article(where: str, article: dict[str, Any]) -> Iterator[Record]:
    for p, paragraph in enumerate(_objects(article, "paragraphs", where), start=1):
        shared = {"title": article.get("title"), "context": paragraph.get("context")}
        for q, question in enumerate(_objects(paragraph, "qas", f"{where}, paragraph {p}"), start=1):
            yield f"{where}, paragraph {p}, question {q}", question | shared


def _objects(parent: dict[str, Any], key: str, where: str) -> list[dict[str, Any]]:
    children = parent.get(key)
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise TrainbookError(
            f"{where}: {key!r} should be a list of objects. SQuAD's layout nests data, paragraphs and qas; "
            "for flat questions, write one a line in a .jsonl file."
        )
    return list(map(respelt, children))


def respelt(row: dict[str, Any]) -> dict[str, Any]:
    """A field that has its exact name wins over one that is spelt like it."""
    return {_field(name): value for name, value in row.items()} | {
        name: row[name] for name in _FIELDS if name in row
    }


@lru_cache(maxsize=1000)
def _field(name: str) -> str:
    return _SPELLINGS.get(plain_name(name), name)


def _from_cell(cell: str, where: str) -> Any:
    """JSON, or else one answer. What only looks like a list is left for `given_answers` to refuse."""
    if not cell.lstrip().startswith(("{", "[")):
        return [cell]
    with suppress(ValueError):
        return parse_json(cell, where)
    return cell

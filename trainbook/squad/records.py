"""A question's record in any of the usual forms: nested or flat, and however its fields are spelt."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from trainbook.readers.column_names import plain_name
from trainbook.readers.tables.table import Row
from trainbook.storage.structures import parse_json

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


def questions_in(record: Row) -> Iterator[tuple[str, Row]]:
    """Those of an article in SQuAD's nested layout, each after its place there. A flat record is one question."""
    article = respelt(record)
    if "paragraphs" not in article:
        yield "", record
        return
    for p, paragraph in enumerate(_objects(article.get("paragraphs"), "'paragraphs'"), start=1):
        shared = {"title": article.get("title"), "context": paragraph.get("context")}
        for q, question in enumerate(_objects(paragraph.get("qas"), f"'qas' of paragraph {p}"), start=1):
            yield f"paragraph {p}, question {q}", question | shared


def _objects(children: Any, name: str) -> list[Row]:
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise ValueError(
            f"{name} should be a list of objects. SQuAD's layout nests data, paragraphs and qas; "
            "for flat questions, write one a line in a .jsonl file."
        )
    return list(map(respelt, children))


def respelt(row: Row) -> Row:
    """A field that has its exact name wins over one that is spelt like it."""
    return {_field(name): value for name, value in row.items()} | {
        name: row[name] for name in _FIELDS if name in row
    }


@lru_cache(maxsize=1000)
def _field(name: str) -> str:
    return _SPELLINGS.get(plain_name(name), name)


def answers_in_cell(cell: str, where: str) -> Any:
    """JSON, or else one answer. What only looks like a list is left for `given_answers` to refuse."""
    if not cell.lstrip().startswith(("{", "[")):
        return [cell]
    with suppress(ValueError):
        return parse_json(cell, where)
    return cell

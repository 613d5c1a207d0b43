"""A question's record in any of the usual forms: nested or flat, however its fields and answers are written."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from trainbook.errors import TrainbookError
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
_FORM = 'Write "answers": {"text": ["..."], "answer_start": [0]}, with both lists empty if there is no answer.'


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


def given_answers(where: str, record: Row) -> list[tuple[str, int | None]]:
    """Each answer's text, and its start if one is given. Leaving the field out does not mean "no answer"."""
    if str(record.get("is_impossible")).lower() == "true":
        return []
    answers = record.get("answers")
    if answers is None and record.get("answer") is not None:
        answers = [{"text": record["answer"], "answer_start": record.get("answer_start")}]
    if isinstance(answers, dict) and "text" in answers:
        texts = _as_list(answers["text"])
        starts = [None] * len(texts) if answers.get("answer_start") is None else _as_list(answers["answer_start"])
        if len(starts) != len(texts):
            raise TrainbookError(f"{where}: {len(texts)} answer texts, but {len(starts)} starts. {_FORM}")
        answers = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
    if not isinstance(answers, list):
        raise TrainbookError(f"{where}: its answers are missing, or not in a known form. {_FORM}")
    pairs = [
        (each.get("text"), each.get("answer_start")) if isinstance(each, dict) else (each, None)
        for each in answers
    ]
    if not all(type(text) in (str, int, float) for text, _ in pairs):
        raise TrainbookError(f"{where}: an answer has no text. {_FORM}")
    return [(str(text), _as_start(start)) for text, start in pairs if str(text).strip()]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_start(value: Any) -> int | None:
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None

"""Questions on passages: check them, repair their offsets, and keep an article's questions in one split."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import datasets
import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of, reading_again
from trainbook.readers import Field, Layout, read_rows
from trainbook.readers.checked_rows import CheckedRows, Example, Report
from trainbook.readers.layout import Columns, hash_of
from trainbook.readers.tables.table import Row, Table
from trainbook.squad.records import answers_in_cell, given_answers, questions_in, respelt

FEWEST_ARTICLES = 10  # with fewer, whole articles are too large a share to hold out
_FIELDS = [
    Field("id", role="extra"),
    Field("question"),
    Field("passage", keeps_together=True),
    Field("answers", holds=[str], role="target"),
    Field("answer_start", holds=int, role="target"),
    Field("answer_end", holds=int, role="target"),
]
_NOTES = {
    "duplicates": "Questions that repeat an earlier one, id and all, and are left out",
    "skipped": "Questions left out, because no answer of theirs is in the passage or they have no text",
    "answers_moved": "Answers moved to the nearest occurrence of their text",
    "answers_skipped": "Answers left out, because their text is not in the passage",
}


@dataclass(frozen=True)
class Questions:
    """`splits` has train, validation and test, each with `id`, `question`, `passage` and the `answers`' texts.

    `answer_start` and `answer_end` bound the first answer's characters, and are -1 where there is none.
    `rows` adds up to the questions read. `repairs` counts the answers that were moved and skipped. Any `overlap`
    is held-out questions that the model trains on too, which are in no split. Those of the data's own test split
    are `test_copies`.
    """

    splits: datasets.DatasetDict
    rows: dict[str, int]
    repairs: dict[str, int]
    unused_training_rows: int
    fingerprint: str
    test_copies: datasets.Dataset
    history: History


def read_questions(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
) -> Questions:
    """Read a Hub id, a file or a folder of split files. Splits that it lacks are cut from `train`.

    If `model` comes from a run, no question that it has trained on is held out.
    """
    read = read_rows(
        data,
        QuestionLayout(),
        seed=seed,
        model=model,
        config=config,
        max_train_examples=max_train_examples,
        max_eval_examples=max_eval_examples,
    )
    rows = read.rows | {name: read.report.get(name, 0) for name in ("skipped", "duplicates")}
    repairs = {name: read.report.get(name, 0) for name in ("answers_moved", "answers_skipped")}
    return Questions(
        read.splits, rows, repairs, read.unused_training_rows, read.fingerprint, read.test_copies, read.history
    )


class QuestionLayout(Layout):
    """Each record is read by its own keys, and not by columns, since one file may mix the forms of an answer."""

    def __init__(self) -> None:
        super().__init__(_FIELDS, unnest=questions_in)

    def history(self, model: str | None) -> History:
        return history_of(model, "questions", reading_again(read_questions)).learning_only_in_steps()

    def header_names(self) -> list[str]:
        return []

    def unnested(self, table: Table) -> Table:
        is_nested = "paragraphs" in respelt(dict.fromkeys(table.columns))
        return super().unnested(replace(table, unit="article") if is_nested else table)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        return {}

    def examples(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        first_seen: dict[str, tuple[str, int]] = {}
        records = (
            (table, place, respelt(row)) for table in tables for place, row in table.rows(f"reading {split}")
        )
        for number, (table, place, record) in enumerate(records, start=1):
            where = table.where(place)
            if table.is_untyped and "answers" in record:
                record["answers"] = answers_in_cell(record["answers"], where)
            name = f"question-{number}" if record.get("id") in (None, "") else str(record["id"])
            question, passage = (_text(where, record, field) for field in ("question", "context"))
            given = given_answers(where, record)
            content = hash((question, passage, tuple(given)))
            if name in first_seen:
                if first_seen[name][1] != content:
                    raise TrainbookError(
                        f"The id {name!r} is on two different questions: {first_seen[name][0]} and {where}. "
                        "Give each its own."
                    )
                _note(report, "duplicates", name)
                continue
            first_seen[name] = where, content
            spans = list(_spans(passage, given, name, report))
            if (given and not spans) or not question.strip() or not passage.strip():
                _note(report, "skipped", name)
                continue
            start, end = spans[0] if spans else (-1, -1)
            row = {
                "id": name, "question": question.strip(), "passage": passage,
                "answers": [passage[slice(*span)] for span in spans], "answer_start": start, "answer_end": end,
                "article": str(record.get("title") or ""),
            }  # fmt: skip
            yield table, place, row, record

    def marks(self, row: Row) -> dict[str, Any]:
        article = hash_of(ascii(row["article"])) if row["article"] else 0
        return super().marks(row) | {"label": "answerable" if row["answers"] else "", "article": article}

    def check_all(self, data: str, rows: CheckedRows) -> None:
        if not (rows.index["split"] == "train").any():
            problem = f"{data} has no usable training question. Each answer must be a part of its passage."
            raise TrainbookError("\n".join([problem, *rows.report.lines]))

    def groups(self, index: pd.DataFrame) -> pd.Series:
        """Articles if there are enough, and passages if not."""
        passages = index["group"]
        articles = index["article"].groupby(passages).transform("first")  # a passage may have two titles
        return passages if articles.nunique() < FEWEST_ARTICLES else articles.where(articles != 0, passages)

    def check_splits(self, rows: CheckedRows, splits: Mapping[str, pd.DataFrame]) -> None:
        if seen := splits["test"]["group"].isin(splits["train"]["group"]).sum():
            rows.report.tell(
                f"New test questions on a passage that is also in train, which may flatter the score: {seen:,}."
            )

    def describe(self, rows: CheckedRows) -> str:
        return f"questions on {rows.index['group'].nunique():,} passages"


def locate(passage: str, text: str, start: int | None) -> tuple[int, int] | None:
    """The characters of the occurrence nearest to `start`, without any white space around them.

    Where the text is not there as given, the kind of white space and the spelling of accents may differ.
    """
    text, expected = text.strip(), (start or 0) + len(text) - len(text.lstrip())
    if start is not None and start >= 0 and passage.startswith(text, expected):
        return expected, expected + len(text)
    forms = (unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    # Whole words first, so that "one" does not move into "stone".
    for pattern in (rf"(?<!\w)(?=({re.escape(text)}|{loose})(?!\w))", f"(?=({re.escape(text)}|{loose}))"):
        if spans := [match.span(1) for match in re.finditer(pattern, passage)]:
            return min(spans, key=lambda span: abs(span[0] - expected))
    return None


def _spans(
    passage: str, given: list[tuple[str, int | None]], name: str, report: Report
) -> Iterator[tuple[int, int]]:
    for text, start in given:
        if (span := locate(passage, text, start)) is None:
            _note(report, "answers_skipped", name)
            continue
        if start is not None and span[0] != start + len(text) - len(text.lstrip()):
            _note(report, "answers_moved", name)
        yield span


def _note(report: Report, note: str, question_id: str) -> None:
    report.count(note, _NOTES[note], question_id, is_left_out=note in ("duplicates", "skipped"))


def _text(where: str, record: Row, field: str) -> str:
    value = record.get(field)
    if not isinstance(value, str):
        raise TrainbookError(
            f"{where}: {field!r} should be text. Each question needs question, context and answers; "
            f"this one has {', '.join(name for name, value in record.items() if value is not None)}."
        )
    # Half of an emoji, from a text cut short, cannot be tokenized. One character replaces one, so no offset moves.
    return value.encode(errors="replace").decode()

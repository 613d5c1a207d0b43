"""Questions on passages: check them, repair their offsets, and keep an article's questions in one split."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import datasets
import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of, reading_again
from trainbook.readers import Field, Layout, SkipRow, read_rows
from trainbook.readers.checked_rows import CheckedRows, Example, Report
from trainbook.readers.layout import Columns, hash_of
from trainbook.readers.tables.table import Row, Table, Unreadable
from trainbook.settings.reading import RowOptions
from trainbook.squad.answers import PLACEHOLDER, Span, given_answers, locate
from trainbook.squad.records import Records, as_written, usual_columns

FEWEST_ARTICLES = 10  # with fewer, whole articles are too large a share to hold out
# Each question is read with all of its passage, so a small file with a book in it can stand for gigabytes.
LONG_PASSAGE, MOST_REREAD = 200_000, 50_000_000  # bytes
_FIELDS = [
    Field("id", role="extra"),
    Field("question"),
    Field("passage", keeps_together=True),
    Field("answers", holds=[str], role="target"),
    Field("answer_start", holds=int, role="target"),
    Field("answer_end", holds=int, role="target"),
]
_USUAL_COLUMNS = {"question": "question", "context": "context"}
_TEXTS = Layout([Field(name, convert=as_written) for name in _USUAL_COLUMNS])
_NOTES = {
    "duplicates": "Questions that repeat an earlier one, id and all, and are left out",
    "skipped": "Questions left out, because no answer of theirs is in the passage",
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
    question_column: str | None = None,
    context_column: str | None = None,
    answer_column: str | None = None,
    **options: Unpack[RowOptions],
) -> Questions:
    """Read a Hub id, a file or a folder of split files. Splits that it lacks are cut from `train`.

    If `model` comes from a run, no question that it has trained on is held out.
    """
    named = {"question": question_column, "context": context_column, "answer": answer_column}
    read = read_rows(
        data,
        QuestionLayout(Records(named, {})),
        seed=seed,
        model=model,
        config=config,
        max_train_examples=max_train_examples,
        max_eval_examples=max_eval_examples,
        **options,
    )
    duplicates = read.report.get("duplicates", 0)
    rows = read.rows | {"skipped": read.rows["skipped"] - duplicates, "duplicates": duplicates}
    repairs = {name: read.report.get(name, 0) for name in ("answers_moved", "answers_skipped")}
    return Questions(
        read.splits, rows, repairs, read.unused_training_rows, read.fingerprint, read.test_copies, read.history
    )


class QuestionLayout(Layout):
    """`records` finds the columns. What is stored of each question has other fields, such as its answer's end."""

    def __init__(self, records: Records) -> None:
        super().__init__(_FIELDS)
        self.records = records

    def history(self, model: str | None) -> History:
        return history_of(model, "questions", reading_again(read_questions)).learning_only_in_steps()

    def header_names(self) -> list[str]:
        return self.records.header_names()

    def unnested(self, table: Table) -> Table:
        return self.records.unnested(table)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if not table.opening:
            raise TrainbookError(f"{table.source} has no usable training question. Give its paragraphs some qas.")
        found = self.records.choose_columns(table, trained_on)
        return {"question": found["question"], "passage": found["context"], "answers": found["answer"]}

    def examples(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        first_seen: dict[str, tuple[str, int]] = {}
        reread = Counter[int]()
        records = self._records(split, tables, columns, report)
        for number, (table, place, as_read, record) in enumerate(records, start=1):
            where, name = table.where(place), _name(record, "id") or f"question-{number}"
            try:
                question, passage = _TEXTS.checked_values(record, _USUAL_COLUMNS, table, place).values()
                given = given_answers(record, passage)
                _check_cost(passage, reread)
            except SkipRow as reason:
                report.skip(str(reason), where)
                if str(reason) == PLACEHOLDER:
                    report.tell('To mark those as unanswerable, leave the answer empty: "" in JSON.')
                continue
            except ValueError as error:
                raise TrainbookError(f"{where}: {error}") from None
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
            if given and not spans:
                _note(report, "skipped", name if _name(record, "id") else where)
                continue
            start, end = spans[0] if spans else (-1, -1)
            row = {
                "id": name, "question": question.strip(), "passage": passage,
                "answers": [passage[slice(*span)] for span in spans], "answer_start": start, "answer_end": end,
                "article": _name(record, "title") if record.get("title") else "",
            }  # fmt: skip
            yield table, place, row, as_read

    def marks(self, row: Row) -> dict[str, Any]:
        article = hash_of(ascii(row["article"])) if row["article"] else 0
        return super().marks(row) | {"label": "answerable" if row["answers"] else "", "article": article}

    def check_all(self, data: str, rows: CheckedRows) -> None:
        """Copies were counted by their ids. A held-out split with no answer at all keeps its answers secret."""
        is_answered = (rows.index["label"] != "").groupby(rows.index["split"]).transform("any")
        if (is_secret := ~is_answered & (rows.index["split"] != "train")).any():
            rows.skip("no answers in their split", is_secret)

    def groups(self, index: pd.DataFrame) -> pd.Series:
        """Articles if there are enough, and passages if not."""
        passages = index["group"]
        articles = index["article"].groupby(passages).transform("first")  # a passage may have two titles
        return passages if articles.nunique() < FEWEST_ARTICLES else articles.where(articles != 0, passages)

    def check_splits(self, rows: CheckedRows, splits: Mapping[str, pd.DataFrame]) -> None:
        if not rows.index["label"][rows.index["split"] == "train"].any():
            problem = f"No training question of {rows.first.source} has an answer in {rows.columns['answers']!r}."
            raise rows.first.ask(problem, "Give some of them answers, or set answer_column to another.")
        if seen := splits["test"]["group"].isin(splits["train"]["group"]).sum():
            rows.report.tell(
                f"New test questions on a passage that is also in train, which may flatter the score: {seen:,}."
            )

    def describe(self, rows: CheckedRows) -> str:
        return f"questions on {rows.index['group'].nunique():,} passages"

    def _records(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        """Each as it was read, and under the usual names. A table may spell its columns in its own way."""
        records = Records(self.records.named, {"answer": columns["answers"]})
        for table in filter(lambda table: table.opening, tables):
            if split != "train" and not (table.find(columns["answers"]) or usual_columns(table)["answer"]):
                # A held-out file may keep its answers secret.
                report.skip("no column of answers", table.source, sum(1 for _ in table.rows()))
                continue
            own = records.choose_columns(table, [columns["question"], columns["passage"]])
            for place, row in table.rows(f"reading {split}"):
                yield table, place, row, records.under_usual_names(row, own)


def _spans(passage: str, given: list[tuple[str, int | None]], name: str, report: Report) -> Iterator[Span]:
    for text, start in given:
        if (span := locate(passage, text, start)) is None:
            _note(report, "answers_skipped", name)
            continue
        if start is not None and span[0] != start + len(text) - len(text.lstrip()):
            _note(report, "answers_moved", name)
        yield span


def _note(report: Report, note: str, question_id: str) -> None:
    report.count(note, _NOTES[note], question_id, is_left_out=note in ("duplicates", "skipped"))


def _name(record: Row, field: str) -> str:
    value = record.get(field)
    return "" if value is None or value != value or isinstance(value, Unreadable) else str(value)


def _check_cost(passage: str, reread: Counter[int]) -> None:
    if (size := len(passage.encode())) > LONG_PASSAGE:
        reread[hash(passage)] += size
        if reread[hash(passage)] > MOST_REREAD:
            raise ValueError(
                f"a passage of {len(passage):,} characters may have {MOST_REREAD // size} questions at most, "
                "since each is read with all of it. Cut it into sections, and give each question its own section."
            )

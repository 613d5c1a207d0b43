"""A question's record in any of the usual forms: nested or flat, and whatever its columns are called."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from trainbook.readers import Field, Layout
from trainbook.readers.column_names import plain_name
from trainbook.readers.fields import single
from trainbook.readers.layout import Columns
from trainbook.readers.tables.table import Row, Table, value_in
from trainbook.storage.limits import LONGEST_ROW

_FIELDS = (
    "id", "title", "paragraphs", "context", "qas",
    "question", "answers", "answer", "answer_start", "is_impossible",
)  # fmt: skip
_SPELLINGS = {plain_name(name): name for name in _FIELDS} | {
    "passage": "context",
    "answertext": "answer",
    "answerstext": "answer",
    "answersanswerstart": "answer_start",
}
Named = Mapping[str, str | None]  # a column, if one is known, for each of question, context and answer


class Records(Layout):
    """The questions of a table, with the columns that the user has `named`. Predicting leaves out the answer."""

    def __init__(self, named: Named, first_choices: Named) -> None:
        fields = [
            Field(name, column=column, convert=as_written, role="target" if name == "answer" else "input")
            for name, column in named.items()
        ]
        super().__init__(fields, unnest=_questions_in)
        self.named, self.first_choices = named, first_choices

    def header_names(self) -> list[str]:
        return [*super().header_names(), *filter(None, self.first_choices.values())]

    def unnested(self, table: Table) -> Table:
        is_nested = "paragraphs" in respelt(dict.fromkeys(table.columns))
        return super().unnested(replace(table, unit="article") if is_nested else table)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        usual = usual_columns(table)
        layout = Layout([replace(each, usual_names=[usual.get(each.name) or each.name]) for each in self.fields])
        layout.first_choices = self.first_choices
        return layout.choose_columns(table, trained_on)

    def under_usual_names(self, row: Row, columns: Columns) -> Row:
        """Each record is read by its own keys too, since one file may mix the forms of an answer."""
        record = respelt(row)
        for name, column in columns.items():
            is_usual = not self.named[name] and _field(column) in _FIELDS
            if not is_usual or (name != "answer" and column in row):
                record[name] = value_in(row, column)
            if not is_usual and name == "answer":
                start = value_in(row, f"{column.rpartition('.')[0]}.answer_start")
                record |= {"answers": None} | ({} if start is None else {"answer_start": start})
        return record


def usual_columns(table: Table) -> Named:
    found = respelt({column: column for column in table.columns})
    return found | {"answer": found.get("answers") or found.get("answer")}


def as_written(value: Any) -> str:
    """An answer's offsets count the passage's own characters, so nothing is stripped or composed."""
    # Half of an emoji, from a text cut short, cannot be tokenized. One character replaces one, so no offset moves.
    encoded = str(single(value)).encode(errors="replace")
    if len(encoded) > LONGEST_ROW:
        raise ValueError(f"holds over {LONGEST_ROW / 1e6:g} MB of text. Cut it into sections.")
    return encoded.decode()


def respelt(row: Row) -> Row:
    """A field that has its exact name wins over one that is spelt like it."""
    return {_field(name): value for name, value in row.items()} | {
        name: row[name] for name in _FIELDS if name in row
    }


def _questions_in(record: Row) -> Iterator[tuple[str, Row]]:
    """Those of an article or a paragraph in SQuAD's layout, after their places. A flat record is one question."""
    outer = respelt(record)
    if "paragraphs" in outer:
        paragraphs = _objects(outer["paragraphs"], "'paragraphs'")
        places = [f"paragraph {number}" for number in range(1, len(paragraphs) + 1)]
    elif "qas" in outer and "question" not in outer:
        paragraphs, places = [outer], [""]
    else:
        yield "", record
        return
    for place, paragraph in zip(places, paragraphs, strict=True):
        shared = {"title": outer.get("title")} | {name: paragraph[name] for name in {"context"} & paragraph.keys()}
        # Any other field, such as a document's id, may be wanted as a column.
        others = {
            name: value for name, value in (outer | paragraph).items()
            if name not in _FIELDS and not isinstance(value, list)
        }  # fmt: skip
        for number, question in enumerate(_objects(paragraph.get("qas"), f"'qas' of {place or 'the row'}"), 1):
            inherited = {name: value for name, value in others.items() if name not in question}
            yield f"{place}, question {number}".removeprefix(", "), question | shared | inherited


def _objects(children: Any, name: str) -> list[Row]:
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise ValueError(
            f"{name} should be a list of objects. SQuAD's layout nests data, paragraphs and qas; "
            "for flat questions, write one a line in a .jsonl file."
        )
    return list(map(respelt, children))


@lru_cache(maxsize=1000)
def _field(name: str) -> str:
    return _SPELLINGS.get(plain_name(name), name)

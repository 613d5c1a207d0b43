"""Rows of a query and its passages, and which of a table's columns hold them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from trainbook.history import History, history_of
from trainbook.labels import class_of
from trainbook.readers import Field, Layout, SkipRow, as_number
from trainbook.readers.checked_rows import CheckedRows, Report
from trainbook.readers.column_names import plain_name, word_count
from trainbook.readers.columns import column_for, given_column
from trainbook.readers.layout import Columns, hash_of
from trainbook.readers.sources import Source, checksum_of
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import Row, is_blank, value_in
from trainbook.retrieval.beir import JUDGEMENTS, Beir
from trainbook.retrieval.passages import PASSAGES, QUERIES, items_in, text_of, texts_in
from trainbook.settings.reading import TableOptions

_NEGATIVES = re.compile(r"(hard)?neg(ative)?s?(passages?|ctxs?|texts?|doc(ument)?s?|answers?)?\d*")
_RELEVANCE = ["relevant", "is_relevant", "rel", "is_selected", "passages.is_selected", "is_correct", "is_match"]
_MAYBE_RELEVANCE = ["label", "labels", "score", "grade"]  # which may also be a category, votes or a school year
_YES_OR_NO = {
    **dict.fromkeys(["1", "true", "yes", "y", "relevant", "positive", "pos", "correct", "match"], 1.0),
    **dict.fromkeys(["0", "-1", "false", "no", "n", "irrelevant", "not relevant", "negative", "neg"], 0.0),
    **dict.fromkeys(["incorrect", "wrong", "no match"], 0.0),
}
_GRADES = {"0", "1", "2", "3", "4"}
_NO_COLUMN = "none"


def query_key(text: str) -> str:
    """What all the spellings of one query have in common."""
    return " ".join(text.lower().split()).rstrip("?.!\uff1f\u3002 ")


class PairLayout(Layout):
    """A row has a `query`, a list in `passage` with the `relevance` of each, and any `negatives`."""

    noun = "query"

    def __init__(
        self,
        query_column: str | None = None,
        passage_column: str | None = None,
        relevance_column: str | None = None,
    ) -> None:
        super().__init__([
            Field("query", QUERIES, column=query_column),
            Field("passage", PASSAGES, column=passage_column, holds=[str], role="target"),
            Field("relevance", _RELEVANCE, column=relevance_column, holds=[float], role="extra", required=False),
            Field("negatives", holds=[str], role="extra", required=False),
        ])  # fmt: skip

    def history(self, model: str | None) -> History:
        return history_of(model, "queries")

    def source(self, data: str, options: TableOptions, names: Sequence[str]) -> Source:
        if not (beir := Beir.at(data, options)):
            return super().source(data, options, names)
        files = [beir.corpus, beir.queries, *beir.qrels.values()]
        return Source([options, list(beir.qrels), list(map(checksum_of, files))], beir.tables)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if table.columns == JUDGEMENTS:
            return dict(zip(JUDGEMENTS, JUDGEMENTS, strict=True))
        query, passage, relevance, _ = self.fields
        columns = {"query": self._text_column(query, table), "passage": self._text_column(passage, table)}
        if columns["query"] == columns["passage"]:
            raise table.ask(f"The query and the passage need a column each in {table.source}.", "Set both.")
        if not passage.column and 0 < _most_words(table, columns["passage"]) <= 1:
            problem = f"{columns['passage']!r} of {table.source} holds single words or ids, and no passages."
            raise table.ask(problem, "Set passage_column to the column of the passages' texts.")
        if graded := self._relevance_column(relevance, table, columns["query"]):
            columns["relevance"] = graded
        negatives = [name for name in table.columns if _NEGATIVES.fullmatch(plain_name(name))]
        return columns | {"negatives" + " " * number: name for number, name in enumerate(negatives)}

    def columns_in(self, table: Table, split: str, columns: Columns, report: Report) -> Columns:
        """Each file has its own. A test file may well add grades and wrong passages, which train lacks."""
        if any(map(table.find, [columns["passage"], *PASSAGES])):
            return self.choose_columns(table, [])
        return super().columns_in(table, split, {"relevance": "", "negatives": ""} | columns, report)

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        if len(queries := texts_in(value_in(record, columns["query"]), table)) > 1:
            raise ValueError(f"{columns['query']!r} holds a list. Give one query in each row.")
        passages = list(map(text_of, items_in(value_in(record, columns["passage"]), table)))
        if not queries or not any(passages):
            raise SkipRow("no passage" if queries else "no query")
        grades = items_in(value_in(record, columns["relevance"]), table) if "relevance" in columns else [1]
        if len(grades) not in (1, len(passages)):
            raise ValueError(f"{columns['relevance']!r} must have one grade, or one for each passage.")
        if any(map(is_blank, grades)):
            raise SkipRow("no relevance")
        graded = zip(passages, grades * (len(passages) // len(grades)), strict=True)
        texts, relevance = zip(*((text, _as_grade(grade)) for text, grade in graded if text), strict=True)
        wrong = [value_in(record, column) for name, column in columns.items() if "negatives" in name]
        negatives = [text for value in wrong for text in texts_in(value, table)]
        return {"query": queries[0], "passage": list(texts), "relevance": list(relevance), "negatives": negatives}

    def marks(self, row: Row) -> dict[str, Any]:
        return super().marks(row) | {"hash": hash_of(query_key(row["query"]))}

    def check_all(self, data: str, rows: CheckedRows) -> None:
        """A query may well have several rows, so its repeats are not reported."""

    def describe(self, rows: CheckedRows) -> str:
        return ", ".join(f"{name.strip()} from {column!r}" for name, column in rows.columns.items())

    def _text_column(self, field: Field, table: Table) -> str:
        """The first with a usual name, unless that holds a word or two, as a category does, and another more."""
        earlier = table.find(self.first_choices.get(field.name) or "")
        found = list(filter(None, map(table.find, field.usual_names)))
        found.sort(key=lambda column: _most_words(table, column) <= 3)
        return (None if field.column else earlier or next(iter(found), None)) or column_for(field, table, None)

    def _relevance_column(self, field: Field, table: Table, query: str) -> str | None:
        earlier = self.first_choices.get(field.name) or ""
        if (field.column or earlier).lower() == _NO_COLUMN:
            return None
        if field.column:
            return given_column(table, field.column, "relevance_column")
        if found := next(filter(None, map(table.find, filter(None, [earlier, field.name, *_RELEVANCE]))), None):
            return found
        for column in filter(None, map(table.find, _MAYBE_RELEVANCE)):
            of_query = defaultdict[str, set[str]](set)
            for row in table.opening:
                cells = items_in(value_in(row, column), table)
                of_query[str(value_in(row, query))] |= {
                    class_of(str(each)) for each in cells if not is_blank(each)
                }
            values, varies = set[str]().union(*of_query.values()), any(len(own) > 1 for own in of_query.values())
            if values and (values <= _YES_OR_NO.keys() or (values <= _GRADES and varies)):
                return column
            if varies or any(re.fullmatch(r"[-\d.e]+", value) for value in values):
                raise table.ask(
                    f"Cannot tell whether {column!r} of {table.source} says how relevant each passage is.",
                    f"If it does, and is 0 for a wrong passage, set relevance_column to {column}. "
                    f"If every passage answers its query, set it to {_NO_COLUMN}.",
                )
        return None


def _as_grade(value: Any) -> float:
    return _YES_OR_NO[word] if (word := class_of(str(value))) in _YES_OR_NO else as_number(value)


def _most_words(table: Table, column: str) -> float:
    values = (value_in(row, column) for row in table.opening)
    return max((word_count(str(value)[:200]) for value in values if not is_blank(value)), default=0)

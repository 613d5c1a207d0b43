"""Rows of a query and its passages, from a table of pairs or from BEIR's corpus, queries and qrels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of
from trainbook.predicting.tables import existing_path, open_inputs
from trainbook.readers import Field, Layout, SkipRow, as_number, as_text
from trainbook.readers.checked_rows import CheckedRows
from trainbook.readers.class_folders import entries
from trainbook.readers.column_names import plain_name
from trainbook.readers.columns import column_for, holds_prose
from trainbook.readers.fields import from_cell
from trainbook.readers.layout import Columns
from trainbook.readers.sources import Source, checksum_of, sample_folder
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import Row, Rows, Unreadable, is_blank, value_in
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import Watch, read_lines

QUERIES = ["query", "question", "anchor", "claim"]
# In the order of choice: beside a context, an answer is only a few words of it.
PASSAGES = ["passage", "positive", "positives", "pos", "positive_passages", "context", "document", "answer"]
_NEGATIVES = re.compile(r"(hard)?neg(ative)?s?(passages?)?\d*")
_IDS = ["_id", "id", "doc_id", "docid", "pid", "qid"]
_JUDGEMENTS = ["query", "passage", "relevance"]


class PairLayout(Layout):
    """A row has a `query`, its `passages` with their `relevance`, and any `negatives`."""

    noun = "query"

    def __init__(self, query_column: str | None = None, passage_column: str | None = None) -> None:
        super().__init__([
            Field("query", QUERIES, column=query_column),
            Field("passage", PASSAGES, column=passage_column, holds=[str], role="target"),
            Field("relevance", ["score", "grade"], holds=float, role="extra", required=False),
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
        if table.columns == _JUDGEMENTS:
            return dict(zip(_JUDGEMENTS, _JUDGEMENTS, strict=True))
        query, passage, relevance, _ = self.fields
        columns = {"query": self._column(query, table), "passage": self._column(passage, table)}
        if columns["query"] == columns["passage"]:
            raise table.ask(f"The query and the passage need a column each in {table.source}.", "Set both.")
        label = table.find("label")
        is_yes_or_no = label and {str(row.get(label)).lower() for row in table.opening} <= {
            "0",
            "1",
            "true",
            "false",
        }
        columns["relevance"] = column_for(relevance, table, label if is_yes_or_no else None)
        negatives = [
            name for name in table.columns if _NEGATIVES.fullmatch(re.sub(r"[\W_]", "", plain_name(name)))
        ]
        return columns | {"negatives" + " " * number: name for number, name in enumerate(negatives)}

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        def texts(column: str) -> list[str]:
            return texts_in(value_in(record, column), table)

        if len(queries := texts(columns["query"])) > 1:
            raise ValueError(f"{columns['query']!r} holds a list. Give one query in each row.")
        passages = texts(columns["passage"])
        if not queries or not passages:
            raise SkipRow("no passage" if queries else "no query")
        grade = value_in(record, columns["relevance"])
        if is_blank(grade) and table.find(columns["relevance"]):
            raise SkipRow("no relevance")
        relevance = 1.0 if is_blank(grade) else as_number({"true": 1, "false": 0}.get(str(grade).lower(), grade))
        negatives = [text for name, column in columns.items() if "negatives" in name for text in texts(column)]
        return {"query": queries[0], "passage": passages, "relevance": relevance, "negatives": negatives}

    def check_all(self, data: str, rows: CheckedRows) -> None:
        """A query may well have several rows, so its repeats are not reported."""

    def describe(self, rows: CheckedRows) -> str:
        return ", ".join(
            f"{name.strip()} from {column!r}" for name, column in rows.columns.items() if rows.first.find(column)
        )

    def _column(self, field: Field, table: Table) -> str:
        found = filter(
            None, map(table.find, filter(None, [self.first_choices.get(field.name), *field.usual_names]))
        )
        return (None if field.column else next(found, None)) or column_for(field, table, None)


def texts_in(value: Any, table: Table) -> list[str]:
    """A cell's text, or the texts of its list. An object's are its title and its text."""
    if isinstance(value, Unreadable):
        raise SkipRow(value.reason)
    if isinstance(value, str) and re.match(r"""\[\s*(["'{]|\]$)""", value):
        value = from_cell(value, table.source)
    items = value if isinstance(value, list) else [value]
    texts = (_titled(each.get("title"), each.get("text")) if isinstance(each, dict) else each for each in items)
    return [as_text(text) for text in texts if not is_blank(text)]


def _titled(title: Any, text: Any) -> str:
    return " ".join(as_text(part) for part in (title, text) if not is_blank(part))


def passages_in(source: str, options: TableOptions, column: str | None = None) -> Iterator[tuple[str, str]]:
    """Each one's id and text, from a table, the lines of a text file, or a folder of .txt files."""
    names = ["text", "title", *PASSAGES, *_IDS, *filter(None, [column])]
    table = open_inputs(str(existing_path(source)), options, names, may_be_lines=True)
    prose = [name for name in table.columns if holds_prose(table, name)]
    found = filter(None, map(table.find, filter(None, [column, "text", *PASSAGES, "contents", "body"])))
    if not (text := next(found, prose[0] if len(prose) == 1 else None)):
        raise table.ask(f"Cannot tell which column of {source} holds the passages.", "Call it text.")
    title = table.find("title") if plain_name(text) == "text" else None
    identifier = next(filter(None, map(table.find, [*_IDS, "file"])), None)
    for place, row in table.rows("reading passages"):
        try:
            own = texts_in(value_in(row, text), table)
        except SkipRow:
            continue
        except ValueError as error:
            raise TrainbookError(f"{table.where(place)}: {text!r} {error}") from None
        for each in own or [""]:
            if whole := _titled(row.get(title or ""), each):
                yield str(row.get(identifier or "", place)), whole


class Beir:
    """A folder with `corpus`, `queries`, and a file of `qrels` for each split."""

    def __init__(self, corpus: Path, queries: Path, qrels: dict[str, Path], options: TableOptions) -> None:
        self.corpus, self.queries, self.qrels, self.options = corpus, queries, qrels, options

    @classmethod
    def at(cls, data: str, options: TableOptions) -> "Beir | None":
        """`data` is that folder, or one of its files of qrels."""
        path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser().absolute()
        is_qrels = path.is_file() and "qrels" in f"{path.parent.name} {path.name}".lower()
        root = (path.parents[1] if path.parent.name.lower() == "qrels" else path.parent) if is_qrels else path
        inside = {entry.name.lower().partition(".")[0]: entry for entry in entries(root)} if root.is_dir() else {}
        if not {"corpus", "queries"} <= inside.keys():
            return None
        folder = inside.get("qrels")
        files = (
            entries(folder) if folder and folder.is_dir() else [each for n, each in inside.items() if "qrels" in n]
        )
        named = {split_in(file.name): file for file in files}
        qrels = {split: named[split] for split in SPLITS if split in named}
        if is_qrels or len(files) == 1:  # it is cut into splits
            qrels = {"train": path if is_qrels else files[0]}
        if "train" not in qrels:
            raise TrainbookError(
                f"{root} has no qrels/train.tsv. Add it, or set data to one file of qrels, to split that."
            )
        return cls(inside["corpus"], inside["queries"], qrels, options)

    def tables(self) -> dict[str, list[Table]]:
        judged = {split: list(self._judgements(file)) for split, file in self.qrels.items()}
        wanted = {row[2] for rows in judged.values() for row in rows}
        queries = dict(passages_in(str(self.queries), self.options, "query"))
        passages = {name: text for name, text in passages_in(str(self.corpus), self.options) if name in wanted}

        def table(split: str) -> Table:
            def stream(watch: Watch) -> Rows:
                for line, query, passage, grade in judged[split]:
                    yield (
                        line,
                        dict(zip(_JUDGEMENTS, (queries.get(query), passages.get(passage), grade), strict=True)),
                    )

            return Table(str(self.qrels[split]), stream, unit="line")

        return {split: [table(split)] for split in judged}

    def _judgements(self, file: Path) -> Iterator[tuple[int, str, str, str]]:
        """Each line is a query's id, a passage's id and a grade. TREC's files have one more column, the second."""
        for number, line in enumerate(read_lines(file, encoding=self.options.get("encoding")), start=1):
            separator = next((each for each in "\t;," if each in line), None)
            cells = [cell.strip().strip('"') for cell in line.split(separator)]
            if not any(cells) or (number == 1 and not re.fullmatch(r"[-\d.]+", cells[-1])):
                continue
            if len(cells) not in (3, 4):
                raise TrainbookError(f"{file}, line {number}: give a query's id, a passage's id and a grade.")
            yield number, cells[0], cells[-2], cells[-1]

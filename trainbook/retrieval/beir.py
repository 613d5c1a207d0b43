"""BEIR's layout: a corpus, queries, and qrels, which are the judgements that link the two by their ids."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trainbook.errors import TrainbookError
from trainbook.readers.class_folders import entries
from trainbook.readers.sources import sample_folder
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import Table, open_table
from trainbook.readers.tables.table import Rows, lines_table
from trainbook.retrieval.passages import PASSAGE_IDS, QUERIES, QUERY_IDS, Passage, passages_in, text_of
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import Watch, ending, read_lines

JUDGEMENTS = ["query", "passage", "relevance"]
_NAMES = (
    [*QUERY_IDS, "query"],
    [*PASSAGE_IDS, "document_id", "docno"],
    ["score", "relevance", "rel", "grade", "label"],
)


@dataclass(frozen=True)
class Beir:
    corpus: Path
    queries: Path
    qrels: dict[str, Path]  # by split
    options: TableOptions

    @classmethod
    def at(cls, data: str, options: TableOptions) -> "Beir | None":
        """`data` is the folder, or one of its files of qrels."""
        path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser().absolute()
        is_qrels = path.is_file() and "qrels" in f"{path.parent.name} {path.name}".lower()
        root = (path.parents[1] if path.parent.name.lower() == "qrels" else path.parent) if is_qrels else path
        inside = {entry.name.lower().partition(".")[0]: entry for entry in entries(root)} if root.is_dir() else {}
        if not {"corpus", "queries"} <= inside.keys():
            return None
        folder = inside.get("qrels")
        beside = [each for each in entries(root) if "qrels" in each.name.lower()]
        files = entries(folder) if folder and folder.is_dir() else beside
        named = {split_in(file.name): file for file in files}
        qrels = {split: named[split] for split in SPLITS if split in named}
        if is_qrels or len(files) == 1:  # it is cut into splits
            qrels = {"train": path if is_qrels else files[0]}
        if "train" not in qrels:
            raise TrainbookError(
                f"{root} has no qrels/train.tsv. Add it, or set data to one file of qrels, to split that."
            )
        return cls(inside["corpus"], inside["queries"], qrels, options)

    def passages(self) -> Iterator[Passage]:
        return passages_in(str(self.corpus), self.options)

    def tables(self) -> dict[str, list[Table]]:
        """With texts in place of the ids."""
        judged = {split: list(self._judgements(file)) for split, file in self.qrels.items()}
        all_rows = [row for rows in judged.values() for _, row in rows]
        queries = passages_in(str(self.queries), self.options, QUERIES, QUERY_IDS)
        query_of = _by_id(queries, {row[0] for row in all_rows}, self.queries)
        passage_of = _by_id(self.passages(), {row[1] for row in all_rows}, self.corpus)

        def table(split: str) -> Table:
            def stream(watch: Watch) -> Rows:
                for line, (query, passage, grade) in judged[split]:
                    yield (
                        line,
                        {"query": query_of.get(query), "passage": passage_of.get(passage), "relevance": grade},
                    )

            return Table(str(self.qrels[split]), stream, unit="line")

        return {split: [table(split)] for split in judged}

    def _judgements(self, file: Path) -> Iterator[tuple[int | str, list[str]]]:
        """A query's id, a passage's id and a grade: by the header's names, or else in that order."""
        encoding = self.options.get("encoding")
        first = (
            next(filter(str.strip, read_lines(file, encoding=encoding)), "") if ending(file) != ".parquet" else ","
        )
        if any(mark in first for mark in "\t;,"):
            table = open_table(file, [name for names in _NAMES for name in names], encoding=encoding)
        else:  # TREC's files have spaces between their columns
            table = lines_table(
                file, encoding, lambda line: {f"column {n}": each for n, each in enumerate(line.split(), 1)}
            )
        columns = [next(filter(None, map(table.find, names)), None) for names in _NAMES]
        if not (columns[0] and columns[1]):
            if len(table.columns) not in (3, 4):
                fix = "Give a query-id, a corpus-id and a score."
                raise table.ask(f"Cannot tell which column of {file} is which.", fix)
            columns = [table.columns[0], *table.columns[-2:]]  # the second of TREC's four is not used
        for place, row in table.rows("reading qrels"):
            yield place, [text_of(row.get(column)) if column else "1" for column in columns]


def _by_id(texts: Iterable[Passage], wanted: Container[str], file: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in texts:
        if each.name is None:
            raise TrainbookError(f"Row {each.place} of {file} has no id for the qrels to name. Give it an _id.")
        if each.name in wanted and found.setdefault(each.name, each.text) != each.text:
            raise TrainbookError(
                f"Row {each.place} of {file} repeats the id {each.name!r}. Give each text its own."
            )
    return found

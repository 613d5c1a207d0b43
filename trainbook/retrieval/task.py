"""A saved embedding model in use: score it on other queries, search with it, or write texts' vectors."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.history import History
from trainbook.packing import accept_packed, can_pack, is_packed
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.tables import answer_each_row, check_rows, open_inputs
from trainbook.progress import say
from trainbook.readers import Field, Layout, SkipRow
from trainbook.readers.column_names import plain_name
from trainbook.readers.rows import nothing_to_score, read_new_rows
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import Row
from trainbook.retrieval.collection import all_passages, corpus_of, further_passages, queries_in
from trainbook.retrieval.embedding import Embedder, TextFormat, Vectors, load_text_format
from trainbook.retrieval.pairs import PairLayout
from trainbook.retrieval.passages import PASSAGES, QUERIES
from trainbook.retrieval.ranking import nearest
from trainbook.retrieval.scores import marks_of, scores_of
from trainbook.workers.hardware import fastest_precision

_ROWS_AT_ONCE, _TOP_PASSAGES = 512, 5


class Searcher(Task):
    def evaluate(self, data: str) -> Evaluation:
        """Among all the passages of `data`, those of queries that the model has trained on too."""
        new = self.rows_to_score(data, PairLayout())
        tables, options = [new.rows], self.options_for(data)
        if new.left_out["trained_on"] or self.only_test_rows:
            layout = self._layout(PairLayout())
            tables = [read_new_rows(data, layout, History("queries"), options, self.scratch_folder()).rows]
        further, column = self.parameters_for(data).get("passages"), self.reading.get("passage_column")
        corpus, numbers = corpus_of(lambda: all_passages(data, options, tables, further, column))
        if not (queries := queries_in(new.rows, numbers)):
            raise nothing_to_score(data, new.left_out)
        say(f"Searching among {len(corpus):,} passages. To add others, give -p passages FILE.")
        vectors = self.embed([query.text for query in queries], "query"), self.embed(corpus["text"], "passage")
        scores = scores_of(queries, marks_of(queries, nearest(*vectors)[0]))
        return Evaluation(scores, len(queries), new.left_out, new.history, unit="queries")

    def predict(self, data: str) -> Predictions:
        """With `passages`, each query's best ones. Without, each text's embedding."""
        kind = "query" if self.reading.get("passages") else self.reading.get("texts_are")
        if kind not in (None, "query", "passage"):
            raise TrainbookError(f"Parameter texts_are cannot be {kind!r}. Choose query or passage.")
        table, column, kind = self._inputs(data, kind)
        layout, columns = Layout([Field("text")]), {"text": column}
        if self.reading.get("passages"):
            return self._search(table, layout, columns)

        def embeddings(rows: list[Row]) -> list[list[Any]]:
            return [
                [each] for each in self.embed([row["text"] for row in rows], kind).astype(float).round(6).tolist()
            ]

        say(f"Writing each text's embedding as a {kind}. To search instead, give -p passages FILE.")
        return answer_each_row(table, layout, columns, ["embedding"], embeddings, _ROWS_AT_ONCE)

    def _inputs(self, data: str, kind: str | None) -> tuple[Table, str, str]:
        """The table, its column of texts, and whether they are queries or passages."""
        given = {each: self.reading.get(f"{each}_column") for each in ("query", "passage")}
        kind = kind or next((each for each in given if given[each]), None)
        usual = {
            "query": [self.settings["query_column"], *QUERIES],
            "passage": [self.settings["passage_column"], *PASSAGES],
        }
        names = {each: [str(given[each])] if given[each] else list(filter(None, usual[each])) for each in given}
        table = open_inputs(
            data, self.options_for(data), [*names["query"], *names["passage"], "text"], not any(given.values())
        )
        found = {each: next(filter(None, map(table.find, names[each])), None) for each in given}
        if not kind and found["query"] and not found["passage"]:
            kind = "query"
        if not kind and found["passage"] and not found["query"]:
            kind = "passage"
        if not kind and len(set(self.text_format.prompts.values())) > 1:
            raise TrainbookError(
                f"This model embeds queries and passages differently, and {data} may hold either. Give "
                "-p texts_are query, or -p texts_are passage. To search with them, give -p passages FILE."
            )
        kind = kind or ("query" if found["query"] else "passage")
        if not (column := found[kind] or (None if given[kind] else table.find("text"))):
            raise table.ask(f"Cannot tell which column of {data} holds the {kind}.", f"Set {kind}_column.")
        if kind == "passage" and plain_name(column) == "text" and (title := table.find("title")):
            column = str(table.find(f"{title} + {column}"))  # as in training
        return table, column, kind

    def _search(self, table: Table, layout: Layout, columns: dict[str, str]) -> Predictions:
        if type(top := self.reading.get("top_passages", _TOP_PASSAGES)) is not int or top < 1:
            raise TrainbookError(
                f"Parameter top_passages cannot be {top!r}: it should be a whole number from 1 up."
            )
        carried = check_rows(table, layout, columns)
        source = self.reading["passages"]
        column = self.reading.get("passage_column") or self.settings["passage_column"]
        corpus, _ = corpus_of(lambda: further_passages(source, self.options_for(source), column))

        def queries() -> Iterator[tuple[Row, str]]:
            for place, record in table.rows("searching"):
                with suppress(SkipRow):
                    yield record, layout.checked_values(record, columns, table, place)["text"]

        def rows() -> Iterator[list[Any]]:
            passages, remaining = self.embed(corpus["text"], "passage"), queries()
            while some := list(islice(remaining, _ROWS_AT_ONCE)):
                ranking, similarities = nearest(self.embed([text for _, text in some], "query"), passages, top)
                for (record, _), numbers, own in zip(some, ranking.tolist(), similarities.tolist(), strict=True):
                    for rank, (number, similarity) in enumerate(zip(numbers, own, strict=True), start=1):
                        yield [*map(record.get, carried), rank, *corpus[number].values(), round(similarity, 4)]

        return Predictions(carried, ["rank", "passage_id", "passage", "similarity"], rows())

    @cached_property
    def text_format(self) -> TextFormat:
        return load_text_format(str(self.folder.model), self.settings["max_length"])

    def embed(self, texts: Iterable[str], kind: str, precision: str | None = None) -> Vectors:
        """By default in the run's own precision, if this machine is fast in it."""
        if can_pack(self.model.config) and not is_packed(self.model):
            accept_packed(self.model)
        own = self.results["precision"] if self.results["precision"] == fastest_precision(self.device) else "fp32"
        return Embedder(self.text_format, precision or own)(self.model, texts, kind)

"""What a search is made of: one corpus of passages, and queries that point into it."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Unpack

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset

from trainbook.errors import TrainbookError
from trainbook.history import History
from trainbook.progress import say
from trainbook.readers import read_rows
from trainbook.readers.checked_rows import in_batches
from trainbook.readers.layout import hash_of
from trainbook.retrieval.beir import Beir
from trainbook.retrieval.pairs import PairLayout, query_key
from trainbook.retrieval.passages import PASSAGES, passages_in
from trainbook.settings.reading import RowOptions, TableOptions, table_options
from trainbook.storage.cache import cached_folder

Passages = Iterable[tuple[str, str]]  # each one's id and text
_FEWEST_PASSAGES = 11


@dataclass(frozen=True)
class Query:
    """`relevant` has the grade of each passage that answers it, by that passage's number in the corpus."""

    text: str
    relevant: dict[int, float]
    negatives: list[int]


@dataclass(frozen=True)
class Collection:
    """`corpus` has each different passage once, with its `id` and `text`. `rows` counts queries and passages."""

    corpus: Dataset
    splits: dict[str, list[Query]]
    rows: dict[str, int]
    fingerprint: str
    history: History


def read_collection(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    passages: str | None = None,
    query_column: str | None = None,
    passage_column: str | None = None,
    relevance_column: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    **options: Unpack[RowOptions],
) -> Collection:
    """Splits are by query, and so are the limits. The corpus has every passage, whichever queries are used."""
    layout = PairLayout(query_column, passage_column, relevance_column)
    read = read_rows(data, layout, seed=seed, model=model, config=config, **options)
    all_rows = [*read.splits.values(), read.test_copies]
    own = table_options({**options, "config": config})
    corpus, numbers = corpus_of(lambda: all_passages(data, own, all_rows, passages, passage_column))
    if len(corpus) < _FEWEST_PASSAGES:
        raise TrainbookError(
            f"{data} has {len(corpus)} different passages, so any search finds the right one among its first ten. "
            "Give more in passages, or check passage_column. To choose among a few answers, run bert_yelp."
        )
    found = {name: queries_in(rows, numbers) for name, rows in read.splits.items()}
    tested = {query_key(query.text) for query in found["test"]}
    found["validation"] = [query for query in found["validation"] if query_key(query.text) not in tested]
    splits, limits = {}, [max_train_examples, max_eval_examples, max_eval_examples]
    for (name, queries), limit in zip(found.items(), limits, strict=True):
        if not queries:
            raise TrainbookError(f"{data} has no {name} query of its own with a relevant passage. Give some.")
        chosen = np.random.default_rng(seed).permutation(len(queries))[: None if limit == "all" else int(limit)]
        splits[name] = [queries[index] for index in np.sort(chosen)]
    counts = {name: len(queries) for name, queries in splits.items()}
    say(f"Queries: {', '.join(f'{count:,} {name}' for name, count in counts.items())}. Passages: {len(corpus):,}.")
    fingerprint = xxhash.xxh3_128_hexdigest(repr((read.fingerprint, list(numbers))).encode())
    counts |= {"passages": len(corpus), "skipped": read.rows["skipped"]}
    return Collection(corpus, splits, counts, fingerprint, read.history.learning_only_in_steps())


def all_passages(
    data: str, options: TableOptions, tables: list[Dataset], further: str | None, column: str | None
) -> Iterator[tuple[str, str]]:
    def in_rows() -> Iterator[str]:
        return (text for row in chain(*tables) for text in [*row["passage"], *row["negatives"]])

    if beir := Beir.at(data, options):
        yield from ((str(each.name), each.text) for each in beir.passages())
    if further:
        yield from further_passages(further, options, column, set(map(key_of, in_rows())))
    yield from (("", text) for text in in_rows())


def further_passages(
    source: str, options: TableOptions, column: str | None, known: Container[int] = ()
) -> Iterator[tuple[str, str]]:
    """One that is `known` without its title stays so, or its titled twin would count as a wrong answer."""
    reading: TableOptions = {"encoding": options.get("encoding")}
    for each in passages_in(source, reading, [column, *PASSAGES]):
        yield each.name or str(each.place), each.body if key_of(each.body) in known else each.text


def corpus_of(passages: Callable[[], Passages]) -> tuple[Dataset, dict[int, int]]:
    """The different texts of `passages()`, on disk, and each one's number by the hash of its text.

    They are in the order of those hashes, so that no tie in a ranking favours the passages of one split.
    """
    ids: dict[int, str] = {}
    for name, text in passages():
        ids.setdefault(key_of(text), name)
    if not ids:
        raise TrainbookError("There are no passages to search among. Check the file that should hold them.")
    first_seen = {key: place for place, key in enumerate(ids)}

    def fill(folder: Path) -> None:
        remaining, schema = dict(ids), pa.schema([("id", pa.string()), ("text", pa.string())])
        new = ([remaining.pop(key), text] for _, text in passages() if (key := key_of(text)) in remaining)
        with pa.OSFile(str(folder / "corpus.arrow"), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in in_batches(new):
                writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))

    folder = cached_folder("corpus-1", list(ids.items()), fill)
    corpus = Dataset.from_file(str(folder / "corpus.arrow")).select([first_seen[key] for key in sorted(ids)])
    return corpus, {key: number for number, key in enumerate(sorted(ids))}


def queries_in(rows: Dataset, numbers: dict[int, int]) -> list[Query]:
    """The rows of one query become one. A passage with a relevance of 0 is a negative."""
    queries: dict[str, Query] = {}
    for row in rows:
        query = queries.setdefault(query_key(row["query"]), Query(row["query"], {}, []))
        query.negatives.extend(numbers[key_of(text)] for text in row["negatives"])
        for text, grade in zip(row["passage"], row["relevance"], strict=True):
            number = numbers[key_of(text)]
            if grade > 0:
                query.relevant[number] = max(grade, query.relevant.get(number, 0))
            else:
                query.negatives.append(number)
    for query in queries.values():
        query.negatives[:] = [number for number in dict.fromkeys(query.negatives) if number not in query.relevant]
    if unanswered := [query.text for query in queries.values() if not query.relevant]:
        say(
            f"Queries left out for having no relevant passage: {len(unanswered):,}, such as {unanswered[0]!r:.80}."
        )
    return [query for query in queries.values() if query.relevant]


def key_of(text: str) -> int:
    return hash_of(" ".join(text.split()))

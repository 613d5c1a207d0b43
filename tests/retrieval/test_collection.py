import csv
import json
from pathlib import Path

import pytest

from tests.entities.test_labelled import write_csv, write_lines
from trainbook.errors import TrainbookError
from trainbook.retrieval import read_collection

pytestmark = pytest.mark.offline
NUMBERS = range(30)
EXPECTED = {f"query {n}": {f"Title answer {n}": 1} for n in NUMBERS}


def read(data, **options):
    """Each query's relevant passages, its negatives, and the corpus."""
    collection = read_collection(str(data), seed=0, **options)
    texts, queries = collection.corpus["text"][:], [each for split in collection.splits.values() for each in split]
    assert len({query.text for query in queries}) == len(queries), "a query is in two splits"
    relevant = {query.text: {texts[n]: grade for n, grade in query.relevant.items()} for query in queries}
    return relevant, {query.text: [texts[n] for n in query.negatives] for query in queries}, sorted(texts)


def write_beir(line="q{n}\td{n}\t1", header="query-id\tcorpus-id\tscore\n"):
    Path("beir/qrels").mkdir(parents=True)
    write_lines(
        ({"_id": f"d{n}", "title": "Title", "text": f"answer {n}"} for n in range(40)), "beir/corpus.jsonl"
    )
    write_lines(({"_id": f"q{n}", "text": f"query {n}"} for n in range(35)), "beir/queries.jsonl")
    for split, numbers in {"train": range(24), "test": range(24, 30)}.items():
        Path(f"beir/qrels/{split}.tsv").write_text(header + "".join(line.format(n=n) + "\n" for n in numbers))
    return "beir"


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_csv(["Question", "Answer"], ([f"query {n}", f"Title answer {n}"] for n in NUMBERS)),
        lambda: write_csv(["anchor", "positive"], ([f"query {n}", [f"Title answer {n}"]] for n in NUMBERS)),
        lambda: write_lines(
            {"question": f"query {n}", "context": f"Title answer {n}", "answer": "a"} for n in NUMBERS
        ),
        lambda: write_lines(
            {"query": f"query {n}", "positive_passages": [{"title": "Title", "text": f"answer {n}"}]}
            for n in NUMBERS
        ),
        write_beir,
        lambda: write_beir("q{n} 0 d{n} 1", header=""),
    ],
)
def test_every_layout_gives_the_same_judgements(write):
    assert read(write())[0] == EXPECTED


def test_beirs_whole_corpus_is_searched_and_keeps_its_ids_and_its_splits():
    collection = read_collection(write_beir(), seed=0)
    assert sorted(collection.corpus["id"]) == sorted(f"d{n}" for n in range(40))
    assert [query.text for query in collection.splits["test"]] == [f"query {n}" for n in range(24, 30)]


def test_qrels_that_name_no_passage_stop_the_run():
    with pytest.raises(TrainbookError, match=r"(?s)no passage.*train\.tsv, line 2"):
        read(write_beir("q{n}\tother{n}\t1"))


@pytest.mark.parametrize("limit", ["all", 2])
def test_a_query_keeps_all_its_graded_passages_and_the_corpus_all_passages_under_a_limit(limit):
    rows = ([f"query {n}", f"grade {grade} for {n}", grade] for grade in (2, 0, 1) for n in NUMBERS)
    data = write_csv(["query", "passage", "score"], rows)
    relevant, negatives, corpus = read(data, max_train_examples=limit, max_eval_examples=limit)
    assert (len(relevant), len(corpus)) == (30 if limit == "all" else 6, 90)
    for query, grades in relevant.items():
        n = query.split()[1]
        assert (grades, negatives[query]) == ({f"grade 2 for {n}": 2, f"grade 1 for {n}": 1}, [f"grade 0 for {n}"])


def test_given_negatives_are_read_but_a_known_positive_is_none():
    rows = ([f"query {n}", f"right {n}", f"wrong {n}", json.dumps([f"right  {n}", "other"])] for n in NUMBERS)
    _, negatives, corpus = read(write_csv(["query", "positive", "negative_1", "Hard Negatives"], rows))
    assert (negatives["query 3"], len(corpus)) == (["wrong 3", "other"], 61)


def test_a_label_is_a_relevance_only_if_it_is_yes_or_no():
    rows = [[f"query {n}", f"Title answer {n}", n % 5] for n in NUMBERS]
    assert read(write_csv(["query", "passage", "label"], rows))[0] == EXPECTED
    rows = [[f"query {n}", text, label] for n in NUMBERS for text, label in ((f"Title answer {n}", 1), ("no", 0))]
    assert read(write_csv(["query", "passage", "label"], rows))[0] == EXPECTED


def test_further_passages_join_the_corpus_once_and_change_the_fingerprint():
    data = write_csv(["query", "passage"], ([f"query {n}", f"Title answer {n}"] for n in NUMBERS))
    Path("more.txt").write_text("Title answer 3\n\nSomething else, at length.\n")
    with Path("more.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["id", "title", "text"], [1, "Title", "answer 3"], [2, "", "Something else, at length."]]
        )
    assert (
        read(data, passages="more.txt")[2]
        == read(data, passages="more.csv")[2]
        == sorted([*read(data)[2], "Something else, at length."])
    )
    assert len({read_collection(data, seed=0, passages=each).fingerprint for each in (None, "more.txt")}) == 2

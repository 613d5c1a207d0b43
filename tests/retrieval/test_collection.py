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


def test_a_label_that_is_the_querys_category_is_no_relevance():
    rows = [[f"query {n}", f"Title answer {n}", "ab"[n % 2]] for n in NUMBERS]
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


def judged(right, wrong):
    return [[f"query {n}", *each] for n in NUMBERS for each in ((f"Title answer {n}", right), (f"not {n}", wrong))]


@pytest.mark.parametrize(
    ("column", "right", "wrong"),
    [("label", "1.0", "0.0"), ("Labels", "Yes", "No"), ("label", 1, -1), ("is_relevant", True, False)],
)
def test_a_passage_that_is_marked_wrong_is_a_negative_however_that_is_spelt(column, right, wrong):
    relevant, negatives, _ = read(write_csv(["query", "passage", column], judged(right, wrong)))
    assert (relevant, negatives["query 3"]) == (EXPECTED, ["not 3"])


@pytest.mark.parametrize(("right", "wrong"), [(120, 7), (0.93, 0.02), ("entails", "contradicts")])
def test_a_score_that_may_be_no_grade_is_asked_about(right, wrong):
    data = write_csv(["query", "passage", "score"], judged(right, wrong))
    with pytest.raises(TrainbookError, match="set relevance_column to score"):
        read(data)
    assert read(data, relevance_column="none")[0]["query 3"] == {"Title answer 3": 1, "not 3": 1}


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"passages": {"is_selected": [0, 1], "passage_text": [f"not {n}", f"Title answer {n}"]}},
        lambda n: {
            "positive_ctxs": [{"title": "Title", "text": f"answer {n}"}],
            "hard_negative_ctxs": [{"title": "", "text": f"not {n}"}],
        },
    ],
    ids=["MS MARCO", "DPR"],
)
def test_published_layouts_keep_their_negatives(row):
    relevant, negatives, _ = read(write_lines({"query": f"query {n}"} | row(n) for n in NUMBERS))
    assert (relevant, negatives["query 3"]) == (EXPECTED, ["not 3"])


def test_a_test_file_may_have_grades_that_train_lacks_and_shares_no_query_with_validation():
    Path("data").mkdir()
    for split, numbers in {"train": range(20), "dev": range(20, 26)}.items():
        rows = ([f"query {n}?", f"Title answer {n}"] for n in numbers)
        Path(write_csv(["question", "answer"], rows)).rename(f"data/{split}.csv")
    Path(write_csv(["query", "passage", "label"], judged(1, 0)[48:])).rename("data/test.csv")
    assert {query.rstrip("?"): own for query, own in read("data")[0].items()} == EXPECTED


def test_a_category_or_an_id_is_not_taken_for_the_passage():
    rows = [[f"query {n}", "billing", f"the long answer to query {n}", f"d{n}"] for n in NUMBERS]
    assert read(write_csv(["question", "context", "answer", "id"], rows))[0]["query 3"] == {rows[3][2]: 1}
    with pytest.raises(TrainbookError, match="single words or ids"):
        read(write_csv(["question", "topic", "reply", "positive"], rows))
    with pytest.raises(TrainbookError, match="has 3 different passages"):
        read(write_csv(["query", "passage"], ([f"query {n}", f"answer {n % 3}"] for n in NUMBERS)))


@pytest.mark.parametrize(
    ("line", "header"),
    [("d{n},1,q{n}", "corpus-id,score,query-id\n"), ('{{"query-id": "q{n}", "corpus-id": "d{n}"}}', "")],
)
def test_qrels_are_read_by_their_names(line, header):
    write_beir(line, header)
    for file in Path("beir/qrels").iterdir():
        file.rename(file.with_suffix(".csv" if header else ".jsonl"))
    assert read("beir")[0] == EXPECTED


def test_a_corpus_needs_an_id_for_each_text():
    write_beir("q{n}\t{n}\t1")
    write_lines(({"text": f"answer {n}"} for n in range(40)), "beir/corpus.jsonl")
    with pytest.raises(TrainbookError, match=r"corpus\.jsonl has no id"):
        read("beir")
    write_lines(({"_id": n % 35, "text": f"answer {n}"} for n in range(40)), "beir/corpus.jsonl")
    with pytest.raises(TrainbookError, match="repeats the id '0'"):
        read("beir")


def test_further_passages_bring_no_twin_and_no_half_sentence():
    data = write_csv(["query", "passage"], ([f"query {n}", f"answer {n}"] for n in NUMBERS))
    write_lines([{"title": "Title", "text": "answer 3"}], "more.jsonl")
    assert read(data, passages="more.jsonl")[2] == read(data)[2]
    paragraph = "A paragraph of the manual that an editor has wrapped\nat a fixed width, number {}."
    Path("more.txt").write_text("\n\n".join(map(paragraph.format, range(3))))
    assert read(data, passages="more.txt")[2][:3] == [paragraph.format(n).replace("\n", " ") for n in range(3)]
    with pytest.raises(TrainbookError, match=r"passages gone\.txt does not exist"):
        read(data, passages="gone.txt")

"""Tags and scores, however people write them."""

import json
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.errors import TrainbookError
from trainbook.readers import read_labelled_texts, read_tags_or_scores
from trainbook.readers.tag_cells import as_cell, tags_in

pytestmark = pytest.mark.offline
TAGS = ["delivery", "price", "quality"]
MIXES = [["price"], ["delivery", "quality"], [], ["quality"], ["price", "delivery", "quality"], ["delivery"]]


def text_of(number):
    return f"The kettle that came on day {number} works well enough"


def write(labels, name="rows.csv", column="label", rows=60):
    table = pd.DataFrame({"text": map(text_of, range(rows)), column: (labels * rows)[:rows]})
    table.to_json(name, orient="records", lines=True) if name.endswith("jsonl") else table.to_csv(
        name, index=False
    )
    return name


def labels_in(data, **options):
    """In the order of the file's rows."""
    read = read_tags_or_scores(str(data), seed=0, **options)
    found = {row["text"]: row["label"] for split in read.splits.values() for row in split}
    labels = [found[text] for text in map(text_of, range(1000)) if text in found]
    return labels if read.kind == "scores" else [[read.label_names[n] for n in each] for each in labels]


def expected(mixes=MIXES):
    return list(map(sorted, mixes * 60))[:60]


@pytest.mark.parametrize(
    "spell",
    [
        ",".join,
        ", ".join,
        "; ".join,
        "|".join,
        "#".join,
        "\n".join,
        json.dumps,
        str,
        lambda tags: str(tags).replace(",", ""),
        lambda tags: str(tags).replace("'", ""),
        lambda tags: " ".join(f"#{tag}" for tag in tags),
        lambda tags: ", ".join(f"#{tag}" for tag in tags),
        lambda tags: ",".join(tags) or "none",
        lambda tags: "".join(f"{tag};" for tag in [*tags, *tags[:1]]),
    ],
)
def test_tags_in_one_cell(spell):
    assert labels_in(write(list(map(spell, MIXES)))) == expected()


def test_tags_as_lists_and_as_a_data_sets_class_labels():
    assert labels_in(write(MIXES, "rows.jsonl", "tags")) == expected()
    numbers = [[TAGS.index(tag) for tag in tags] for tags in MIXES] * 10
    rows = datasets.Dataset.from_dict({"text": list(map(text_of, range(60))), "labels": numbers, "id": range(60)})
    rows.cast_column("labels", datasets.List(datasets.ClassLabel(names=TAGS))).to_parquet("rows.parquet")
    assert labels_in("rows.parquet") == expected()


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1.0, 0.0), (True, False), ("Yes", "no"), ("x", "")])
def test_a_column_for_each_tag(yes, no):
    columns = {tag: [yes if tag in tags else no for tags in MIXES * 10] for tag in TAGS}
    table = pd.DataFrame({"id": range(60), "comment_text": map(text_of, range(60)), **columns})
    table.to_csv("rows.csv", index=False)
    assert labels_in("rows.csv") == expected()
    assert labels_in("rows.csv", tag_columns="price,quality") == [
        [tag for tag in tags if tag != "delivery"] for tags in expected()
    ]


def test_a_blank_among_zeros_is_no_label_and_another_value_is_refused():
    table = pd.DataFrame({"text": map(text_of, range(60)), "a": ["0", "1"] * 30, "b": ["0", "1", "1"] * 20})
    table.loc[7, "b"] = ""
    table.to_csv("rows.csv", index=False)
    assert len(labels_in("rows.csv")) == 59
    table.loc[7, "b"] = "maybe"
    table.to_csv("rows.csv", index=False)
    with pytest.raises(TrainbookError, match="line 9: column 'b' holds 'maybe'"):
        labels_in("rows.csv")


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["0", "1", "2", "1,2", "1,20", "20"], [["0"], ["1"], ["2"], ["1", "2"], ["1", "20"], ["20"]]),
        (["C#,Java", "C#", "Java"], [["C#", "Java"], ["C#"], ["Java"]]),
        (["EU,NA", "NA", "EU"], [["EU", "NA"], ["NA"], ["EU"]]),
        (["Price", "price, tax", "price"], [["price"], ["price", "tax"], ["price"]]),
        (["[False, True]", "[True, True]", "NA"], [["1"], ["0", "1"], []]),
        (["('a', 'b')", "()", "set()", "{'a'}"], [["a", "b"], [], [], ["a"]]),
        (["物流\uff0c价格", "价格", ""], [["价格", "物流"], ["价格"], []]),
        (["[0, 1, 1]", "[1, 0, 0]"], [["1", "2"], ["0"]]),
        (['["food, drink"]', '["tax", "food, drink"]'], [["food, drink"], ["food, drink", "tax"]]),
    ],
)
def test_tags_that_are_easy_to_misread(cells, tags):
    assert labels_in(write(cells)) == expected(tags)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0.0", "1.4", "-2.8"], [0, 1.4, -2.8]),
        (["1", "2", "5"], [1, 2, 5]),
        (["3,8", "4", "2,2"], [3.8, 4, 2.2]),
        (["3,5", "4", "5", "3"], [3.5, 4, 5, 3]),
        (["25%", "7.5%"], [25, 7.5]),
        (["1e3", "250000"], [1000, 250_000]),
    ],
)
def test_scores_keep_their_own_units(cells, numbers):
    assert labels_in(write(cells, column="score")) == (numbers * 60)[:60]


@pytest.mark.parametrize(
    ("cells", "question", "answer", "first"),
    [
        (["3,8", "1,4", "2"], "label_kind", {"label_kind": "scores"}, 3.8),
        (["1", "0", "2,0", "1,3"], "label_kind", {"label_kind": "tags"}, ["1"]),
        (["a/b", "a", ""], "tag_separator", {"tag_separator": "/"}, ["a", "b"]),
        (["good", "bad"], "bert_yelp", {"label_kind": "tags"}, ["good"]),
        (["a, b;c", "c"], "tag_separator", {"tag_separator": ";"}, ["a, b", "c"]),
        (["a b", "a", "b"], "tag_separator", {"tag_separator": "space"}, ["a", "b"]),
    ],
)
def test_a_doubt_is_a_question(cells, question, answer, first):
    with pytest.raises(TrainbookError, match=question):
        labels_in(write(cells))
    assert labels_in("rows.csv", **answer)[0] == first


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5"] * 30 + ["high"] + ["2"] * 29, "line 32: 'label' holds 'high'"),
        (['{"a": 1, "b": 0}'], "line 2: 'label' holds an object"),
        (["2.5"], "all have the same scores"),
        ([f"a{n},b{n}" for n in range(60)], "120 different tags"),
        ([""], "no tags at all"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(cells, message):
    with pytest.raises(TrainbookError, match=message):
        labels_in(write(cells))


def test_a_missing_score_is_skipped_and_a_test_file_without_labels_is_not_scored():
    assert len(labels_in(write(["1.5", "2"] * 29 + ["", "NA"]))) == 58
    Path("data").mkdir()
    write(list(map(",".join, MIXES)), "data/train.csv")
    pd.DataFrame({"text": map(text_of, range(60, 90))}).to_csv("data/test.csv", index=False)
    assert len(labels_in("data")) == 60


@pytest.mark.parametrize("cells", [["a,b", "a", "b"], [["a", "b"], ["a"]], [n / 7 for n in range(30)]])
def test_the_classifier_points_here(cells):
    with pytest.raises(TrainbookError, match="tags_and_scores"):
        read_labelled_texts(write(cells, "rows.jsonl"), seed=0)


@given(st.lists(st.text("ab \"',é\\", min_size=1).map(str.strip).filter(bool), max_size=4))
def test_a_list_comes_back_from_its_json_and_from_its_repr(tags):
    for written in (tags, json.dumps(tags), repr(tags)):
        assert tags_in([cell := as_cell(written)], None)[cell] == tags


def test_a_budget_takes_more_short_texts_than_long_ones_and_some_of_every_class():
    def rows_of(words, classes=2, **limits):
        texts = [f"{n} " + "word " * words for n in range(3000)]
        pd.DataFrame({"text": texts, "label": [f"c{n % classes}" for n in range(3000)]}).to_csv("rows.csv")
        limits = {"max_train_examples": "auto", "token_budget": 30_000} | limits
        return read_labelled_texts("rows.csv", seed=0, **limits).rows["train"]

    assert rows_of(4) == rows_of(100, max_train_examples="all") == 2400
    assert 240 < rows_of(100) < 300
    assert rows_of(100, max_length=20) == 1500
    assert rows_of(100, classes=100) == 1000


def test_each_training_row_knows_its_line():
    read = read_labelled_texts(write(["a", "b"]), seed=0, max_train_examples=20)
    lines = Path("rows.csv").read_text().splitlines()
    for place, text in zip(read.places["place"], read.splits["train"]["text"], strict=True):
        assert lines[int(place.removeprefix("rows.csv, line ")) - 1].startswith(text)


def test_a_test_file_of_minus_ones_has_secret_scores():
    Path("data").mkdir()
    write([0.5, 2, 4], "data/train.csv")
    pd.DataFrame({"text": map(text_of, range(60, 90)), "label": -1.0}).to_csv("data/test.csv", index=False)
    assert set(labels_in("data")) == {0.5, 2, 4}


def test_columns_of_0_and_1_beside_another_possible_label_are_a_question():
    columns = {"grade": [1.5, 2, 4] * 20, "verified": [0, 1] * 30, "has_photo": [1, 1, 0] * 20}
    pd.DataFrame({"text": map(text_of, range(60)), **columns}).to_csv("rows.csv", index=False)
    with pytest.raises(TrainbookError, match="Set label_column, or set label_kind"):
        labels_in("rows.csv")
    assert labels_in("rows.csv", label_column="grade")[:2] == [1.5, 2]
    assert labels_in("rows.csv", label_kind="tags")[1] == ["has_photo", "verified"]


@pytest.mark.parametrize(("yes", "no", "odd"), [("x", "", ""), (1, 0, -1), (1, 0, "NA")])
def test_no_tags_column_is_lost_for_a_late_mark_or_a_missing_one(yes, no, odd):
    columns = {"a": [yes, no] * 600, "b": [no, yes, yes] * 400, "late": [odd] + [no] * 1099 + [yes] * 100}
    pd.DataFrame({"text": map(text_of, range(1200)), **columns}).to_csv("rows.csv", index=False)
    assert read_tags_or_scores("rows.csv", seed=0).label_names == ["a", "b", "late"]


def test_a_last_row_of_totals_is_no_score():
    assert max(labels_in(write([1.5, 2] * 15 + [52.5], rows=31))) == 2
    assert max(labels_in(write([1.5, 2] * 15 + [40], rows=31))) == 40

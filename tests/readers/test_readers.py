import gzip
import re
from collections import Counter
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tables import pairs, read, table_of
from trainbook.errors import TrainbookError
from trainbook.readers.splits import hold_out_rows

pytestmark = pytest.mark.offline
AWKWARD = ["NA", "null", 'She said "no", twice', "two\nlines", "café ☕", "007"]
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_back_its_rows_and_counts_the_blank_ones(suffix):
    texts = AWKWARD + [f"text {n}" for n in range(24)]
    stars = [(10, 2, -3)[n % 3] for n in range(30)]
    table = pd.DataFrame({"Stars": [*stars, None, 2, 2], "Review": [*texts, "no label", "  ", None]})
    WRITERS[suffix](table, f"reviews.{suffix}")
    data = read(f"reviews.{suffix}")
    assert data.label_names == ["-3", "2", "10"]
    assert pairs(data) == sorted(zip(texts, map(str, stars), strict=True))
    assert data.rows == {"train": 24, "validation": 3, "test": 3, "unused": 0, "skipped": 3}


def test_limits_draw_seeded_stratified_subsets_from_a_sorted_file():
    Path("data").mkdir()
    table = table_of(400, ("a", "a", "a", "b")).sort_values("label")
    table.to_csv("data/train.csv", index=False)
    table.assign(text="test " + table["text"]).to_csv("data/test.csv", index=False)
    limits = {"max_train_examples": 100, "max_eval_examples": 20}
    data = read("data", **limits)
    assert data.rows == {"train": 100, "validation": 20, "test": 20, "unused": 660, "skipped": 0}
    assert data.unused_training_rows == 280
    assert Counter(label for text, label in pairs(data, "test")) == {"a": 15, "b": 5}
    assert all(text.startswith("test") for text, label in pairs(data, "test"))
    assert read("data", **limits).fingerprint == data.fingerprint
    assert pairs(read("data", seed=1, **limits), "test") != pairs(data, "test")


@given(
    rows=st.lists(st.integers(0, 25), min_size=2, max_size=80),
    seed=st.integers(0, 9),
)
def test_a_split_loses_no_class_and_parts_no_copies(rows, seed):
    table = pd.DataFrame([{"hash": n, "label": n % 3} for n in rows])
    held_out = table.loc[hold_out_rows(table, len(table) // 4, seed)]
    rest = table.drop(held_out.index)
    assert set(rest["label"]) == set(table["label"])
    assert not {rows[index] for index in rest.index} & {rows[index] for index in held_out.index}


def test_a_hub_id_is_read_from_the_mirror_with_its_label_names(monkeypatch, capsys):
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["low", "high"])}
    )
    for split, labels in {"train": [0, 1] * 20, "validation": [0, 1] * 3, "test": [-1] * 5}.items():
        rows = {"text": [f"{split} {n}" for n in range(len(labels))], "label": labels}
        datasets.Dataset.from_dict(rows, features).to_parquet(f"mirror/someone/moods/{split}.parquet")
    monkeypatch.setenv("TRAINBOOK_MIRROR", str(Path("mirror").absolute()))
    data = read("someone/moods")
    assert data.label_names == ["low", "high"]
    assert data.rows == {"train": 36, "validation": 4, "test": 6, "unused": 0, "skipped": 5}
    assert pairs(data, "test")[:2] == [("validation 0", "low"), ("validation 1", "high")]
    assert "the validation split is the test split" in capsys.readouterr().out
    with pytest.raises(TrainbookError, match=r"someone/else .* mirror .* unset TRAINBOOK_MIRROR"):
        read("someone/else")


def test_an_unreachable_hub_is_an_error_and_never_other_data(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.raises(TrainbookError, match=r"Cannot load data someone/moods from the Hub.*TRAINBOOK_MIRROR"):
        read("someone/moods")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", None, "a.csv does not exist"),
        ("a.csv", b"", "a.csv has no rows"),
        ("a.csv", b'text,label\n"two\nlines",1\nfine, really,2\n', "a.csv, line 4: 3 fields"),
        (
            "a.csv",
            b'text,label\nfine,1\n"never closed,2\nswallowed,1\n',
            "a.csv, line 3: a quote opens and is never closed",
        ),
        ("a.csv", "text,label\ncafé thé,1\n".encode() + b"d\xe9j\n", "a.csv, line 3, is not UTF-8"),
        ("a.csv", "text,label\ncafé,1\nthé".encode()[:-1], "a.csv, line 3, is not UTF-8"),
        ("a.csv", b"text,label\nfine,1\ncut sho", "a.csv, line 3: 1 field, where the header has 2"),
        ("a.csv", b"text,label\n,1\n ,2\n", "2 of the 2 train rows of a.csv would be skipped"),
        ("a.csv", b"text,label\nfine,1\nzero\0,2\n", "a.csv, line 3: this is not plain text"),
        ("a.csv", b"text,label\n", "a.csv has no rows"),
        ("a.csv", b"<!DOCTYPE html>\n<html>Sign in", "a.csv is a web page"),
        ("a.csv", b"PK\3\4\0\0\1\0", "a.csv is not plain text"),
        ("a.csv.gz", gzip.compress(b"text,label\nfine,1\n" * 9, mtime=0)[:-9], "Cannot read a.csv.gz"),
        ("a.txt", b"Just some prose.\nAnd some more.\n", "Each row needs a text and a label"),
        ("a.json", b'[\n{"text": "a", "label": 1},\n{"text": "b', "a.json, line 3: Unterminated string"),
        ("a.json", b'{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists of rows"),
        ("a.xlsx", b"text,label", "Cannot read a.xlsx"),
        ("a.xls", b"old", "Save it again as .xlsx or .csv"),
        ("a.csv", b"text,label\nfine,1\nalso fine,1\n", "one class"),
        ("a.csv", b"text,label\nfine,1\nnot fine,2\n", "too few different texts"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": "b", "lab', "a.jsonl, line 2: not a JSON object"),
        (
            "a.jsonl",
            b'{"text": "a", "label": 1}\n{"text": "b", "label": [1, 2]}',
            "line 2: 'label' holds a list",
        ),
        ("a.parquet", b"not parquet", "Cannot read a.parquet"),
        ("a.docx", b"PK\3\4\0\0\1\0", "a.docx is not plain text"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(name, content, expected):
    if content is not None:
        Path(name).write_bytes(content)
    with pytest.raises(TrainbookError, match=re.escape(expected)):
        read(name)


def test_a_folder_with_two_train_files_or_an_unseen_test_class_is_refused():
    Path("data").mkdir()
    table_of(30).to_csv("data/train.csv", index=False)
    table_of(6, ("good", "superb")).to_csv("data/test.csv", index=False)
    with pytest.raises(TrainbookError, match=r"test.csv, line 3: the test split .* 'superb'"):
        read("data")
    table_of(6).to_csv("data/train_old.csv", index=False)
    with pytest.raises(TrainbookError, match=r"train_old\.csv"):
        read("data")


def test_no_sentence_of_the_sample_is_in_two_reviews(sample_reviews):
    reviews = [row["text"] for rows in sample_reviews.values() for row in rows]
    sentences = Counter(
        sentence
        for text in reviews
        for sentence in {" ".join(re.findall(r"\w+", part)) for part in re.split(r"[.!?\n]", text.lower())}
        if sentence
    )
    assert len(reviews) == 600
    assert max(sentences.values()) == 1

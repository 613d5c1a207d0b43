"""Kinds of rows that no notebook reads yet must need nothing but their fields."""

import importlib
import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from trainbook.errors import TrainbookError
from trainbook.readers import Field, Layout, SkipRow, as_number, read_rows

pytestmark = pytest.mark.offline
SCORED = [Field("text", ["review"]), Field("score", ["stars", "rating"], holds=float, role="target")]


def write_lines(rows, name="rows.jsonl"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def scored(count, first=0):
    return [{"text": f"text {n}", "score": n / 4} for n in range(first, first + count)]


def every_row(read):
    return sorted((row for split in read.splits.values() for row in split), key=json.dumps)


def test_texts_with_numbers_come_back_under_their_fields_names_and_the_blank_ones_are_counted(capsys):
    lines = ["id;Review;Stars", *(f"{n};text {n};{n / 4}".replace(".", ",") for n in range(30)), "30;;1", "31;a;"]
    Path("a.csv").write_text("\n".join(lines))
    read = pickle.loads(pickle.dumps(read_rows("a.csv", SCORED, seed=0)))
    assert every_row(read) == sorted(scored(30), key=json.dumps)
    assert read.rows == {"train": 24, "validation": 3, "test": 3, "unused": 0, "skipped": 2}
    assert (read.columns, read.report["no_score"]) == ({"text": "Review", "score": "Stars"}, 1)
    assert "Rows skipped for having no text: 1, such as a.csv, line 32" in capsys.readouterr().out
    assert read.fingerprint == read_rows(write_lines(scored(30)), SCORED, seed=0).fingerprint


def as_stars(value):
    if not 1 <= (stars := as_number(value)) <= 5:
        raise ValueError("is not from 1 to 5. Correct it.")
    return stars


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"holds": float}, "1,000", "holds '1,000', which is not a plain number"),
        ({"holds": float}, "inf", "holds 'inf', which is not a plain number"),
        ({"holds": int}, 2.5, "holds 2.5, which is not a whole number"),
        ({}, ["a"], "holds a list or an object"),
        ({"holds": [str]}, "a b", "holds 'a b', which is not a list"),
        ({"holds": [str]}, ["a", None], "has a null"),
        ({"holds": [{"role": str}]}, [{"from": "me"}], "holds .* Give an object with the keys role"),
        ({"holds": Path}, "gone.wav", "names .*gone.wav, which is not a file"),
        ({"holds": float, "convert": as_stars}, 6, "is not from 1 to 5"),
    ],
)
def test_a_bad_value_is_named_with_its_file_line_and_column(options, value, message):
    write_lines([{"text": "a", "Value": None}, {"text": "b", "Value": value}])
    with pytest.raises(TrainbookError, match=f"rows.jsonl, line 2: 'Value' {message}"):
        read_rows("rows.jsonl", [Field("text"), Field("value", role="target", **options)], seed=0)


def test_a_column_in_doubt_is_asked_for():
    write_lines([{"text": f"text {n}", "stars": 1, "rating": 2} for n in range(30)])

    def scores(column):
        score = Field("score", ["stars", "rating"], column=column, holds=float, role="target")
        return {row["score"] for row in every_row(read_rows("rows.jsonl", [Field("text"), score], seed=0))}

    assert scores("Rating") == {2}
    for column, message in {None: "holds the score", "grade": "no column 'grade'", "text": "is an input"}.items():
        with pytest.raises(TrainbookError, match=f"{message}.*Set score_column"):
            scores(column)


def test_chats_are_read_from_two_layouts_and_a_prompts_copies_stay_on_one_side():
    def as_chat(record):
        turns = record.get("messages") or [
            {"role": "user", "content": record["prompt"]},
            {"role": "assistant", "content": record["completion"]},
        ]
        yield "", {"prompt": turns[:-1], "reply": turns[-1]["content"]}

    fields = [Field("prompt", holds=[{"role": str, "content": str}]), Field("reply", role="target")]
    flat = [{"prompt": f"Ask {n}", "completion": "yes"} for n in range(30)]
    turns = [
        {"messages": [{"role": "user", "content": f"ASK {n}"}, {"role": "assistant", "content": "no"}]}
        for n in range(30)
    ]
    read = read_rows(write_lines(flat + turns), Layout(fields, unnest=as_chat), seed=0)
    assert {"prompt": [{"role": "user", "content": "Ask 7"}], "reply": "yes"} in every_row(read)
    for name, count in {"train": 24, "validation": 3, "test": 3}.items():
        asked = Counter(row["prompt"][0]["content"].lower() for row in read.splits[name])
        assert list(asked.values()) == [2] * count


def test_tagged_sentences_are_unnested_and_checked_whole_and_a_document_stays_on_one_side():
    def sentences(document):
        for number, sentence in enumerate(document["sentences"], start=1):
            yield f"sentence {number}", sentence | {"document": document["name"]}

    def check_row(row):
        if len(row["tokens"]) != len(row["tags"]):
            raise ValueError("give a tag for each token.")
        if row["tokens"] == ["-DOCSTART-"]:
            raise SkipRow("no words")
        return row

    fields = [Field("tokens", holds=[str]), Field("tags", ["ner_tags"], holds=[str], role="target")]
    layout = Layout([*fields, Field("document", role="extra", keeps_together=True)], sentences, check_row)
    documents = [
        {"name": d, "sentences": [{"tokens": [f"d{d}", f"s{s}"], "ner_tags": ["O", "B"]} for s in range(4)]}
        for d in range(20)
    ]
    documents[0]["sentences"].append({"tokens": ["-DOCSTART-"], "ner_tags": ["O"]})
    read = read_rows(write_lines(documents), layout, seed=0)
    assert [len(set(split["document"])) for split in read.splits.values()] == [16, 2, 2]
    assert (len(every_row(read)), read.report["no_words"]) == (80, 1)
    with pytest.raises(TrainbookError, match="too few different documents"):
        read_rows(write_lines(documents[:2]), layout, seed=0)
    documents[2]["sentences"][1]["ner_tags"].pop()
    with pytest.raises(TrainbookError, match="line 3, sentence 2: give a tag for each token"):
        read_rows(write_lines(documents), layout, seed=0)


def test_pairs_in_csv_may_have_a_list_of_negatives_and_are_stratified():
    table = pd.DataFrame(
        {"query": [f"q{n}" for n in range(100)], "passage": "p", "topic": ["a"] * 80 + ["b"] * 20}
    )
    fields = [
        Field("query"),
        Field("passage", role="target"),
        Field("negatives", holds=[str], required=False, default=[], role="extra"),
        Field("topic", role="extra", stratifies=True),
    ]
    for name, rows, negatives in [("a.csv", table, []), ("b.csv", table.assign(negatives='["x"]'), ["x"])]:
        rows.to_csv(name, index=False)
        read = read_rows(name, fields, seed=0, max_train_examples=20)
        assert read.splits["test"][0]["negatives"] == negatives
        assert [Counter(split["topic"])["b"] for split in read.splits.values()] == [4, 2, 2]
        assert read.unused_training_rows == 60


def test_files_are_found_beside_their_table_and_known_by_their_content():
    write_lines([{"file_name": f"{n}.wav", "text": "hello"} for n in range(30)], "clips/train.jsonl")
    for n in range(30):
        Path(f"clips/{n}.wav").write_text(f"sound {n % 29}")
    fields = [Field("audio", ["file_name"], holds=Path), Field("text", role="target")]
    read = read_rows("clips", fields, seed=0)
    assert {row["audio"] for row in every_row(read)} == set(map(str, Path.cwd().glob("clips/*.wav")))
    assert read.report["duplicates"] == 1
    shutil.copytree("clips", "moved")
    assert read_rows("moved", fields, seed=0).fingerprint == read.fingerprint
    Path("clips/3.wav").write_text("another sound")
    assert read_rows("clips", fields, seed=0).fingerprint != read.fingerprint


def test_rows_that_this_run_or_an_earlier_one_trains_on_are_not_held_out():
    first = read_rows(write_lines(scored(100)), SCORED, seed=0)
    Path("model").mkdir()
    first.history.after(steps=1).save(Path("model/trained_on.npz"))
    write_lines(scored(50, first=100), "data/train.jsonl")
    write_lines(scored(105), "data/test.jsonl")
    second = read_rows("data", SCORED, seed=0, model="model")
    trained = {*first.splits["train"]["text"], *second.splits["train"]["text"]}
    tested = {row["text"] for row in scored(105)}
    assert set(second.splits["test"]["text"]) == tested - trained
    assert set(second.test_copies["text"]) == tested & trained
    assert second.rows["overlap"] == len(tested & trained) and second.history.is_held_out


def test_the_cache_is_used_until_the_checking_code_or_what_it_calls_changes(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write_lines(scored(30))

    def read_with(convert):
        return read_rows("rows.jsonl", [Field("text", convert=convert)], seed=0).splits["test"]

    def imported(method):
        Path("my_helper.py").write_text(f"def change(text):\n    return text.{method}()\n")
        Path("my_check.py").write_text("from my_helper import change\ndef check(text):\n    return change(text)\n")
        importlib.invalidate_caches()
        importlib.reload(importlib.import_module("my_helper"))
        return importlib.reload(importlib.import_module("my_check")).check

    assert read_with(lambda text: text.upper())[0]["text"][:4] == "TEXT"
    assert read_with(lambda text: text.title())[0]["text"][:4] == "Text"
    file = Path(read_with(imported("upper")).cache_files[0]["filename"])
    written = file.stat().st_mtime_ns
    assert read_with(imported("upper")).cache_files[0]["filename"] == str(file)
    assert file.stat().st_mtime_ns == written
    assert read_with(imported("title"))[0]["text"][:4] == "Text"

"""A new task scores and predicts from the fields that it trained on."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from trainbook.errors import TrainbookError
from trainbook.predicting import Task
from trainbook.readers import Field, read_rows
from trainbook.storage.run_folder import RunFolder

pytestmark = pytest.mark.offline


def fields(text_column=None, score_column=None):
    return [Field("note", column=text_column), Field("score", column=score_column, holds=float, role="target")]


def table_of(count):
    return pd.DataFrame({"Said": [f"text {n}" for n in range(count)], "points": range(count)})


@pytest.fixture
def trained_texts():
    table_of(50).to_csv("old.csv", index=False)
    read = read_rows("old.csv", fields("Said", "points"), seed=0)
    Path("run/model").mkdir(parents=True)
    read.history.after(steps=1).save(RunFolder("run").history)
    settings = {"data": "old.csv", "note_column": "Said", "score_column": "points"}
    RunFolder("run").results.write_text(json.dumps({"settings": settings}))
    return set(read.splits["train"]["note"])


def task(**reading):
    return Task(RunFolder("run"), {}, reading)


def test_only_new_rows_are_scored_from_the_runs_columns_or_from_those_named(trained_texts):
    table = table_of(60).assign(note="another column", other=0.5).astype(object)
    table.loc[59, "points"] = None
    table.to_csv("new.csv", index=False)
    new = task().rows_to_score("new.csv", fields())
    expected = {f"text {n}": n for n in range(59) if f"text {n}" not in trained_texts}
    assert {row["note"]: row["score"] for row in new.rows} == expected
    assert (new.left_out, new.history.is_held_out) == ({"trained_on": 40, "without_score": 1}, True)
    assert set(task(score_column="other").rows_to_score("new.csv", fields()).rows["score"]) == {0.5}
    assert not task(note_column="note").rows_to_score("new.csv", fields()).history.is_held_out
    table[table["Said"].isin(trained_texts)].to_csv("seen.csv")
    with pytest.raises(TrainbookError, match=r"has not trained on \(40 trained on\)"):
        task().rows_to_score("seen.csv", fields())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "id,said\n1,four\n2,\n3,seven\n", [["1", "four", 4], ["2", "", None], ["3", "seven", 5]]),
        ("a.txt", "four\n\nhi, you\n", [["four", 4], ["", None], ["hi, you", 7]]),
    ],
)
def test_rows_to_predict_need_only_the_inputs_and_a_blank_one_keeps_its_place(
    trained_texts, name, content, expected
):
    Path(name).write_text(content)
    predictions = task().predict_rows(
        name, fields(), ["length"], lambda rows: [[len(row["note"])] for row in rows]
    )
    assert list(predictions.rows) == expected


def test_chats_that_differ_only_in_spacing_are_copies():
    chats = [{"turns": [{"content": f"Hello{gap}{n}"}]} for n in range(30) for gap in (" ", "\n")]
    Path("chats.json").write_text(json.dumps(chats))
    read = read_rows("chats.json", [Field("turns", holds=[{"content": str}])], seed=0)
    numbers = [{row["turns"][0]["content"].split()[1] for row in split} for split in read.splits.values()]
    assert read.report["duplicates"] == sum(map(len, numbers)) == 30


@pytest.mark.parametrize("options", [{"holds": bool}, {"role": "label"}])
def test_a_field_that_cannot_work_says_so(options):
    with pytest.raises(ValueError, match="Choose"):
        Field("is_spam", **options)


TAGGED = [Field("words", holds=[str]), Field("tags", holds=[str], role="target")]


def all_rows(read):
    return sorted((row["words"], row["tags"]) for split in read.splits.values() for row in split)


def test_a_list_of_class_labels_has_its_names_and_a_row_without_words_is_skipped():
    rows = {"words": [[], *(["to", str(n)] for n in range(30))], "tags": [[], *[[1, 0]] * 30]}
    tags = datasets.List(datasets.ClassLabel(names=["NUM", "ADP"]))
    datasets.Dataset.from_dict(rows).cast_column("tags", tags).to_parquet("tagged.parquet")
    read = read_rows("tagged.parquet", TAGGED, seed=0)
    assert all_rows(read) == sorted((words, ["ADP", "NUM"]) for words in rows["words"][1:])
    assert read.rows["skipped"] == 1


def test_lists_that_pandas_saved_are_read_and_arrays_without_commas_are_refused():
    table = pd.DataFrame({"words": [["it's", str(n)] for n in range(30)], "tags": [["PRON", "NUM"]] * 30})
    table.to_csv("lists.csv", index=False)
    assert all_rows(read_rows("lists.csv", TAGGED, seed=0)) == sorted(table.itertuples(index=False, name=None))
    table.map(np.array).to_csv("arrays.csv", index=False)
    with pytest.raises(TrainbookError, match=r"line 2: 'words' .* not a list"):
        read_rows("arrays.csv", TAGGED, seed=0)

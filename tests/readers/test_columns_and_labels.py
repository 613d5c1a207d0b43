from pathlib import Path

import pandas as pd
import pytest

from tests.support.tables import pairs, read, table_of
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline
COUNT = 30
VALUES = {
    "prose": [f"this is sentence number {n}" for n in range(COUNT)],
    "chinese": [f"这家饭店的菜非常好吃{n}" for n in range(COUNT)],
    "class": ["ab"[n % 2] for n in range(COUNT)],
    "number": [n % 3 for n in range(COUNT)],
    "id": [f"r{n}" for n in range(COUNT)],
    "name": [f"Shop {n}" for n in range(COUNT)],
}


def saved(table, name="a.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    table.to_csv(name, index=False)
    return name


def with_columns(kinds):
    return saved(pd.DataFrame({name: VALUES[kind] for name, kind in kinds.items()}))


@pytest.mark.parametrize(
    ("kinds", "options", "chosen"),
    [
        ({"ref": "id", "complaint": "prose", "team": "class"}, {}, "'complaint', 2 classes from 'team'"),
        (
            {"shop": "name", "Review Text": "prose", "starRating": "number", "city": "class"},
            {},
            "'Review Text', 3 classes from 'starRating'",
        ),
        ({"text": "prose", "label": "number", "label_text": "class"}, {}, "'text', 3 classes from 'label'"),
        ({"评论": "chinese", "店": "id", "分": "number"}, {}, "'评论', 3 classes from '分'"),
        ({"hypothesis": "prose", "premise": "prose", "label": "class"}, {}, "'premise' and 'hypothesis'"),
        ({"claim": "prose", "evidence": "prose", "verdict": "class"}, {}, "'claim' and 'evidence'"),
        ({"title": "prose", "text": "prose", "label": "class"}, {}, "set text_column to ['title', 'text']"),
        ({"a": "prose", "B b": "prose", "c": "prose", "d": "class"}, {"text_column": "c, b_B"}, "'c' and 'B b'"),
        ({"a": "prose", "b, c": "prose", "d": "class"}, {"text_column": "b, c"}, ": texts from 'b, c'"),
    ],
)
def test_columns_are_found_and_named(kinds, options, chosen, capsys):
    assert sum(read(with_columns(kinds), **options).rows.values()) == COUNT
    assert chosen in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kinds", "options", "message"),
    [
        (
            {"text": "prose", "team": "class", "urgency": "number"},
            {},
            r"'text', 'team', 'urgency'\. Set label_column\.",
        ),
        ({"text": "prose", "stars": "number", "sentiment": "class"}, {}, r"Set label_column\."),
        ({"a": "prose", "b": "prose", "c": "prose", "label": "class"}, {}, r"'label'\. Set text_column\."),
        ({"text": "prose", "team": "class"}, {"label_column": "tem"}, "no column 'tem'.*Set label_column"),
        ({"text": "prose", "ref": "id"}, {}, "30 different values in 30 rows"),
        ({"text": "prose", "label": "class"}, {"text_column": "text", "label_column": "text"}, "a column each"),
    ],
)
def test_what_would_be_a_guess_is_asked_for(kinds, options, message):
    with pytest.raises(TrainbookError, match=message):
        read(with_columns(kinds), **options)


def test_columns_without_a_header_go_by_number():
    pd.DataFrame({kind: VALUES[kind] for kind in ("number", "class", "prose")}).to_csv(
        "a.csv", index=False, header=False
    )
    assert read("a.csv", label_column="2").label_names == ["a", "b"]


@pytest.mark.parametrize(
    ("spellings", "classes", "skipped"),
    [
        (["5", "5.0", "5,0", " +5 ", "5.0E+00", "\uff15", "10", "9"], ["5", "9", "10"], 0),
        (["0.5", "0,50", "1,000", "1"], ["0.5", "1", "1,000"], 0),
        (["Good", "Good", "good ", "GOOD", "bad", "bad"], ["bad", "Good"], 0),
        (["café", "cafe\u0301", "tea"], ["café", "tea"], 0),
        (["TRUE", "true", "False"], ["False", "True"], 0),
        (["10 stars", "2 stars", "1 star"], ["1 star", "2 stars", "10 stars"], 0),
        (["007", "010"], ["007", "010"], 0),
        (["-1", "0", "1"], ["-1", "0", "1"], 0),
        (["\u22121", "1"], ["-1", "1"], 0),
        (["-2", "-1", "0", "1", "2"], ["-2", "-1", "0", "1", "2"], 0),
        (["-1", "0", "1", "2"], ["0", "1", "2"], 15),
        (["-1", "no", "yes"], ["no", "yes"], 20),
        (["NA", "N/A", "1", "2"], ["1", "2"], 30),
        (["NA", "EU", "None", "#N/A"], ["EU", "NA", "None"], 15),
    ],
)
def test_spellings_become_classes(spellings, classes, skipped):
    data = read(saved(table_of(60, spellings)))
    assert (data.label_names, data.rows["skipped"]) == (classes, skipped)


def test_json_booleans_and_floats_are_the_classes_that_a_csv_has():
    for values, classes in [([True, False], ["False", "True"]), ([2.0, 10, "2"], ["2", "10"])]:
        table_of(30, values).to_json("a.jsonl", orient="records", lines=True)
        assert read("a.jsonl").label_names == classes


@pytest.mark.parametrize("scale", [(0, 1), (-1, 0, 1)])
def test_a_test_split_of_minus_one_is_unlabelled_even_beside_a_scale(scale):
    saved(table_of(60, scale), "data/train.csv")
    saved(table_of(7, [-1]), "data/test.csv")
    data = read("data")
    assert data.label_names == list(map(str, scale))
    assert data.rows == {"train": 48, "validation": 6, "test": 6, "unused": 0, "skipped": 7}


def test_the_report_counts_each_fault_and_names_its_first_line(capsys):
    extra = [("Text 0 ", "usual"), ("text 1", "rare"), ("", "usual"), ("no label", ""), ("one more", "USUAL")]
    table = table_of(60, ["usual"] * 9 + ["rare"])
    saved(pd.concat([table, pd.DataFrame(extra, columns=table.columns)]), "data/train.csv")
    saved(pd.DataFrame({"text": ["new", "text 2"], "label": "usual"}), "data/test.csv")
    data = read("data")
    assert sum(data.rows.values()) == 67
    assert data.report == {
        "no_text": 1,
        "no_label": 1,
        "merged_classes": 1,
        "duplicates": 3,
        "conflicting_labels": 1,
        "overlap": 1,
        "alone_in_class": 0,
    }
    said = capsys.readouterr().out
    for expected in [
        "no text: 1, such as data/train.csv, line 64",
        "no label: 1, such as data/train.csv, line 65",
        "'USUAL', 'usual' are one class, 'usual'",
        "another label than the first: 1, such as data/train.csv, line 63",
        "in an earlier split too: 1, such as data/test.csv, line 3",
        "set class_weights",
        "no test row, and so no score: 1, such as 'rare'",
    ]:
        assert expected in said


def test_a_row_of_totals_is_pointed_out(capsys):
    Path("a.csv").write_text(table_of(30, [1, 2]).to_csv(index=False) + "Total,45\n")
    assert read("a.csv").report["alone_in_class"] == 1
    assert "or a total would: 1, such as a.csv, line 32" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(3))
def test_copies_in_any_case_and_with_any_label_stay_in_one_split(seed):
    table = table_of(40)
    shouted = table.assign(text=" " + table["text"].str.upper(), label=table["label"][::-1].to_numpy())
    data = read(saved(pd.concat([table, shouted])), seed=seed)
    assert sum(len({text.lower() for text, _ in pairs(data, split)}) for split in data.splits) == 40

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
    "date": [f"Mon {n + 1} March 2021, 09:30 PM" for n in range(COUNT)],
    "person": [f"Ines da Costa {chr(65 + n % 26)}{'x' * (n // 26)}a" for n in range(COUNT)],
    "asked": [f"How did you like the room on floor {n % 3} of our hotel?" for n in range(COUNT)],
    "sometimes": [f"we wrote back on day {n}" * (n % 2) for n in range(COUNT)],
    "split": ["train", "test"] * (COUNT // 2),
    "flag": [n % 2 for n in range(COUNT)],
    "empty": [""] * COUNT,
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
        ({"when": "date", "who": "person", "gripe": "prose", "team": "class"}, {}, ": texts from 'gripe'"),
        ({"Question": "asked", "Response": "prose", "label": "class"}, {}, ": texts from 'Response'"),
        ({"gripe": "prose", "response": "class"}, {}, "'gripe', 2 classes from 'response'"),
        ({"shop": "name", "team": "class"}, {}, "'shop', 2 classes from 'team'"),
        ({"Feedback": "prose", "action": "sometimes", "label": "class"}, {}, ": texts from 'Feedback'"),
        ({"text": "prose", "shop": "number", "team": "class"}, {"group_column": "Shop"}, "classes from 'team'"),
        ({"title": "prose", "text": "prose", "label": "class"}, {}, "set join_columns to ['title', 'text']"),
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
        ({"a": "prose", "b": "prose", "c": "prose", "label": "class"}, {}, r"'label'\. Set text_column to"),
        ({"claim": "prose", "evidence": "prose", "verdict": "class"}, {}, "or to two for a pair"),
        ({"question": "prose", "answer": "prose", "label": "class"}, {}, "or to two for a pair"),
        ({"comment": "sometimes", "story": "prose", "label": "class"}, {}, "Set text_column"),
        ({"n": "number", "city": "class", "label": "class"}, {}, "Set text_column"),
        ({"text": "prose", "Target": "class", "stance": "number"}, {}, "Set label_column"),
        ({"text": "prose", "harm": "id", "part": "split"}, {}, "30 different values"),
        ({"instruction": "chinese", "response": "prose", "label": "class"}, {}, "Set text_column"),
        ({"who": "person", "Feedback": "empty", "label": "class"}, {}, "Set text_column"),
        ({"text": "prose", "genre": "class", "score": "id"}, {}, "Set label_column"),
        ({"text": "prose", "late": "flag", "rude": "flag"}, {}, "columns of 0 and 1 are tags"),
        ({"a": "prose", "b": "prose", "c": "class"}, {}, "{'a': 'this is sentence number 0', 'b': 'this is"),
        ({"a": "prose", "b": "class"}, {"join_columns": "a, z"}, "no column 'z'.*Set join_columns"),
        ({"a": "prose", "b": "class"}, {"join_columns": "a, b", "label_column": "b"}, "a column each"),
        ({"a": "prose", "b": "class"}, {"join_columns": "a", "text_column": "a"}, "not both"),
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
        (["0.5", "0,5", "1,000", "1"], ["0.5", "1", "1,000"], 0),
        (["2.10", "2.1", "2.2"], ["2.1", "2.10", "2.2"], 0),
        (["1", "1,5", "2", "4,5", "5"], ["1", "1.5", "2", "4.5", "5"], 0),
        (["up\u200b", "up", "\ufeffdown", "down\u200d"], ["down", "up"], 0),
        (["1", "TRUE", "0", "false"], ["0", "1"], 0),
        (["1", "true", "2"], ["1", "2", "True"], 0),
        (
            ["books|poetry", "books|crime", "books", "toys, games"],
            ["books", "books|crime", "books|poetry", "toys, games"],
            0,
        ),
        (["Good", "Good", "good ", "GOOD", "bad", "bad"], ["bad", "Good"], 0),
        (["café", "cafe\u0301", "tea"], ["café", "tea"], 0),
        (["TRUE", "true", "False"], ["False", "True"], 0),
        (["10 stars", "2 stars", "1 star"], ["1 star", "2 stars", "10 stars"], 0),
        (["007", "010"], ["007", "010"], 0),
        (["-1", "0", "1"], ["-1", "0", "1"], 0),
        (["\u22121", "1"], ["-1", "1"], 0),
        (["-2", "-1", "0", "1", "2"], ["-2", "-1", "0", "1", "2"], 0),
        (["-1", "no", "yes"], ["no", "yes"], 20),
        (["NA", "N/A", "1", "2"], ["1", "2"], 30),
        (["some", "all", "None", "#N/A"], ["all", "None", "some"], 15),
        (["Yes", "Probably, yes", "No"], ["No", "Probably, yes", "Yes"], 0),
    ],
)
def test_spellings_become_classes(spellings, classes, skipped):
    data = read(saved(table_of(60, spellings)), max_skipped_share=0.5)
    assert (data.label_names, data.rows["skipped"]) == (classes, skipped)


@pytest.mark.parametrize(
    ("spellings", "cause"),
    [
        (["3", "4", "3,4", "3,40"], "lists of tags, such as '3,4'"),
        (["fit#colour", "colour#size", "fit"], "lists of tags"),
        (["fit", "size", "hem", "fit size", "hem size"], "lists of tags, such as 'fit size'"),
        (["['fit', 'size']", "['size']"], "lists of tags"),
        ([n / 4 for n in range(15)], "continuous scores, such as '0.25'"),
        (["<fit><size>", "<size>"], "lists of tags"),
        ([f"{n}%" for n in range(20)], "continuous scores"),
        (["NA", "EU", "US"], "is NA a class"),
        (["up", "down", "nan"], "is nan a class"),
        (["-1", "0", "1", "2"], "is -1 a class.*labels_are_classes.*missing_labels"),
    ],
)
def test_labels_that_may_be_no_classes_stop_the_reading_unless_they_are_vouched_for(spellings, cause):
    with pytest.raises(TrainbookError, match=cause):
        read(saved(table_of(60, spellings)))
    names = read("a.csv", labels_are_classes=True).label_names
    assert sorted(names) == sorted(str(each).removesuffix(".0") for each in spellings)


def test_thousands_of_scores_are_called_scores():
    with pytest.raises(TrainbookError, match="continuous scores"):
        read(saved(table_of(6000, [n / 7 for n in range(6000)])))


@pytest.mark.parametrize("missing", ["-1", "[-1.0, Unsure]", ["-1"], -1, [-1]])
def test_labels_that_are_said_to_be_missing_are_skipped_however_many(missing):
    data = read(saved(table_of(60, [-1, 0, 1, 2])), missing_labels=missing)
    assert (data.label_names, data.rows["skipped"]) == (["0", "1", "2"], 15)


def test_a_scale_from_minus_one_to_one_says_how_to_drop_minus_one(capsys):
    assert read(saved(table_of(60, [-1, 0, 1]))).label_names == ["-1", "0", "1"]
    assert "set missing_labels to -1" in capsys.readouterr().out


@pytest.mark.parametrize("column", ["text", "label"])
def test_more_than_a_small_share_of_skipped_rows_stops_the_reading(column):
    table = table_of(200)
    table.loc[:9, column] = ""
    assert read(saved(table)).rows["skipped"] == 10
    table.loc[10, column] = ""
    with pytest.raises(
        TrainbookError, match=rf"(?s)11 of the 200 .*max_skipped_share to 0.06.*no {column}: 11.*line 2"
    ):
        read(saved(table))
    assert read("a.csv", max_skipped_share=0.06).rows["skipped"] == 11


def test_joined_columns_are_one_text_and_an_empty_one_loses_no_row():
    table = pd.DataFrame(
        {"Subject": VALUES["sometimes"], "Body": ["x", "", *VALUES["prose"][2:]], "y": VALUES["class"]}
    )
    data = read(saved(table), join_columns=["subject", "body"])
    texts = [text for text, _ in pairs(data)]
    assert (len(texts), data.text_columns) == (COUNT, ["Subject + Body"])
    assert {"x", "we wrote back on day 1", "we wrote back on day 3\nthis is sentence number 3"} <= set(texts)


def test_nested_fields_can_be_named():
    rows = [
        {"mail": {"head": {"to": to}, "a": text, "b": text[::-1]}}
        for text, to in zip(VALUES["prose"], "xy" * 15, strict=True)
    ]
    pd.DataFrame(rows).to_json("a.jsonl", orient="records", lines=True)
    data = read("a.jsonl", text_column="mail.a", label_column="mail.head.to")
    assert pairs(data) == sorted(zip(VALUES["prose"], "xy" * 15, strict=True))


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

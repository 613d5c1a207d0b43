import json
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from trainbook.errors import TrainbookError
from trainbook.squad import read_questions
from trainbook.squad.questions import locate

pytestmark = pytest.mark.offline


def flat_rows(articles=4, passages=2, first=0):
    rows = []
    for article in range(first, first + articles):
        for passage in range(passages):
            shared = {"title": f"article {article}", "context": f"Box {article}.{passage} holds 😀 ten pears."}
            for kind, texts in {"yes": ["ten pears"], "no": []}.items():
                answers = {"text": texts, "answer_start": [shared["context"].index(text) for text in texts]}
                rows.append(
                    {"id": f"{article}-{passage}-{kind}", "question": f"{kind}?", "answers": answers} | shared
                )
    return rows


def write_lines(rows, path="questions.jsonl"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def listed(answers):
    return [{"text": text, "answer_start": start} for text, start in zip(*answers.values(), strict=True)]


def write_nested(rows, path="questions.json"):
    def article(row):
        question = {"id": row["id"], "question": row["question"], "answers": listed(row["answers"])}
        return {"title": row["title"], "paragraphs": [{"context": row["context"], "qas": [question]}]}

    Path(path).write_text(json.dumps({"data": list(map(article, rows))}), encoding="utf-8-sig")
    return path


def by_id(questions):
    return {row["id"]: row for split in questions.splits.values() for row in split}


def test_every_form_gives_the_same_questions():
    rows = flat_rows()
    expected = read_questions(write_lines(rows), seed=0)
    assert by_id(expected)["1-0-yes"] == {
        "id": "1-0-yes", "question": "yes?", "passage": "Box 1.0 holds 😀 ten pears.",
        "answers": ["ten pears"], "answer_start": 16, "answer_end": 25,
    }  # fmt: skip
    assert by_id(expected)["1-0-no"]["answer_start"] == -1
    table = pd.DataFrame(rows)
    table.to_parquet("questions.parquet")
    table["answer"] = ["".join(each["text"]) for each in table.pop("answers")]
    table.to_csv("questions.csv.gz")
    table.rename(columns=str.upper).to_excel("questions.xlsx", index=False)
    table.rename(columns=str.title).to_csv("questions.txt", sep="\t", encoding="utf-16", lineterminator="\r\n")
    forms = [
        write_nested(rows),
        write_lines([row | {"answers": listed(row["answers"])} for row in rows], "listed.jsonl"),
        write_lines([row | {"answers": row["answers"]["text"]} for row in rows], "texts.jsonl"),
    ]
    for data in [*forms, "questions.parquet", "questions.csv.gz", "questions.xlsx", "questions.txt"]:
        questions = read_questions(data, seed=0)
        assert (questions.fingerprint, questions.repairs) == (expected.fingerprint, expected.repairs), data


@pytest.mark.parametrize(("articles", "unit"), [(20, 0), (3, slice(2))])
@pytest.mark.parametrize("seed", range(3))
def test_one_file_is_split_by_article_or_else_by_passage(articles, unit, seed):
    questions = read_questions(write_lines(flat_rows(articles, passages=7)), seed=seed)
    units = [{str(name.split("-")[unit]) for name in split["id"]} for split in questions.splits.values()]
    assert sum(map(len, units)) == len(set.union(*units))
    assert all(0.1 <= questions.rows[name] / (articles * 14) < 0.15 for name in ("validation", "test"))
    assert read_questions("questions.jsonl", seed=seed + 5).fingerprint != questions.fingerprint


def test_the_dev_file_is_scored_and_validation_comes_from_train():
    Path("squad").mkdir()
    write_nested(flat_rows(10), "squad/train-v2.0.json")
    write_nested(flat_rows(3, first=10), "squad/dev-v2.0.json")
    questions = read_questions("squad", seed=0, max_train_examples=10, max_eval_examples=6)
    assert questions.rows == {"train": 10, "validation": 4, "test": 6, "unused": 32, "skipped": 0, "duplicates": 0}
    assert all(int(name.split("-")[0]) >= 10 for name in questions.splits["test"]["id"])
    assert sum(start >= 0 for start in questions.splits["test"]["answer_start"]) == 3


DECOMPOSED = unicodedata.normalize("NFD", "un café noir")


@pytest.mark.parametrize(
    ("passage", "text", "start", "span"),
    [
        ("one two one two one", "one", 8, (8, 11)),
        ("one two one two one", "one", 10, (8, 11)),
        ("one two one two one", "one", 999, (16, 19)),
        ("one two one two one", "one", -3, (0, 3)),
        ("one two one two one", " one ", 7, (8, 11)),
        ("a stone and one", "one", 3, (12, 15)),
        ("the 1990s", "1990", None, (4, 8)),
        ("😀😀 cost $5 (net)", "$5 (net)", 10, (8, 16)),  # counted in UTF-16, as JavaScript does
        ("New\u00a0York,\r\n New  York", "New York", 12, (12, 21)),
        (DECOMPOSED, "café", 3, (3, 8)),
        ("one two", "three", 0, None),
    ],
)
def test_an_answer_moves_to_the_nearest_occurrence(passage, text, start, span):
    assert locate(passage, text, start) == span


def test_repairs_are_counted_and_every_question_is_accounted_for(capsys):
    rows = flat_rows(10)
    rows[0]["answers"] = {"text": ["ten pears"], "answer_start": [3]}
    rows[2]["answers"] = {"text": ["plums", "pears"], "answer_start": [0, 20]}
    rows[4]["answers"] = {"text": ["plums"], "answer_start": [0]}
    rows[6]["question"] = " "
    rows[8] |= {"is_impossible": True}
    rows[10]["context"] = rows[10]["context"].replace("😀", "\ud83d")
    questions = read_questions(write_lines([*rows, rows[1]]), seed=0)
    assert questions.repairs == {"answers_moved": 1, "answers_skipped": 2}
    assert (questions.rows["skipped"], questions.rows["duplicates"], sum(questions.rows.values())) == (2, 1, 41)
    read = by_id(questions)
    assert [read[rows[n]["id"]]["answer_start"] for n in (0, 2, 8, 10)] == [16, 20, -1, 16]
    assert rows[4]["id"] not in read
    assert "nearest occurrence of their text: 1, such as 0-0-yes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "0-0-yes"}, "'0-0-yes' is on two different questions: .*line 1 and .*line 4"),
        ({"answers": None}, "line 4: its answers are missing"),
        ({"answers": {"text": ["a"], "answer_start": []}}, "line 4: 1 answer texts, but 0 starts"),
        ({"answers": [{"start": 3}]}, "line 4: an answer has no text"),
        ({"context": None}, "line 4: 'context' should be text"),
    ],
)
def test_a_bad_row_is_named(change, message):
    rows = flat_rows()
    rows[3] |= change
    with pytest.raises(TrainbookError, match=message):
        read_questions(write_lines(rows), seed=0)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"data": [\n{"title": }', "line 2: Expecting value"),
        ("a.json", '{"data": [{"paragraphs": 1}]}', "'paragraphs' should be a list"),
        ("a.json", '{"data": [{"paragraphs": [{"context": "x"}]}]}', "article 1: 'qas' of paragraph 1"),
        ("a.json", '{"data": []}', "has no rows"),
        ("a.json", '{"data": [{"paragraphs": []}]}', "no usable training question"),
        ("a.jsonl", '{"question": "q", "context": "c", "answers": []}', "too few different passages"),
        ("a.docx", "", "Save it as one of"),
        ("folder/dev.json", "", "one file with train in its name"),
    ],
)
def test_a_bad_file_is_explained(name, content, message):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content)
    with pytest.raises(TrainbookError, match=message):
        read_questions(Path(name).parts[0], seed=0)


def test_the_sample_needs_no_repair():
    questions = read_questions("sample:questions", seed=0)
    assert (len(by_id(questions)), sum(questions.repairs.values())) == (168, 0)

import json
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table
from trainbook.squad import read_questions
from trainbook.squad.answers import given_answers, locate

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
        ({"context": ["a"]}, "line 4: 'context' holds a list"),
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
        ("a.docx", "", "has no rows"),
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


def one_answer_each(rows):
    table = pd.DataFrame(rows)
    table["answer"] = ["".join(each["text"]) for each in table.pop("answers")]
    return table


def write_sheet(table, cells, formats=()):
    table.to_excel("questions.xlsx", index=False)
    book = openpyxl.load_workbook("questions.xlsx")
    for name, value in cells.items():
        book.active[name] = value
    for name in formats:
        book.active[name].number_format = formats[name]
    book.save("questions.xlsx")
    return "questions.xlsx"


@pytest.mark.parametrize(("value", "cause"), [("#REF!", "an error cell"), ("=Z1", "an unsaved formula")])
def test_a_cell_without_a_value_is_never_an_unanswerable_question(value, cause, capsys):
    table = one_answer_each(flat_rows(10))[["id", "question", "context", "answer"]]
    questions = read_questions(write_sheet(table, {"B2": value, "C3": value, "D4": value, "A5": value}), seed=0)
    assert set(by_id(questions)) == {*table["id"][4:], "question-4"}
    assert (questions.rows["skipped"], sum(questions.rows.values())) == (3, 40)
    assert f"{cause}: 3, such as questions.xlsx, row 2" in capsys.readouterr().out

    many = write_sheet(table, {f"D{number}": value for number in range(2, 10)})
    with pytest.raises(TrainbookError, match=f"(?s)8 of the 40.*max_skipped_share to 0.2.*{cause}: 8"):
        read_questions(many, seed=0)
    assert set(by_id(read_questions(many, seed=0, max_skipped_share=0.2))) == set(table["id"][8:])


@pytest.mark.parametrize("blank", [None, float("nan"), " "])
def test_a_question_without_its_passage_is_skipped_however_the_blank_is_written(blank, capsys):
    first, *others = flat_rows()
    questions = read_questions(write_lines([first | {"context": blank}, *others]), seed=0)
    assert (set(by_id(questions)), questions.rows["skipped"]) == ({row["id"] for row in others}, 1)
    assert "no context: 1, such as questions.jsonl, line 1" in capsys.readouterr().out


def test_a_number_is_the_answer_as_the_sheet_shows_it():
    passages = [f"Plot {number} has 0.25 acres, and 25% of it is wet." for number in range(9)]
    table = pd.DataFrame({"answer": 0.25, "question": "How much is wet?", "context": passages})
    questions = read_questions(write_sheet(table, {}, {f"A{row}": "0%" for row in range(2, 11)}), seed=0)
    assert [(row["answers"], row["answer_start"]) for row in by_id(questions).values()] == [(["25%"], 27)] * 9


@pytest.mark.parametrize("wrapper", [None, "data", "paragraphs", "lines"])
def test_a_list_of_paragraphs_is_read(wrapper):
    rows = flat_rows()
    paragraphs = [
        {
            "id": number, "title": rows[number]["title"], "context": rows[number]["context"],
            "qas": [{name: row[name] for name in ("id", "question", "answers")} for row in rows[number:][:2]],
        }
        for number in range(0, len(rows), 2)
    ]  # fmt: skip
    Path("paragraphs.json").write_text(json.dumps({wrapper: paragraphs} if wrapper else paragraphs))
    data = write_lines(paragraphs, "paragraphs.jsonl") if wrapper == "lines" else "paragraphs.json"
    assert read_questions(data, seed=0).fingerprint == read_questions(write_lines(rows), seed=0).fingerprint


def test_a_file_of_one_paragraph_keeps_its_passage():
    paragraph = {"context": "It rained.", "qas": [{"question": "How was it?", "answers": ["rained"]}]}
    Path("one.json").write_text(json.dumps(paragraph))
    assert open_table(Path("one.json")).opening == [paragraph]


def arrays(answers):
    return {"text": np.array(answers["text"], object), "answer_start": np.array(answers["answer_start"], "int32")}


AS_PYTHON_WRITES = [
    lambda answers: answers,
    listed,
    arrays,
    lambda answers: np.array(listed(answers), object),
    lambda answers: {name: list(np.array(values)) for name, values in answers.items()},  # of NumPy's scalars
]


@pytest.mark.parametrize("column", ["answers", "answer", "spans"])
def test_answers_are_read_as_pandas_writes_them(column):
    rows = flat_rows()
    for row in rows[::2]:
        row["context"] += " Ten pears, ten pears."
        row["answers"] = {"text": ["ten pears", "pears"], "answer_start": [38, 42]}
    expected, table = read_questions(write_lines(rows), seed=0), pd.DataFrame(rows).drop(columns="answers")
    assert expected.repairs["answers_moved"] == 0
    named = {"answer_column": "spans"} if column == "spans" else {}
    for form in AS_PYTHON_WRITES:
        table.assign(**{column: [str(form(row["answers"])) for row in rows]}).to_csv("questions.csv")
        assert read_questions("questions.csv", seed=0, **named).fingerprint == expected.fingerprint
    pd.json_normalize([row | {"answers": arrays(row["answers"])} for row in rows]).to_csv("flattened.csv")
    assert read_questions("flattened.csv", seed=0).fingerprint == expected.fingerprint


@given(
    texts=st.lists(
        st.lists(st.sampled_from([*"a1'\"\\ \n[]{},é", "nan", "array(", ", dtype="])).map(
            lambda parts: "".join(parts) + "x"
        ),
        max_size=6,
    ),
    form=st.sampled_from(AS_PYTHON_WRITES),
)
def test_any_answers_come_back_from_their_cell(texts, form):
    starts = list(range(0, 40 * len(texts), 40))
    cell = str(form({"text": texts, "answer_start": starts}))
    assert given_answers({"answers": cell}, "") == list(zip(texts, starts, strict=True))


@pytest.mark.parametrize("cell", ["{'text': ['ten pe", "['ten', open('ran', 'w')]"])
def test_answers_that_are_no_plain_values_are_refused_and_not_run(cell):
    one_answer_each(flat_rows()).assign(answer=cell).to_csv("questions.csv")
    with pytest.raises(TrainbookError, match=r"line 2: cannot read the answers .* Save the table as JSON Lines"):
        read_questions("questions.csv", seed=0)
    assert not Path("ran").exists()


@pytest.mark.parametrize("missing", [float("nan"), None, "nan", "NaN", "NA", ["nan"], "{'text': [nan]}"])
def test_a_missing_value_is_not_an_answer(missing, capsys):
    rows = one_answer_each(flat_rows()).to_dict("records")
    rows[0] |= {"context": "A banana's DNA, at NaNoWriMo.", "answer": missing}
    rows[2] |= {"context": "None of them [sic] came.", "answer": "None"}
    rows[4] |= {"context": "None of them [sic] went.", "answer": "[sic]"}
    read = by_id(read_questions(write_lines(rows), seed=0))
    assert set(read) == {row["id"] for row in rows[1:]}
    assert [read[rows[number]["id"]]["answers"] for number in (2, 4)] == [["None"], ["[sic]"]]
    assert "NaN or a placeholder as the answer: 1, such as questions.jsonl, line 1" in capsys.readouterr().out


def test_columns_of_other_names_are_asked_for_and_then_read():
    expected = read_questions(write_lines(flat_rows()), seed=0).fingerprint
    names = {"question": "query", "context": "review", "answer": "span"}
    table, named = one_answer_each(flat_rows()).rename(columns=names), {}
    table.to_csv("questions.csv", index=False)
    for name, column in names.items():
        with pytest.raises(TrainbookError, match=f"(?s)Set {name}_column.*first rows.*'span': 'ten pears'"):
            read_questions("questions.csv", seed=0, **named)
        named[f"{name}_column"] = column
    assert read_questions("questions.csv", seed=0, **named).fingerprint == expected
    table.assign(question="Why?", context="Because.", answers="[]").to_csv("questions.csv", index=False)
    assert read_questions("questions.csv", seed=0, **named).fingerprint == expected
    with pytest.raises(TrainbookError, match="is an input, so it cannot be the answer too"):
        read_questions("questions.csv", seed=0, answer_column="context")


@pytest.mark.parametrize("answer_column", ["gold", "gold.text"])
def test_nested_fields_can_be_named(answer_column):
    rows = [row | {"context": f"ten pears {row['context']}"} for row in flat_rows()]
    for row in rows[::2]:
        row["answers"]["answer_start"] = [26]
    nested = [
        {"id": row["id"], "data": {"query": row["question"], "text": row["context"]}, "gold": row["answers"]}
        for row in rows
    ]
    named = {"question_column": "data.query", "context_column": "data.text", "answer_column": answer_column}
    found = read_questions(write_lines(nested, "nested.jsonl"), seed=0, **named)
    assert found.fingerprint == read_questions(write_lines(rows), seed=0).fingerprint


def test_a_file_is_read_as_its_options_say():
    lines = [f"Gdzie?#Żółw {number} śpi w łódce.#w łódce\n" for number in range(9)]
    Path("questions.csv").write_text("".join(lines), encoding="cp1250")
    named = {"question_column": "1", "context_column": "2", "answer_column": "3"}
    read = by_id(read_questions("questions.csv", seed=0, encoding="cp1250", separator="#", header=False, **named))
    assert [(row["answers"], row["answer_start"]) for row in read.values()] == [(["w łódce"], 11)] * 9


def test_a_paragraphs_own_fields_can_group_and_date_its_questions():
    paragraphs = [
        {
            "context": f"Day {day} was wet.", "author": day % 10, "date": f"2024-03-{day:02}",
            "qas": [{"id": day, "question": "How was it?", "answers": ["wet"]}],
        }
        for day in range(1, 31)
    ]  # fmt: skip
    splits = read_questions(write_lines(paragraphs), seed=0, group_column="author").splits
    assert [len({int(day) % 10 for day in split["id"]}) for split in splits.values()] == [8, 1, 1]
    splits = read_questions("questions.jsonl", seed=0, time_column="date").splits
    assert (splits["validation"]["id"][:], splits["test"]["id"][:]) == (["25", "26", "27"], ["28", "29", "30"])


def test_a_column_of_answers_that_is_empty_throughout_is_asked_about():
    one_answer_each(flat_rows()).assign(answer="").to_csv("questions.csv")
    with pytest.raises(TrainbookError, match=r"No training question .* has an answer .* set answer_column"):
        read_questions("questions.csv", seed=0)


@pytest.mark.parametrize(
    "hide", [lambda table: table.drop(columns="answer"), lambda table: table.assign(answer="")]
)
def test_a_test_file_may_keep_its_answers_secret(hide):
    write_lines(flat_rows(), "own/train.jsonl")
    one_answer_each(flat_rows(1, first=5)).rename(columns={"context": "Passage"}).to_csv("own/dev.csv")
    hide(one_answer_each(flat_rows(2, first=7))).to_csv("own/test.csv")
    questions = read_questions("own", seed=0)
    assert questions.splits["test"]["id"][:] == [row["id"] for row in flat_rows(1, first=5)]
    assert questions.rows["skipped"] == 8


def test_a_long_passage_is_read_unless_its_questions_multiply_it_too_far():
    def write(passage, count):
        qas = [{"question": f"{number}?", "answers": ["end"]} for number in range(count)]
        return write_lines([*flat_rows(), {"context": passage, "qas": qas}])

    read = by_id(read_questions(write("word " * 200_000 + "end", 2), seed=0))
    assert read["question-18"]["answer_start"] == 1_000_000
    with pytest.raises(TrainbookError, match="line 17, question 6: a passage of 9,000,004 characters may have 5"):
        read_questions(write("end " + "a" * 9_000_000, 1000), seed=0)
    Path("questions.csv").write_text(f"question,context,answer\nWhere?,{'東' * 3_400_000},東\n", encoding="utf-8")
    with pytest.raises(TrainbookError, match="line 2: 'context' holds over 10 MB of text"):
        read_questions("questions.csv", seed=0)

"""A cell means to a template what it meant to the person, in any format."""

import json
import pickle
from pathlib import Path

import datasets
import pandas as pd
import pytest
import yaml

from trainbook.errors import TrainbookError
from trainbook.t0 import read_mixture

pytestmark = pytest.mark.offline
NAN = float("nan")
TESTS = [
    "{{ 'yes' if cell == 1 else 'no' }}",
    "{{ 'yes' if cell else 'no' }}",
    "{{ 'no' if cell < 1 else 'yes' }}",
    "{{ answer_choices[cell] }}",
    "{{ answer_choices[cell | int] }}",
    "{{ {0: 'no', 1: 'yes'}.get(cell, 'no') }}",
]


def save(cells, ending):
    rows = [{"text": f"Dish {number}.", "cell": cell} for number, cell in enumerate(cells)]
    path, table = Path(f"own.{ending}"), pd.DataFrame(rows, dtype=object)
    if ending == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[ending](path, index=False)
    return str(path)


def read(data, jinja, group="train", choices="no ||| yes", keys=(("max_skipped_share", 0.5),), **arguments):
    entry = {"data": data, "answer_choices": choices, "templates": {"ask": jinja}, **dict(keys)}
    Path("own.yaml").write_text(yaml.safe_dump({"extends": "sample:tasks", group: {"own": entry}}))
    return read_mixture("own.yaml", **{"model": "any", "seed": 0} | arguments)


def prompts_of(mixture):
    task = pickle.loads(pickle.dumps(mixture)).tasks[-1]  # as other workers get it
    return [task.fixed_prompt(place) for place in range(len(task.data_set))]


def targets_of(mixture):
    return [prompt and prompt.target for prompt in prompts_of(mixture)]


def targets(cells, target, ending="csv"):
    return targets_of(read(save(cells * 4, ending), "{{ text }} ||| " + target))[: len(cells)]


@pytest.mark.parametrize(
    ("ending", "cells"),
    [
        ("csv", ["0", "1", ""]),
        ("csv", ["0.0", "1.0", "NaN"]),
        ("csv", ["0,0", "1,0", "NA"]),
        ("csv", ["FALSE", "TRUE", " "]),
        ("csv", ["False", "true", "#N/A"]),
        ("xlsx", [False, True, None]),
        ("xlsx", [0, 1.0, "#REF!"]),
        ("jsonl", [0, 1, NAN]),
        ("jsonl", [0.0, "1", ""]),
        ("jsonl", ["false", "true", None]),
        ("parquet", [0.0, 1.0, NAN]),
        ("parquet", [False, True, None]),
    ],
)
def test_every_spelling_of_no_yes_and_nothing_gives_the_same_targets(ending, cells):
    assert [targets(cells, test, ending) for test in TESTS] == [["no", "yes", None]] * len(TESTS)
    assert targets(cells, "{{ cell }}", ending)[2] is None


@pytest.mark.parametrize(
    ("cells", "target", "expected"),
    [
        (["4.50", "1.0", "1e+3"], "{{ cell }}", ["4.50", "1.0", "1e+3"]),
        (["4.50", "1.0"], "{{ '$' + cell.rstrip('0') }} {{ cell | length }}", ["$4.5 4", "$1. 3"]),
        (
            ["10.5", "9.25"],
            "{{ cell * 2 }} {{ cell + cell }} {{ 1 - cell }}",
            ["21.0 21.0 -9.5", "18.5 18.5 -8.25"],
        ),
        (["10.5", "9.25"], "{{ [cell, 10] | max }} {{ '{:.1f}'.format(cell) }}", ["10.5 10.5", "10 9.2"]),
        (
            ["TRUE", "FALSE"],
            "{{ cell }} {{ cell | lower }} {{ cell is true }}",
            ["TRUE true True", "FALSE false False"],
        ),
        (["TRUE", "FALSE"], "{{ cell == 'True' }} {{ {'TRUE': 'a', 'FALSE': 'b'}[cell] }}", ["True a", "False b"]),
        (["1", "2"], "{{ cell == '1' }} {{ {'k': cell} | tojson }}", ['True {"k": 1}', 'False {"k": 2}']),
        (["007", "7", "12"], "{{ cell }} {{ cell == 7 }}", ["007 False", "7 False", "12 False"]),
        (["yes", "No"], "{{ answer_choices[cell] }} {{ cell == 'No' }}", ["yes False", "no True"]),
        (["NA", "EU", "None"], "{{ cell }}", ["NA", "EU", "None"]),
        (["1", "0", "0", "unsure"], "{{ cell == 1 }}", ["True", "False", "False", "False"]),
        (["['a', 'b']", '["c"]'], "{{ cell[0] }} of {{ cell }}", ["a of ['a', 'b']", 'c of ["c"]']),
        (["1", "-1", "0"], "{{ answer_choices[cell] }}", ["yes", None, "no"]),
        (["1.0", "-1.0", "0.0"], "{{ ['a', 'b'][cell | int] }}", ["b", None, "a"]),
        (["1", "0", "2"], "{{ answer_choices[cell - 1] }}", ["no", None, "yes"]),
        (
            ["1", "-1", "0"],
            "{{ ['a', 'b', 'c'][cell + 1] }} {{ answer_choices[-1] }}",
            ["c yes", "a yes", "b yes"],
        ),
        (["Good", "poor", ""], "{{ 'yes' if cell | lower == 'good' else 'no' }}", ["yes", "no", None]),
        (["x", ""], "{{ 'yes' if cell == 'x' else 'no' }}", ["yes", "no"]),
        (["Paris", "Rome", ""], "{{ cell or 'unknown' }}", ["Paris", "Rome", "unknown"]),
    ],
)
def test_a_cell_is_written_as_typed_and_used_as_meant(cells, target, expected):
    assert targets(cells, target) == expected


@pytest.mark.parametrize(
    ("cells", "ending", "target", "message"),
    [
        (["yes", "no"], "csv", "{{ 'a' if cell else 'b' }}", "row 2: it asks whether 'no' is true.* != 'no'"),
        (["1", "0"], "jsonl", "{{ 'a' if cell else 'b' }}", "row 2: it asks whether '0' is true"),
        (["25%", "5%"], "csv", "{{ cell | float }}", "row 1: '25%' is not a number"),
        (["1.5", "2", "3 kg"], "csv", "{{ cell > 1 }}", r"row 3: '>' not supported .* cell \('3 kg'\)"),
        (["1", ""], "csv", "{{ cel }}", "row 1: 'cel' is undefined"),
        ([None, None], "jsonl", "{{ cell }}", "it yields nothing. Rows have no value in cell"),
    ],
)
def test_what_is_unclear_stops(cells, ending, target, message):
    with pytest.raises(TrainbookError, match=message):
        targets(cells, target, ending)


@pytest.mark.parametrize(
    ("blank", "jinja", "expected"),
    [
        ("", "{{ cell }} {{ text }}", "Dish 2."),
        ("", "{% if cell == 'hot' %}Hot! {% endif %}{{ text }}", "Dish 2."),
        (NAN, "{% if cell %}{{ cell }}: {% endif %}{{ text }}", "Dish 2."),
        ("", "{{ cell }} Is it good?", None),
        (None, "{{ text }} {{ cell | trim }}", None),
        (None, "{{ text ~ cell }}", None),
        (NAN, "{{ [text, cell] | join(' ') }}", None),
    ],
)
def test_a_gap_in_the_input_loses_its_row_only_if_it_is_needed(blank, jinja, expected):
    prompt = prompts_of(read(save(["hot", "cold", blank] * 4, "jsonl"), jinja + " ||| yes"))[2]
    assert (prompt and prompt.input) == expected


@pytest.mark.parametrize("group", ["train", "held_out"])
def test_skipped_rows_are_counted_with_the_first_ones_line_even_from_the_cache(group, capsys):
    data = save(["0", "1", "-1", "", "1", "-1"] * 5, "csv")
    for _ in range(2):
        mixture = read(data, "{{ text }} ||| {{ answer_choices[cell] }}", group)
        said = capsys.readouterr().out
        assert (
            "Rows of own skipped for having -1 where the template picks from a list: 10, such as line 4." in said
        )
        assert "Rows of own skipped for having no value in cell: 5, such as line 5." in said
        assert mixture.rows["missing_values"] == 15


@pytest.mark.parametrize("target", [TESTS[0], TESTS[3]])
def test_a_hub_sets_unlabelled_rows_are_skipped(target):
    rows = datasets.Dataset.from_dict({"text": [f"Dish {n}." for n in range(12)], "cell": [0, 1, -1] * 4})
    rows = rows.cast_column("cell", datasets.ClassLabel(names=["poor", "good"]))
    datasets.DatasetDict(train=rows).save_to_disk("saved")
    assert targets_of(read("saved", "{{ text }} ||| " + target)) == ["no", "yes", None] * 4


def test_a_class_that_is_written_as_minus_one_is_not_dropped_unasked():
    with pytest.raises(TrainbookError, match=r"(?s)10 of 30 rows of own.*max_skipped_share.*-1 where"):
        read(save(["-1", "0", "1"] * 10, "csv"), "{{ text }} ||| {{ ['same', 'up', 'down'][cell] }}", keys={})


def test_an_entry_says_how_its_file_is_read_and_the_cache_follows():
    Path("own.csv").write_bytes("".join(f"{n}@żółć {n}\n" for n in range(12)).encode("cp1250"))
    jinja, keys = "{{ row['column 1'] }} ||| {{ row['column 2'] }}", {"separator": "@", "header": False}
    central, western = (read("own.csv", jinja, keys=keys | {"encoding": each}) for each in ("cp1250", "cp1252"))
    assert targets_of(central) == [f"żółć {n}" for n in range(12)]
    assert targets_of(western)[0] == "¿ó³æ 0" and western.fingerprint != central.fingerprint
    with pytest.raises(TrainbookError, match="only a file has the key header"):
        read("someone/news", jinja, keys=keys)


@pytest.mark.parametrize(
    ("group", "choices", "message"),
    [
        ("held_out", "甲 ||| 乙", "own, template ask, 12 of 12 .* cannot tell '甲' from '乙'.* set model"),
        ("train", "甲 ||| 乙", "own, template ask, 12 of 12 .* cannot tell '[甲乙]' from"),
        ("held_out", "very " * 9 + "bad ||| " + "very " * 9 + "good", "Raise max_target_length"),
    ],
)
def test_answers_that_are_the_same_tokens_stop(tiny_t5, group, choices, message):
    data, jinja = save(["0", "1"] * 6, "csv"), "{{ text }} ||| {{ answer_choices[cell] }}"
    with pytest.raises(TrainbookError, match=message):
        read(data, jinja, group, choices, model=str(tiny_t5()), max_target_length=8)
    assert read(data, jinja, group, "甲 bad ||| 乙 good", model=str(tiny_t5()), max_target_length=8)

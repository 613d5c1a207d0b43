import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from trainbook.errors import TrainbookError
from trainbook.t0 import held_out_scores, read_mixture
from trainbook.t0.batches import rows_needed
from trainbook.t0.leaks import refuse_leaks
from trainbook.t0.mixture_files import read_entries

pytestmark = pytest.mark.offline
PROMPTSOURCE = """
dataset: sums
templates:
  0a: !Template
    answer_choices: null
    id: 0a
    jinja: 'Ask for {{ answer }}. ||| {{ question }}'
    metadata: !TemplateMetadata {original_task: false, metrics: [BLEU]}
    name: backwards
    reference: ''
  0b: !Template
    answer_choices: Even ||| Odd
    id: 0b
    jinja: "{{ question }}\\n\\n|||\\n\\n{{ answer_choices[answer % 2] }}"
    metadata: !TemplateMetadata {original_task: true, metrics: [Accuracy]}
    name: parity
    reference: ''
"""


@pytest.fixture(autouse=True)
def sums(in_own_folder):
    Path("own").mkdir()
    Path("own/sums.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(30)))


def read(text="", seed=0, most="all", model="any", **groups):
    Path("own/mine.yaml").write_text(text or yaml.safe_dump({"extends": "sample:tasks", **groups}))
    return read_mixture("own/mine.yaml", model=model, seed=seed, max_eval_examples=most)


def own(jinja="{{ question }} ||| {{ answer }}", data="sums.csv", **more):
    return {"sums": {"data": data, "templates": {"ask": jinja}, **more}}


def every(prompts):
    return [prompts[index] for index in range(len(prompts))]


def test_a_file_joins_a_mixture_and_its_validation_rows_are_never_trained_on():
    mixture = read(train=own() | {"reviews": None})
    assert set(mixture.sizes["data_set"]) == {"headlines", "facts", "scenes", "sums"}
    assert mixture.sizes.iloc[-1].tolist() == ["sums", "ask", 27, 27]
    trained = [mixture.tasks[-1].prompt(row, np.random.default_rng(0)).target for row in range(27)]
    validated = [prompt.target for prompt in every(mixture.validation)[-3:]]
    assert sorted(map(int, trained + validated)) == list(range(1, 31))
    assert mixture.rows == {"train": 36 + 27 + 18 + 27, "validation": 4 + 3 + 2 + 3, "held_out": 70}


def test_a_tasks_size_leaves_out_the_rows_that_it_skips():
    mixture = read(train=own("{% if answer > 10 %}{{ question }} ||| {{ answer }}{% endif %}"))
    assert mixture.sizes["size"].iloc[-1] == 20 - (mixture.tasks[-1].set_aside >= 10).sum()


def test_the_fingerprint_follows_rows_and_templates_and_not_the_files_name():
    first = read(train=own()).fingerprint
    shutil.copy("own/sums.csv", "own/copy.csv")
    assert read(train=own(data="copy.csv")).fingerprint == first
    assert read(train=own("{{ question }}! ||| {{ answer }}")).fingerprint != first
    Path("own/sums.csv").write_text(Path("own/sums.csv").read_text().replace("7 +", "7 plus"))
    assert read(train=own()).fingerprint != first


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_prompts():
    saved = Path("own/sums.csv").read_text().replace("question,answer", "Sums\n\n Question ,ANSWER")
    Path("own/saved.csv").write_text(saved.replace(",", ";"), encoding="utf-16", newline="\r\n")
    assert every(read(train=own(data="saved.csv")).validation) == every(read(train=own()).validation)


def test_a_promptsource_file_is_read_with_its_original_tasks_first():
    Path("own/templates.yaml").write_text(PROMPTSOURCE)
    entry = {"sums": {"data": "sums.csv", "templates": "templates.yaml"}}
    assert read(train=entry).sizes["template"].tolist()[-2:] == ["parity", "backwards"]
    scored = every(read(held_out=entry | {"books": None, "kinds": None}).held_out)
    assert [(prompt.input, prompt.target) for prompt in scored[:2]] == [("0 + 1?", "Odd"), ("1 + 1?", "Even")]
    assert len(scored) == 30


def test_held_out_rows_are_a_seeded_sample_of_those_not_skipped():
    entry = own("{% if answer % 2 %}{{ answer }} ||| a{% endif %}", answer_choices="a ||| b")
    groups = {"held_out": entry | {"books": None, "kinds": None}}
    first, again, other = ([int(p.input) for p in every(read("", s, 5, **groups).held_out)] for s in (0, 0, 1))
    assert first == again != other and len(first) == 5 and max(first) > 9 and all(n % 2 for n in first)


def test_a_mirrored_hub_set_needs_only_the_split_that_is_asked_for(monkeypatch, tmp_path):
    (tmp_path / "hub/us/sums").mkdir(parents=True)
    pd.read_csv("own/sums.csv").to_parquet(tmp_path / "hub/us/sums/validation.parquet")
    monkeypatch.setenv("TRAINBOOK_MIRROR", str(tmp_path / "hub"))
    assert read(held_out=own("{{ question }} ||| a", "us/sums", answer_choices="a ||| b")).rows["held_out"] == 100
    assert read(train=own(data="us/sums", split="validation")).sizes["size"].iloc[-1] == 27
    with pytest.raises(TrainbookError, match="Data set sums: data us/sums has no train split, only validation"):
        read(train=own(data="us/sums"))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"train": own("{{ question ||| x")}, r"mine.yaml, data set sums, template ask: line 1 .* does not parse"),
        (
            {"train": own("{{ query }} ||| x")},
            "sums, template ask, row 1: 'query' is undefined.* question, answer",
        ),
        ({"train": own("a ||| {{ 1 // (answer - 17) }}")}, "sums, template ask, row 17: .*by zero"),
        ({"train": own("{% if answer > 99 %}a ||| b{% endif %}")}, "template ask, all 27 rows: it yields nothing"),
        ({"train": own("{{ question }}")}, r"template ask, row 1: it wrote \|\|\| 0 times"),
        ({"train": own("a ||| b ||| c")}, r"it wrote \|\|\| 2 times"),
        ({"train": own(data="gone.csv")}, "Data set sums: Cannot read .*gone.csv"),
        ({"train": own(splitt="x")}, "data set sums: Unknown key 'splitt'. Did you mean 'split'"),
        ({"train": own(split="test")}, "a file has no config or split"),
        ({"train": {"sums": {"templates": {"a": "b"}}}}, "data set sums, data: field required"),
        ({"train": {"sums": {"data": "sums.csv", "templates": ["a"]}}}, "no usable templates for data set sums"),
        ({"train": {"sums": None}}, "data set sums is empty"),
        ({"held_out": own()}, "template ask: a held-out task is scored by ranking"),
        ({"held_out": own(answer_choices="a ||| b")}, r"template ask, row \d+: its target is '\d+'"),
        ({"held_out": own("||| a", answer_choices="a ||| b")}, "all 30 rows: it yields nothing"),
        ({"held_out": {"books": None, "kinds": None}}, "has nothing under held_out"),
        ({"heldout": {}}, "Did you mean 'held_out'"),
        ({"extends": "mine.yaml"}, "extends itself"),
        ({"extends": "mixture:labtop"}, "Did you mean 'laptop'"),
        ({"extends": "sums.csv"}, "is not a mixture"),
    ],
)
def test_a_bad_mixture_is_explained(groups, message):
    with pytest.raises(TrainbookError, match=message):
        read(**groups)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  a: {{ text }} ||| b\n", "line 2: .* needs quotes"),
        ("train:\n  a: 1\n  a: 2\n", "line 3: a is there twice"),
        ("train: !!python/name:builtins.len\n", "line 1: could not determine a constructor"),
        ("- a\n", "should be a mapping"),
    ],
)
def test_bad_yaml_is_explained(text, message):
    with pytest.raises(TrainbookError, match=message):
        read(text)


@pytest.mark.parametrize("odd", [{}, {"answer": None}])
def test_a_row_with_a_missing_value_is_skipped_and_named(odd, capsys):
    rows = [{"question": "q", "answer": 1}] * 11 + [{"question": "q"} | odd]
    Path("own/sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert read(train=own(data="sums.jsonl")).tasks[-1].fixed_prompt(11) is None
    assert "skipped for having no value in answer: 1, such as line 12." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        ({"data": "sums.csv"}, {"data": "copy.csv"}),
        ({"data": "us/sums"}, {"data": "us/sums", "split": "test"}),
        ({"data": "us/sums", "config": "small"}, {"data": "sums"}),
        ({"data": "SetFit/sst5"}, {"data": "cornell-movie-review-data/rotten_tomatoes"}),
    ],
)
def test_data_on_both_sides_is_refused(trained, scored):
    shutil.copy("own/sums.csv", "own/copy.csv")
    with pytest.raises(TrainbookError, match="unseen is held out, but sums under train has the same data"):
        read(train=own(**trained), held_out={"unseen": own(**scored, answer_choices="a ||| b")["sums"]})


def test_what_t5_was_trained_on_cannot_be_held_out_from_it():
    training, held_out = read_entries("mixture:t0")
    assert (len(training), len(held_out)) == (26, 10)
    refuse_leaks(training, held_out, "google/t5-xl-lm-adapt")
    refuse_leaks(*read_entries("mixture:laptop"), "google-t5/t5-small")
    with pytest.raises(TrainbookError, match="rte cannot be held out from google-t5/t5-small"):
        refuse_leaks(training, held_out, "google-t5/t5-small")


def answers_of(data_set, before, after, choices=2):
    """`before` and `after` give each template's number of right answers, out of 100 rows."""
    return [
        {"data_set": data_set, "template": template, "row": row, "choices": choices, "label": int(row < 30)}
        | {"before": row < counts[0], "after": row < counts[1]}
        for template, counts in enumerate(zip(before, after, strict=True))
        for row in range(100)
    ]


def test_the_score_is_the_mean_of_medians_with_a_paired_interval():
    lines = answers_of("a", [10, 50, 60], [0, 70, 100]) + answers_of("b", [50], [50], choices=4)
    scores = held_out_scores(pd.DataFrame(lines))
    expected = [[0.5, 0.7, 0.5, 0.7, 0.2], [0.25, 0.7, 0.5, 0.5, 0], [0.375, 0.7, 0.5, 0.6, 0.1]]
    assert scores[["chance", "majority", "before", "after", "gain"]].to_numpy() == pytest.approx(
        np.array(expected)
    )
    # By the normal approximation, 1.96 * sqrt(p * (1 - p) / 100): for a's gain p is 0.2, and for b's score 0.5.
    assert scores.loc["a", ["gain_low", "gain_high"]].tolist() == pytest.approx([0.122, 0.278], abs=0.015)
    assert scores.loc["b", ["after_low", "after_high"]].tolist() == pytest.approx([0.402, 0.598], abs=0.015)
    assert scores.loc["b", ["gain_low", "gain_high"]].tolist() == [0, 0]


def test_a_row_is_full_when_either_side_is():
    assert rows_needed([(6, 1), (6, 1), (4, 1), (4, 1)], (10, 4)) == 2
    assert rows_needed([(1, 3), (1, 3), (1, 1)], (10, 4)) == 2


@pytest.mark.parametrize(("most", "of_each"), [(6, 3), ("all", 5), (100, 5)])
def test_a_balanced_data_set_is_scored_on_equally_many_rows_of_each_answer(most, of_each):
    small = own("{{ question }} ||| {{ answer_choices[(answer <= 5) | int] }}", answer_choices="large ||| small")

    def targets(**more):
        held_out = {"books": None, "kinds": None, "sums": small["sums"] | more}
        return pd.Series(prompt.target for prompt in every(read(held_out=held_out, most=most).held_out))

    assert targets(balanced=True).value_counts().to_dict() == {"large": of_each, "small": of_each}
    assert (targets() == "large").mean() > 0.6


def test_only_a_held_out_data_set_can_be_balanced():
    with pytest.raises(TrainbookError, match="data set sums: only a held-out data set is balanced"):
        read(train=own(balanced=True))

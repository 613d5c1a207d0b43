"""The release's notebooks still run, and so do the runs that the release itself made."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

from benchmarks.notebook_cells import run_cells
from tests.support.edits import BUILD, edited_copy, evaluation_of, predictions_of, scored_rows
from tests.support.helpers import ROOT, contents_of, largest_gap, log_of, results_of, succeed, weights_of
from tests.support.tables import table_of
from trainbook.cli import main
from trainbook.errors import RunFolderError, TrainbookError
from trainbook.readers.sources import SAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.offline]
RELEASE = "ad04492"
NAMES = [
    "bert_yelp", "bert_pretraining", "word_lm", "bert_squad", "t0_multitask", "cnn_fashion_mnist",
    "fine_tune_photos",
]  # fmt: skip
CNN = "cnn_fashion_mnist"
SHORT = {"max_steps": 6, "save_steps": 2, "batch_size": 7, "max_eval_examples": 7}
LAPTOP_PRETRAINING = SHORT | {"preset": "laptop", "data": "sample:python-docs", "vocab_size": 300}
MAKE_RUNS = """
import gc, json, os, shutil, sys
import trainbook
from benchmarks.notebook_cells import run_cells
from torch.optim.optimizer import register_optimizer_step_post_hook

assert trainbook.__file__.startswith(sys.argv[1])
for name, parameters in json.load(sys.stdin):
    folder = parameters["output_dir"]
    killed = folder.replace("whole/", "killed/")

    def keep_what_a_kill_would_leave(optimizer, *arguments):
        if os.path.exists(folder + "/checkpoint-4") and not os.path.exists(killed):
            shutil.copytree(folder, killed)

    with register_optimizer_step_post_hook(keep_what_a_kill_would_leave):
        run_cells(name, parameters)
    gc.freeze()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def parameters(tiny):
    return {name: SHORT | tiny(name).parameters for name in NAMES}


@pytest.fixture(scope="module")
def made(release, parameters, tmp_path_factory, lively_bert, short_text):
    """The folder in which the release's own code made its runs."""
    folder = tmp_path_factory.mktemp("made")
    table_of(100).to_csv(folder / "rows.csv", index=False)
    table_of(140, ["good", "so-so"])[40:].to_csv(folder / "other.csv", index=False)
    orders = [(name, parameters[name] | {"output_dir": f"whole/{name}"}) for name in NAMES]
    own = SHORT | {"max_eval_examples": "all", "data": "rows.csv", "model": lively_bert}
    orders += [("bert_yelp", own | {"output_dir": "runs/own"})]
    orders += [("bert_yelp", own | {"data": "other.csv", "model": "runs/own", "output_dir": "whole/trained on"})]
    orders += [
        (
            "bert_pretraining",
            parameters["bert_pretraining"] | {"data": short_text} | {"output_dir": "whole/one document"},
        )
    ]
    orders += [("bert_pretraining", LAPTOP_PRETRAINING | {"output_dir": "whole/laptop"})]
    orders += [("word_lm", parameters["word_lm"] | {"preset": "sample", "output_dir": "whole/sample words"})]
    guessed = table_of(100, [-1, 0, "0.50", 2]).assign(why=[f"since it was day {n}" for n in range(100)])
    guessed.assign(claim=guessed.pop("text") + " is not true").to_csv(folder / "guessed.csv", index=False)
    orders += [("bert_yelp", own | {"data": "guessed.csv", "output_dir": "whole/guessed"})]
    environment = os.environ | {"PYTHONPATH": str(release)}
    succeed(
        sys.executable,
        "-c",
        MAKE_RUNS,
        release,
        input=json.dumps(orders, default=str),
        cwd=folder,
        env=environment,
    )
    assert results_of(folder / "runs/own")["format_version"] == 1
    return folder


@pytest.fixture
def runs(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def released(release, name):
    (path,) = release.glob(f"*/{name}.py")
    return str(path)


def assert_same_training(folder, reference):
    assert largest_gap(weights_of(folder), weights_of(reference)) == 0
    assert [line["loss"] for line in log_of(folder)] == [line["loss"] for line in log_of(reference)]


@pytest.mark.parametrize("name", NAMES)
def test_its_unedited_notebook_gives_the_same_model_and_scores(name, release, parameters, made):
    run_cells(released(release, name), parameters[name] | {"output_dir": "run"})
    assert_same_training("run", made / "whole" / name)
    headline, score = next(iter(results_of("run")["metrics"].items()))
    assert score == pytest.approx(results_of(made / "whole" / name)["metrics"][headline])


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("bert_yelp", "word_lm", CNN)])
def test_its_killed_run_resumes(name, parameters, runs):
    assert not Path("killed", name, "results.json").exists()
    run_cells(name, parameters[name] | {"output_dir": f"killed/{name}"}, output=(printed := io.StringIO()))
    assert "Resuming from checkpoint-4" in printed.getvalue()
    assert_same_training(f"killed/{name}", f"whole/{name}")


def test_a_killed_run_of_a_recipe_that_has_changed_resumes_with_the_released_notebook(release, parameters, runs):
    own, before = parameters["bert_yelp"] | {"output_dir": "killed/bert_yelp"}, contents_of("killed/bert_yelp")
    with pytest.raises(RunFolderError, match="the path of that release's notebook"):
        run_cells("bert_yelp", own)
    assert contents_of("killed/bert_yelp") == before
    run_cells(released(release, "bert_yelp"), own, output=(printed := io.StringIO()))
    assert "Resuming from checkpoint-4" in printed.getvalue()
    assert_same_training("killed/bert_yelp", "whole/bert_yelp")


def test_a_killed_word_lm_resumes_only_with_the_recipe_that_it_began_with(parameters, runs):
    laptop = parameters["word_lm"] | {"hold_out": "end"}  # its text is a single file
    sample = laptop | {"preset": "sample", "output_dir": "killed/sample words"}
    for changed in (laptop | {"output_dir": "killed/word_lm"}, sample | {"weight_averaging": 0.15}):
        with pytest.raises(RunFolderError, match="the path of that release's notebook"):
            run_cells("word_lm", changed)
    run_cells("word_lm", sample, output=(printed := io.StringIO()))
    assert "Resuming from checkpoint-4" in printed.getvalue()
    assert_same_training("killed/sample words", "whole/sample words")


def test_a_laptop_cnn_is_refused_until_it_has_the_changelogs_values(parameters, runs):
    own = parameters[CNN] | {"output_dir": f"killed/{CNN}"}
    with pytest.raises(RunFolderError, match="the path of that release's notebook"):
        run_cells(CNN, own)
    earlier_values = {"warm_up": 0.2, "optimizer": "adamw", "weight_averaging": 0}
    run_cells(CNN, own | earlier_values, output=(printed := io.StringIO()))
    assert "Resuming from checkpoint-4" in printed.getvalue()
    assert_same_training(f"killed/{CNN}", f"whole/{CNN}")


def test_a_laptop_pretraining_is_refused_until_it_has_the_changelogs_values(runs):
    with pytest.raises(RunFolderError, match="the path of that release's notebook"):
        run_cells("bert_pretraining", LAPTOP_PRETRAINING | {"output_dir": "killed/laptop"})
    earlier_values = yaml.safe_load((ROOT / "CHANGELOG.md").read_text().split("```yaml")[-1].split("```")[0])
    for folder in ("killed/laptop", "whole/laptop"):
        run_cells("bert_pretraining", LAPTOP_PRETRAINING | earlier_values | {"output_dir": folder})
    assert_same_training("killed/laptop", "whole/laptop")
    assert Path("whole/laptop/task.py").exists()


def test_a_killed_run_whose_splits_would_now_differ_resumes_with_the_released_notebook(release, runs):
    own = SHORT | {"max_eval_examples": "all", "data": "other.csv", "model": "runs/own"}
    with pytest.raises(RunFolderError, match="the path of that release's notebook"):
        run_cells("bert_yelp", own | {"output_dir": "killed/trained on"})
    run_cells(released(release, "bert_yelp"), own | {"output_dir": "killed/trained on"})
    assert_same_training("killed/trained on", "whole/trained on")
    assert not results_of("killed/trained on")["is_held_out"]


@pytest.mark.parametrize(("name", "run"), [("word_lm", "word_lm"), ("bert_pretraining", "one document")])
def test_a_killed_run_that_held_out_a_texts_end_resumes_with_the_released_notebook(
    name, run, release, parameters, runs, short_text
):
    own = parameters[name] | {"data": short_text, "output_dir": f"killed/{run}"}
    with pytest.raises(RunFolderError, match="the path of that release's notebook"):
        run_cells(name, own)
    run_cells(released(release, name), own)
    assert_same_training(f"killed/{run}", f"whole/{run}")


def test_a_killed_run_on_a_file_that_it_guessed_at_resumes_once_the_questions_are_answered(
    release, runs, lively_bert
):
    own = SHORT | {"max_eval_examples": "all", "data": "guessed.csv", "model": lively_bert}
    own |= {"output_dir": "killed/guessed"}
    for parameter, answer in {"text_column": {"text_column": ["why", "claim"]}, "missing_labels": {}}.items():
        with pytest.raises(TrainbookError, match=parameter):
            run_cells(released(release, "bert_yelp"), own)
        own |= answer
    answered = (
        "    read_labelled_texts,\n    settings.data,\n",
        "    read_labelled_texts,\n    settings.data,\n    missing_labels=-1,\n",
    )
    run_cells(edited_copy("bert_yelp", answered, source=Path(released(release, "bert_yelp"))), own)
    assert_same_training("killed/guessed", "whole/guessed")
    found = evaluation_of("whole/guessed", "guessed.csv")
    assert (
        found["is_held_out"]
        and found["left_out"]["trained_on"] == results_of("whole/guessed")["data"]["rows"]["train"]
    )


@pytest.mark.parametrize("name", NAMES)
def test_its_finished_run_evaluates_and_predicts(name, parameters, runs, few_pictures, short_text, capsys):
    run = Path("whole", name)
    Path("text.txt").write_text(
        "\n".join(short_text.read_text().splitlines()[::-1]) + "\nA new line of text." * 30
    )
    data = {
        "bert_yelp": SAMPLES / "reviews",
        "bert_squad": SAMPLES / "questions/train.json",
        "t0_multitask": "sample:tasks",
    }.get(name, few_pictures if "image_size" in parameters[name] or "photos" in name else "text.txt")
    if name in ("bert_pretraining", "t0_multitask"):  # whose scoring is the notebook's own code
        assert main(["evaluate", str(run), str(data)]) == 2
        assert "run today's notebook with that output_dir" in capsys.readouterr().err
        run_cells(name, parameters[name] | {"output_dir": run})
    before = contents_of(run)
    found = evaluation_of(run, data)
    assert found["is_held_out"] and found["metrics"].keys() <= results_of(run)["metrics"].keys()
    if name not in ("word_lm", "bert_pretraining", "t0_multitask"):
        assert found["left_out"] == {"trained_on": results_of(run)["data"]["rows"]["train"]}
        assert predictions_of(run, SAMPLES / "reviews/test.jsonl" if name == "bert_yelp" else data)
    assert contents_of(run) == before and len(list(run.glob("checkpoint-*"))) == 2


def test_its_training_rows_are_worked_out_while_its_data_is_there(runs, monkeypatch):
    reported = pd.DataFrame(scored_rows("runs/own"))
    reported[["text", "label"]].to_csv("test.csv", index=False)
    assert evaluation_of("runs/own", "test.csv")["metrics"] == results_of("runs/own")["metrics"]
    assert [row["label"] for row in predictions_of("runs/own", "test.csv")] == list(reported["predicted"])

    table_of(200).to_csv("grown.csv", index=False)
    monkeypatch.chdir("whole")  # its data was named from the folder above
    assert evaluation_of("../runs/own", "../grown.csv")["left_out"] == {"trained_on": 80}
    run_cells("bert_yelp", {"data": "../grown.csv", "model": "../runs/own", "max_steps": 1, "output_dir": "next"})
    old_rows = set(table_of(100)["text"])
    assert {row["text"] for row in scored_rows("next")} & old_rows == set(reported["text"])

    table_of(101).to_csv("../rows.csv", index=False)
    found = evaluation_of("../runs/own", "../grown.csv")
    assert (found["rows"], found["is_held_out"]) == (200, False)
    assert evaluation_of("next", "../grown.csv")["is_held_out"]


def test_a_copy_of_its_notebook_with_another_head_is_saved_and_served(release, parameters, lively_bert):
    head = "    classifier.classifier = torch.nn.Sequential(torch.nn.Tanh(), classifier.classifier)\n"
    copy = edited_copy("bert_yelp", (BUILD, BUILD + head), source=Path(released(release, "bert_yelp")))
    run_cells(copy, parameters["bert_yelp"] | {"model": lively_bert, "output_dir": "run"})
    reported = pd.DataFrame(scored_rows("run"))
    reported[["text", "label"]].to_csv("test.csv", index=False)
    found = [float(row["confidence"]) for row in predictions_of("run", "test.csv")]
    assert found == pytest.approx(list(reported["confidence"]), abs=1e-4)

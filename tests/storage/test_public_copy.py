"""What `publish` lets out. tests/clusters/test_publishing.py has how it gets there."""

import json
from pathlib import Path

import nbformat
import pytest

from tests.support.finished_run import finished_run
from tests.support.helpers import contents_of, outputs_of, results_of
from tests.support.launches import Launch
from tests.support.tiny import TRAINING_NOTEBOOKS
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery
from trainbook.storage import publishing
from trainbook.storage.files import checksum
from trainbook.storage.redaction import Redactor

pytestmark = pytest.mark.offline
MODEL = {"model/README.md", "model/config.json", "model/model.safetensors", "model/trained_on.npz"}
DEFAULT = {"run.json", "results.json", "log.jsonl", "task.py", "report.ipynb", *MODEL}
OUTPUTS = {"predictions.json", "predictions.csv", "notebook_code.py"}


def names_in(folder):
    return {str(path.relative_to(folder)) for path in contents_of(folder)} - {".lock", "published.json"}


def holding(text, folder="place"):
    return {path.name for path, content in contents_of(folder).items() if text.encode() in content}


def publish_and_fetch(*options):
    assert main(["publish", "run", "place", *options]) == main(["fetch", "place", "back"]) == 0
    assert names_in("back") == names_in("place")
    return names_in("back")


def test_by_default_a_fixed_list_goes_with_nothing_private(capsys):
    finished_run()
    before = contents_of("run")
    assert publish_and_fetch() == DEFAULT
    assert holding("private") == set()
    assert contents_of("run") == before
    assert "model/notes.json, model/old/config.json, model/s3.env\n" in capsys.readouterr().out
    results = results_of("back")
    assert results["data"]["source"] == "a_*.txt, b c.txt, org/set"
    assert (results["skipped_images"], results["metrics"]) == (1, {"bits_per_token": 1})
    assert (results["settings"]["model"], results["settings"]["text_column"]) == (
        "org/bert-v1.1",
        "question/answer/0",
    )
    assert json.loads(Path("back/model/config.json").read_text())["id2label"] == {"0": "/r/a/b"}
    assert "'yes/no/maybe'" in Path("back/task.py").read_text()
    nbformat.validate(report := nbformat.read("back/report.ipynb", 4))
    hidden = dict.fromkeys(["db_password", "api_key"], "<hidden>")
    assert gallery.parameter_values(report) == {"data": None, "stop_words": "stop.txt", "max_tokens": 5} | hidden


def test_a_runs_own_list_names_its_models_files():
    finished_run({"model_files": ["model.safetensors", "head/weights.safetensors", "../s3.env"]})
    Path("run/model/head").mkdir()
    Path("run/model/head/weights.safetensors").touch()
    assert publish_and_fetch() == DEFAULT - {"model/README.md", "model/config.json"} | {
        "model/head/weights.safetensors"
    }


def test_outputs_go_when_asked_for_without_secrets_and_then_stay():
    finished_run()
    for options in (["--outputs"], []):
        assert publish_and_fetch(*options) == DEFAULT | OUTPUTS
        assert holding("a private row") == {"report.ipynb", "predictions.json", "predictions.csv"}
        assert holding("private-") == set()
    Path("place/predictions.json").unlink()
    assert main(["publish", "run", "place"]) == main(["fetch", "place", "again"]) == 0


def test_predict_asks_for_its_file_alone():
    finished_run(predict="/private/new.csv")
    assert publish_and_fetch() == DEFAULT | {"predictions.csv"}
    assert holding("private") == {"predictions.csv"}


def test_the_command_to_try_again_asks_for_the_same():
    Path("place").write_text("a file in the way")
    with pytest.raises(TrainbookError, match=r"trainbook publish run place/first --outputs$"):
        publishing.publish(finished_run(), "place/first", outputs=True)


def test_a_report_that_is_cut_short_stays_behind():
    finished_run().report.write_text('{"cells": [')
    assert publish_and_fetch() == DEFAULT - {"report.ipynb"}


@pytest.mark.parametrize("options", [[], ["--outputs"]])
def test_fetching_into_the_runs_own_folder_leaves_it_as_it_was(options):
    finished_run()
    before = contents_of("run")
    assert main(["publish", "run", "place", *options]) == main(["fetch", "place", "run"]) == 0
    assert contents_of("run").items() >= before.items()


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_local_folder_or_any_listing_is_fetched_whole(is_listed):
    finished_run()
    if is_listed:
        files = {name: checksum(Path("run", name)) for name in names_in("run")}
        Path("run/published.json").write_text(json.dumps({"format_version": 1, "files": files}))
    assert main(["fetch", "run", "back"]) == 0
    assert names_in("back") == names_in("run") and results_of("back") == results_of("run")


@pytest.mark.parametrize("path", TRAINING_NOTEBOOKS, ids=lambda path: path.stem)
def test_the_gallerys_own_cells_are_left_as_they_are(path):
    for cell in gallery.read(path).cells:
        assert Redactor().code(cell.source) == cell.source


@pytest.mark.slow
def test_no_byte_of_a_real_run_gives_away_a_row_or_a_folder(tiny_bert, sample_reviews, tmp_path):
    rows = sample_reviews["train"][:100]
    Path("reviews.jsonl").write_text("\n".join(map(json.dumps, rows)))
    paths = {"data": "reviews.jsonl", "output_dir": "run", "publish": "place"}
    parameters = {name: tmp_path / path for name, path in paths.items()} | {"model": tiny_bert, "max_steps": 2}
    Launch("bert_yelp", parameters).succeed()
    assert holding(tmp_path.parent.name, "run") and not holding(tmp_path.parent.name)
    assert any(holding(row["text"][:30], "run") for row in rows)
    assert not any(holding(row["text"][:30]) for row in rows)
    assert names_in("place/model") == names_in("run/model")
    assert outputs_of("place/report.ipynb") == []

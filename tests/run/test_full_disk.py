"""The disk fills at each write of a run in turn. test_full_disk_commands.py has the report and publishing."""

import contextlib
import json
import resource
from pathlib import Path
from unittest import mock

import datasets
import pytest

from benchmarks.notebook_cells import run_cells
from tests.support.helpers import contents_of, log_of, results_of
from tests.support.tables import table_of
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.storage import run_folder

pytestmark = pytest.mark.offline
# What is written, the function during whose call the disk is full, and which of its calls that is.
WRITES = {
    "run.json": ("trainbook.storage.run_folder.write_json", 2),
    "the cache of rows": ("trainbook.readers.rows.CheckedRows.write", 1),
    "the cache of tokens": ("datasets.Dataset.map", 1),
    "the trial model": ("trainbook.run.finishing.save_model", 1),
    "the code": ("trainbook.run.run.write_whole", 1),
    "the log": ("trainbook.training.callbacks.append_whole", 3),
    "a checkpoint's weights": ("trainbook.training.trainer.SharedBatchTrainer.save_model", 2),
    "a checkpoint's optimizer": ("transformers.Trainer._save_optimizer_and_scheduler", 2),
    "a checkpoint's manifest": ("trainbook.training.checkpoints.write_json", 2),
    "the model": ("trainbook.run.finishing.save_model", 2),
    "the tokenizer": ("transformers.PreTrainedTokenizerBase.save_pretrained", 1),
    "the model card": ("trainbook.run.finishing.write_whole", 2),
    "the history": ("trainbook.history.History.save", 1),
    "the task": ("trainbook.run.finishing.write_whole", 3),
    "predictions.json": ("trainbook.run.finishing.write_json", 1),
    "results.json": ("trainbook.run.finishing.write_json", 2),
    "predictions.csv": ("trainbook.predicting.task.write_predictions", 1),
}


@contextlib.contextmanager
def full_during(target, call_number):
    """No file may then grow past a few bytes. The system enforces that, for Python's writers and for others."""
    patch, calls = mock.patch(target), []
    original = patch.get_original()[0]

    def limited(*arguments, **keywords):
        calls.append(None)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if len(calls) == call_number:
            room = arguments[0].stat().st_size + 10 if target.endswith("append_whole") else 10
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            return original(*arguments, **keywords)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with mock.patch(target, limited):
        yield


@pytest.fixture(scope="module")
def parameters(tmp_path_factory, tiny_bert):
    data = tmp_path_factory.mktemp("rows") / "rows.csv"
    table_of(60).to_csv(data, index=False)
    return {
        "data": data,
        "predict": data,
        "model": tiny_bert,
        "max_steps": 4,
        "save_steps": 2,
        "output_dir": "run",
    }


@pytest.fixture(scope="module")
def unbroken(parameters, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_cells("bert_yelp", parameters | {"output_dir": folder})
    run_folder.release()
    return folder


@pytest.mark.parametrize("write", WRITES)
def test_a_full_disk_is_named_cuts_no_file_and_costs_nothing(write, parameters, unbroken, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    with full_during(*WRITES[write]), pytest.raises(TrainbookError, match=r"Free some room|disk is full"):
        run_cells("bert_yelp", parameters)
    for path in contents_of("run"):
        assert not path.name.endswith(".partial") and ".model.partial" not in path.parts
        if path.suffix == ".json":
            json.loads(path.read_text())
        elif path.name == "notebook_code.py":  # it gains the later cells when the run ends
            assert path.read_text().endswith((")  # fmt: skip\n", ")\n"))
        elif (same := unbroken / path.relative_to("run")).exists() and path.suffix not in (".jsonl", ".npz"):
            assert path.stat().st_size == same.stat().st_size, path
    logged = log_of("run") if Path("run/log.jsonl").exists() else []
    assert logged == log_of(unbroken)[: len(logged)]
    assert len(logged) < 3 or Path("run/results.json").exists() or Path("run/checkpoint-2/manifest.json").exists()

    run_cells("bert_yelp", parameters)
    for name in ("model/model.safetensors", "log.jsonl", "predictions.json", "predictions.csv", "task.py"):
        assert Path("run", name).read_bytes() == (unbroken / name).read_bytes()
    assert results_of("run")["metrics"] == results_of(unbroken)["metrics"]


@pytest.mark.parametrize(
    ("command", "writer"), [("evaluate", "commands.write_json"), ("predict", "task.write_predictions")]
)
def test_a_full_disk_leaves_an_earlier_output_where_it_was(command, writer, parameters, unbroken, capsys):
    Path("out.txt").write_text("earlier")
    arguments = [command, str(unbroken), str(parameters["data"]), "--out", "out.txt"]
    with full_during(f"trainbook.predicting.{writer}", 1):
        assert main(arguments) == 2
    assert "Cannot write out.txt" in capsys.readouterr().err
    assert contents_of(".") == {Path("out.txt"): b"earlier"}
    assert main(arguments) == 0

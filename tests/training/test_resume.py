"""Resuming, within one process as in Jupyter. test_contract.py does it with real workers and kills."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.helpers import contents_of, largest_gap, log_of, results_of
from tests.support.toy_task import ToyTask, crash, interrupt, summed_loss
from trainbook.errors import RunFolderError, RunStopped
from trainbook.training import checkpoints

pytestmark = pytest.mark.offline
ON_CPU = {"use_cpu": True}


def doubled_loss(model, batch):
    return 2 * summed_loss(model, batch)


@pytest.fixture
def task(tiny_bert):
    return ToyTask(str(tiny_bert))


@pytest.fixture
def unbroken(task):
    return task.start("unbroken", training_args=ON_CPU).train()


@pytest.fixture
def crashed(task):
    """With checkpoints at steps 4 and 6 of 8."""
    task.at_step = {8: crash}
    with pytest.raises(ZeroDivisionError):
        task.start(training_args=ON_CPU).train()
    return task


def checkpoint_steps():
    return [checkpoints.step_of(path) for path in checkpoints.list_all(Path("run"))]


def test_an_interrupt_saves_and_the_same_cell_carries_on(task, unbroken):
    task.at_step = {3: interrupt}
    with pytest.raises(RunStopped, match="saved at step 3"):
        task.start(None, training_args=ON_CPU).train()
    assert largest_gap(task.train(), unbroken) == 0
    assert task.steps_taken == 5
    assert log_of(task.run.folder.path) == log_of("unbroken")
    assert len(list(Path("runs").iterdir())) == 1


@pytest.mark.parametrize("damage", ["optimizer.pt", "model.safetensors", "rng_state.pth", "manifest.json"])
def test_a_truncated_file_costs_only_the_steps_since_the_checkpoint_before(unbroken, crashed, damage, capsys):
    os.truncate(f"run/checkpoint-6/{damage}", 20)
    with Path("run/log.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')
    assert largest_gap(crashed.train(), unbroken) == 0
    assert crashed.steps_taken == 4
    assert "checkpoint-6 is incomplete or damaged" in capsys.readouterr().out
    assert log_of("run") == log_of("unbroken")
    assert checkpoint_steps() == [6, 8]


def test_resuming_runs_no_code_from_a_checkpoint(crashed):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("code-ran",)

    checkpoint = Path("run/checkpoint-6")
    torch.save(MakesAFolder(), checkpoint / "optimizer.pt")
    (checkpoint / "manifest.json").unlink()
    checkpoints.seal(checkpoint, best=None, seconds=0)
    with pytest.raises(pickle.UnpicklingError):
        crashed.train()
    assert not Path("code-ran").exists()


def test_weights_published_under_old_names_return_on_resume(tiny_bert):
    folder = shutil.copytree(tiny_bert, Path("old-names"))
    weights = load_file(tiny_bert / "model.safetensors")
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weights[name]
        for name in weights
    }
    save_file(renamed, folder / "model.safetensors")
    task = ToyTask(str(folder))
    unbroken = task.start("unbroken", training_args=ON_CPU).train()
    task.at_step = {5: interrupt}
    with pytest.raises(RunStopped):
        task.start(training_args=ON_CPU).train()
    assert largest_gap(task.train(), unbroken) == 0
    task.finish()
    assert largest_gap(task.start(training_args=ON_CPU).train(), unbroken) == 0


def test_a_moved_run_resumes_with_other_intervals(unbroken, crashed):
    Path("run").rename("moved")
    options = ON_CPU | {"logging_steps": 5, "save_total_limit": 3}
    assert largest_gap(crashed.start("moved", save_steps=1, training_args=options).train(), unbroken) == 0
    assert [path.name for path in checkpoints.list_all(Path("moved"))] == [f"checkpoint-{n}" for n in (6, 7, 8)]


def test_a_finished_run_trains_nothing_even_without_its_checkpoints(task, capsys):
    first = task.start().train()
    task.finish()
    results = results_of("run")
    assert checkpoint_steps() == []
    assert largest_gap(task.start().train(), first) == 0
    task.finish()
    assert task.steps_taken == 0
    assert "already finished: training nothing" in capsys.readouterr().out
    assert results_of("run") == results


def test_a_finished_run_opens_without_its_model_card(task):
    first = task.start().train()
    task.finish()
    Path("run/model/README.md").unlink()
    assert largest_gap(task.start().train(), first) == 0


def test_a_run_that_died_after_its_last_step_finishes_without_another(task):
    first = task.start().train()
    assert largest_gap(task.start().train(), first) == 0
    assert task.steps_taken == 0


def edit_loss(task):
    return {"loss": doubled_loss}


def edit_schedule(task):
    return {"schedule": {"lr_scheduler_type": "cosine"}}


def edit_model(task):
    build = task.build_model

    def with_another_activation():  # the same weights and shapes, so only its behaviour tells
        model = build()
        model.bert.encoder.layer[0].intermediate.intermediate_act_fn = torch.nn.Sigmoid()
        return model

    task.build_model = with_another_activation
    return {}


every_edit = pytest.mark.parametrize("edit", [edit_loss, edit_schedule, edit_model])


@every_edit
def test_an_edited_cell_gets_a_new_training_in_a_new_folder(task, edit):
    first = task.start(None).train()
    old_folder = task.run.folder.path
    before = contents_of(old_folder)
    assert largest_gap(task.train(**edit(task)), first) > 0
    assert task.steps_taken == 8
    assert task.run.folder.path != old_folder
    assert contents_of(old_folder) == before


@every_edit
def test_an_edited_cell_is_refused_a_named_folder(crashed, edit):
    before = contents_of("run")
    with pytest.raises(RunFolderError, match=f"another {edit.__name__.removeprefix('edit_')}"):
        crashed.train(**edit(crashed))
    assert contents_of("run") == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"learning_rate": 0.5}, "learning_rate was 0.01 and is now 0.5"),
        ({"training_args": ON_CPU | {"optim": "sgd"}}, "training_args.optim was None and is now 'sgd'"),
        ({"data": "other"}, "other data"),
    ],
)
def test_other_settings_or_data_are_refused_by_name(crashed, change, expected):
    before = contents_of("run")
    with pytest.raises(RunFolderError, match=expected):
        crashed.start(**{"training_args": ON_CPU} | change)
    assert contents_of("run") == before


def test_a_folder_with_nothing_trained_takes_corrected_settings(task):
    task.at_step = {1: crash}
    with pytest.raises(ZeroDivisionError):
        task.start(learning_rate=9).train()
    task.start(learning_rate=0.1).train()
    assert json.loads(Path("run/run.json").read_text())["settings"]["learning_rate"] == 0.1


def test_a_folder_that_recorded_another_set_of_parameters_resumes(unbroken, crashed):
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["freed_since"] = record["settings"].pop("max_eval_examples")
    Path("run/run.json").write_text(json.dumps(record))
    assert largest_gap(crashed.start(training_args=ON_CPU).train(), unbroken) == 0


def test_a_folder_from_a_newer_format_is_refused(crashed):
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(RunFolderError, match="newer trainbook"):
        crashed.start()

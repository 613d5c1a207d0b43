"""Cells are edited, run again and run out of order."""

import contextlib
import io
import json
import re
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbclient import NotebookClient

from benchmarks.notebook_cells import run_cell, run_cells
from tests.support.edits import edited_copy
from tests.support.helpers import flags, largest_gap, log_of, results_of, succeed, weights_of
from tests.support.tiny import every_notebook
from trainbook.errors import RunFolderError, TrainbookError
from trainbook.launchers import gallery

pytestmark = pytest.mark.offline
SHORT = {"max_steps": 3, "batch_size": 7, "max_eval_examples": 7}


class Kernel:
    """A notebook with its parameters typed into their cell."""

    def __init__(self, name, **parameters):
        self.cells = [cell.source for cell in gallery.read(gallery.find(name)).cells if cell.cell_type == "code"]
        self.variables = {"__name__": "__main__", "In": [""]}
        self.type_in(**parameters)

    def type_in(self, **parameters):
        for name, value in json.loads(json.dumps(parameters, default=str)).items():
            line = f"{name} = {value!r}"
            self.cells[0], count = re.subn(f"(?m)^{name} = .*", line, self.cells[0])
            self.cells[0] += f"\n{line}" * (not count)

    def place_of(self, text):
        return next(place for place, cell in enumerate(self.cells) if text in cell)

    def run(self, *places):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            for place in places:
                run_cell(self.cells[place], self.variables)
        return output.getvalue()


@every_notebook
def test_every_cell_can_be_run_again_with_the_same_result(name, tiny):
    parameters = SHORT | tiny(name).parameters
    run_cells(name, parameters | {"output_dir": "once"})
    kernel = Kernel(name, **parameters, output_dir="twice")
    training, printed = kernel.place_of("= train("), {}
    for place, cell in enumerate(kernel.cells):
        kernel.run(place)
        printed[place] = kernel.run(place)
        if not re.search(r"read_|map_rows|_tokenizer\(|seconds_per_step", cell) and place != training:
            assert kernel.run(place) == printed[place], cell
    # Then each with all that the later ones have left behind.
    for place, cell in reversed(list(enumerate(kernel.cells))):
        again = kernel.run(place)
        assert again == printed[place] or place == training or "seconds_per_step" in cell, cell
    assert largest_gap(weights_of("once"), weights_of("twice")) == 0
    assert results_of("once")["metrics"] == results_of("twice")["metrics"]
    assert log_of("once") == log_of("twice")


@pytest.fixture
def kernel(tiny_bert):
    """`bert_yelp`, which has run up to its training."""
    kernel = Kernel("bert_yelp", **SHORT, model=tiny_bert, max_train_examples=30, learning_rate=0.001, smoothing=0)
    kernel.start, kernel.training = kernel.place_of("= Run."), kernel.place_of("= train(")
    kernel.run(*range(kernel.training + 1))
    return kernel


@pytest.mark.parametrize("change", [{"learning_rate": 0.5}, {"smoothing": 0.1}, {"brand_new": 1}])
def test_a_changed_parameter_stops_the_training_until_the_run_is_set_up_again(kernel, change):
    kernel.run(0, kernel.training)  # with nothing changed
    kernel.type_in(**change)
    with pytest.raises(TrainbookError, match=rf"{next(iter(change))} is now.*`run = Run.from_notebook"):
        kernel.run(0, kernel.training)
    with pytest.raises(TrainbookError, match=r"The cell that holds `reviews = run\.read"):
        kernel.run(kernel.start, kernel.training)
    kernel.run(*range(kernel.start, len(kernel.cells)))
    assert results_of(kernel.variables["run"].output_dir)["settings"].items() >= change.items()


@pytest.mark.parametrize(
    ("change", "line"),
    [({"batch_size": 5}, "batches = Batches("), ({"seed": 1}, "limit = min(settings.max_length")],
)
def test_a_skipped_cell_whose_values_reach_the_training_is_named(kernel, change, line):
    kernel.type_in(**change)
    skipped = kernel.place_of(line)
    with pytest.raises(TrainbookError, match=re.escape(f"The cell that holds `{line}")):
        kernel.run(*(place for place in range(kernel.training + 1) if place != skipped))
    kernel.run(*range(skipped, kernel.training + 1))


def test_an_edited_preset_stops_the_training(kernel):
    kernel.cells[1] = kernel.cells[1].replace("(64, ", "(32, ")
    with pytest.raises(TrainbookError, match="PRESETS has changed"):
        kernel.run(1, kernel.training)


@every_notebook
def test_running_all_again_with_other_settings_is_never_stopped(name, tiny):
    kernel = Kernel(name, **SHORT | tiny(name).parameters | {"max_steps": 1})
    training = kernel.place_of("= train(")
    kernel.run(*range(training))
    run_cell("scratch = settings.batch_size", kernel.variables)
    kernel.run(*range(training, len(kernel.cells)))
    kernel.type_in(batch_size=5)
    kernel.run(*range(len(kernel.cells)))
    assert results_of(kernel.variables["run"].output_dir)["settings"]["batch_size"] == 5


def test_the_saved_task_follows_a_cell_that_was_edited_after_it_was_recorded(kernel):
    edited = kernel.place_of("def keep_both_ends")
    kernel.cells[edited] = kernel.cells[edited].replace("limit // 3", "limit // 2")
    kernel.run(edited, *range(kernel.training, len(kernel.cells)))
    assert "limit // 2" in Path(kernel.variables["run"].output_dir, "task.py").read_text()


def test_a_scratch_cell_counts_only_if_it_just_sets_parameters(kernel):
    for cell in ["model = build_model()", "data = [1]\nprint(data)", "settings.seed", "x = ("]:
        with contextlib.suppress(SyntaxError):
            run_cell(cell, kernel.variables)
    kernel.run(kernel.training)
    run_cell("seed = 2 * 2", kernel.variables)
    with pytest.raises(TrainbookError, match="seed is now 4"):
        kernel.run(kernel.training)


def test_a_real_kernel_stops_too(tiny_bert):
    cells = Kernel("bert_yelp", **SHORT, model=tiny_bert).cells
    training = next(place for place, cell in enumerate(cells) if "= train(" in cell)
    edited = cells[0].replace("learning_rate = None", "learning_rate = 0.5", 1)
    sources = [*cells[:training], edited, cells[training]]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute()
    errors = [output for cell in notebook.cells for output in cell.outputs if output.output_type == "error"]
    assert [error.evalue[:24] for error in errors] == ["learning_rate is now 0.5"]


def test_an_added_parameter_is_compared_on_a_resume_and_a_secret_is_not_recorded(tiny_bert):
    added = "seed = 0  #"
    copy = edited_copy("bert_yelp", (added, f"smoothing = 0.1\nservice_password = 'hunter-two'\n{added}"))
    parameters = SHORT | {"model": tiny_bert, "output_dir": "run"}
    run_cells(copy, parameters, stop_at="training_curves")
    with pytest.raises(RunFolderError, match=r"smoothing was 0\.1 and is now 0\.2"):
        run_cells(copy, parameters | {"smoothing": 0.2})
    run_cells(copy, parameters)
    assert results_of("run")["settings"]["smoothing"] == 0.1
    assert "hunter-two" not in Path("run/results.json").read_text() + Path("run/run.json").read_text()


@pytest.mark.parametrize("starter", ["script", "papermill"])
def test_a_run_keeps_its_code_and_added_parameters_however_it_was_started(starter, tiny_bert):
    parameters = SHORT | {"model": str(tiny_bert), "output_dir": "run"}
    typed = "".join(f"{name} = {value!r}\n" for name, value in parameters.items()) * (starter == "script")
    last = "training_args = None  #"
    reads_settings = ("return {**kept,", "assert settings.seed == 0  # my own edit\n    return {**kept,")
    copy = edited_copy("bert_yelp", (last, f"{typed}smoothing = 0.1\n{last}"), reads_settings)
    if starter == "script":
        succeed(sys.executable, copy)
    else:
        jupytext.write(jupytext.read(copy), "mine.ipynb")
        succeed(sys.executable, "-m", "papermill", "mine.ipynb", "out.ipynb", *flags(parameters))
    kept = [cell.source for cell in jupytext.read("run/notebook_code.py").cells]
    assert [text for text in ("# my own edit", "run.finish(") if not any(text in cell for cell in kept)] == []
    assert results_of("run")["settings"]["smoothing"] == 0.1

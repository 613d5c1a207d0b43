"""A parameter's type comes from the presets, the parameters cell and `allowed`."""

import json
import pickle
import runpy
from pathlib import Path

import pytest

from benchmarks.notebook_cells import run_cells
from tests.settings.test_settings import PRESETS as COMMON_PRESETS
from tests.support.kernel import Kernel
from tests.support.tiny import every_notebook
from trainbook.errors import TrainbookError
from trainbook.run import Run
from trainbook.settings import at_least, between

pytestmark = pytest.mark.offline

PRESETS = COMMON_PRESETS | {
    "layers": (1, 2, 4),
    "rate": (1, 0.5, 0.1),
    "cap": (10, 100, "all"),
    "overlap": (8, 16, 32),
    "optimizer": ("adamw", "adamw", "adamw"),
    "widths": ([8], [16], [32, 32]),
}
ALLOWED = {"overlap": at_least(0), "optimizer": ["adamw", "sgd"], "flip": bool, "share": between(0.0, 1)}
CELL = """
preset = None
data = None
seed = 0
layers = None
flip = None
share = 0.5
is_cased = True
shift = 2
prompt = "Once"
limit = "all"
anything = None
mode = "off"
drop_column = True
score_column = None
text_column = None
hub_token = "hunter-two"
"""


def settings_of(cell=CELL, **given):
    variables = {"In": ["", cell]}
    exec(cell, variables)
    return Run.from_notebook("mine", variables | given, PRESETS, ALLOWED).settings


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("layers", None, 1),
        ("layers", "3", 3),
        ("rate", None, 1.0),
        ("rate", "1e-4", 1e-4),
        ("cap", "all", "all"),
        ("overlap", 0, 0),
        ("optimizer", "sgd", "sgd"),
        ("widths", "[4, 4]", [4, 4]),
        ("flip", None, None),
        ("flip", "false", False),
        ("share", 1, 1.0),
        ("is_cased", "false", False),
        ("is_cased", None, True),
        ("shift", -2, -2),
        ("shift", 0.01, 0.01),
        ("limit", "none", "none"),
        ("mode", None, "off"),
        ("drop_column", None, True),
        ("score_column", 2, "2"),
        ("prompt", 1984, "1984"),
        ("limit", 100, 100),
        ("anything", True, True),
        ("text_column", ["a", "b"], ["a", "b"]),
    ],
)
def test_a_value_gets_its_intended_type(name, given, expected):
    found = getattr(settings_of(**{name: given}), name)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("layers", 0, "greater than 0"),
        ("layers", 1.5, "valid integer"),
        ("layers", True, "true or false"),
        ("rate", "fast", "valid number"),
        ("cap", "none", "valid integer, or it should be 'all'"),
        ("overlap", -1, "greater than or equal to 0"),
        ("optimizer", "adam", "'adamw' or 'sgd'"),
        ("widths", 8, "valid list"),
        ("flip", "sideways", "valid boolean"),
        ("share", 1.5, "less than or equal to 1"),
        ("is_cased", "maybe", "valid boolean"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, given, expected):
    with pytest.raises(TrainbookError, match=f"Parameter {name} cannot be .*{expected}"):
        settings_of(**{name: given})


def test_a_slip_typed_into_the_cell_does_not_become_the_type():
    for old, new in [("layers = None", "layers = 'two'"), ("share = 0.5", "share = 'half'")]:
        with pytest.raises(TrainbookError, match="cannot be"):
            settings_of(CELL.replace(old, new))


def test_no_parameter_of_the_gallery_is_lost_when_its_cell_is_split_merged_or_hidden(tiny_bert):
    kernel = Kernel("bert_yelp", model=tiny_bert, label_column="topic", keep_ending=False, output_dir="run")
    kernel.run(*range(kernel.place_of("Run.from_notebook(") + 1))
    variables, lines = kernel.variables, kernel.cells[0].splitlines(keepends=True)
    split = [["".join(lines[:cut]), "".join(lines[cut:])] for cut in range(1, len(lines), 4)]
    for cells in [*split, [kernel.cells[0] + "\nrun = Run.from_notebook()"], ["%run mine.ipynb"]]:
        run = Run.from_notebook("bert_yelp", variables | {"In": ["", *cells]}, variables["PRESETS"])
        assert dict(run.settings) == dict(variables["settings"])


@every_notebook
def test_a_word_typed_over_a_gallerys_switch_or_number_is_refused(name, tiny):
    kernel = Kernel(name, **tiny(name).parameters)
    start = kernel.place_of("Run.from_notebook(")
    kernel.run(*range(start + 1))
    for parameter, value in kernel.variables["settings"]:
        if isinstance(value, int | float):
            slipped = Kernel(name, **tiny(name).parameters | {parameter: "Flase"})
            with pytest.raises(TrainbookError, match=f"{parameter} cannot be 'Flase'"):
                slipped.run(*range(start + 1))


def test_a_secret_or_an_object_stays_out_of_the_settings():
    saved = settings_of(CELL + "kind = int\n").model_dump(mode="json")
    assert "hunter-two" not in json.dumps(saved) and "kind" not in saved


def test_the_cell_that_papermill_adds_is_not_taken_for_the_parameters_cell():
    injected = "# Parameters\npreset = 'full'\ndata = 'mine'\nseed = 1\nlayers = 2\nshift = 'far'\n"
    with pytest.raises(TrainbookError, match="shift cannot be 'far'"):
        settings_of(In=["", CELL, injected], shift="far")


@pytest.mark.parametrize("marker", ["# %%\n", "# In[1]:\n", ""])
def test_an_exported_script_has_its_parameters(marker):
    start = f"from trainbook.run import Run\nrun = Run.from_notebook('mine', globals(), {PRESETS})\n"
    Path("mine.py").write_text(marker + CELL + marker + start)
    assert runpy.run_path("mine.py")["run"].settings.shift == 2


def test_a_misspelt_name_in_allowed_is_refused():
    with pytest.raises(TrainbookError, match="Did you mean 'layers'"):
        Run.from_notebook("mine", {}, PRESETS, {"layer": at_least(1)})


def test_settings_can_be_part_of_a_cache_key():
    assert pickle.dumps(settings_of()) == pickle.dumps(settings_of()) != pickle.dumps(settings_of(shift=3))


@pytest.mark.parametrize(
    ("notebook", "name", "given"),
    [
        ("bert_yelp", "max_length", 3),
        ("bert_yelp", "head_learning_rate", 0),
        ("bert_yelp", "keep_ending", "sometimes"),
        ("bert_yelp", "max_train_examples", "most"),
        ("bert_squad", "stride", -1),
        ("bert_squad", "max_answer_length", 0),
        ("cnn_fashion_mnist", "model", "huge"),
        ("cnn_fashion_mnist", "image_size", 4),
        ("cnn_fashion_mnist", "colour", "red"),
        ("fine_tune_photos", "trained_share", 2),
        ("fine_tune_photos", "max_unreadable_share", 2),
    ],
)
def test_the_gallery_refuses_a_bad_value_before_it_makes_a_folder(notebook, name, given):
    with pytest.raises(TrainbookError, match=f"Parameter {name} cannot be"):
        run_cells(notebook, {name: given})
    assert not Path("runs").exists()

import math
from pathlib import Path

import pytest
from accelerate.optimizer import AcceleratedOptimizer
from transformers import AutoModel, AutoTokenizer

from benchmarks.notebook_cells import run_cells
from scripts import notebook_checks
from scripts.floors import shortfalls
from scripts.notebook_checks import EXAMPLE, ChecksError, read_checks
from tests.support.helpers import results_of
from tests.support.tiny import TRAINING_NOTEBOOKS, Tiny

offline = pytest.mark.offline


@offline
@pytest.mark.parametrize("accuracy", [0.2, math.nan])
def test_a_notebook_that_stops_learning_falls_short(accuracy):
    results = {"notebook": "bert_yelp", "settings": {"preset": "sample"}, "metrics": {"accuracy": accuracy}}
    assert "under its floor" in shortfalls(results)[0]
    with pytest.raises(ChecksError, match=r"no unheard_of\.ipynb"):
        shortfalls(results | {"notebook": "unheard_of"})


@offline
@pytest.mark.parametrize(("loss", "problems"), [(4.0, 0), (6.0, 1), (math.nan, 1)])
def test_a_loss_must_stay_under_its_baseline(loss, problems):
    scores = {"metrics": {"mlm_loss": loss}, "baseline": {"mlm_loss": 6.0}}
    assert len(shortfalls({"notebook": "bert_pretraining", "settings": {"preset": "sample"}} | scores)) == problems


@offline
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"(?s)Write new\.checks\.toml.*\[floors\.sample\]"),
        ("[tiny", "Correct new.checks.toml: Expected"),
        ("[tiny]", r"add \[floors.sample\], \[floors.laptop\], \[evaluate\]"),
        (EXAMPLE.replace("at_least", "atleast"), "floors.sample.atleast Extra"),
        (EXAMPLE.replace("at_least = { accuracy = 0.55 }", ""), "floors.laptop .* name a metric"),
    ],
    ids=["missing", "no TOML", "no floors", "misspelt", "empty floor"],
)
def test_a_missing_or_wrong_file_says_what_to_write(text, message):
    if text:
        Path("new.checks.toml").write_text(text)
    with pytest.raises(ChecksError, match=message):
        read_checks(Path("new.checks.toml"))


@offline
def test_a_notebook_is_found_without_its_file_and_a_copy_does_not_hide_its_original(tmp_path, monkeypatch):
    monkeypatch.setattr(notebook_checks, "ROOT", tmp_path)
    for name in ("a/old.ipynb", "task/old.ipynb", "task/old.checks.toml", "task/new.ipynb", "z/old.ipynb"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert notebook_checks.notebooks() == {name: tmp_path / f"task/{name}.ipynb" for name in ("old", "new")}


@offline
def test_the_file_names_shared_models_its_own_and_paths_beside_it(request, tmp_path, tiny_bert):
    own = '[tiny]\ndata = ["{here}/a.csv", "{b} c"]\nteacher = "{narrow}"\n'
    models = '[models.narrow]\nlike = "{tiny_bert}"\nchanges = { hidden_size = 8 }\n'
    Path("new.checks.toml").write_text(EXAMPLE.replace("[tiny]", own) + models)
    parameters = Tiny(tmp_path / "new.ipynb", request).parameters
    assert (parameters["model"], parameters["data"]) == (str(tiny_bert), [str(tmp_path / "a.csv"), "{b} c"])
    assert AutoModel.from_pretrained(parameters["teacher"]).config.hidden_size == 8
    assert len(AutoTokenizer.from_pretrained(parameters["teacher"])) == 1000


@pytest.mark.slow
@pytest.mark.parametrize("name", [path.stem for path in TRAINING_NOTEBOOKS])
def test_a_notebook_whose_optimizer_does_nothing_falls_short(name, monkeypatch):
    """The weights then end where they began, so two steps stand for any number."""
    skipped = []
    monkeypatch.setattr(AcceleratedOptimizer, "step", lambda self, closure=None: skipped.append(self))
    run_cells(name, {"max_steps": 2, "output_dir": "run"})
    assert len(skipped) == 2
    assert shortfalls(results_of("run"))

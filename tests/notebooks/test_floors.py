import math

import pytest
import torch

from benchmarks.notebook_cells import run_cells
from scripts.floors import CEILINGS, FLOORS, shortfalls
from tests.support.helpers import TRAINING_NOTEBOOKS, results_of

offline = pytest.mark.offline


@offline
@pytest.mark.parametrize("accuracy", [0.2, math.nan])
def test_a_notebook_that_stops_learning_falls_short(accuracy):
    results = {"notebook": "bert_yelp", "settings": {"preset": "sample"}, "metrics": {"accuracy": accuracy}}
    assert "under its floor" in shortfalls(results)[0]
    assert "no floor" in shortfalls(results | {"notebook": "new"})[0]


@offline
@pytest.mark.parametrize(("loss", "problems"), [(4.0, 0), (6.0, 1), (math.nan, 1)])
def test_a_loss_must_stay_under_its_baseline(loss, problems):
    scores = {"metrics": {"mlm_loss": loss}, "baseline": {"mlm_loss": 6.0}}
    assert len(shortfalls({"notebook": "bert_pretraining", "settings": {"preset": "sample"}} | scores)) == problems


@offline
def test_every_notebook_has_floors_for_the_tests_and_for_the_gpu_workflow():
    assert {name: set(presets) for name, presets in (FLOORS | CEILINGS).items()} == {
        path.stem: {"sample", "laptop"} for path in TRAINING_NOTEBOOKS
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", [path.stem for path in TRAINING_NOTEBOOKS])
def test_a_notebook_whose_optimizer_does_nothing_falls_short(name, monkeypatch):
    """The weights then end where they began, so two steps stand for any number."""
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self, closure=None: None)
    run_cells(name, {"max_steps": 2, "output_dir": "run"})
    assert shortfalls(results_of("run"))

import math

import pytest

from scripts.floors import FLOORS, shortfalls
from tests.helpers import NOTEBOOKS

pytestmark = pytest.mark.offline


@pytest.mark.parametrize("accuracy", [0.2, math.nan])
def test_a_notebook_that_stops_learning_falls_short(accuracy):
    results = {"notebook": "bert_yelp", "settings": {"preset": "sample"}, "metrics": {"accuracy": accuracy}}
    assert "under its floor" in shortfalls(results)[0]
    assert "no floor" in shortfalls(results | {"notebook": "new"})[0]


def test_every_notebook_has_floors_for_the_tests_and_for_the_gpu_workflow():
    assert {name: set(presets) for name, presets in FLOORS.items()} == {
        path.stem: {"sample", "laptop"} for path in NOTEBOOKS
    }

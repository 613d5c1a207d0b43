import pytest

from trainbook.batches import Batches
from trainbook.settings import Settings
from trainbook.training.planning import plan_steps

pytestmark = pytest.mark.offline


@pytest.mark.parametrize(
    ("rows", "given", "auto_epochs", "steps"),
    [
        (101, {"epochs": 2}, None, 22),
        (101, {"epochs": 0.5}, None, 6),
        (101, {"epochs": 2, "max_steps": 0}, None, 0),
        (101, {"epochs": "auto"}, 3, 33),
        (101, {"epochs": "auto"}, None, 110),
        (1000, {"epochs": "auto"}, None, 300),
        (9000, {"epochs": "auto"}, None, 900),
    ],
)
def test_the_steps_follow_max_steps_and_then_epochs(rows, given, auto_epochs, steps):
    common = {"preset": "sample", "data": "a", "model": "b", "batch_size": 10, "learning_rate": 1, "save_steps": 1}
    assert plan_steps(Settings(**common, **given), Batches(range(rows), dict, 10, seed=0), auto_epochs) == steps

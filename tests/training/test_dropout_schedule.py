"""`dropout_factor_at`, against models whose dropout has the same rate from the start."""

import pytest
from torch import nn

from tests.support.helpers import largest_gap
from tests.support.toy_task import ToyTask, crash, summed_loss
from trainbook.errors import RunFolderError

pytestmark = pytest.mark.offline
ON_CPU = {"use_cpu": True}


def rates_of(model):
    return {module.p for module in model.modules() if isinstance(module, nn.Dropout)}


@pytest.fixture
def task(tiny_bert):
    return ToyTask(str(tiny_bert))


def rising(step):
    return 2 * step


def test_each_step_has_its_own_rate_and_the_model_keeps_the_one_it_was_built_with(task):
    seen = []

    def loss(model, batch):
        if model.training:
            seen.extend(rates_of(model))
        return summed_loss(model, batch)

    task.start(dropout=0.1, training_args=ON_CPU).train(loss, dropout_factor_at=rising)
    assert seen == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.9, 0.9])
    assert rates_of(task.trained) == {0.1}


def test_a_constant_factor_trains_as_that_rate_would(task):
    plain = task.start("plain", dropout=0.25, training_args=ON_CPU).train()
    doubled = task.start(dropout=0.125, training_args=ON_CPU).train(dropout_factor_at=lambda step: 2)
    assert largest_gap(doubled, plain) == 0


def test_a_run_resumes_with_its_own_factors_and_no_others(task):
    unbroken = task.start("unbroken", dropout=0.1, training_args=ON_CPU).train(dropout_factor_at=rising)
    task.at_step = {8: crash}
    with pytest.raises(ZeroDivisionError):
        task.start(dropout=0.1, training_args=ON_CPU).train(dropout_factor_at=rising)
    for other in (None, lambda step: step / 2):
        with pytest.raises(RunFolderError, match="another schedule"):
            task.train(dropout_factor_at=other)
    assert largest_gap(task.train(dropout_factor_at=rising), unbroken) == 0

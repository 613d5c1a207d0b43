"""Muon and averaged weights, against PyTorch's own. test_sharding.py has them on several workers."""

import copy

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.support.helpers import largest_gap, log_of
from tests.support.toy_task import PLAIN_SGD, ToyTask, crash, summed_loss
from trainbook.errors import RunFolderError
from trainbook.training import orthogonalize
from trainbook.training.muon import MuonWithAdamW

pytestmark = pytest.mark.offline
ON_CPU = {"use_cpu": True}
BOTH = {"muon_for": lambda name: "encoder" in name, "average_over": 0.5}


@pytest.fixture
def task(tiny_bert):
    return ToyTask(str(tiny_bert))


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 5)])
def test_orthogonalizing_keeps_the_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 30, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    along_directions = left.T @ orthogonalize(matrix) @ right.T
    sizes = along_directions.diagonal()
    assert torch.allclose(along_directions, sizes.diag(), atol=1e-4)
    assert sizes.min() > 0.65 and sizes.max() < 1.25


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalize(torch.zeros(3, 4)).any()


def test_each_weight_moves_as_under_pytorchs_muon_or_adamw():
    torch.manual_seed(0)
    ours = nn.Linear(24, 16)
    stock, start, options = copy.deepcopy(ours), ours.weight.detach().clone(), {"lr": 0.01, "weight_decay": 0.5}
    torch.optim.AdamW([torch.zeros(1)])  # which gives that class step hooks of its own
    together = MuonWithAdamW([{"params": [ours.weight], "muon": True}, {"params": [ours.bias]}], **options)
    apart = [
        torch.optim.Muon([stock.weight], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW([stock.bias], **options),
    ]
    hook_calls = []
    together.register_step_post_hook(lambda *_: hook_calls.append(1))
    for _ in range(5):
        for own, other in zip(ours.parameters(), stock.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in (together, *apart):
            optimizer.step()
    assert torch.equal(ours.bias, stock.bias)
    assert (ours.weight - stock.weight).norm() < 0.03 * (stock.weight - start).norm()  # PyTorch's rounds to bf16
    assert len(hook_calls) == 5


def test_only_the_chosen_matrices_move_by_muon(task):
    states = {}
    with register_optimizer_step_post_hook(lambda optimizer, *_: states.update(optimizer.state)):
        task.start(training_args=ON_CPU).train(muon_for=BOTH["muon_for"])
    by_muon = {name for name, weight in task.trained.named_parameters() if "encoder" in name and weight.ndim == 2}
    assert sum("momentum" in state for state in states.values()) == len(by_muon) > 0
    assert all(("momentum" in state) != ("exp_avg" in state) for state in states.values())


def test_another_optimizer_in_training_args_replaces_muon(task):
    plain = task.start("plain", training_args=PLAIN_SGD).train()
    assert largest_gap(task.start(training_args=PLAIN_SGD).train(muon_for=BOTH["muon_for"]), plain) == 0


def test_the_average_is_returned_and_leaves_the_training_as_it_was(task):
    after_each_step, models = [], []

    def loss(model, batch):
        models.append(model)
        return summed_loss(model, batch)

    with register_optimizer_step_post_hook(
        lambda *_: after_each_step.append(copy.deepcopy(models[-1].state_dict()))
    ):
        last = task.start("plain", training_args=ON_CPU).train(loss)
    expected = after_each_step[1]  # half of two steps is the second alone
    for step, weights in enumerate(after_each_step[2:], start=3):
        expected = {name: expected[name] * (1 - 2 / step) + weights[name] * 2 / step for name in weights}

    averaged = task.start(training_args=ON_CPU).train(loss, average_over=0.5)
    assert largest_gap(averaged, expected) < 1e-6 < 1e-3 < largest_gap(averaged, last)
    assert log_of("run") == log_of("plain")


@pytest.mark.parametrize("best_check", [2, 3])  # the checkpoint's own step, and a later one
def test_a_crash_costs_neither_the_momentum_nor_the_average(task, best_check):
    def peaking(checks):
        return lambda model: {"score": -abs(next(checks) - best_check)}

    unbroken = task.start("unbroken", training_args=ON_CPU).train(validate=peaking(iter([1, 2, 3])), **BOTH)
    task.at_step, validate = {8: crash}, peaking(iter([1, 2, 3]))
    with pytest.raises(ZeroDivisionError):
        task.start(training_args=ON_CPU).train(validate=validate, **BOTH)
    for left_out in BOTH:
        with pytest.raises(RunFolderError, match="another schedule"):
            task.train(**{name: value for name, value in BOTH.items() if name != left_out})
    assert largest_gap(task.train(validate=validate, **BOTH), unbroken) == 0
    assert task.steps_taken == 2

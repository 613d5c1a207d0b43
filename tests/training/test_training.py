import copy
import math
from itertools import count

import pytest
import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, set_seed

from tests.support.helpers import largest_gap, log_of
from tests.support.toy_task import PLAIN_SGD, ToyTask, collate, crash
from trainbook.batches import Batches
from trainbook.errors import TrainbookError
from trainbook.inference import predict_logits
from trainbook.packing import accept_packed, pack
from trainbook.storage.files import matches_listing
from trainbook.training import checkpoints

pytestmark = pytest.mark.offline


@pytest.fixture
def task(tiny_bert):
    return ToyTask(str(tiny_bert))


@pytest.mark.parametrize("accumulation", [1, 4, 5])
def test_training_equals_a_plain_loop_on_the_mean_loss(task, accumulation, device):
    options = PLAIN_SGD | {"gradient_accumulation_steps": accumulation, "use_cpu": device.type == "cpu"}
    task.start(dropout=0, learning_rate=0.1, training_args=options)
    trained = task.train(steps=6, learning_rate_of=lambda name: 0.5 if name.startswith("classifier") else 0.1)

    set_seed(0)
    model = task.build_model().train()
    initial, losses = copy.deepcopy(model.state_dict()), []
    for step in range(6):
        loss = model(**task.batches[step]).loss
        model.zero_grad()
        loss.backward()
        losses.append(loss.item())
        for name, weight in model.named_parameters():
            weight.data -= (0.5 if name.startswith("classifier") else 0.1) * (1 - step / 6) * weight.grad
    assert largest_gap(trained, model.state_dict()) < 1e-5
    assert largest_gap(trained, initial) > 1e-2
    assert [line["loss"] for line in log_of("run")] == pytest.approx(losses, abs=1e-5)


@pytest.mark.parametrize("limit", [0.01, 100])
def test_a_gradient_is_clipped_to_the_limit_and_a_smaller_one_is_left_alone(task, limit):
    task.start(dropout=0, learning_rate=1, training_args=PLAIN_SGD | {"max_grad_norm": limit})
    trained = task.train(steps=1)
    set_seed(0)
    moved = [trained[name].cpu() - weight for name, weight in task.build_model().state_dict().items()]
    norm = log_of("run")[0]["grad_norm"]
    assert 0.01 < norm < 100
    assert torch.nn.utils.get_total_norm(moved).item() == pytest.approx(min(norm, limit), rel=1e-3)


def test_a_step_without_targets_is_finite(task):
    task.start(batch_size=1).train(steps=20)
    losses = [line["loss"] for line in log_of("run")]
    assert losses.count(0) == 3
    assert all(map(math.isfinite, losses))


@pytest.mark.parametrize("crash_in_step", [None, 7, 8])
def test_the_best_weights_on_validation_are_returned_even_after_a_resume(task, crash_in_step):
    scores, seen = [0.2, 0.9, 0.5, 0.4], []

    def validate(model):
        seen.append(copy.deepcopy(model.state_dict()))
        return {"score": scores[len(seen) - 1]}

    task.start(save_steps=1)
    if crash_in_step:
        task.at_step = {crash_in_step: crash}
        with pytest.raises(ZeroDivisionError):
            task.train(validate=validate, steps=10)
    assert largest_gap(task.train(validate=validate, steps=10), seen[1]) == 0
    assert largest_gap(seen[1], seen[3]) > 0
    validated = {line["step"]: line["validation_score"] for line in log_of("run") if "validation_score" in line}
    assert validated == {3: 0.2, 6: 0.9, 9: 0.5, 10: 0.4}


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize("ruined", [math.nan, math.inf, -math.inf])
def test_only_a_finite_validation_score_counts(task, ruined, lower_is_better):
    scores, seen = [ruined, 0.5, ruined], []

    def validate(model):
        seen.append(copy.deepcopy(model.state_dict()))
        return {"score": scores[len(seen) - 1]}

    assert largest_gap(task.start().train(validate=validate, lower_is_better=lower_is_better), seen[1]) == 0
    for _ in range(2):  # the second time from its last checkpoint
        with pytest.raises(TrainbookError, match="training diverged"):
            task.start("ruined").train(validate=lambda model: {"score": ruined}, lower_is_better=lower_is_better)


def test_a_nan_loss_stops_the_run_at_its_step_and_spares_the_checkpoints(task):
    task.at_step = {6: lambda model: model.classifier.bias.data.fill_(math.nan)}
    with pytest.raises(TrainbookError, match="loss is NaN or infinite at step 6"):
        task.start().train()
    kept = checkpoints.list_all(task.run.folder.path)
    assert [(path.name, matches_listing(path / checkpoints.MANIFEST)) for path in kept] == [
        ("checkpoint-2", True),
        ("checkpoint-4", True),
    ]


def test_a_nan_loss_between_logged_steps_is_named_by_its_own_step(task):
    task.at_step = {3: lambda model: model.classifier.bias.data.fill_(math.nan)}
    with pytest.raises(TrainbookError, match="loss is NaN or infinite at step 3"):
        task.start(batch_size=2, save_steps=99, training_args={"logging_steps": 5}).train()
    assert task.steps_taken == 5
    assert log_of("run") == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only a GPU can be waited for")
def test_no_step_between_two_pauses_waits_for_the_gpu(task):
    def build_model():
        model = AutoModelForSequenceClassification.from_pretrained(task.model)
        accept_packed(model)
        return model

    def loss(model, batch):
        if model.training:
            torch.cuda.set_sync_debug_mode("error" if 3 <= (step := next(steps)) < 8 else "default")
            seen.append(step)
        return cross_entropy(model(batch["input_ids"], lengths=batch["lengths"]).logits, batch["labels"])

    steps, seen, rows = count(1), [], [[5] * length for length in range(1, 81)]
    task.start(save_steps=99, training_args={"logging_steps": 99})
    task.build_model = build_model
    task.batches = Batches(rows, lambda rows: pack(rows) | {"labels": torch.zeros(len(rows), dtype=int)}, 4, 0)
    try:
        task.train(loss, steps=9)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert seen == list(range(1, 10))


def test_weights_ruined_by_a_finite_loss_are_never_saved(task):
    task.at_step = {4: lambda model: model.classifier.bias.register_hook(lambda gradient: gradient * math.nan)}
    with pytest.raises(TrainbookError, match="weights are NaN or infinite at step 4"):
        task.start(training_args={"bf16": False}).train()
    assert [path.name for path in checkpoints.list_all(task.run.folder.path)] == ["checkpoint-2"]


def test_mixed_precision_trains_and_returns_an_fp32_model(task, device):
    for name in ["bf16", "fp16"] if device.type == "cuda" else ["bf16"]:
        seen = []

        def note_dtype(model, seen=seen):
            model.classifier.register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))

        task.at_step = {1: note_dtype}
        task.start(name, save_steps=99, training_args={name: True, "use_cpu": device.type == "cpu"}).train(
            steps=30
        )
        assert set(seen) == {torch.bfloat16 if name == "bf16" else torch.float16}
        assert log_of(name)[-1]["loss"] < 0.5 * log_of(name)[0]["loss"]
        assert (task.trained.dtype, task.trained.device.type) == (torch.float32, device.type)


def test_no_steps_returns_the_model_as_it_was_built(task):
    untouched = task.start().train(steps=0)
    set_seed(0)
    assert largest_gap(untouched, task.build_model().state_dict()) == 0
    assert task.run.log().empty


def test_predictions_come_in_order_without_dropout_and_leave_the_mode_alone(task):
    model = task.start().build_model()
    rows = Dataset.from_dict(task.batches.rows[:7])
    expected = model(input_ids=collate(list(rows))["input_ids"]).logits
    torch.testing.assert_close(torch.tensor(predict_logits(model.train(), rows, collate, 3)), expected)
    assert model.training

"""A card such as a T4, which has fp16 and no bf16. The CPU plays it, with the same autocast and loss scaler."""

import math

import pytest
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

from benchmarks.notebook_cells import run_cells
from tests.support.helpers import largest_gap, log_of, results_of
from tests.support.toy_task import PLAIN_SGD, ToyTask, interrupt, summed_loss
from trainbook.errors import RunStopped, TrainbookError
from trainbook.run import training_args

pytestmark = pytest.mark.offline
ON_THE_CPU = {"use_cpu": True}
FP16 = ON_THE_CPU | {"fp16": True}


@pytest.fixture
def task(tiny_bert):
    return ToyTask(str(tiny_bert))


@pytest.fixture
def like_a_t4(monkeypatch):
    monkeypatch.setattr(training_args, "fastest_precision", lambda device: "fp16")


@pytest.fixture(scope="module")
def loud_t5(tiny_t5_v1_1, tmp_path_factory):
    """As in flan-t5-small, a feed-forward layer's output passes fp16's largest number, 65,504."""
    folder, t5 = tmp_path_factory.mktemp("loud"), T5ForConditionalGeneration.from_pretrained(tiny_t5_v1_1)
    t5.encoder.block[-1].layer[-1].DenseReluDense.wo.weight.data *= 1e5
    t5.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_t5_v1_1).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", ["t0_multitask", "bert_yelp"])
def test_a_t5_trains_in_fp32_by_default(name, tiny, loud_t5, like_a_t4):
    short = {"model": loud_t5, "max_steps": 2, "max_eval_examples": 7, "output_dir": "run"}
    run_cells(name, tiny(name).parameters | short | {"training_args": ON_THE_CPU})
    assert results_of("run")["precision"] == "fp32"
    assert [math.isfinite(line["grad_norm"]) for line in log_of("run")] == [True, True]


def test_an_overflow_stops_the_run_and_names_fp32_as_the_fix(loud_t5):
    with pytest.raises(TrainbookError, match=r'NaN or infinite at step 1.*\{"fp16": false\}'):
        ToyTask(loud_t5).start(training_args=FP16).train()


def test_any_other_model_trains_in_fp16_and_follows_fp32(task, like_a_t4):
    seen, options = set(), {"dropout": 0, "learning_rate": 0.1}
    exact = task.start("exact", **options, training_args=ON_THE_CPU | PLAIN_SGD).train()
    task.at_step = {1: lambda model: model.classifier.register_forward_hook(lambda *call: seen.add(call[2].dtype))}
    half = task.start("half", **options, training_args=ON_THE_CPU | {"optim": "sgd", "max_grad_norm": 9}).train()
    assert seen == {torch.float16} and task.run.precision == "fp16"
    assert largest_gap(half, exact) < 1e-3


def test_a_short_run_with_steep_gradients_loses_no_step_to_the_scaler(task):
    """Under torch's first scale, 65,536, these overflow, as those of bert_squad's first batch do."""
    task.start(training_args=FP16).train(loss=lambda model, batch: 50 * summed_loss(model, batch), steps=4)
    assert ["grad_norm" in line for line in log_of("run")] == [True] * 4


def spoil_gradients(model):
    return model.classifier.bias.register_hook(lambda gradient: gradient * math.inf)


@pytest.mark.parametrize("extras", [{}, {"muon_for": lambda name: "encoder" in name}], ids=["adamw", "muon"])
def test_a_skipped_step_is_no_divergence_and_resumes_exactly(task, extras):
    def train(folder, at_step):
        hooks = []
        task.at_step = {2: lambda model: hooks.append(spoil_gradients(model)), 3: lambda _: hooks[0].remove()}
        task.at_step |= at_step
        return task.start(folder, training_args=FP16).train(**extras)

    unbroken = train("unbroken", {})
    assert [line["step"] for line in log_of("unbroken") if "grad_norm" not in line] == [2]
    with pytest.raises(RunStopped):
        train("stopped", {4: interrupt})
    assert largest_gap(task.start("stopped", training_args=FP16).train(**extras), unbroken) == 0


def test_a_run_whose_every_step_is_skipped_is_stopped(task):
    task.at_step = {1: spoil_gradients}
    with pytest.raises(TrainbookError, match="gradients overflow"):
        task.start(training_args=FP16).train(steps=20)

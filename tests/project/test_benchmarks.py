import pytest
import torch
from transformers import AutoModelForSequenceClassification, default_data_collator

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.stock import StockTraining
from benchmarks.speed.timing import recipe_of
from benchmarks.untrained_models import encoder_config

pytestmark = pytest.mark.offline


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp32", torch.float32)])
def test_a_stock_rival_keeps_its_precision_in_every_round(precision, dtype):
    seen = []

    def watched(config):
        model = AutoModelForSequenceClassification.from_config(config)
        model.classifier.register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
        return model

    rival = StockTraining(
        {"per_device_train_batch_size": 2, "use_cpu": True},
        watched,
        None,
        encoder_config("bert", vocab_size=100, width=32, layers=1, heads=2),
        default_data_collator,
        [{"input_ids": [5, 6, 7], "label": 0}] * 4,
        precision,
    )
    for seed in range(3):
        assert rival(seed) > 0
    assert seen == [dtype] * 9  # a lead-in and two timed steps a round


def test_a_benchmark_gets_what_the_training_cell_sets_before_it_trains(tiny):
    notebook = run_until_training("bert_pretraining", tiny("bert_pretraining").parameters)
    assert "weight_decay" in notebook["schedule"] and "bert" not in notebook


def test_a_benchmark_times_the_recipe_that_the_notebook_passes_under_any_name(tiny):
    parameters = tiny("cnn_fashion_mnist").parameters | {"weight_averaging": 0.2}
    notebook = run_until_training("cnn_fashion_mnist", parameters)
    assert recipe_of(notebook) == {
        "rate_at": notebook["rate_at"],
        "schedule": notebook["adamw"],
        "muon_for": notebook["moves_by_muon"],
        "average_over": 0.2,
    }

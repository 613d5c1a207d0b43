from pathlib import Path

import pytest
import torch

from trainbook.errors import TrainbookError
from trainbook.run import training_args
from trainbook.settings import Settings
from trainbook.workers import hardware

pytestmark = pytest.mark.offline
PRESETS = {
    "data": ("small", "medium", "large"),
    "model": ("a", "b", "c"),
    "batch_size": (2, 4, 8),
    "learning_rate": (0.1, 0.1, 0.1),
    "epochs": (1, "auto", 3),
    "save_steps": (5, 5, 5),
}


class WithFlag(Settings):
    use_cache: bool = True


def resolve(**variables):
    return WithFlag.from_notebook(variables, PRESETS)


def test_the_preset_is_sample_until_data_is_given():
    assert (resolve(preset=None, data=None).preset, resolve().batch_size) == ("sample", 2)
    own = resolve(data=Path("mine.csv"))
    assert (own.preset, own.data, own.batch_size) == ("laptop", "mine.csv", 4)
    assert resolve(data="mine.csv", preset="full", batch_size=3).batch_size == 3


def test_zero_is_a_value_and_not_a_missing_one():
    settings = resolve(dropout=0, max_steps=0)
    assert (settings.dropout, settings.max_steps) == (0, 0)


def test_text_from_papermill_and_yaml_gets_its_intended_type():
    settings = resolve(use_cache="false", learning_rate="1e-4", output_dir=2024, training_args='{"bf16": false}')
    assert settings.use_cache is False
    assert (settings.learning_rate, settings.output_dir) == (1e-4, "2024")
    assert settings.training_args == {"bf16": False}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("batch_size", "many", "valid integer"),
        ("batch_size", 2.5, "valid integer"),
        ("batch_size", 0, "greater than 0"),
        ("batch_size", True, "true or false"),
        ("learning_rate", float("nan"), "finite"),
        ("epochs", "lots", "'auto'"),
        ("max_eval_examples", -1, "'all'"),
        ("dropout", 1, "less than 1"),
        ("data", "", "at least 1 character"),
        ("training_args", "{bf16", "dictionary"),
        ("preset", "lapotp", "Did you mean 'laptop'"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value, expected):
    with pytest.raises(TrainbookError, match=f"{name}.*{expected}"):
        resolve(**{name: value})


def test_a_parameter_that_plain_papermill_injects_must_be_declared():
    declared = "preset = None\nepochs = None\nmy_own = 3"
    assert resolve(In=["", declared, "# Parameters\nmy_own = 4\n"]).preset == "sample"
    with pytest.raises(TrainbookError, match=r"Unknown parameter 'epoch'\. Did you mean 'epochs'"):
        resolve(In=["", declared, "# Parameters\nepoch = 4\n"])


def test_training_args_get_their_intended_types():
    checked = training_args.check({"bf16": "false", "weight_decay": "1e-2", "optim": "sgd"})
    assert checked == {"bf16": False, "weight_decay": 0.01, "optim": "sgd"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"warmup_ratio": 0.1}, "Did you mean 'warmup_steps'"),
        ({"per_device_train_batch_size": 4}, "Use the batch_size parameter"),
        ({"hub_token": "secret"}, "Set HF_TOKEN"),
        ({"weight_decay": "some"}, "weight_decay cannot be 'some'"),
        ({"gradient_accumulation_steps": 0}, "from 1 up"),
        ({"optim": "adamww"}, "adamww"),
    ],
)
def test_bad_training_args_are_refused(options, expected):
    with pytest.raises(TrainbookError, match=expected):
        training_args.build(training_args.check(options))


@pytest.mark.parametrize(
    ("features", "bf16"), [({"avx512_bf16": True}, True), ({"amx_bf16": True}, True), ({"avx2": True}, False)]
)
def test_a_cpu_gets_bf16_only_where_it_is_native(features, bf16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert training_args.build({"use_cpu": True}).bf16 is bf16
    turned_off = training_args.build({"use_cpu": True, "bf16": False})
    assert not turned_off.bf16 and not turned_off.fp16


def test_a_gpu_without_bf16_gets_fp16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    assert hardware.fastest_precision(torch.device("cuda")) == "fp16"

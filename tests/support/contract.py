"""Short runs that must agree, and what it means that they do."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.support.helpers import largest_gap, log_of, results_of, weights_of

TOY = str(Path(__file__).with_name("toy_notebook.py"))
STEPS = 12
KEEP_TWO = {"save_total_limit": 2}  # or a finished run would keep no checkpoint to compare
# With AdamW, dropout and any mixed precision: only the same workers give the same result.
USUAL = {"max_steps": STEPS, "save_steps": 3, "batch_size": 7, "output_dir": "run", "training_args": KEEP_TWO}
FP32_SGD = {"optim": "sgd", "bf16": False}
# Any workers give the same result, up to rounding.
EXACT = USUAL | {"dropout": 0, "learning_rate": 0.1, "training_args": KEEP_TWO | FP32_SGD}
TOLERANCE = 1e-5


def with_options(parameters, **training_args):
    return parameters | {"training_args": parameters["training_args"] | training_args}


def weights_at(folder, step=STEPS):
    """`model/` has the best ones, which may be those that training started from."""
    return load_file(Path(folder, f"checkpoint-{step}/model.safetensors"))


def checkpoints_in(folder):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in Path(folder).glob("checkpoint-*"))


def assert_same_result(folder, reference, record_property):
    gap = max(largest_gap(read(folder), read(reference)) for read in (weights_of, weights_at))
    record_property("largest_gap", gap)
    assert gap < TOLERANCE
    expected = results_of(reference)["metrics"]  # a correlation may be near 0, where no relative bound holds
    assert results_of(folder)["metrics"] == pytest.approx(expected, rel=TOLERANCE, abs=1e-6)
    assert [line["step"] for line in log_of(folder)] == list(range(1, STEPS + 1))
    for line, expected in zip(log_of(folder), log_of(reference), strict=True):
        assert line == pytest.approx(expected, rel=1e-4)


def assert_identical(folder, reference):
    for file in ("model/model.safetensors", f"checkpoint-{STEPS}/model.safetensors", "log.jsonl"):
        assert Path(folder, file).read_bytes() == Path(reference, file).read_bytes()


def assert_moved_far_more_than_the_tolerance(folder, record_property):
    """The control, for a run that kept every step's checkpoint."""
    record_property("moved", moved := largest_gap(weights_at(folder, 1), weights_at(folder)))
    assert moved > 1000 * TOLERANCE


def keeping_every_step(parameters):
    return with_options(parameters, save_total_limit=STEPS) | {"save_steps": 1}

"""Every notebook gives one result on any number of workers and after any kill. All processes are real."""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from tests.support.helpers import (
    ROOT,
    contents_of,
    largest_gap,
    log_of,
    outputs_of,
    results_of,
    weights_of,
)
from tests.support.launches import Launch, free_ports, wait_until
from tests.support.tiny import every_variant

pytestmark = [pytest.mark.slow, pytest.mark.offline]

THOROUGH = ["bert_yelp", "word_lm"]
AUGMENTED = ["cnn_fashion_mnist", "fine_tune_photos", "fine_tune_photos:ResNet"]
thoroughly = pytest.mark.parametrize("name", THOROUGH)
launcher_alone = pytest.mark.parametrize("name", ["bert_yelp"])  # which does the same for any notebook

STEPS = 12
LAST_WEIGHTS = f"checkpoint-{STEPS}/model.safetensors"
SHORT = {"max_steps": STEPS, "save_steps": 3, "batch_size": 7, "max_eval_examples": 7, "output_dir": "run"}
FP32_SGD = {"optim": "sgd", "bf16": False}
EXACT = {"dropout": 0, "learning_rate": 0.1, "training_args": FP32_SGD}


@pytest.fixture(autouse=True)
def leave_no_process():
    yield
    Launch.kill_all()


@pytest.fixture
def start(name, tiny):
    def launch(parameters, **options):
        if (
            tiny(name).checks.compare_in_float64
            and parameters.get("training_args", {}).items() >= FP32_SGD.items()
        ):
            options["PYTHONSTARTUP"] = str(ROOT / "tests/support/double_precision.py")
        kept = {"training_args": parameters.get("training_args", {}) | {"save_total_limit": 2}}
        return Launch(tiny(name).name, SHORT | tiny(name).parameters | parameters | kept, **options)

    return launch


@pytest.fixture(scope="module")
def references():
    return {}


@pytest.fixture
def unbroken(name, start, references, tmp_path_factory):
    """The folder of a run on one worker, made once for each set of parameters."""

    def folder_of(parameters):
        key = (name, repr(parameters))
        if key not in references:
            folder = tmp_path_factory.mktemp("unbroken")
            start(parameters | {"output_dir": folder}).succeed()
            references[key] = folder
        return references[key]

    return folder_of


def last_weights_of(folder):
    """`model/` has the best ones, which for photos may be those that training started from."""
    return load_file(Path(folder, LAST_WEIGHTS))


def assert_same_result(folder, reference, record_property):
    gap = max(largest_gap(read(folder), read(reference)) for read in (weights_of, last_weights_of))
    record_property("largest_gap", gap)
    assert gap < 1e-5
    assert results_of(folder)["metrics"] == pytest.approx(results_of(reference)["metrics"], rel=1e-5)
    assert [line["step"] for line in log_of(folder)] == list(range(1, STEPS + 1))
    for line, expected in zip(log_of(folder), log_of(reference), strict=True):
        assert line == pytest.approx(expected, rel=1e-4)


def assert_identical(folder, reference):
    for file in ("model/model.safetensors", LAST_WEIGHTS, "log.jsonl"):
        assert Path(folder, file).read_bytes() == Path(reference, file).read_bytes()


def as_node(rank, port):
    names = {"NNODES": 2, "NODE_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return {f"PET_{name}": str(value) for name, value in names.items()}


@every_variant
def test_two_workers_match_one(start, unbroken, record_property):
    start(EXACT, workers=2).succeed()
    assert results_of("run")["workers"] == 2
    assert_same_result("run", unbroken(EXACT), record_property)


@every_variant
def test_a_killed_run_ends_bit_identical(name, start, unbroken):
    start({}, fault="pause:step:5:0").kill_when_paused()
    last_whole = 3
    if name in THOROUGH:
        start({}, fault="pause:save:2:0").kill_when_paused()
        assert Path("run/checkpoint-9/optimizer.pt").exists()
        last_whole = 6
    assert f"Resuming from checkpoint-{last_whole}" in start({}).succeed().output
    assert_identical("run", unbroken({}))
    assert sorted(path.name for path in Path("run").glob("checkpoint-*")) == ["checkpoint-12", "checkpoint-9"]


@pytest.mark.parametrize("name", THOROUGH + AUGMENTED)
def test_training_moves_the_weights_far_more_than_the_tolerance(name, unbroken, record_property):
    trained = (last_weights_of if name in AUGMENTED else weights_of)(unbroken(EXACT))
    untrained = weights_of(unbroken(EXACT | {"max_steps": 0}))
    shared = trained.keys() & untrained.keys()  # a checkpoint and model/ name DINOv2's attention differently
    moved = largest_gap(*({key: weights[key] for key in shared} for weights in (trained, untrained)))
    record_property("largest_gap", moved)
    assert moved > 1e-2


@pytest.mark.parametrize(
    ("name", "workers", "accumulation"),
    [(name, *shares) for name in THOROUGH for shares in [(3, 1), (1, 4), (2, 2)]]
    + [(name, 3, 2) for name in AUGMENTED],
)
def test_other_shares_of_the_batch_match(start, unbroken, workers, accumulation, record_property):
    options = FP32_SGD | {"gradient_accumulation_steps": accumulation}
    start(EXACT | {"training_args": options}, workers=workers).succeed()
    assert_same_result("run", unbroken(EXACT), record_property)


@thoroughly
def test_sigterm_saves_on_two_workers_and_one_worker_resumes(start, unbroken, record_property):
    launch = start(EXACT, workers=2, fault="pause:step:7:1")
    launch.paused_kernel()
    launch.process.terminate()
    wait_until(lambda: "Stopping" in launch.output, 30)
    time.sleep(1)  # for the signal to pass through the workers to their kernels
    Path("paused").unlink()
    assert launch.wait(30) == 128 + signal.SIGTERM
    assert "Stopped and saved at step 7" in launch.output
    assert launch.survivors() == []
    assert "Resuming from checkpoint-7" in start(EXACT).succeed().output
    assert_same_result("run", unbroken(EXACT), record_property)


@thoroughly
def test_two_nodes_without_a_shared_disk_match_one_worker_and_refuse_to_resume_apart(
    start, unbroken, record_property
):
    def two_nodes():
        (port,) = free_ports(1)
        return [start(EXACT, cwd=f"node{rank}", **as_node(rank, port)) for rank in (0, 1)]

    Path("node0").mkdir()
    Path("node1").mkdir()
    for node in two_nodes():
        node.succeed()
    assert results_of("node0/run")["workers"] == 2
    assert not Path("node1/run/results.json").exists()
    assert_same_result("node0/run", unbroken(EXACT), record_property)

    Path("node0/run/results.json").unlink()
    for node in two_nodes():
        assert node.wait() == 1
        assert "Worker 1 cannot see run/checkpoint-12" in node.output


@launcher_alone
def test_two_runs_share_a_machine_but_not_a_folder(start):
    first = start({}, workers=2, fault="pause:step:4:0")
    first.paused_kernel()
    before = contents_of("run")
    intruder = start({})
    assert intruder.wait() != 0
    assert "in use by a live run" in intruder.output
    assert contents_of("run") == before
    start({"output_dir": "other"}, workers=2).succeed()
    Path("paused").unlink()
    first.succeed()
    assert_identical("run", "other")


@launcher_alone
def test_one_workers_error_stops_all_and_is_the_one_shown(start):
    launch = start({}, workers=2, fault="raise:step:4:1")
    wait_until(lambda: launch.has_ended() or Path("run/checkpoint-3").exists(), 600)
    assert launch.wait(30) == 1
    assert "worker 1: ValueError" in launch.output and "the planted fault" in launch.output
    assert any(output.get("evalue") == "the planted fault" for output in outputs_of("run/report.ipynb"))
    assert launch.survivors() == []


@launcher_alone
@pytest.mark.parametrize("victim", ["kernel", "worker", "launcher"])
def test_a_killed_process_takes_the_rest_with_it(start, victim):
    launch = start({}, workers=2, fault="pause:step:4:1")
    kernel = launch.paused_kernel()
    {"kernel": kernel, "worker": kernel.parent(), "launcher": psutil.Process(launch.process.pid)}[victim].kill()
    wait_until(lambda: launch.has_ended() and not launch.survivors(), 30)
    assert launch.process.returncode != 0
    assert victim == "launcher" or "Error: worker 1: " in launch.output


@launcher_alone
def test_ctrl_c_twice_leaves_no_kernel_behind(start):
    launch = start({}, workers=2, fault="pause:step:4:0")
    launch.paused_kernel()
    os.killpg(launch.process.pid, signal.SIGINT)
    wait_until(lambda: "Stopping" in launch.output, 30)
    os.killpg(launch.process.pid, signal.SIGINT)
    assert launch.wait(30) == 128 + signal.SIGINT
    wait_until(lambda: not launch.survivors(), 5)
    assert "Resume with: trainbook run" in launch.output


@thoroughly
def test_a_finished_run_reports_again_and_refuses_other_settings(start, unbroken):
    shutil.copytree(unbroken({}), "run")
    before = contents_of("run")
    refused = start({"seed": 1})
    assert refused.wait() == 1
    assert "seed was 0 and is now 1" in refused.output
    assert contents_of("run") == before

    output = start({"save_steps": 5}, workers=2).succeed().output
    assert "already finished: training nothing" in output and "Score:" in output
    assert results_of("run") == results_of(unbroken({}))
    assert_identical("run", unbroken({}))

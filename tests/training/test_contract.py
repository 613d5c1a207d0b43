"""The engine and the launcher give one result on any workers and after any kill, shown on a toy task.

All processes are real. test_notebooks_contract.py has each notebook's own part.
"""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from tests.support import contract
from tests.support.contract import EXACT, TOY, USUAL, assert_identical, assert_same_result, with_options
from tests.support.forks import run_forked
from tests.support.helpers import contents_of, outputs_of, results_of
from tests.support.launches import Launch, free_ports, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.offline]
either_toy = pytest.mark.parametrize("recurrent", [False, True])
RECURRENT = {"recurrent": True}


def as_node(rank, port):
    names = {"NNODES": 2, "NODE_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return {f"PET_{name}": str(value) for name, value in names.items()}


@either_toy
def test_training_moves_the_weights_far_more_than_the_tolerance(recurrent, reference_run, record_property):
    reference = reference_run(TOY, contract.keeping_every_step(EXACT) | {"recurrent": recurrent})
    contract.assert_moved_far_more_than_the_tolerance(reference, record_property)


@either_toy
@pytest.mark.parametrize(("workers", "accumulation"), [(2, 1), (3, 1), (1, 4), (2, 2), (3, 3)])
def test_any_shares_of_the_batch_match_one_worker(
    recurrent, workers, accumulation, reference_run, record_property
):
    parameters = EXACT | {"recurrent": recurrent}
    run_forked(TOY, with_options(parameters, gradient_accumulation_steps=accumulation), workers)
    assert results_of("run")["workers"] == workers
    assert_same_result("run", reference_run(TOY, parameters), record_property)


@either_toy
@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_killed_in_a_step_and_then_in_a_save_ends_bit_identical(recurrent, workers):
    parameters = USUAL | {"recurrent": recurrent}
    run_forked(TOY, parameters | {"output_dir": "unbroken"}, workers)
    run_forked(TOY, parameters, workers, killed_at="step:5:0")
    assert "Resuming from checkpoint-3" in run_forked(TOY, parameters, workers, killed_at="save:2:0")
    assert Path("run/checkpoint-9/optimizer.pt").exists()
    assert "Resuming from checkpoint-6" in run_forked(TOY, parameters, workers)
    assert_identical("run", "unbroken")
    assert contract.checkpoints_in("run") == [9, 12]


def test_sigterm_saves_on_two_workers_and_one_worker_resumes(reference_run, record_property):
    launch = Launch(TOY, EXACT | RECURRENT, workers=2, fault="pause:step:7:1")
    launch.paused_kernel()
    launch.process.terminate()
    wait_until(lambda: "Stopping" in launch.output, 30)
    time.sleep(1)  # for the signal to pass through the workers to their kernels
    Path("paused").unlink()
    assert launch.wait(30) == 128 + signal.SIGTERM
    assert "Stopped and saved at step 7" in launch.output
    assert launch.survivors() == []
    assert "Resuming from checkpoint-7" in run_forked(TOY, EXACT | RECURRENT)
    assert_same_result("run", reference_run(TOY, EXACT | RECURRENT), record_property)


def test_two_nodes_without_a_shared_disk_match_one_worker_and_refuse_to_resume_apart(
    reference_run, record_property
):
    def two_nodes():
        (port,) = free_ports(1)
        return [Launch(TOY, EXACT | RECURRENT, cwd=f"node{rank}", **as_node(rank, port)) for rank in (0, 1)]

    Path("node0").mkdir()
    Path("node1").mkdir()
    for node in two_nodes():
        node.succeed()
    assert results_of("node0/run")["workers"] == 2
    assert not Path("node1/run/results.json").exists()
    assert_same_result("node0/run", reference_run(TOY, EXACT | RECURRENT), record_property)

    Path("node0/run/results.json").unlink()
    for node in two_nodes():
        assert node.wait() == 1
        assert "Worker 1 cannot see run/checkpoint-12" in node.output


def test_two_runs_share_a_machine_but_not_a_folder():
    first = Launch(TOY, USUAL, workers=2, fault="pause:step:4:0")
    first.paused_kernel()
    before = contents_of("run")
    intruder = Launch(TOY, USUAL)
    assert intruder.wait() != 0
    assert "in use by a live run" in intruder.output
    assert contents_of("run") == before
    Launch(TOY, USUAL | {"output_dir": "other"}, workers=2).succeed()
    Path("paused").unlink()
    first.succeed()
    assert_identical("run", "other")


def test_one_workers_error_stops_all_and_is_the_one_shown():
    launch = Launch(TOY, USUAL, workers=2, fault="raise:step:4:1")
    wait_until(lambda: launch.has_ended() or Path("run/checkpoint-3").exists(), 600)
    assert launch.wait(30) == 1
    assert "worker 1: ValueError" in launch.output and "the planted fault" in launch.output
    assert any(output.get("evalue") == "the planted fault" for output in outputs_of("run/report.ipynb"))
    assert launch.survivors() == []


@pytest.mark.parametrize("victim", ["kernel", "worker", "launcher"])
def test_a_killed_process_takes_the_rest_with_it(victim):
    launch = Launch(TOY, USUAL, workers=2, fault="pause:step:4:1")
    kernel = launch.paused_kernel()
    {"kernel": kernel, "worker": kernel.parent(), "launcher": psutil.Process(launch.process.pid)}[victim].kill()
    wait_until(lambda: launch.has_ended() and not launch.survivors(), 30)
    assert launch.process.returncode != 0
    assert victim == "launcher" or "Error: worker 1: " in launch.output


def test_ctrl_c_twice_leaves_no_kernel_behind():
    launch = Launch(TOY, USUAL, workers=2, fault="pause:step:4:0")
    launch.paused_kernel()
    os.killpg(launch.process.pid, signal.SIGINT)
    wait_until(lambda: "Stopping" in launch.output, 30)
    os.killpg(launch.process.pid, signal.SIGINT)
    assert launch.wait(30) == 128 + signal.SIGINT
    wait_until(lambda: not launch.survivors(), 5)
    assert "Resume with: trainbook run" in launch.output


def test_a_finished_run_reports_again_and_refuses_other_settings(reference_run):
    reference = reference_run(TOY, USUAL | RECURRENT)
    shutil.copytree(reference, "run")
    before = contents_of("run")
    refused = Launch(TOY, USUAL | RECURRENT | {"seed": 1})
    assert refused.wait() == 1
    assert "seed was 0 and is now 1" in refused.output
    assert contents_of("run") == before

    output = Launch(TOY, USUAL | RECURRENT | {"save_steps": 5}, workers=2).succeed().output
    assert "already finished: training nothing" in output and "Score:" in output
    assert results_of("run") == results_of(reference)
    assert_identical("run", reference)

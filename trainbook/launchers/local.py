"""Start a notebook's workers on this machine, watch them, and leave no process behind."""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from trainbook.errors import RunFolderError, RunStopped, TrainbookError
from trainbook.storage.files import read_json, write_whole
from trainbook.storage.full_disk import SCRATCH, writing
from trainbook.storage.run_folder import RunFolder
from trainbook.workers.signals import handling_stop_signals

POLL_SECONDS = 0.25
# After one worker fails, the others get this long to save their notebooks.
GRACE_SECONDS = 5.0
_LOST_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)|Broken pipe")


@dataclass(frozen=True)
class Layout:
    """This machine's part in the run: alone, or one node of several by torchrun's `PET_*` variables."""

    workers: int
    nodes: int = 1
    node_rank: int = 0

    @classmethod
    def from_environment(cls, workers: int | None) -> "Layout":
        nodes = _count_from_environment("PET_NNODES", 1)
        if workers is None and os.environ.get("PET_NPROC_PER_NODE") in ("auto", "cpu", "gpu"):
            from torch.distributed.run import determine_local_world_size

            workers = determine_local_world_size(os.environ["PET_NPROC_PER_NODE"])
        elif workers is None:
            workers = _count_from_environment("PET_NPROC_PER_NODE", 1)
        if min(workers, nodes) < 1:
            raise TrainbookError(f"Cannot run {workers} workers on {nodes} nodes: both must be 1 or more.")
        if nodes == 1:
            return cls(workers)
        for name in ("PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"):
            if not os.environ.get(name):
                raise TrainbookError(f"PET_NNODES is {nodes}, so {name} must be set too.")
        node_rank = _count_from_environment("PET_NODE_RANK", 0)
        if node_rank >= nodes:
            raise TrainbookError(f"PET_NODE_RANK is {node_rank}, but {nodes} nodes count from 0 to {nodes - 1}.")
        return cls(workers, nodes, node_rank)

    def variables(self, address: str, port: int | str) -> dict[str, str]:
        """What tells torchrun this node's number, and where the first one listens."""
        values = {"NNODES": self.nodes, "NODE_RANK": self.node_rank, "MASTER_ADDR": address, "MASTER_PORT": port}
        return {f"PET_{name}": str(value) for name, value in values.items()}

    @property
    def is_first_node(self) -> bool:
        return self.node_rank == 0

    @property
    def is_distributed(self) -> bool:
        return self.workers * self.nodes > 1


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    report: Path | None
    error: str | None = None
    stopped: bool = False
    lost_peer: bool = False  # nothing failed on this machine: another one went away, or was told to stop


def launch(
    notebook: Mapping[str, Any],
    parameters: dict[str, Any],
    layout: Layout,
    folder: RunFolder | None,
    should_stop: Callable[[], bool] | None = None,
    has_lost_peer: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Run the notebook on each worker. `folder` gets the report, and is `None` on all nodes but the first.

    Both functions are polled. `should_stop` counts as a SIGTERM, and `has_lost_peer` as a worker's failure.
    """
    was_finished = folder is not None and folder.is_finished
    signals: list[int] = []
    with (
        writing(SCRATCH),
        tempfile.TemporaryDirectory(prefix="trainbook-") as scratch,
        handling_stop_signals(signals.append),
    ):
        job = Path(scratch)
        (job / "notebook.ipynb").write_text(json.dumps(notebook))
        (job / "job.json").write_text(json.dumps({"parameters": parameters, "launcher": os.getpid()}))
        with (job / "stderr.log").open("wb") as log:
            # In a session of its own, so that Ctrl-C comes here alone and can be turned into a save.
            process = subprocess.Popen(
                _command(job, layout), env=_environment(layout), stdin=subprocess.DEVNULL, stderr=log,
                start_new_session=True,
            )  # fmt: skip
        failures = _watch(process, job, signals, should_stop, has_lost_peer)
        if process.returncode == 0:
            try:
                return Outcome(0, _keep_report(job / "0.ipynb", folder) if folder else None)
            except TrainbookError as error:  # returned, so that a trial still stores its model
                return Outcome(1, None, str(error))

        failure = min(failures, key=_knock_on_last) if failures else _startup_failure(job, process.returncode)
        if "kind" not in failure:  # on a full disk, a worker cannot even write why it failed
            (job / "room").write_bytes(bytes(2**16))
        refused = failure.get("kind") == RunFolderError.__name__
        # A failed attempt never replaces the report of a finished run, or enters a folder that refused it.
        executed, report = job / f"{failure['rank']}.ipynb", None
        for place in (None if was_finished or refused else folder, None):
            with suppress(TrainbookError, OSError):  # which would hide the failure itself
                report = report or _keep_report(executed, place)
        saved = failure.get("kind") == RunStopped.__name__
        is_knock_on = saved or bool(_LOST_PEER.search(failure["error"])) or (not failures and has_lost_peer())
        lost_peer = layout.nodes > 1 and is_knock_on and not signals
        if saved or signals:
            message = failure["error"] if saved else "Stopped, with no new checkpoint."
            exit_code = 128 + (signals[0] if signals else signal.SIGTERM)
            return Outcome(exit_code, report, message, stopped=True, lost_peer=lost_peer)
        if lost_peer and not failures:
            return Outcome(1, report, "Another node went away. Its log has the cause.", lost_peer=True)
        worker = f"worker {failure['rank']}: " if layout.is_distributed and failures else ""
        return Outcome(1, report, worker + failure["error"], lost_peer=lost_peer)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _count_from_environment(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdigit():
        raise TrainbookError(f"{name} is {text!r}. Set it to a whole number.")
    return int(text)


def _command(job: Path, layout: Layout) -> list[str]:
    worker = [sys.executable, "-m", "trainbook.launchers.worker", str(job)]
    if not layout.is_distributed:
        return worker
    opens_own_store = layout.is_first_node and _is_on_one_machine(layout)
    torchrun = "trainbook.launchers.loopback" if opens_own_store else "torch.distributed.run"
    return [sys.executable, "-m", torchrun, f"--nproc-per-node={layout.workers}", "--no-python", *worker]


def _environment(layout: Layout) -> dict[str, str]:
    # Inside another job, such as a cluster's pod, that job's numbering must not pass for ours.
    inherited = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    if layout.is_distributed:
        environment.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // layout.workers, 1)))
        if layout.nodes == 1:
            environment = {name: value for name, value in environment.items() if not name.startswith("PET_")}
            environment |= layout.variables("127.0.0.1", 0)  # any free port, so that two runs can share a machine
        if _is_on_one_machine(layout):  # even where the shell names an interface, for runs on several
            environment |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], socket.if_indextoname(1))
    return environment


def _is_on_one_machine(layout: Layout) -> bool:
    host = os.environ["PET_MASTER_ADDR"] if layout.nodes > 1 else "localhost"
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _watch(
    process: subprocess.Popen[bytes],
    job: Path,
    signals: list[int],
    should_stop: Callable[[], bool] | None,
    has_lost_peer: Callable[[], bool],
) -> list[dict[str, Any]]:
    """Wait for the end, pass a request to stop on to the workers, and return their failures."""
    root = psutil.Process(process.pid)
    family = {root}  # remembered, because a killed worker's kernel is no longer anyone's child
    deadline, asked_to_stop = float("inf"), False
    failures: list[dict[str, Any]] = []
    try:
        while process.poll() is None and time.monotonic() < deadline and signals.count(signal.SIGINT) < 2:
            with suppress(psutil.Error):
                family.update(root.children(recursive=True))
            states = _worker_states(job)
            failures = [state for state in states if state.get("error")]
            if failures or has_lost_peer():
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            if should_stop and should_stop() and not signals:
                signals.append(signal.SIGTERM)
            if signals and not asked_to_stop:
                asked_to_stop = True
                if not states:
                    break
                hint = " Press Ctrl-C again to quit without saving." * (signal.SIGINT in signals)
                print(f"Stopping after this step.{hint}", file=sys.stderr)
                for state in states:
                    with suppress(ProcessLookupError):
                        os.kill(state["pid"], signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        if process.poll() is not None:
            failures = [state for state in _worker_states(job) if state.get("error")]
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.wait()
    return failures


def _worker_states(job: Path) -> list[dict[str, Any]]:
    states = []
    for path in job.glob("worker-*.json"):
        # In this order: a worker that is alive, or dead with its last word unread, is not a killed one.
        is_alive = psutil.pid_exists(read_json(path)["pid"])
        state = read_json(path)
        if not is_alive and "ended" not in state:
            state |= {"ended": 0, "error": "Its process was killed, perhaps for lack of memory."}
        states.append(state)
    return states


def _knock_on_last(failure: dict[str, Any]) -> tuple[bool, bool, float]:
    """When one worker fails, the others lose a connection or are told to stop. Its error is the cause."""
    was_told_to_stop = bool(failure.get("signalled")) and failure.get("kind") != RunStopped.__name__
    return bool(_LOST_PEER.search(failure["error"])), was_told_to_stop, failure["ended"]


def _startup_failure(job: Path, exit_code: int) -> dict[str, Any]:
    lines = (job / "stderr.log").read_text(errors="replace").strip().splitlines()
    return {
        "rank": 0,
        "error": f"The workers did not start: {lines[-1] if lines else f'exit code {exit_code}'}",
    }


def _keep_report(executed: Path, folder: RunFolder | None) -> Path | None:
    try:
        json.loads(text := executed.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # papermill writes in place, so a kill or a full disk cuts it short
        return None
    if folder:
        with suppress(RunFolderError, OSError), writing(folder.report), folder.claimed():
            write_whole(folder.report, text)
            return folder.report
    return executed.rename(Path(tempfile.mkdtemp(prefix="trainbook-report-"), "report.ipynb"))

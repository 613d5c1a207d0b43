"""Start a notebook's workers on this machine, and tell how the run went."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainbook.errors import RunFolderError, TrainbookError
from trainbook.launchers.layout import Layout, workers_command, workers_environment
from trainbook.launchers.watching import watch
from trainbook.launchers.worker_state import LOST_PEER, WorkerState
from trainbook.storage.files import write_whole
from trainbook.storage.full_disk import SCRATCH, writing
from trainbook.storage.run_folder import RunFolder
from trainbook.workers.signals import handling_stop_signals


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
    should_stop: Callable[[], bool] = lambda: False,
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
        process = _start(job, notebook, parameters, layout)
        failure = watch(process, job, signals, should_stop, has_lost_peer)
        if process.returncode == 0:
            try:
                return Outcome(0, _keep_report(job / "0.ipynb", folder) if folder else None)
            except TrainbookError as error:  # returned, so that a trial still stores its model
                return Outcome(1, None, str(error))

        # A failed attempt never replaces the report of a finished run.
        report = _keep_failed_report(job, failure, None if was_finished else folder)
        can_lose_peer = layout.nodes > 1 and not signals
        if failure and failure.stopped_and_saved:
            exit_code = 128 + (signals[0] if signals else signal.SIGTERM)
            return Outcome(exit_code, report, failure.error, stopped=True, lost_peer=can_lose_peer)
        if signals:
            return Outcome(128 + signals[0], report, "Stopped, with no new checkpoint.", stopped=True)
        if failure:
            worker = f"worker {failure.rank}: " if layout.is_distributed else ""
            return Outcome(1, report, worker + failure.error, lost_peer=can_lose_peer and failure.lost_peer)
        last_words = _last_line(job / "stderr.log") or f"exit code {process.returncode}"
        if can_lose_peer and (has_lost_peer() or LOST_PEER.search(last_words)):
            return Outcome(1, report, "Another node went away. Its log has the cause.", lost_peer=True)
        return Outcome(1, report, f"The workers did not start: {last_words}")


def _start(
    job: Path, notebook: Mapping[str, Any], parameters: dict[str, Any], layout: Layout
) -> subprocess.Popen[bytes]:
    (job / "notebook.ipynb").write_text(json.dumps(notebook))
    (job / "job.json").write_text(json.dumps({"parameters": parameters, "launcher": os.getpid()}))
    with (job / "stderr.log").open("wb") as log:
        # In a session of its own, so that Ctrl-C comes here alone and can be turned into a save.
        return subprocess.Popen(
            workers_command(job, layout), env=workers_environment(layout), stdin=subprocess.DEVNULL, stderr=log,
            start_new_session=True,
        )  # fmt: skip


def _last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


def _keep_failed_report(job: Path, failure: WorkerState | None, folder: RunFolder | None) -> Path | None:
    if not failure or not failure.kind:
        # On a full disk a worker cannot even write why it failed. This write then fails too, and says why.
        (job / "room").write_bytes(bytes(2**16))
    elif failure.kind == RunFolderError.__name__:  # the folder refused this run
        folder = None
    executed = job / f"{failure.rank if failure else 0}.ipynb"
    for place in (folder, None):
        with suppress(TrainbookError, OSError):  # which would hide the failure itself
            return _keep_report(executed, place)
    return None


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

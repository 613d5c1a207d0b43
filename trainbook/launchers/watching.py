"""Wait for the workers, pass a request to stop on to them, and leave no process behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from trainbook.launchers.worker_state import WorkerState, first_cause, read_states

POLL_SECONDS = 0.25
# After one worker fails, the others get this long to save their notebooks.
GRACE_SECONDS = 5.0


def watch(
    process: subprocess.Popen[bytes],
    job: Path,
    signals: list[int],
    should_stop: Callable[[], bool],
    has_lost_peer: Callable[[], bool],
) -> WorkerState | None:
    """Returns the worker whose failure ended the run, if any. `signals` grows as this process receives them."""
    family = _Family(process.pid)
    deadline, asked_to_stop, failure = float("inf"), False, None
    try:
        while process.poll() is None and time.monotonic() < deadline and signals.count(signal.SIGINT) < 2:
            family.look_now_and_then()
            states = read_states(job)
            failure = first_cause(states)
            if failure or has_lost_peer():
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            if should_stop() and not signals:
                signals.append(signal.SIGTERM)
            if signals and not asked_to_stop:
                if not states:  # no worker has begun, so there is nothing to save
                    break
                _ask_to_stop(states, by_ctrl_c=signal.SIGINT in signals)
                asked_to_stop = True
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        return failure if process.poll() is None else first_cause(read_states(job))
    finally:
        family.kill()
        process.wait()


def _ask_to_stop(workers: list[WorkerState], by_ctrl_c: bool) -> None:
    hint = " Press Ctrl-C again to quit without saving." if by_ctrl_c else ""
    print(f"Stopping after this step.{hint}", file=sys.stderr)
    for worker in workers:
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGTERM)


class _Family:
    """A process and its descendants. They are remembered, because a killed worker's kernel is no one's child."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._members = {self._root}
        self._next_look = 0.0

    def look_now_and_then(self) -> None:
        """A look reads the whole process table, which may be long. So it gets a hundredth of a core at most."""
        if time.monotonic() >= self._next_look:
            before = time.thread_time()
            self._adopt_children_of(self._root)
            self._next_look = time.monotonic() + 100 * (time.thread_time() - before)

    def kill(self) -> None:
        for member in [member for member in self._members if member.is_running()]:
            self._adopt_children_of(member)  # born since the last look
        for member in self._members:
            with suppress(psutil.Error):
                member.kill()

    def _adopt_children_of(self, member: psutil.Process) -> None:
        with suppress(psutil.Error):
            self._members.update(member.children(recursive=True))

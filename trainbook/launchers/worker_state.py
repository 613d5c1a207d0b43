"""What a worker tells the launcher, in a file of the job's folder: that it has started, and how it ended."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from trainbook.errors import RunStopped
from trainbook.storage.files import read_json, write_whole

LOST_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)|Broken pipe")


@dataclass
class WorkerState:
    rank: int
    pid: int
    signalled: bool = False
    ended: float | None = None  # the time
    error: str = ""
    kind: str = ""  # where a cell failed, its exception's name

    @property
    def stopped_and_saved(self) -> bool:
        return self.kind == RunStopped.__name__

    @property
    def lost_peer(self) -> bool:
        return bool(LOST_PEER.search(self.error))

    def write(self, job: Path) -> None:
        write_whole(job / f"worker-{self.rank}.json", json.dumps(asdict(self)))


def read_states(job: Path) -> list[WorkerState]:
    states = []
    for path in job.glob("worker-*.json"):
        # In this order: a worker that is alive, or dead with its last word unread, is not a killed one.
        is_alive = psutil.pid_exists(read_json(path)["pid"])
        state = WorkerState(**read_json(path))
        if not is_alive and state.ended is None:
            state.ended, state.error = 0, "Its process was killed, perhaps for lack of memory."
        states.append(state)
    return states


def first_cause(states: list[WorkerState]) -> WorkerState | None:
    """When one worker fails, the others lose a connection or are told to stop. Its error is the one to show."""

    def knock_on_last(state: WorkerState) -> tuple[bool, bool, float | None]:
        return state.lost_peer, state.signalled and not state.stopped_and_saved, state.ended

    return min((state for state in states if state.error), key=knock_on_last, default=None)

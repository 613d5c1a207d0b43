"""A submitted job, wherever it runs."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainbook.clusters.order import Order
from trainbook.errors import TrainbookError
from trainbook.storage import publishing
from trainbook.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Status:
    state: Literal["pending", "running", "succeeded", "failed"]
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "failed")

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


class Job(ABC):
    _POLL_SECONDS = 2.0

    def __init__(self, name: str, nodes: int, order: Order) -> None:
        self.name, self.nodes, self._order = name, nodes, order

    @abstractmethod
    def status(self) -> Status: ...

    @abstractmethod
    def delete(self) -> None:
        """Stop the job and remove it, with its logs. Its run folder and what it published stay."""

    @abstractmethod
    def _new_lines(self, node: int, follow: bool, seen: dict[object, int]) -> Iterator[str]:
        """What the node has written beyond `seen`, which is this method's to keep."""

    def logs(self, node: int = 0, follow: bool = False) -> Iterator[str]:
        """A node's output, by line. With `follow`, across restarts and until the job ends."""
        if node not in range(self.nodes):
            raise TrainbookError(f"{self.name} has no node {node!r}. They count from 0 to {self.nodes - 1}.")
        seen: dict[object, int] = {}
        told = ""
        while True:
            status = self.status()  # first, so that the last lines are read after the end
            if follow and status.state == "pending" and status.reason != told:
                yield f"[{status}]"
                told = status.reason
            yield from self._new_lines(node, follow, seen)
            if status.has_ended or not follow:
                return
            time.sleep(self._POLL_SECONDS)

    def wait(self, timeout: float | None = None) -> Status:
        """Return once it has succeeded. A failure is raised, with the end of the first node's log."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (status := self.status()).has_ended:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"After {timeout} s, {self.name} is still {status}. It has not been stopped.")
            time.sleep(self._POLL_SECONDS)
        if status.state == "failed":
            last_lines: deque[str] = deque(maxlen=5)
            with suppress(TrainbookError):
                last_lines.extend(self.logs())
            raise TrainbookError("\n".join([f"{self.name} {status}", *last_lines]))
        return status

    def fetch(self, folder: str | Path | None = None) -> Path:
        """Copy the model, results and report to `folder`, by default `runs/NAME`, and return its path."""
        destination = RunFolder(Path("runs", self.name) if folder is None else folder)
        publishing.fetch(self._source(), destination)
        return destination.path

    def _source(self) -> str:
        return self._order.publish or self._order.folder

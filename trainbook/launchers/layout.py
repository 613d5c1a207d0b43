"""How many workers run on which machines, and the command and variables that start them so."""

import ipaddress
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from trainbook.errors import TrainbookError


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


def workers_command(job: Path, layout: Layout) -> list[str]:
    worker = [sys.executable, "-m", "trainbook.launchers.worker", str(job)]
    if not layout.is_distributed:
        return worker
    opens_own_store = layout.is_first_node and _is_on_one_machine(layout)
    torchrun = "trainbook.launchers.loopback" if opens_own_store else "torch.distributed.run"
    return [sys.executable, "-m", torchrun, f"--nproc-per-node={layout.workers}", "--no-python", *worker]


def workers_environment(layout: Layout) -> dict[str, str]:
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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _count_from_environment(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdigit():
        raise TrainbookError(f"{name} is {text!r}. Set it to a whole number.")
    return int(text)

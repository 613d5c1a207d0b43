"""One worker: papermill over the notebook. It tells the launcher how that went, in the job's folder."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from trainbook.launchers import start_up
from trainbook.launchers.worker_state import WorkerState
from trainbook.storage.files import read_json

# papermill loads each one that is installed, to reach cloud storage or to lay out the injected cell.
_UNUSED_BY_A_WORKER = ("azure", "black", "boto3", "gcsfs", "github", "pyarrow")


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main(job: Path) -> int:
    start_up.hasten()
    start_up.skip_imports(*_UNUSED_BY_A_WORKER)
    from trainbook.launchers.execution import describe, execute

    order = read_json(job / "job.json")
    launcher = psutil.Process(order["launcher"])
    state = WorkerState(rank=int(os.environ.get("RANK", 0)), pid=os.getpid())
    signal.signal(signal.SIGTERM, lambda number, frame: setattr(state, "signalled", True))
    state.write(job)
    # Off the main thread, where nbclient would answer SIGTERM by shutting the kernel down unsaved.
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(execute, job / "notebook.ipynb", job / f"{state.rank}.ipynb", order["parameters"])
        told: set[tuple[psutil.Process, int]] = set()
        while not wait([run], timeout=0.2).done:
            with suppress(psutil.Error):
                is_orphan = not _is_alive(launcher)
                number = signal.SIGKILL if is_orphan else signal.SIGTERM
                # Once each: a second SIGTERM could end a kernel that has saved and is about to say so.
                for kernel in psutil.Process().children() if is_orphan or state.signalled else []:
                    if (kernel, number) not in told:
                        told.add((kernel, number))
                        kernel.send_signal(number)
    if error := run.exception():
        state.kind, state.error = describe(error)
    state.ended = time.time()
    state.write(job)
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

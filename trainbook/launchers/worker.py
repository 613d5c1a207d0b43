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
from trainbook.storage.files import read_json, write_json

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
    rank = int(os.environ.get("RANK", 0))
    state_file, state = job / f"worker-{rank}.json", {"rank": rank, "pid": os.getpid(), "signalled": False}
    signal.signal(signal.SIGTERM, lambda number, frame: state.update(signalled=True))
    write_json(state_file, state)
    # Off the main thread, where nbclient would answer SIGTERM by shutting the kernel down unsaved.
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(execute, job / "notebook.ipynb", job / f"{rank}.ipynb", order["parameters"])
        told: set[tuple[psutil.Process, int]] = set()
        while not wait([run], timeout=0.2).done:
            with suppress(psutil.Error):
                is_orphan = not _is_alive(launcher)
                number = signal.SIGKILL if is_orphan else signal.SIGTERM
                # Once each: a second SIGTERM could end a kernel that has saved and is about to say so.
                for kernel in psutil.Process().children() if is_orphan or state["signalled"] else []:
                    if (kernel, number) not in told:
                        told.add((kernel, number))
                        kernel.send_signal(number)
    error = run.exception()
    write_json(state_file, state | {"ended": time.time()} | (describe(error) if error else {}))
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

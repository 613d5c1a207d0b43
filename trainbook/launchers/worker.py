"""One worker: papermill over the notebook. It tells the launcher how that went, in the job's folder."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import papermill
import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from trainbook import errors
from trainbook.storage.files import read_json, write_json
from trainbook.storage.full_disk import MAKE_ROOM, SCRATCH, lack_of_room


def execute(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    """Run a notebook in this interpreter, whichever kernel it names."""

    class OwnKernel(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            # With no folders to search, "python3" is this interpreter. Sockets in the job's folder cannot
            # collide as ports do when kernels start together.
            options |= {"transport": "ipc", "ip": str(executed.with_suffix(""))}
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

    finished = papermill.execute_notebook(
        source, executed, parameters, kernel_name="python3", language="python", progress_bar=False,
        kernel_manager_class=OwnKernel, start_timeout=300,
    )  # fmt: skip
    # papermill takes sys.exit(0) for success, though it skips the rest of the notebook.
    if any(output.output_type == "error" for cell in finished.cells for output in cell.get("outputs", [])):
        raise errors.TrainbookError("A cell called sys.exit, so the notebook did not run to its end.")


def _describe(error: BaseException) -> dict[str, str]:
    if isinstance(error, DeadKernelError):
        return {"error": "The kernel died, perhaps for lack of memory. Try a smaller batch_size or model."}
    if not isinstance(error, papermill.PapermillExecutionError):
        if cause := lack_of_room(error):
            return {"error": f"Cannot write {SCRATCH}: {cause}. {MAKE_ROOM}"}
        return {"error": errors.first_line(error)}
    if hasattr(errors, error.ename):
        return {"kind": error.ename, "error": error.evalue}
    gist = " ".join(error.evalue.strip().splitlines()[:2])[:400]
    if lack_of_room(error.evalue):
        return {
            "kind": error.ename,
            "error": f"The disk is full, in cell [{error.exec_count}]: {gist}. {MAKE_ROOM}",
        }
    return {"kind": error.ename, "error": f"{error.ename} in cell [{error.exec_count}]: {gist}"}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main(job: Path) -> int:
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
    write_json(state_file, state | {"ended": time.time()} | (_describe(error) if error else {}))
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

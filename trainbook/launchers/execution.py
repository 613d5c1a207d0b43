"""papermill over one notebook, in a kernel of this interpreter."""

import json
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.engines import NBClientEngine, NotebookExecutionManager, papermill_engines

from trainbook import errors
from trainbook.storage.full_disk import MAKE_ROOM, SCRATCH, lack_of_room


def execute(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    """Run a notebook in this interpreter, whichever kernel it names."""

    class OwnKernel(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            # With no folders to search, "python3" is this interpreter. Sockets in the job's folder cannot
            # collide as ports do when kernels start together.
            options |= {"transport": "ipc", "ip": str(executed.with_suffix(""))}
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

        def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
            command = super().format_kernel_cmd(extra_arguments)
            return ["trainbook.launchers.kernel" if word == "ipykernel_launcher" else word for word in command]

    papermill_engines.register("trainbook", _Engine)
    finished = papermill.execute_notebook(
        source, executed, parameters, engine_name="trainbook", kernel_name="python3", language="python",
        progress_bar=False, kernel_manager_class=OwnKernel, start_timeout=300,
    )  # fmt: skip
    # papermill takes sys.exit(0) for success, though it skips the rest of the notebook.
    if any(output.output_type == "error" for cell in finished.cells for output in cell.get("outputs", [])):
        raise errors.TrainbookError("A cell called sys.exit, so the notebook did not run to its end.")


def describe(error: BaseException) -> tuple[str, str]:
    """What `execute` raised: the name of a cell's exception, if it was one, and a line for the user."""
    if isinstance(error, DeadKernelError):
        return "", "The kernel died, perhaps for lack of memory. Try a smaller batch_size or model."
    if not isinstance(error, papermill.PapermillExecutionError):
        if cause := lack_of_room(error):
            return "", f"Cannot write {SCRATCH}: {cause}. {MAKE_ROOM}"
        return "", errors.first_line(error)
    if hasattr(errors, error.ename):
        return error.ename, error.evalue or error.ename
    gist = " ".join(error.evalue.strip().splitlines()[:2])[:400]
    if lack_of_room(error.evalue):
        return error.ename, f"The disk is full, in cell [{error.exec_count}]: {gist}. {MAKE_ROOM}"
    return error.ename, f"{error.ename} in cell [{error.exec_count}]: {gist}"


class _PlainDrafts(NotebookExecutionManager):
    """papermill saves before and after each cell, for a kill's sake. Only its last copy needs to be validated."""

    def save(self, **options: Any) -> None:
        Path(self.output_path).write_text(json.dumps(self.nb), encoding="utf-8")
        self.last_save_time = self.now()


class _Engine(NBClientEngine):
    @classmethod
    def execute_notebook(
        cls, nb: NotebookNode, kernel_name: str, output_path: str, progress_bar: bool, **options: Any
    ) -> NotebookNode:
        manager = _PlainDrafts(nb, output_path, progress_bar=progress_bar)
        manager.notebook_start()
        try:
            cls.execute_managed_notebook(manager, kernel_name, **options)
        finally:
            manager.notebook_complete()
        return nb

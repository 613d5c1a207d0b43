"""A worker's kernel: ipykernel, made quick to start and to end."""

import sys
from pathlib import Path

from trainbook.launchers import start_up


def _after_cell(result: object) -> None:
    if "transformers" in sys.modules:
        start_up.collect_as_usual()


def main() -> None:
    start_up.hasten()
    # As in ipykernel's own launcher: a user's file must not hide a module that the kernel needs.
    if Path(sys.path[0]) == Path.cwd():
        del sys.path[0]
    from ipykernel.kernelapp import IPKernelApp

    app = IPKernelApp.instance()
    app.initialize()
    assert app.shell is not None
    app.shell.events.register("post_run_cell", _after_cell)
    app.start()


if __name__ == "__main__":
    main()

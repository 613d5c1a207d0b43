"""Rebuild notebooks from their twins, with the outputs of a default run. With no names, all of them."""

import contextlib
import hashlib
import sys
import tempfile
from pathlib import Path

import nbformat

from trainbook.launchers import gallery
from trainbook.launchers.execution import execute

DIGEST_KEY = "outputs_from_code"


def code_digest(notebook: nbformat.NotebookNode) -> str:
    """Saved beside the outputs, so that the tests can tell when the code has moved on from them."""
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()[:16]


def refresh(twin: Path) -> None:
    notebook = gallery.read(twin)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        source, executed = Path(scratch, "source.ipynb"), Path(scratch, "executed.ipynb")
        nbformat.write(notebook, source)
        execute(source, executed, {})
        ran = nbformat.read(executed, as_version=4)
    # Only the outputs come across: papermill's metadata holds times and paths.
    for number, (cell, ran_cell) in enumerate(zip(notebook.cells, ran.cells, strict=True)):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            outputs = [output for output in ran_cell.outputs if output.get("data") != {}]  # cleared bars
            cell.update(outputs=outputs, execution_count=ran_cell.execution_count)
    notebook.metadata.update({"language_info": {"name": "python"}, DIGEST_KEY: code_digest(notebook)})
    nbformat.write(notebook, twin.with_suffix(".ipynb"))
    twin.touch()  # Jupytext distrusts a pair whose notebook is newer than its twin


def main(names: list[str]) -> None:
    twins = gallery.twins()
    for name in names:
        if name not in twins:
            sys.exit(
                f"No task's folder has both {name}.py and {name}{gallery.CHECKS}. "
                "docs/adding-a-notebook.md says where they go."
            )
    for name in names or twins:
        refresh(twins[name])


if __name__ == "__main__":
    main(sys.argv[1:])

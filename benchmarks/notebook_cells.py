"""Run a notebook's cells in this process, so that a benchmark or a test meets the notebook's own code."""

import ast
import contextlib
import io
import itertools
import linecache
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from trainbook.launchers import gallery

Notebook = dict[str, Any]
_TRAINS = "= train("
_cell_numbers = itertools.count(1)


def run_until_training(name: str, parameters: dict[str, Any]) -> Notebook:
    """The notebook's variables just before it calls `train`, with any that the same cell sets first."""
    variables = run_cells(name, parameters, stop_at=_TRAINS)
    statements = map(ast.unparse, _training_cell(name).body)
    with contextlib.redirect_stdout(io.StringIO()):
        run_cell("\n".join(itertools.takewhile(lambda each: _TRAINS not in each, statements)), variables)
    return variables


def options_of_train(notebook: Notebook) -> dict[str, Any]:
    """The keyword arguments that the notebook is about to give `train`, from its variables as they are now."""
    statements = _training_cell(notebook["run"].notebook).body
    assignment = next(each for each in statements if _TRAINS in ast.unparse(each))
    call = next(node for node in ast.walk(assignment) if isinstance(node, ast.Call))
    return {str(keyword.arg): eval(ast.unparse(keyword.value), notebook) for keyword in call.keywords}


def _training_cell(name: str) -> ast.Module:
    twin = gallery.find(name).with_suffix(".py")
    cells = (cell.source for cell in _cells_of(twin, twin.read_bytes()) if cell.cell_type == "code")
    return ast.parse(next(cell for cell in cells if _TRAINS in cell))


def run_cells(
    name: str,
    parameters: dict[str, Any],
    stop_at: str | None = None,
    output: TextIO | None = None,
) -> Notebook:
    """The notebook's variables at its end, or before the first cell that holds `stop_at`.

    What the cells print goes to `output`, or nowhere.
    """
    variables: Notebook = {"__name__": "__main__", "In": [""]}
    twin = gallery.find(name).with_suffix(".py")
    cells = _cells_of(twin, twin.read_bytes())
    with contextlib.redirect_stdout(output or io.StringIO()):
        for cell in (cell for cell in cells if cell.cell_type == "code"):
            if stop_at and stop_at in cell.source:
                break
            run_cell(cell.source, variables)
            if "parameters" in cell.metadata.get("tags", []):
                variables |= parameters
    return variables


@cache
def _cells_of(twin: Path, content: bytes) -> list[Any]:
    """Parsing takes a tenth of a tiny run. With `content` in the key, an edited file is read again."""
    return gallery.read(twin).cells


def run_cell(source: str, variables: Notebook) -> None:
    """With its lines on record, as a kernel has them."""
    file = f"<cell {next(_cell_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    variables["In"].append(source)
    exec(compile(source, file, "exec"), variables)

"""Run the first part of a notebook in this process, so that a benchmark times the notebook's own code."""

import contextlib
import io
from typing import Any

from trainbook import gallery


def run_until_training(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The notebook's variables just before the cell that calls `train`."""
    variables: dict[str, Any] = {"__name__": "__main__"}
    cells = gallery.read(gallery.find(name).with_suffix(".py")).cells
    with contextlib.redirect_stdout(io.StringIO()):
        for cell in (cell for cell in cells if cell.cell_type == "code"):
            if "= train(" in cell.source:
                return variables
            exec(cell.source, variables)
            if "parameters" in cell.metadata.get("tags", []):
                variables |= parameters
    raise ValueError(f"{name} has no cell that calls train")

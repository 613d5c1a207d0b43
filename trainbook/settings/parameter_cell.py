"""What a notebook's parameters cell declares. Shared by the launcher and the kernel."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainbook.errors import unknown_name

INJECTED = "# Parameters\n"  # how the cell that papermill adds begins
STARTS_A_RUN = re.compile(r"\bRun(\.from_notebook)?\(")
_CELL_MARKER = re.compile(r"^# (?:%%|In\[).*\n", re.MULTILINE)
_IMPORT = re.compile(r"^(?=import |from )", re.MULTILINE)


def executed_cells(variables: Mapping[str, Any]) -> list[str]:
    """Of the notebook whose `globals()` these are. A kernel keeps them in `In`, and a script is read from disk."""
    if "In" in variables:
        return list(variables["In"])
    script = Path(variables.get("__file__") or "")
    return _CELL_MARKER.split(script.read_text(encoding="utf-8")) if script.is_file() else []


def find_parameters(cells: Sequence[str], known: Collection[str]) -> dict[str, Any]:
    """What the parameters cell assigns. A kernel knows no tags, so that is the cell with most `known` names."""
    if len(cells) == 1:  # in a script without cell markers, the imports part the parameters from the rest
        cells = _IMPORT.split(cells[0])
    candidates = []
    for cell in reversed(cells):
        if not cell.startswith(INJECTED) and not STARTS_A_RUN.search(cell):
            with suppress(SyntaxError):  # a kernel keeps the cells that failed too
                candidates.append(assignments(cell))
    counts = [len(candidate.keys() & known) for candidate in candidates]
    # The latest that comes close, since an edit may have taken a line or two out of it.
    enough = max(max(counts, default=0) / 2, 1)
    return next((candidate for candidate, count in zip(candidates, counts, strict=True) if count > enough), {})


def assignments(cell_source: str) -> dict[str, Any]:
    """The names that a cell assigns at its top level, with their values where those are literals."""
    values: dict[str, Any] = {}
    for statement in ast.parse(cell_source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            try:
                values |= dict.fromkeys(names, statement.value and ast.literal_eval(statement.value))
            except (ValueError, TypeError):
                values |= dict.fromkeys(names)
    return values


def refuse_unknown(given: Iterable[str], declared: Collection[str]) -> None:
    """papermill only warns of a misspelt parameter, and then trains without it."""
    for name in given:
        if name not in declared:
            raise unknown_name("parameter", name, declared)

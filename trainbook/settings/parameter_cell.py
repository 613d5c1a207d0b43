"""What a notebook's parameters cell declares. Shared by the launcher and the kernel."""

import ast
from collections.abc import Collection, Iterable
from typing import Any

from trainbook.errors import unknown_name


def assignments(cell_source: str) -> dict[str, Any]:
    """The names that a cell assigns at its top level, with their values where those are literals."""
    values: dict[str, Any] = {}
    for statement in ast.parse(cell_source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            try:
                values |= dict.fromkeys(names, statement.value and ast.literal_eval(statement.value))
            except ValueError:
                values |= dict.fromkeys(names)
    return values


def refuse_unknown(given: Iterable[str], declared: Collection[str]) -> None:
    """papermill only warns of a misspelt parameter, and then trains without it."""
    for name in given:
        if name not in declared:
            raise unknown_name("parameter", name, declared)

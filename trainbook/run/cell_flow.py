"""Which of the cells that a kernel has run took a value from which, judged by the names in their code."""

import ast
from collections.abc import Collection, Sequence
from symtable import SymbolTable, symtable


class CellFlow:
    """Cells go by their places in the order in which they ran."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._maker: dict[str, int] = {}  # the cell that last set each name
        self._read_when_called: dict[str, set[str]] = {}
        self._sources: list[set[int]] = []  # for each cell, all those that it depends on
        for place, cell in enumerate(cells):
            self._sources.append(set())
            for statement in statements(cell):
                self._follow(statement, place)

    def first_built_on(self, origins: Collection[int]) -> int | None:
        """The earliest cell whose values come from `origins`, are still in use, and reach the latest cell."""
        in_use = self._sources[-1] & set(self._maker.values())
        return min((place for place in in_use if self._sources[place] & set(origins)), default=None)

    def _follow(self, statement: ast.stmt, place: int) -> None:
        try:
            scope = symtable(ast.unparse(statement), "cell", "exec")
        except SyntaxError:  # such as a return outside a function
            return
        made = {each.get_name() for each in scope.get_symbols() if each.is_assigned() or each.is_imported()}
        read, when_called = global_names(scope), set()
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            read, when_called = set(), read
        elif not isinstance(statement, ast.Assign):
            read -= made  # a loop or a branch sets its own names first
        while more := set().union(*(self._read_when_called.get(name, ()) for name in read)) - read:
            read |= more
        for source in {self._maker[name] for name in read if name in self._maker} - {place}:
            self._sources[place] |= {source} | self._sources[source]
        self._maker |= dict.fromkeys(made, place)
        self._read_when_called |= dict.fromkeys(made, when_called)


def statements(cell: str) -> list[ast.stmt]:
    try:
        return ast.parse(cell).body
    except SyntaxError:  # a kernel keeps the cells that failed too
        return []


def global_names(scope: SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(global_names, scope.get_children()))

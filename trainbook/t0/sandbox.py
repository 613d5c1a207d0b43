"""Jinja's sandbox keeps a template from Python's objects. This one also limits its work, and notices nulls.

Jinja has no hook for loops, slices or `~`, so the parsed template is rewritten to pass them through filters.
Jinja works out a filter of constants as it compiles, so a prompt's pieces are those that stock Jinja gives.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, wraps
from types import GeneratorType
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment, SandboxedFormatter
from jinja2.visitor import NodeTransformer

from trainbook.errors import TrainbookError
from trainbook.t0.allowance import ALLOWANCE, CHARACTERS_A_STEP, Allowance
from trainbook.t0.cells import Spelt, key_in

RANDOM = "the row's generator"  # not an identifier, so no template can name it
_STEPS_TO_COMPILE = 100  # a constant that costs more is worked out for each row instead
_TAKE_NO_TIME = {"append", "choice", "count", "d", "default", "first", "get", "last", "length", "pop", "random"}
_TAKE_A_NULL = {"float", "int", "map", "reject", "rejectattr", "select", "selectattr", "tojson"}


class MissingValue(TrainbookError):
    """The row lacks what the template needs. `reason` completes "Rows skipped for having"."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the row has {reason}. Correct it, or skip such rows with {{% if %}}.")
        self.reason = reason


@cache
def compiled(source: str) -> jinja2.Template:
    ALLOWANCE.set(Allowance(source, _STEPS_TO_COMPILE))
    tree = _SANDBOX.parse(source)
    return _SANDBOX.from_string(_Rewriter(tree).visit(tree).set_environment(_SANDBOX))


class _Sandbox(SandboxedEnvironment):
    def make_globals(self, d: Any) -> dict[str, Any]:
        """Jinja's is a ChainMap, which is slow to copy for each row."""
        return dict(self.globals)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function) if hasattr(function, "__code__") else function
        owner = getattr(function, "__self__", getattr(method, "__self__", None))
        name = getattr(function, "__name__", "")
        if name == "get" and args:
            args = (key_in(owner, args[0]), *args[1:])
        elif name in ("format", "format_map") and isinstance(owner, str):
            _Formatter(self).vformat(owner, args, args[0] if name == "format_map" else kwargs)
        args = tuple(map(_listed, args)) if name == "join" else args
        named = [value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars")]
        is_quick = name in _TAKE_NO_TIME and name != "count"  # the method reads all of its text or list
        ALLOWANCE.get().foresee(name, [None if is_quick else owner, *args, *named])
        return _result(super().call(context, function, *args, **kwargs))


class _Formatter(SandboxedFormatter):
    """A trial of `str.format`, whose widths may come from its arguments."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return super().convert_field(_written(value), conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        ALLOWANCE.get().require_room(sum(map(float, re.findall(r"\d+", format_spec))))
        return _counted(super().format_field(value, format_spec))


class _Rewriter(NodeTransformer):
    def __init__(self, tree: nodes.Template) -> None:
        loops = tree.find_all(nodes.For)
        self._counters = {"loop"}.union(*(_names_in(loop.target) for loop in loops))

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.generic_visit(node)
        match node:
            case nodes.BinExpr() if node.operator in _SANDBOX.binop_table:
                return _through(node.operator, node.left, node.right)
            case nodes.Concat():
                node.nodes = [_through("(written)", each) for each in node.nodes]
            case nodes.Compare() | nodes.Operand() if not isinstance(node.expr, nodes.Const):
                node.expr = _through("(counted)", node.expr)
            case nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _through("(counted)", node)
            case nodes.Getitem() if not isinstance(node.arg, nodes.Neg) and (names := _names_in(node.arg)):
                # Only the template's own numbers count from the end: words[-1], or words[loop.index0 - 1].
                return _through("(item)", node.node, node.arg, nodes.Const(bool(names & self._counters)))
            case nodes.For():
                length = sum(len(each.data) for each in node.find_all(nodes.TemplateData))
                turn = _through("(turn)", nodes.Const(length, lineno=node.lineno))
                node.iter = _through("(counted)", node.iter)
                node.body.insert(0, nodes.ExprStmt(turn).set_lineno(node.lineno))
        return node


def _through(name: str, value: Any, *more: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(more), [], None, None, lineno=value.lineno)


def _names_in(node: nodes.Node) -> set[str]:
    return {each.name for each in (node, *node.find_all(nodes.Name)) if isinstance(each, nodes.Name)}


def _counted(value: Any) -> Any:
    ALLOWANCE.get().count(value)
    return value


@jinja2.pass_context  # or Jinja would work it out once, as it compiles
def _turn(context: Context, characters: int) -> None:
    ALLOWANCE.get().spend(1 + characters / CHARACTERS_A_STEP)


def _result(value: Any) -> Any:
    return (_counted(each) for each in value) if isinstance(value, GeneratorType | zip) else _counted(value)


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, GeneratorType) else value


def _written(value: Any) -> Any:
    if value is None or (isinstance(value, float) and value != value):
        raise MissingValue("a null or NaN where the template writes a value")
    return _counted(value)


def _item(items: Any, key: Any, may_count_back: bool) -> Any:
    if isinstance(items, list | tuple):
        key = key.value if isinstance(key, Spelt) else key
        key = int(key) if isinstance(key, float) and key.is_integer() else key
        if isinstance(key, int) and key < 0 and not may_count_back:
            raise MissingValue(f"{key} where the template picks from a list")
    return _SANDBOX.getitem(items, key_in(items, key))


def _operate(symbol: str, left: Any, right: Any) -> Any:
    if symbol in ("*", "**"):
        left, right = (each.value if isinstance(each, Spelt) else each for each in (left, right))
    ALLOWANCE.get().foresee(symbol, [left, right])
    return _counted(_SANDBOX.binop_table[symbol](left, right))


def _limited(name: str, function: Callable[..., Any], is_filter: bool) -> Callable[..., Any]:
    start = int(hasattr(function, "jinja_pass_arg"))  # Jinja then passes its context first

    @wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        value, *more = args[start:]
        if name == "join":
            value = _listed(value)
        if is_filter and name not in _TAKE_A_NULL:
            for each in value if name == "join" and isinstance(value, list) else [value]:
                if each is None:
                    _written(each)
        named = [kwargs[key] for key in sorted(kwargs, key=lambda key: (key != "old", key != "new"))]
        ALLOWANCE.get().foresee("%" if name == "format" else name, [value, *more, *named])
        return _result(function(*args[:start], value, *more, **kwargs))

    return limited


def _strict(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's `int` and `float` give 0 for whatever is not a number."""

    def strict(value: Any, default: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (number := convert(value, default, *args, **kwargs)) is None:
            raise ValueError(f"{value!r:.50} is not a number. To take it for 0, write int(0) or float(0)")
        return number

    return strict


@jinja2.pass_context
def _choice(context: Context, items: Sequence[Any]) -> Any:
    return items[int(context[RANDOM].integers(len(items)))]


def _most_frequent(items: Iterable[Any]) -> list[Any]:
    counts = Counter(items)
    most = max(counts.values(), default=0)
    return [item for item, count in counts.items() if count == most]


def _build() -> _Sandbox:
    sandbox = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_written)
    filters: dict[str, Callable[..., Any]] = sandbox.filters
    tests: dict[str, Any] = sandbox.tests
    # Jinja's own random and lipsum are unseeded, so a resumed run would see other text.
    filters.update(choice=_choice, random=_choice, most_frequent=_most_frequent)
    del sandbox.globals["lipsum"]
    sandbox.globals.update(zip=zip)
    filters.update(int=_strict(filters["int"]), float=_strict(filters["float"]))
    tests["true"] = lambda value: (value.value if isinstance(value, Spelt) else value) is True
    tests["false"] = lambda value: (value.value if isinstance(value, Spelt) else value) is False
    for table in (filters, tests):
        for name in table.keys() - _TAKE_NO_TIME:
            table[name] = _limited(name, table[name], table is filters)
    # No template can spell these names.
    filters.update({symbol: partial(_operate, symbol) for symbol in sandbox.binop_table})
    filters.update({"(counted)": _counted, "(written)": _written, "(item)": _item, "(turn)": _turn})
    return sandbox


_SANDBOX = _build()

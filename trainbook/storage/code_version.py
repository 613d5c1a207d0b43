"""A cache's key for the code that fills it, so that an edit to that code is never answered from the cache."""

import dis
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from datasets.fingerprint import Hasher

from trainbook.storage.files import checksum


def version_of_code(*values: Any) -> str:
    """It changes with these functions and objects, and with whatever they use that is not a library's.

    `Hasher` reads a cell's functions, but knows an imported one by its name alone. So this adds that one's code as
    it is loaded, the constants that it reads, and its file, for what it reaches through a module.
    """
    files, loaded, seen, pending = set(), [], {}, list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, str | int | float | None):
            loaded.append(repr(value))
            continue
        if id(value) in seen:
            continue
        seen[id(value)] = value  # held, so that its id is not used again
        if isinstance(value, list | tuple | dict):
            pending += value.items() if isinstance(value, dict) else value
        elif isinstance(value, set | frozenset):
            pending += sorted(value, key=repr)
        elif isinstance(value, partial):
            pending += [value.func, value.args, value.keywords]
        elif inspect.iscode(value):
            pending += [value.co_code.hex(), value.co_names, value.co_consts]
        elif hasattr(value, "__dict__") or inspect.ismethod(value):
            module = inspect.getmodule(value)
            name, file = getattr(module, "__name__", "__main__"), getattr(module, "__file__", None)
            if name != "__main__":
                if not file or _is_library(name, Path(file)):
                    continue
                files.add(Path(file))
            pending += _used_by(value)
    return Hasher.hash([Hasher.hash(values), "\n".join(loaded), *sorted(map(checksum, files))])


def _is_library(module: str, file: Path) -> bool:
    package = module.partition(".")[0]
    is_installed = package in sys.stdlib_module_names or bool({"site-packages", "dist-packages"} & set(file.parts))
    return is_installed and package != "trainbook"


def _used_by(value: Any) -> list[Any]:
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        read = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        return [value.__code__, value.__defaults__, inspect.getclosurevars(value).nonlocals, *read]
    if inspect.isclass(value):
        return [*filter(callable, vars(value).values()), value.__bases__]
    return [] if inspect.ismodule(value) else [type(value), vars(value)]


def _global_names(code: CodeType) -> Iterator[str]:
    """Not `co_names`, which has attributes too: `tokenizer.model` must not bring in a global called `model`."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)

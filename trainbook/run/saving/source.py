"""A notebook's classes and functions as a module of their own, with whatever they use from the notebook."""

import ast
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from symtable import symtable
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.run.cell_flow import global_names

_POSTPONED_ANNOTATIONS = "from __future__ import annotations\n"
# Wherever these lie: an editable install is in no site-packages.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "trainbook", "transformers"}
_LARGEST_ARRAY = 1_000_000


def standalone_source(model_class: type) -> str:
    """A module with the class, and with the imports, constants, functions and classes that it uses."""
    return _Module({model_class.__name__: model_class}).text()


def snapshot_source(values: Mapping[str, Any], model_folder: str, with_constructors: bool = True) -> str:
    """A module that defines each of `values` under its name, and also holds the notebook's state that they read.

    That may be the tokenizer, an array, a pattern, or fields of an object such as `settings`. `model_folder` is
    where the tokenizer will lie, seen from the module.
    """
    return _POSTPONED_ANNOTATIONS + "\n" + _Snapshot(values, model_folder, with_constructors).text()


def is_from_library(definition: Any) -> bool:
    """As opposed to the notebook, or a file beside it."""
    name = str(getattr(definition, "__module__", ""))
    folders = Path(getattr(sys.modules.get(name), "__file__", None) or "").parts
    is_installed = name.partition(".")[0] in _LIBRARIES or "site-packages" in folders or "dist-packages" in folders
    return name != "__main__" and is_installed


class _Module:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._homes = {each.__module__ for each in values.values() if callable(each) and not is_from_library(each)}
        self._seen: set[str] = set()
        for name, value in values.items():
            self._include(name, value)

    def text(self) -> str:
        imports = sorted(self.imports, key=lambda line: (line[0] == "f", line))
        return "\n\n\n".join(["\n".join(imports), *self.definitions]) + "\n"

    def _include(self, name: str, value: Any) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        if isinstance(value, ModuleType):
            package, _, last = value.__name__.rpartition(".")
            renaming = f" as {name}" * (name != last)
            self.imports.add(f"from {package} " * bool(package) + f"import {last}{renaming}")
        elif callable(value) and getattr(value, "__module__", None) in self._homes:
            source, variables = _definition(value), _own_function(value).__globals__
            for used in sorted(self._names_in(source)):
                if used in variables and not used.startswith("__"):
                    self._include(used, variables[used])
            self.definitions.append(source)
            self._seen.add(value.__name__)
            self.definitions += [f"{name} = {value.__name__}"] * (name != value.__name__)
        elif statement := _import_of(name, value):
            self.imports.add(statement)
        else:
            self._assign(name, value)

    def _names_in(self, source: str) -> set[str]:
        return global_names(symtable(source, "cell", "exec"))

    def _assign(self, name: str, value: Any) -> None:
        self.definitions.append(f"{name} = {_literal(name, value)}")


class _Snapshot(_Module):
    def __init__(self, values: Mapping[str, Any], model_folder: str, with_constructors: bool) -> None:
        self._model_folder, self._with_constructors = model_folder, with_constructors
        self._trees: list[ast.Module] = []
        self._objects: dict[str, Any] = {}
        super().__init__(values)
        # Last, when all the code that reads their fields is known.
        self.definitions[:0] = [self._fields_read(name, value) for name, value in self._objects.items()]

    def _names_in(self, source: str) -> set[str]:
        tree = ast.parse(_POSTPONED_ANNOTATIONS + source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == "__init__" and not self._with_constructors:
                node.body = [ast.Pass()]
        self._trees.append(tree)
        return super()._names_in(ast.unparse(tree))

    def _assign(self, name: str, value: Any) -> None:
        if isinstance(value, PreTrainedTokenizerBase):
            self.imports |= {"import pathlib", "import transformers"}
            folder = f"pathlib.Path(__file__).parent / {self._model_folder!r}"
            self.definitions.append(f"{name} = transformers.{type(value).__name__}.from_pretrained({folder})")
        elif isinstance(value, np.ndarray | Tensor) and np.prod(value.shape) <= _LARGEST_ARRAY:
            library = "torch" if isinstance(value, Tensor) else "numpy"
            self.imports.add(f"import {library}")
            dtype = value.dtype if isinstance(value, Tensor) else repr(str(value.dtype))
            self.definitions.append(f"{name} = {library}.asarray({_literal(name, value.tolist())}, dtype={dtype})")
        elif isinstance(value, re.Pattern):
            self.imports.add("import re")
            self.definitions.append(f"{name} = re.compile({value.pattern!r}, {value.flags})")
        elif hasattr(value, "__dict__"):
            self._objects[name] = value
        else:
            super()._assign(name, value)

    def _fields_read(self, name: str, value: Any) -> str:
        nodes = [node for tree in self._trees for node in ast.walk(tree)]
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == name}
        fields = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
        if not fields or len(fields) < len(uses):  # it is used whole
            raise _cannot_save(name)
        self.imports.add("import types")
        values = (f"{field}={_literal(name, getattr(value, field, None))}" for field in sorted(set(fields)))
        return f"{name} = types.SimpleNamespace({', '.join(values)})"


def _own_function(definition: Any) -> Any:
    """A class does not know which cell defined it, but its methods do."""
    members = vars(definition).values() if inspect.isclass(definition) else [inspect.unwrap(definition)]
    for member in filter(inspect.isfunction, members):
        return inspect.unwrap(member)
    raise _cannot_save(getattr(definition, "__name__", type(definition).__name__))


def _definition(value: Any) -> str:
    code = _own_function(value).__code__
    lines = linecache.getlines(code.co_filename)
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
            first, last = min(part.lineno for part in (node, *node.decorator_list)), node.end_lineno or len(lines)
            if first <= code.co_firstlineno <= last:
                return textwrap.dedent("".join(lines[first - 1 : last])).rstrip()
    raise _cannot_save(value.__name__)


def _import_of(name: str, value: Any) -> str | None:
    """From the shortest module name that has the value."""
    path, own_name = str(getattr(value, "__module__", "")).split("."), getattr(value, "__name__", name)
    modules = [*(".".join(path[:end]) for end in range(1, len(path) + 1)), "torch.nn.functional"]
    for module in modules if callable(value) else []:
        if getattr(sys.modules.get(module), own_name, None) is value and "._" not in module:
            return f"from {module} import {own_name}" + f" as {name}" * (name != own_name)
    return None


def _literal(name: str, value: Any) -> str:
    try:
        return repr(ast.literal_eval(repr(value.item() if isinstance(value, np.generic) else value)))
    except (ValueError, SyntaxError):
        raise _cannot_save(name) from None


def _cannot_save(name: str) -> TrainbookError:
    return TrainbookError(
        f"The code that goes with the model uses {name}, which cannot be saved with it. Use only imports, literal "
        "constants and the notebook's own functions and classes there, and pass anything else to __init__."
    )

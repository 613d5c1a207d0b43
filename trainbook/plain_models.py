"""Save a plain PyTorch model with the code that defines it, so that it loads without its notebook."""

import ast
import inspect
import linecache
import sys
from pathlib import Path
from symtable import SymbolTable, symtable
from types import ModuleType
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from trainbook.errors import TrainbookError
from trainbook.files import write_json, write_whole

WEIGHTS = "model.safetensors"


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """On the host, and apart: safetensors refuses weights that share memory, as tied ones and cuDNN's do."""

    def whole(weight: Any) -> Tensor:
        return weight.full_tensor() if hasattr(weight, "full_tensor") else weight  # FSDP holds shards

    return {name: whole(weight).to("cpu", copy=True).contiguous() for name, weight in model.state_dict().items()}


def save_weights(model: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(copy_weights(model), folder / WEIGHTS, metadata={"format": "pt"})


def save_plain_model(model: Any, folder: Path) -> None:
    """`model.arguments` are the keyword arguments that build it again."""
    save_weights(model, folder)
    write_json(folder / "config.json", {"class": type(model).__name__, "arguments": model.arguments})
    write_whole(folder / "model.py", standalone_source(type(model)))


def standalone_source(model_class: type) -> str:
    """A module with the class, and with the imports, constants, functions and classes that it uses."""
    variables = _own_function(model_class).__globals__
    imports: set[str] = set()
    definitions: list[str] = []
    seen: set[str] = set()

    def include(name: str, value: Any) -> None:
        seen.add(name)
        if isinstance(value, ModuleType):
            package, _, last = value.__name__.rpartition(".")
            imports.add(f"from {package} " * bool(package) + f"import {last}" + f" as {name}" * (name != last))
        elif not callable(value) or getattr(value, "__module__", None) != model_class.__module__:
            (imports.add if callable(value) else definitions.append)(_statement_for(name, value))
        else:
            source = _definition(value)
            for used in sorted(_global_names(symtable(source, name, "exec"))):
                if used in variables and used not in seen and not used.startswith("__"):
                    include(used, variables[used])
            definitions.append(source)

    include(model_class.__name__, model_class)
    return (
        "\n\n\n".join(["\n".join(sorted(imports, key=lambda line: (line[0] == "f", line))), *definitions]) + "\n"
    )


def _global_names(scope: SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_global_names, scope.get_children()))


def _own_function(definition: Any) -> Any:
    """A class does not know which cell defined it, but its methods do."""
    members = vars(definition).values() if inspect.isclass(definition) else [inspect.unwrap(definition)]
    for member in filter(inspect.isfunction, members):
        return inspect.unwrap(member)
    raise _cannot_save(getattr(definition, "__name__", type(definition).__name__))


def _definition(value: Any) -> str:
    lines = linecache.getlines(_own_function(value).__code__.co_filename)
    for node in reversed(ast.parse("".join(lines)).body):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
            first = min(part.lineno for part in (node, *node.decorator_list))
            return "".join(lines[first - 1 : node.end_lineno]).rstrip()
    raise _cannot_save(value.__name__)


def _statement_for(name: str, value: Any) -> str:
    """An import from the shortest module name that has the value, or an assignment of a literal."""
    if callable(value):
        path, own_name = str(getattr(value, "__module__", "")).split("."), getattr(value, "__name__", name)
        for module in [*(".".join(path[:end]) for end in range(1, len(path) + 1)), "torch.nn.functional"]:
            if getattr(sys.modules.get(module), own_name, None) is value and "._" not in module:
                return f"from {module} import {own_name}" + f" as {name}" * (name != own_name)
    try:
        return f"{name} = {ast.literal_eval(repr(value))!r}"
    except (ValueError, SyntaxError):
        raise _cannot_save(name) from None


def _cannot_save(name: str) -> TrainbookError:
    return TrainbookError(
        f"The model's code uses {name}, which cannot be saved with it. Use only imports, literal constants and "
        "the notebook's own functions and classes there, and pass anything else to __init__."
    )

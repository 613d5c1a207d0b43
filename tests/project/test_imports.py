"""Imports run one way, as docs/architecture.md draws them, and a small job loads no large library."""

import ast
import pkgutil
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support.helpers import ROOT, succeed
from trainbook import storage

pytestmark = pytest.mark.offline
CORE = {"run", "batches", "training", "packing", "inference"}
TASKS = {"pretraining", "word_lm", "t0", "squad", "images", "texts", "chat", "speech", "entities", "retrieval"}
OUTSIDE = {"cli", "clusters", "launchers", "readers", *TASKS}
NAME_MODULES_AT_EXIT = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*(name for name in set(sys.modules) - before if sys.modules[name]), file=sys.stderr))
"""


def test_no_imports_form_a_cycle_and_the_core_reaches_no_reader_launcher_or_task():
    imports = defaultdict(set)
    for path in (ROOT / "trainbook").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (parts := node.module.split("."))[0] == "trainbook":
                imports[own] |= set(parts[1:2] or [name.name for name in node.names]) - {own}
    reached = {}
    for module in TopologicalSorter(imports).static_order():  # raises on a cycle
        reached[module] = imports[module].union(*(reached[other] for other in imports[module]))
    assert {"launchers", "errors"} <= reached["cli"]
    assert {module: reached[module] & OUTSIDE for module in CORE} == {module: set() for module in CORE}


def libraries_loaded_by(code):
    """In a new process, and beyond the standard library and what Python loads by itself."""
    modules = succeed(sys.executable, "-c", NAME_MODULES_AT_EXIT + code).stderr.split()
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names


@pytest.mark.parametrize("argument", ["--help", "--version", "list"])
def test_help_and_list_load_no_library(argument):
    command = f"import runpy; sys.argv[1:] = [{argument!r}]; runpy.run_module('trainbook', run_name='__main__')"
    assert libraries_loaded_by(command) == {"trainbook"}


def test_the_storage_loads_no_torch():
    modules = [f"trainbook.storage.{module.name}" for module in pkgutil.iter_modules(storage.__path__)]
    loaded = libraries_loaded_by(f"import {', '.join(modules)}")
    assert "filelock" in loaded
    assert not {"torch", "transformers"} & loaded


def test_no_launching_process_loads_a_slow_library_before_it_has_been_hastened():
    modules = ["cli.running", "launchers.worker", "launchers.kernel", "clusters.node", "clusters.trial"]
    loaded = libraries_loaded_by("import " + ", ".join(f"trainbook.{module}" for module in modules))
    assert "psutil" in loaded
    assert not {"torch", "transformers", "nbformat", "jsonschema", "fsspec"} & loaded

"""Imports run one way, as docs/architecture.md draws them."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support.helpers import ROOT

pytestmark = pytest.mark.offline
CORE = {"run", "batches", "training", "packing", "inference"}
OUTSIDE = {"cli", "clusters", "launchers", "readers", "pretraining", "word_lm", "t0", "squad", "images"}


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

import importlib
import os
import sys
from pathlib import Path

import pytest

from tests.support.helpers import succeed
from trainbook.storage.code_version import version_of_code

pytestmark = pytest.mark.offline
CHORES = "from sizes import SCALE\n\ndef scaled(x):\n    return x * SCALE + 1 if x in {'a', 'b', 'c'} else x\n"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(chores=CHORES, scale=2):
        for name, text in {"chores": chores, "sizes": f"SCALE = {scale}"}.items():
            Path(f"{name}.py").write_text(text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("chores").scaled

    return load


def test_an_edit_to_a_module_or_to_a_constant_that_it_imports_is_noticed(load):
    first = version_of_code(load())
    assert version_of_code(load()) == first
    assert version_of_code(load(scale=3)) != first != version_of_code(load(CHORES.replace("+ 1", "+ 2")))


def test_code_that_is_not_yet_reloaded_does_not_pass_for_its_edited_file(load):
    edited, old = CHORES.replace("+ 1", "+ 2"), load()
    Path("chores.py").write_text(edited)
    before_reloading = version_of_code(old)
    assert version_of_code(load(edited)) != before_reloading


def test_another_process_finds_the_same_version(load):
    code = "import chores, trainbook.storage.code_version as c; print(c.version_of_code(chores.scaled))"
    expected = version_of_code(load())
    assert succeed(sys.executable, "-c", code, env=os.environ | {"PYTHONHASHSEED": "7"}).stdout.strip() == expected

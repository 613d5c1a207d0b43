"""The manual's tables of parameters and public names are those of the code."""

import importlib
import re

import pytest

from tests.support.helpers import NOTEBOOKS, ROOT
from tests.support.tiny import TRAINING_NOTEBOOKS
from trainbook.launchers import gallery
from trainbook.settings import Settings

pytestmark = pytest.mark.offline


def table_rows(page, first_heading):
    tables = re.findall(rf"^\| {first_heading} \|.*\n\|[-|:]+\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE)
    return [line.split("|")[1:-1] for table in tables for line in table.splitlines()]


def names_in(text):
    return set(re.findall(r"`([\w.]+)`", text))


def parameters_on(page):
    return {name for row in table_rows(page, "parameter") for name in names_in(row[0])}


def test_the_common_parameters_are_those_of_settings():
    assert parameters_on(ROOT / "docs" / "running.md") == Settings.model_fields.keys()


@pytest.mark.parametrize("task", sorted({path.parent.name for path in TRAINING_NOTEBOOKS}))
def test_a_tasks_page_has_its_notebooks_own_parameters_and_no_others(task):
    notebooks = [gallery.read(path) for path in TRAINING_NOTEBOOKS if path.parent.name == task]
    declared = {name for notebook in notebooks for name in gallery.parameter_values(notebook)}
    assert parameters_on(ROOT / task / "README.md") | Settings.model_fields.keys() == declared


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_in_the_gallery_and_imports_only_public_names(path):
    assert f"({path.relative_to(ROOT)})" in (ROOT / "README.md").read_text()
    public = {
        module: names_in(row[1])
        for row in table_rows(ROOT / "docs" / "architecture.md", "module")
        for module in names_in(row[0])
    }
    imports = re.findall(r"^from trainbook\.([\w.]+) import ([\w, ]+)$", path.with_suffix(".py").read_text(), re.M)
    for module, names in imports:
        listed = public.get(module, set()) | set(
            getattr(importlib.import_module(f"trainbook.{module}"), "__all__", [])
        )
        assert {name.split()[0] for name in names.split(",")} <= listed | {"plots"}, module

from pathlib import Path

import pytest

from scripts import refresh_notebooks
from trainbook.cli import main
from trainbook.launchers import gallery

pytestmark = pytest.mark.offline
TWIN = """\
# %% [markdown]
# # Tag the names

# %%
print(6 * 7)
"""


@pytest.fixture
def new_twin(tmp_path, monkeypatch):
    """In a checkout that also holds a user's copies, and a run."""
    for folder in ("my-work", "runs", "new-task", "new-task/runs", "."):
        assert main(["copy", "bert_yelp", folder]) == 0
    monkeypatch.setattr(gallery, "ROOT", tmp_path)
    (twin := Path("new-task/tagger.py")).write_text(TWIN)
    return twin


def test_a_new_tasks_notebook_is_built_and_listed_and_a_users_copies_are_not(new_twin, capsys):
    new_twin.with_suffix(".checks.toml").touch()
    assert gallery.notebooks() == {}
    refresh_notebooks.main([])
    assert gallery.read(gallery.find("tagger")).cells[1].outputs[0].text == "42\n"
    capsys.readouterr()
    assert main(["list"]) == 0
    assert capsys.readouterr().out.split() == ["tagger", "new-task", "Tag", "the", "names"]


def test_building_a_twin_without_checks_names_the_missing_file(new_twin):
    with pytest.raises(SystemExit, match=r"tagger\.checks\.toml"):
        refresh_notebooks.main(["tagger"])

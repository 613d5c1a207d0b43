import datasets
import pytest

from trainbook.errors import TrainbookError
from trainbook.storage.cache import cached_folder

pytestmark = pytest.mark.offline


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def entry(key, text):
    return cached_folder("kind", key, lambda draft: (draft / "file").write_text(text)) / "file"


def test_an_entry_is_made_once_for_each_key():
    assert [entry(key, text).read_text() for key, text in ("1a", "1b", "2c")] == ["a", "a", "c"]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("who")])
def test_a_damaged_entry_is_made_again_and_that_is_said(damage, capsys):
    damage(entry("key", "whole"))
    assert entry("key", "anew").read_text() == "anew"
    assert "is damaged, so it is made again" in capsys.readouterr().out


def test_an_interrupted_entry_is_never_used():
    def interrupted(draft):
        (draft / "file").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("kind", "key", interrupted)
    assert entry("key", "whole").read_text() == "whole"


def test_a_cache_that_cannot_be_written_names_the_variable_that_moves_it(tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    with pytest.raises(TrainbookError, match="Set HF_DATASETS_CACHE"):
        entry("key", "text")

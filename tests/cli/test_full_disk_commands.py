"""Writes of the launcher, `publish` and `fetch` that really fail: on /dev/full, or past a limit on files' size."""

import resource
from functools import partial
from pathlib import Path

import nbformat
import pytest

from tests.support.finished_run import finished_run
from tests.support.helpers import TRAINBOOK, call, contents_of, write_notebook
from trainbook.cli import main

pytestmark = [pytest.mark.offline, pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")]
RUN = ["run", "mine.ipynb", "-p", "output_dir", "run"]


def fail(command, cause, limit=None):
    set_limit = limit and partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
    done = call(*TRAINBOOK, *command, preexec_fn=set_limit)
    assert done.returncode != 0
    assert cause in done.stderr and "room" in done.stderr and "Traceback" not in done.stderr
    return done.stderr


def test_the_earlier_report_stays_and_nothing_is_published():
    before = finished_run().report.read_bytes()
    write_notebook("print('new')", parameters="output_dir = None\npublish = 'place'")
    Path("run/.report.ipynb.partial").symlink_to("/dev/full")
    assert "report.ipynb" in fail(RUN, "No space left on device")
    assert Path("run/report.ipynb").read_bytes() == before and not Path("place").exists()
    assert main(RUN) == 0
    assert nbformat.read("place/report.ipynb", 4).cells[-1].source == "print('new')"


def test_a_report_without_room_does_not_hide_a_cells_error(capfd):
    finished_run().results.unlink()
    write_notebook("1 / 0")
    Path("run/.report.ipynb.partial").symlink_to("/dev/full")
    assert main(RUN) == 1
    first, second = capfd.readouterr().err.splitlines()
    assert "ZeroDivisionError" in first
    nbformat.read(second.removeprefix("The traceback is in "), 4)


@pytest.mark.parametrize("limit", [100, 100_000], ids=["the launcher's files", "papermill's output"])
def test_a_full_temporary_folder_is_named_and_leaves_no_cut_report(limit):
    write_notebook("print('a' * 200_000)")
    assert "temporary folder" in fail(RUN, "File too large", limit)
    assert not Path("run/report.ipynb").exists()
    assert main(RUN) == 0


def test_a_worker_that_cannot_write_its_last_word_is_not_taken_for_killed():
    write_notebook(
        "import os, resource\n"
        "from psutil import Process\n"
        "for process in Process().parents()[:2]:  # the worker and the launcher\n"
        "    process.rlimit(resource.RLIMIT_FSIZE, (0, 0))"
    )
    assert "temporary folder" in fail(RUN, "File too large")


def test_a_full_disk_in_any_cell_is_explained():
    write_notebook("open('/dev/full', 'wb', buffering=0).write(b'a')")
    assert "The disk is full" in fail(RUN, "No space left on device")


@pytest.mark.parametrize("limit", [10, 10_000], ids=["the listing", "a file"])
def test_publishing_leaves_whole_files_and_can_be_repeated(limit):
    finished_run()
    publish = ["publish", "run", "place"]
    fail(publish, "File too large", limit)
    assert limit not in map(len, contents_of("place").values())
    assert main(publish) == 0
    before = contents_of("place")
    fail(publish, "File too large", limit)
    assert contents_of("place") == before
    assert main(["fetch", "place", "back"]) == 0


def test_fetching_can_be_repeated():
    finished_run()
    assert main(["publish", "run", "place"]) == 0
    fail(["fetch", "place", "back"], "File too large", 10_000)
    assert {path.name for path in contents_of("back")} <= {".lock", "run.json"}
    assert main(["fetch", "place", "back"]) == 0

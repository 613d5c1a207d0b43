"""The processes under `trainbook run`: what a kernel is like, and what is left when one of them is killed."""

import gc
import json
import signal
import sys
from pathlib import Path

import pytest

from tests.support.helpers import outputs_of, succeed, write_notebook
from tests.support.launches import Launch, Process, wait_until
from trainbook.cli import main

pytestmark = pytest.mark.offline
START_A_CHILD_AND_PAUSE = """
import os, pathlib, subprocess, time
subprocess.Popen(["sleep", "600"])
pathlib.Path("pausing").write_text(str(os.getpid()))
pathlib.Path("pausing").rename("paused")
time.sleep(600)
"""


def test_a_kernel_collects_garbage_as_usual_after_its_imports_and_the_caller_is_left_alone():
    write_notebook(
        "import gc, json, sys, types\nbefore = gc.get_threshold()\n"
        "sys.modules['transformers'] = types.ModuleType('transformers')  # stands in for the slow import",
        "open('seen.json', 'w').write(json.dumps([before, gc.get_threshold()]))",
    )
    threshold, frozen = gc.get_threshold(), gc.get_freeze_count()
    assert main(["run", "mine.ipynb"]) == 0
    assert gc.get_threshold() == threshold
    assert gc.get_freeze_count() <= frozen  # it falls whenever an earlier test's object is freed
    usual = json.loads(succeed(sys.executable, "-I", "-c", "import gc; print(list(gc.get_threshold()))").stdout)
    importing, later = json.loads(Path("seen.json").read_text())
    assert importing > later == usual


def test_a_users_file_does_not_hide_a_module_from_the_kernel():
    Path("IPython.py").write_text("raise RuntimeError")
    Path("helper.py").write_text("")
    write_notebook("import helper")
    assert main(["run", "mine.ipynb"]) == 0


def test_a_killed_worker_leaves_a_report_of_the_cells_so_far_and_no_process():
    write_notebook("print('so far')", START_A_CHILD_AND_PAUSE)
    launch = Launch("mine.ipynb", {"output_dir": "run"})
    try:
        kernel = launch.paused_kernel()
        assert kernel.children()[0] in launch.survivors()
        kernel.parent().send_signal(signal.SIGKILL)
        assert launch.wait() == 1
        wait_until(lambda: not launch.survivors(), 30)
    finally:
        Process.kill_all()
    assert "Its process was killed" in launch.output
    assert [output.text for output in outputs_of("run/report.ipynb")] == ["so far\n"]

"""The manual's example of a whole notebook works as it is printed."""

import re
from pathlib import Path

import pytest

from benchmarks.notebook_cells import run_cells
from tests.support.edits import evaluation_of, predictions_of
from tests.support.helpers import ROOT, results_of
from trainbook.readers.sources import SAMPLES

pytestmark = pytest.mark.offline


def test_the_example_trains_evaluates_and_predicts(lively_bert):
    page = (ROOT / "docs" / "adding-a-notebook.md").read_text()
    Path("star_scores.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    notebook = run_cells("star_scores.py", {"model": lively_bert, "max_steps": 3, "output_dir": "run"})
    test = SAMPLES / "reviews" / "test.jsonl"
    assert evaluation_of("run", test)["metrics"] == pytest.approx(results_of("run")["metrics"])
    expected = notebook["guess"](notebook["scorer"], notebook["splits"]["test"])
    assert [float(row["score"]) for row in predictions_of("run", test)] == pytest.approx(expected, abs=1e-5)

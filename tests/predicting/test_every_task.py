"""`trainbook evaluate` and `trainbook predict`, on the data that each notebook's file names."""

import pytest

from tests.support.edits import evaluation_of, predictions_of
from tests.support.helpers import contents_of, results_of
from tests.support.tiny import every_notebook
from trainbook.cli import main
from trainbook.predicting.task import open_task


@every_notebook
def test_evaluate_repeats_the_reported_scores(name, tiny):
    run, _ = tiny(name).finished
    before, reported = contents_of(run), results_of(run)["metrics"]
    found = evaluation_of(run, tiny(name).resolved(tiny(name).checks.evaluate.data))
    assert found["metrics"] and found["rows"] > 0 and found["is_held_out"]
    assert found["metrics"] == pytest.approx({metric: reported[metric] for metric in found["metrics"]})
    assert contents_of(run) == before


@every_notebook
def test_predict_answers_unless_the_task_has_nothing_to_predict(name, tiny, capsys):
    (run, _), checks = tiny(name).finished, tiny(name).checks
    before = contents_of(run)
    if checks.predict:
        data = tiny(name).resolved(checks.predict.data)
        rows, answers = predictions_of(run, data), open_task(run).predict(data).answers
        assert answers and rows and set(answers) <= rows[0].keys()
    else:
        assert main(["predict", str(run), tiny(name).resolved(checks.evaluate.data), "--out", "answers.csv"]) == 2
        assert "has nothing to predict" in capsys.readouterr().err, "add [predict] to its file"
    assert contents_of(run) == before

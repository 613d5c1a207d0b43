import json
from pathlib import Path

import pytest

from tests.support.finished_run import finished_run
from tests.support.helpers import TRAINBOOK, call, write_notebook
from trainbook.clusters import JobSpec, Status, submit
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline


def test_a_job_is_followed_to_its_end_and_deleted():
    write_notebook("import json, os\nopen('seen.json', 'w').write(json.dumps([name, os.environ['NOTE']]))")
    job = submit(JobSpec("mine.ipynb", to="local", name="first", parameters={"name": "$5"}, env={"NOTE": "$$"}))
    with pytest.raises(TimeoutError, match="still running"):
        job.wait(timeout=0)
    assert list(job.logs(follow=True)) == ["Report: runs/first/report.ipynb"]
    assert job.wait() == Status("succeeded")
    assert json.loads(Path("seen.json").read_text()) == ["$5", "$$"]
    job.delete()
    assert Path("runs/first/report.ipynb").exists()
    with pytest.raises(TrainbookError, match="deleted"):
        job.status()


@pytest.mark.parametrize(
    ("parameters", "added"),
    [
        ({"publish_outputs": "false"}, []),
        ({"predict": "new.csv"}, ["predictions.csv"]),
        ({"publish_outputs": True}, ["predictions.csv", "predictions.json"]),
    ],
)
def test_a_job_publishes_predictions_only_when_asked(parameters, added):
    finished_run()
    write_notebook("pass", parameters="output_dir = 'run'\npublish = 'place'\npublish_outputs = predict = None")
    submit(JobSpec("mine.ipynb", to="local", parameters=parameters)).wait()
    assert sorted(path.name for path in Path("place").glob("predictions.*")) == added


@pytest.mark.slow
def test_one_nodes_error_fails_the_job_and_is_the_one_shown():
    write_notebook("import os, time\nassert os.environ['RANK'] == '0', 'the planted fault'\ntime.sleep(600)")
    with pytest.raises(TrainbookError, match=r"node 1 exited .* the planted fault"):
        submit(JobSpec("mine.ipynb", to="local", nodes=2)).wait(timeout=120)


@pytest.mark.slow
def test_the_walk_through_submits_nothing_from_several_workers():
    done = call(*TRAINBOOK, "run", "bert_yelp_on_kubeflow", "--workers", "2")
    assert "Leave --workers out, and set nodes" in done.stderr

"""Each test of `place` runs on a folder, and in the slow suite on a real S3 server."""

import json
import uuid
from pathlib import Path

import fsspec
import pytest

from tests.support.contract import TOY
from tests.support.helpers import contents_of, results_of
from tests.support.launches import Launch
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.storage import publishing
from trainbook.storage.files import FORMAT_VERSION
from trainbook.storage.run_folder import RunFolder

pytestmark = pytest.mark.offline
FILES = ["model/config.json", "model/model.safetensors", "report.ipynb", "results.json", "run.json"]


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def place(request):
    if request.param == "folder":
        return "published/café 1"
    request.getfixturevalue("s3")
    return f"s3://models/{uuid.uuid4().hex}/café 1"


def finished(name):
    for file in [*FILES, "checkpoint-3/optimizer.pt"]:
        Path(name, file).parent.mkdir(parents=True, exist_ok=True)
        Path(name, file).write_text(json.dumps({"format_version": FORMAT_VERSION, "of": [name, *file.split("/")]}))
    return RunFolder(name)


def files_in(folder):
    return {
        str(path.relative_to(folder)): content
        for path, content in contents_of(folder).items()
        if path.name != ".lock"
    }


def write(url, text):
    with fsspec.open(url, "w", skip_instance_cache=True) as file:
        file.write(text)


def test_all_but_the_checkpoints_comes_back(place):
    finished("run")
    for _ in range(2):  # either may be repeated
        assert main(["publish", "run", place]) == main(["fetch", place, "back"]) == 0
    assert files_in("back") == {name: Path("run", name).read_bytes() for name in FILES}


def test_nothing_else_is_overwritten_here_or_there(place):
    publishing.publish(finished("first"), place)
    second, before = finished("second"), files_in("second")
    for attempt in (publishing.publish, publishing.reserve):
        with pytest.raises(TrainbookError, match="holds another finished run"):
            attempt(second, place)
    with pytest.raises(TrainbookError, match="second holds another run"):
        publishing.fetch(place, second)
    assert files_in("second") == before
    write(f"{place}-2/thesis.txt", "mine")
    with pytest.raises(TrainbookError, match="not empty and is not a published run"):
        publishing.publish(second, f"{place}-2")


def test_a_broken_upload_is_never_fetched_and_can_be_repeated(place, monkeypatch):
    run, put = finished("run"), publishing._Destination.put

    def lose_the_connection_at_the_end(destination, name, content):
        if name == "model/model.safetensors":
            raise ConnectionResetError
        put(destination, name, content)

    with monkeypatch.context() as broken, pytest.raises(TrainbookError, match="again with: trainbook publish run"):
        broken.setattr(publishing._Destination, "put", lose_the_connection_at_the_end)
        publishing.publish(run, place)
    with pytest.raises(TrainbookError, match="holds no finished run"):
        publishing.fetch(place, RunFolder("back"))
    publishing.publish(run, place)
    publishing.fetch(place, RunFolder("back"))
    assert sorted(files_in("back")) == FILES


def test_a_damaged_file_is_named_and_publishing_again_mends_it(place):
    publishing.publish(finished("run"), place)
    write(f"{place}/model/config.json", "damaged")
    with pytest.raises(TrainbookError, match=r"model/config\.json in .* is not as it was published"):
        publishing.fetch(place, RunFolder("back"))
    assert list(files_in("back")) == ["run.json"]
    assert main(["publish", "run", place]) == main(["fetch", place, "back"]) == 0


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "newer trainbook"),
        ({"format_version": FORMAT_VERSION, "files": {"../out": ""}}, "outside the run"),
    ],
)
def test_a_strange_listing_is_refused(listing, expected):
    write("published/published.json", json.dumps(listing))
    with pytest.raises(TrainbookError, match=expected):
        publishing.fetch("published", RunFolder("back"))


@pytest.mark.parametrize(
    "url", ["s3://me:hunter2@bucket/run", "s3://me:hunter/2@bucket", "https://host/a?hunter2"]
)
def test_credentials_in_a_url_reach_neither_the_terminal_nor_a_folder(url, capsys):
    assert main(["run", "bert_yelp", "-p", "publish", url]) == 2
    assert "hunter" not in "".join(capsys.readouterr())
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_wrong_credentials_and_a_missing_bucket_are_explained(s3, monkeypatch):
    with pytest.raises(TrainbookError, match="Cannot publish to s3://absent/run"):
        publishing.reserve(RunFolder("run"), "s3://absent/run")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-secret")
    with pytest.raises(TrainbookError, match="credentials in the environment") as refusal:
        publishing.reserve(RunFolder("run"), "s3://models/denied")
    assert "not-the-right-secret" not in str(refusal.value)


@pytest.mark.slow
def test_a_bad_place_stops_a_run_early_and_a_failed_upload_costs_no_training(exact_toy):
    Path("place").write_text("a file in the way")
    parameters = exact_toy | {"output_dir": "run", "publish": "place/first"}
    assert Launch(TOY, parameters).wait() == 1
    assert not Path("run/log.jsonl").exists()

    Path("place").unlink()
    launch = Launch(TOY, parameters, fault="pause:step:2:0")
    launch.paused_kernel()
    Path("place/first/model").write_text("a file in the way")
    Path("paused").unlink()
    assert launch.wait() == 1
    assert "Try again with: trainbook publish run place/first" in launch.output
    Path("place/first/model").unlink()
    assert main(["publish", "run", "place/first"]) == main(["fetch", "place/first", "back"]) == 0
    assert results_of("back")["metrics"] == results_of("run")["metrics"]

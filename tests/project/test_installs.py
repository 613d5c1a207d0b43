"""Installs from a copy of the checkout that has a new task, and a user's own notebooks that must stay behind."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.helpers import NOTEBOOKS, ROOT, results_of, succeed
from trainbook.cli import main

pytestmark = pytest.mark.slow
STRAYS = ("my-work", "runs/first", "question-answering/runs/first", "language-modeling", ".")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    listed = succeed("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in filter(lambda name: (ROOT / name).is_file(), listed.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, folder / name)
    (folder / "new-task").mkdir()
    for ending in (".py", ".ipynb", ".checks.toml"):
        shutil.copyfile(ROOT / f"question-answering/bert_squad{ending}", folder / f"new-task/newcomer{ending}")
    for place in STRAYS:
        for ending in (".py", ".ipynb"):
            (folder / place).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / f"new-task/newcomer{ending}", folder / place / f"stray{ending}")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "--all"], [*identity, "commit", "--message", "Start"]):
        succeed("git", *command, cwd=folder)
    return folder


def install(source, environment):
    """Returns the folder of its packages."""
    venv.create(environment, symlinks=True)
    succeed(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-deps", source)
    (packages,) = environment.glob("lib/python*/site-packages")
    return packages


def files_of(package):
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(package): path.read_bytes() for path in files}


def test_an_install_runs_outside_the_checkout(checkout, tiny_bert, tmp_path):
    succeed(sys.executable, "-m", "build", "--outdir", "dist", checkout)  # by way of the source distribution
    packages = install(next(Path("dist").glob("*.whl")), tmp_path / "env")
    from_git = install(f"git+{checkout.as_uri()}", tmp_path / "git-env")
    assert files_of(packages / "trainbook") == files_of(from_git / "trainbook")
    assert not list(packages.rglob("stray.*"))
    assert "stray" not in succeed("tar", "--list", "--file", next(Path("dist").glob("*.tar.gz"))).stdout

    # The dependencies are borrowed. A borrowed folder's own .pth files, and so the checkout, are not.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/trainbook"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    imported = succeed(python, "-c", "import trainbook; print(trainbook.__file__)", env=environment).stdout
    assert str(packages) in imported

    listed = {line.split()[0] for line in succeed(command, "list", env=environment).stdout.splitlines()}
    assert listed == {path.stem for path in NOTEBOOKS} | {"newcomer"}
    succeed(command, "copy", "bert_pretraining", "installed", env=environment)
    assert main(["copy", "bert_pretraining", "original"]) == 0
    assert files_of(Path("installed")) == files_of(Path("original"))
    parameters = ["-p", "model", tiny_bert, "-p", "max_steps", 1, "-p", "output_dir", "run"]
    succeed(command, "run", "bert_yelp", *parameters, env=environment)
    assert results_of("run")["data"]["source"] == "sample:reviews"
    assert "attachment:" in Path("run/report.ipynb").read_text()

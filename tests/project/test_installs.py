import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.helpers import NOTEBOOKS, ROOT, results_of, succeed

pytestmark = pytest.mark.slow


def wheel():
    succeed(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # by way of the source distribution
    return next(Path("dist").glob("*.whl"))


def git_url():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_outside_the_checkout(source, tiny_bert, tmp_path):
    venv.create("env", symlinks=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/trainbook"
    succeed(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source())
    # The dependencies are borrowed. A borrowed folder's own .pth files, and so the checkout, are not.
    (packages,) = Path("env/lib").glob("python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert (
        str(tmp_path)
        in succeed(python, "-c", "import trainbook; print(trainbook.__file__)", env=environment).stdout
    )

    listed = succeed(command, "list", env=environment).stdout
    assert all(path.stem in listed for path in NOTEBOOKS)
    succeed(command, "run", "bert_yelp", "-p", "model", tiny_bert, "-p", "output_dir", "run", env=environment)
    assert results_of("run")["data"]["source"] == "sample:reviews"
    assert "attachment:" in Path("run/report.ipynb").read_text()

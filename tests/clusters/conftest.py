import pytest

from tests.clusters import servers
from tests.support.contract import EXACT, FP32_SGD, TOY

# A job chooses its own folder, and keeps no checkpoint once it has finished.
FOR_A_JOB = {name: value for name, value in EXACT.items() if name != "output_dir"} | {"training_args": FP32_SGD}


@pytest.fixture(scope="session")
def volume(tmp_path_factory):
    """Every temporary folder is on it."""
    return tmp_path_factory.getbasetemp()


@pytest.fixture(scope="session")
def exact(tiny):
    """For bert_yelp."""
    return tiny("bert_yelp").parameters | FOR_A_JOB | {"max_eval_examples": 7}


@pytest.fixture(scope="session")
def one_worker(exact, reference_run):
    return reference_run("bert_yelp", exact)


@pytest.fixture(scope="session")
def exact_toy():
    """For the tests that start many processes, and ask nothing of the notebook."""
    return FOR_A_JOB


@pytest.fixture(scope="session")
def one_toy_worker(exact_toy, reference_run):
    return reference_run(TOY, exact_toy)


@pytest.fixture(scope="package")
def _kubeflow(tmp_path_factory):
    with servers.api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        server.install_kubeflow()
        yield server


@pytest.fixture
def cluster(_kubeflow, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(_kubeflow.kubeconfig()))
    return _kubeflow


@pytest.fixture(scope="package")
def _s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def s3(_s3, monkeypatch):
    for name, value in _s3.items():
        monkeypatch.setenv(name, value)
    return _s3

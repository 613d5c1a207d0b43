import pytest

from tests.clusters import servers
from tests.support.launches import Launch

# As in test_contract.py: 12 steps of SGD in fp32, where an epoch's last batch has fewer rows than 3 workers.
EXACT = {
    "max_steps": 12, "save_steps": 3, "batch_size": 7, "max_train_examples": 30, "max_eval_examples": 7,
    "dropout": 0, "learning_rate": 0.1, "head_learning_rate": 0.1,
    "training_args": {"optim": "sgd", "bf16": False},
}  # fmt: skip


@pytest.fixture(autouse=True)
def leave_no_process():
    yield
    Launch.kill_all()


@pytest.fixture(scope="session")
def volume(tmp_path_factory):
    """Every temporary folder is on it."""
    return tmp_path_factory.getbasetemp()


@pytest.fixture(scope="session")
def exact(tiny_bert):
    return EXACT | {"model": str(tiny_bert)}


@pytest.fixture(scope="session")
def one_worker(exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-worker")
    Launch("bert_yelp", exact | {"output_dir": folder}).succeed()
    return folder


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

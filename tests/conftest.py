import gc
import json
import os
import shutil
import tempfile
from functools import cache

# Before datasets is imported: the tests keep out of the user's cache and mirror.
_CACHE = tempfile.mkdtemp(prefix="trainbook-tests-")
os.environ["HF_DATASETS_CACHE"] = _CACHE
os.environ.pop("TRAINBOOK_MIRROR", None)
# Nor may they find the user's cluster, cloud account or metadata service.
for _name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_", "DET_"))]:
    del os.environ[_name]
os.environ |= dict.fromkeys(["KUBECONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], f"{_CACHE}/absent")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402
from transformers import Dinov2Config, MT5Config, ResNetConfig, T5Config  # noqa: E402

from benchmarks.untrained_models import encoder_config, save_backbone, save_encoder, save_t5  # noqa: E402
from scripts.notebook_checks import notebooks  # noqa: E402
from tests.support.forks import run_forked  # noqa: E402
from tests.support.launches import Process  # noqa: E402
from tests.support.pictures import write_classes  # noqa: E402
from tests.support.tiny import Tiny  # noqa: E402
from trainbook.progress import quiet_libraries  # noqa: E402
from trainbook.readers.python_docs import python_docs  # noqa: E402
from trainbook.readers.sources import SAMPLES  # noqa: E402
from trainbook.storage import run_folder  # noqa: E402

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
quiet_libraries()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under xdist a file's tests stay together, to share its fixtures. The long ones go first, to end evenly."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: ("nbmake" not in item.name, not item.get_closest_marker("slow")))
        for item in items:
            if "nbmake" not in item.name:
                item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_unconfigure():
    shutil.rmtree(_CACHE, ignore_errors=True)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("offline"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    yield
    Process.kill_all()
    run_folder.release()
    # Trainer collects garbage at each start, and would go through every object of the libraries each time.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def tiny(request):
    """Finds a notebook's tiny form by its name, or by `name:variant`."""

    @cache
    def find(case):
        name, _, variant = case.partition(":")
        return Tiny(notebooks()[name], request, variant)

    return find


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """Gives the folder of a notebook's run on one worker, made once for each set of parameters."""
    folders = {}

    def folder_of(notebook, parameters):
        if (key := (notebook, repr(sorted(parameters.items())))) not in folders:
            folder = tmp_path_factory.mktemp("unbroken")
            run_forked(notebook, parameters | {"output_dir": folder})
            folders[key] = folder
        return folders[key]

    return folder_of


@pytest.fixture(scope="session")
def sample_reviews():
    return {
        split: [json.loads(line) for line in (SAMPLES / "reviews" / f"{split}.jsonl").read_text().splitlines()]
        for split in ("train", "validation", "test")
    }


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, sample_reviews):
    """Makes the folder of a two-layer model of any family."""

    def make(family, **changes):
        config = encoder_config(family, vocab_size=1000, width=32, layers=2, heads=2)
        config.update(changes)
        texts = [row["text"] for row in sample_reviews["train"]]
        return save_encoder(tmp_path_factory.mktemp(family), config, texts)

    return make


@pytest.fixture(scope="session")
def tiny_bert(tiny_encoder):
    return tiny_encoder("bert")


@pytest.fixture(scope="session")
def lively_bert(tiny_encoder):
    """Its weights are large enough that different texts get clearly different answers."""
    return tiny_encoder("bert", initializer_range=0.3)


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory, sample_reviews):
    """Makes the folder of a two-layer model of the original kind, of the LM-adapted kind, or an mT5."""

    @cache
    def make(family="t5"):
        sizes = {"vocab_size": 1000, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
        later = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "t5-v1.1" else {}
        config = (MT5Config if family == "mt5" else T5Config)(**sizes, **later)
        return save_t5(tmp_path_factory.mktemp("t5"), config, [row["text"] for row in sample_reviews["train"]])

    return make


@pytest.fixture(scope="session")
def tiny_t5_v1_1(tiny_t5):
    return tiny_t5("t5-v1.1")


@pytest.fixture(scope="session")
def split_text(tmp_path_factory):
    """A folder with 60 lines in train.txt, and 10 each in valid.txt and test.txt."""
    folder, lines = tmp_path_factory.mktemp("text"), "\n".join(python_docs()).splitlines()
    for name, part in {"train": lines[:60], "valid": lines[60:70], "test": lines[70:80]}.items():
        (folder / f"{name}.txt").write_text("\n".join(part) + "\n")
    return folder


@pytest.fixture(scope="session")
def short_text(tmp_path_factory):
    """A file of about a thousand tokens."""
    path = tmp_path_factory.mktemp("text") / "short.txt"
    path.write_text("\n".join(python_docs())[:5000])
    return path


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=28, patch_size=7)
    return save_backbone(tmp_path_factory.mktemp("dino"), config, side=28)


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """It has batch normalization."""
    config = ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return save_backbone(tmp_path_factory.mktemp("resnet"), config, side=28)


@pytest.fixture(scope="session")
def few_pictures(tmp_path_factory):
    """Thirty to train on, so that in batches of 7 an epoch's last has 2, fewer than 3 workers."""
    folder = tmp_path_factory.mktemp("pictures")
    for seed, (split, each) in enumerate({"train": 10, "validation": 3, "test": 3}.items()):
        write_classes(folder / split, ["red", "green", "blue"], each, seed)
    return folder

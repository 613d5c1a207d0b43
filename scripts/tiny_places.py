"""The small models and data that a `NAME.checks.toml` may name, such as `{tiny_bert}`. None needs a network.

To add one, write a function under `@place` that fills an empty folder and returns the path to use. It then
serves the checks files, and is a fixture of the tests.
"""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import Dinov2Config, MT5Config, ResNetConfig, T5Config

from benchmarks.untrained_models import (
    chat_config,
    encoder_config,
    save_backbone,
    save_chat_model,
    save_encoder,
    save_t5,
    save_whisper,
)
from scripts.tiny_pictures import write_classes
from trainbook.launchers import gallery
from trainbook.readers.python_docs import python_docs
from trainbook.readers.sources import SAMPLES

Builder = Callable[[Path], Path]
PLACES: dict[str, Builder] = {}


def place(build: Builder) -> Builder:
    PLACES[build.__name__] = build
    return build


@place
def tiny_bert(folder: Path) -> Path:
    return save_tiny_encoder(folder, "bert")


@place
def lively_bert(folder: Path) -> Path:
    """Its weights are large enough that different texts get clearly different answers."""
    return save_tiny_encoder(folder, "bert", initializer_range=0.3)


@place
def tiny_t5_v1_1(folder: Path) -> Path:
    return save_tiny_t5(folder, "t5-v1.1")


@place
def tiny_chat_model(folder: Path) -> Path:
    rows = map(json.loads, (SAMPLES / "orders" / "train.jsonl").read_text().splitlines())
    texts = [turn["content"] for row in rows for turn in row["messages"]]
    return save_chat_model(folder, chat_config("llama"), texts)


@place
def tiny_whisper(folder: Path) -> Path:
    rows = csv.DictReader((SAMPLES / "nursery" / "train" / "metadata.csv").read_text().splitlines())
    return save_whisper(folder, [row["transcription"] for row in rows], width=32, layers=2, heads=2, init_std=0.1)


@place
def tiny_dino(folder: Path) -> Path:
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=28, patch_size=7)
    return save_backbone(folder, config, side=28)


@place
def tiny_resnet(folder: Path) -> Path:
    """It has batch normalization."""
    return save_backbone(folder, ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]), side=28)


@place
def split_text(folder: Path) -> Path:
    """A folder with 60 lines in train.txt, and 10 each in valid.txt and test.txt."""
    lines = "\n".join(python_docs()).splitlines()
    for name, part in {"train": lines[:60], "valid": lines[60:70], "test": lines[70:80]}.items():
        (folder / f"{name}.txt").write_text("\n".join(part) + "\n")
    return folder


@place
def short_text(folder: Path) -> Path:
    """A file of about a thousand tokens."""
    (folder / "short.txt").write_text("\n".join(python_docs())[:5000])
    return folder / "short.txt"


@place
def few_pictures(folder: Path) -> Path:
    """Thirty to train on, so that in batches of 7 an epoch's last has 2, fewer than 3 workers."""
    for seed, (split, each) in enumerate({"train": 10, "validation": 3, "test": 3}.items()):
        write_classes(folder / split, ["red", "green", "blue"], each, seed)
    return folder


@place
def offline_bert_yelp(folder: Path) -> Path:
    """A copy of that notebook that needs no download. As a parameter, a job would refuse the local model."""
    text = gallery.twins()["bert_yelp"].read_text(encoding="utf-8")
    start, model = "run = Run.from_notebook(", str(lively_bert(folder / "model"))
    (folder / "copy.py").write_text(text.replace(start, f"model = {model!r}\n{start}"), encoding="utf-8")
    return folder / "copy.py"


def review_texts() -> list[str]:
    return [json.loads(line)["text"] for line in (SAMPLES / "reviews" / "train.jsonl").read_text().splitlines()]


def save_tiny_encoder(folder: Path, family: str, **changes: Any) -> Path:
    """A two-layer model of any family."""
    config = encoder_config(family, vocab_size=1000, width=32, layers=2, heads=2)
    config.update(changes)
    return save_encoder(folder, config, review_texts())


def save_tiny_t5(folder: Path, family: str) -> Path:
    """A two-layer model: `t5` is the original kind, `t5-v1.1` the LM-adapted kind, and `mt5` the multilingual."""
    sizes = {"vocab_size": 1000, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    later = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "t5-v1.1" else {}
    options: dict[str, Any] = sizes | later
    return save_t5(folder, (MT5Config if family == "mt5" else T5Config)(**options), review_texts())

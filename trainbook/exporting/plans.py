"""What each kind of task exports, and how its exported model is compared with its saved one."""

import io
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoImageProcessor

from trainbook.entities import Tagger, decoding
from trainbook.errors import TrainbookError
from trainbook.images.backbones import Preprocessing
from trainbook.images.decoding import FORMATS, decode
from trainbook.images.store import DECODING_MARGIN
from trainbook.predicting import Task
from trainbook.predicting.images import ImageClassifier
from trainbook.predicting.texts import TextClassifier, TextModel
from trainbook.pretrained import load_tokenizer
from trainbook.readers import as_text
from trainbook.readers.labelled_texts import TEXT_FIELDS
from trainbook.retrieval import Searcher
from trainbook.texts import TextScorer, TextTagger

_TEXT_KINDS = {TextClassifier: "classes", TextTagger: "tags", TextScorer: "scores"}


@dataclass(frozen=True)
class Plan:
    """`settings` go to serve.py. `forward(model, **example)` is what the graph computes, and calls its `output`.

    `saved(trials)` and `served(model, trials)` give an array for each trial, from the raw input onwards.
    `stand_ins(model)` has the attributes with which the task's `evaluate` uses a served model.
    """

    settings: dict[str, Any]
    forward: Callable[..., Tensor]
    example: dict[str, Tensor]
    trials: Sequence[Any]
    saved: Callable[[Sequence[Any]], Any]
    served: Callable[[Any, Sequence[Any]], Any]
    stand_ins: Callable[[Any], dict[str, Any]]
    output: str = "logits"


def plan_for(task: Task, folder: Path) -> Plan:
    """It also writes any tokenizer and decoding into `folder`."""
    if isinstance(task, TextClassifier | TextTagger | TextScorer):
        return _texts(task, folder)
    if isinstance(task, Tagger):
        return _entities(task, folder)
    if isinstance(task, Searcher):
        return _embeddings(task, folder)
    if isinstance(task, ImageClassifier):
        return _images(task)
    raise TrainbookError(
        f"A run of {task.results['notebook']} cannot be exported. Export serves the classifiers of texts and "
        f"images, tags and scores, entities and embeddings. Load {task.folder.model} as its notebook shows."
    )


def _texts(task: TextModel, folder: Path) -> Plan:
    tokenizer, count = load_tokenizer(str(task.folder.model)), len(task.text_columns)
    kind = next(name for each, name in _TEXT_KINDS.items() if isinstance(task, each))
    settings = {"kind": kind, "labels": task.label_names, **_save_tokenizer(tokenizer, folder, count)}
    if kind == "tags":
        settings["threshold"] = 0.5  # each tag's own is in the model's bias
    if automation := task.results.get("automation"):
        settings["review_below"] = automation["threshold"]
    texts = _trial_texts(tokenizer)
    trials = [dict(zip(TEXT_FIELDS[:count], pair, strict=False)) for pair in zip(texts, texts[::-1], strict=True)]

    def served(model: Any, rows: Sequence[Any]) -> Any:
        return model.outputs([[row[field] for field in TEXT_FIELDS[:count]] for row in rows])

    example = _example_tokens(tokenizer, has_types=count == 2 and "token_type_ids" in tokenizer("a", "b"))
    return Plan(
        settings, _logits, example, trials, lambda rows: task.logits(list(rows)).cpu(), served,
        lambda model: {"logits": lambda rows: torch.from_numpy(served(model, rows))},
    )  # fmt: skip


def _entities(task: Tagger, folder: Path) -> Plan:
    shutil.copyfile(decoding.__file__, folder / "decoding.py")
    config = task.model.config
    labels = [config.id2label[number] for number in range(len(config.id2label))]
    settings = {"kind": "entities", "labels": labels, "whole_words": getattr(config, "whole_words", True)}
    return Plan(
        settings | _save_tokenizer(task.tokenizer, folder),
        _logits,
        _example_tokens(task.tokenizer),
        _trial_texts(task.tokenizer),
        lambda texts: [decoding.token_logits(task.model, task.tokenizer, text)[1] for text in texts],
        lambda model, texts: [logits for _, logits in model.token_logits(texts)],
        lambda model: {"entities_in": model.predict},
    )


def _embeddings(task: Searcher, folder: Path) -> Plan:
    text_format = task.text_format
    settings = {"kind": "embeddings", "prompts": text_format.prompts}

    def forward(model: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        vectors = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        summed = (vectors * attention_mask[..., None]).sum(dim=1)  # which points the same way as the mean
        return normalize(vectors[:, 0] if text_format.pooling == "cls" else summed, dim=1)

    return Plan(
        settings | _save_tokenizer(text_format.tokenizer, folder),
        forward,
        _example_tokens(text_format.tokenizer),
        _trial_texts(text_format.tokenizer),
        lambda texts: task.embed(texts, "query", precision="fp32"),
        lambda model, texts: model.embed(texts, "query"),
        lambda model: {"embed": model.embed},
        output="embeddings",
    )


def _images(task: ImageClassifier) -> Plan:
    classify, side = task.classifier
    if hasattr(task.model, "classify"):
        labels, forward = task.model.labels, lambda model, pixels: model(pixels)
        mode = "RGB" if task.model.colour else "L"
        resizing = {
            "mode": mode,
            "size": [side, side],
            "shortest_edge": None,
            "resample": Image.Resampling.BILINEAR,
        }
    else:
        processor = AutoImageProcessor.from_pretrained(task.folder.model, backend="pil", trust_remote_code=False)
        preprocessing, names = Preprocessing(processor), task.model.config.id2label
        labels, resizing = [names[number] for number in range(len(names))], _resizing(processor, preprocessing)

        def forward(model: Any, pixels: Tensor) -> Tensor:
            return _logits(model, pixel_values=preprocessing.normalize(pixels))

    at_least = math.ceil(side * DECODING_MARGIN)
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN and name != "AVIF"]  # which older Pillows lack
    settings = {"kind": "images", "labels": labels, "decode_at_least": at_least, "formats": formats, **resizing}

    def probabilities(model: Any, images: Sequence[Image.Image]) -> Tensor:
        return torch.from_numpy(model.outputs(images)).softmax(dim=1)

    def stand_ins(model: Any) -> dict[str, Any]:
        def classify(image: Image.Image) -> dict[str, float]:
            return dict(zip(labels, probabilities(model, [image])[0].tolist(), strict=True))

        return {"classifier": (classify, side)}

    shape = (2, len(settings["mode"]), *settings["size"])
    return Plan(
        settings,
        forward,
        {"pixels": torch.zeros(shape, dtype=torch.uint8)},
        _trial_images(side),
        lambda files: [list(map(classify(decode(file, at_least)).get, labels)) for file in files],
        lambda model, files: probabilities(model, [model.open(io.BytesIO(file)) for file in files]),
        stand_ins,
    )


def _resizing(processor: Any, preprocessing: Preprocessing) -> dict[str, Any]:
    """The usual ways: straight to the size, or by the shortest edge and then a crop of the middle."""
    size = list(preprocessing.to_pixels(Image.new("RGB", (64, 64))).shape[1:])
    shortest = dict(processor.size).get("shortest_edge")
    if shortest and (share := getattr(processor, "crop_pct", None)):  # as ResNet and ConvNeXt have it
        shortest = int(shortest / share) if shortest < 384 else None
    return {"mode": "RGB", "size": size, "shortest_edge": shortest, "resample": int(processor.resample)}


def _logits(model: Any, **inputs: Tensor) -> Tensor:
    output = model(**inputs)
    return getattr(output, "logits", output)


def _save_tokenizer(tokenizer: Any, folder: Path, texts_in_a_row: int = 1) -> dict[str, Any]:
    if not tokenizer.is_fast:
        raise TrainbookError("This model's tokenizer is written in Python, so it cannot be exported.")
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    limits = {"max_length": tokenizer.model_max_length, "padding_id": tokenizer.pad_token_id}
    return limits | {"texts_in_a_row": texts_in_a_row}


def _example_tokens(tokenizer: Any, has_types: bool = False) -> dict[str, Tensor]:
    """With some padding, or the graph might be made without its mask."""
    mask = (torch.arange(7) < torch.tensor([[7], [4], [5]])).long()
    example = {
        "input_ids": torch.where(mask > 0, len(tokenizer) - 1, tokenizer.pad_token_id),
        "attention_mask": mask,
    }
    return example | ({"token_type_ids": 0 * mask} if has_types else {})


def _trial_texts(tokenizer: Any) -> list[str]:
    """From the model's own vocabulary, so in its own language. The longest does not fit."""
    random = np.random.default_rng(0)
    lengths = [1, 3, 9, 20, 60, tokenizer.model_max_length + 30]
    drawn = [
        tokenizer.decode(random.integers(len(tokenizer), size=each), skip_special_tokens=True) for each in lengths
    ]
    return [as_text(f"{text} end") for text in ["The Café's 2 BEST dishes?!\nSee http://a.example", *drawn]]


def _trial_images(side: int) -> list[bytes]:
    """Small and large, wide and tall, with transparency and without."""
    random, files = np.random.default_rng(0), []
    for width, height, mode in [(1, 1, "L"), (0.6, 0.9, "RGBA"), (1.5, 1.1, "RGB"), (4, 5.3, "RGB"), (2, 1, "L")]:
        patches = Image.fromarray(random.integers(256, size=(6, 6, 4), dtype=np.uint8)).convert(mode)
        image, file = patches.resize((round(width * side), round(height * side))), io.BytesIO()
        image.save(file, "JPEG" if mode == "RGB" else "PNG")
        files.append(file.getvalue())
    return files

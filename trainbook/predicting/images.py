"""Label one image file, or all those in a folder."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from transformers import AutoModelForImageClassification

from trainbook.errors import TrainbookError
from trainbook.images.backbones import Preprocessing
from trainbook.images.decoding import UnreadableImage, decode, quiet_decoders, read_file
from trainbook.images.sources import IMAGES
from trainbook.images.store import DECODING_MARGIN
from trainbook.predicting.output import write_predictions
from trainbook.predicting.saved import load_classifier
from trainbook.predicting.source import existing_path
from trainbook.pretrained import load_image_processor
from trainbook.progress import Progress, say
from trainbook.readers.class_folders import files_under, printable
from trainbook.run_folder import RunFolder

# From an image to each class's probability.
Classify = Callable[[Image.Image], Mapping[str, float]]


def find_images(source: str) -> list[Path]:
    """In the order of their names, at any depth."""
    path = existing_path(source)
    if not (files := files_under(path, IMAGES)):
        raise TrainbookError(f"predict {source} has no images. Give an image, or a folder of them.")
    return files


def predict_images(
    run_dir: str | Path, source: str, classify: Classify | None = None, side: int = 224
) -> pd.DataFrame:
    """Each `image` with its `label` and `confidence`, or else its `problem`. Returns the first few.

    `classify` replaces the run's saved `transformers` model, and `side` is then the size of its input.
    """
    files, folder = find_images(source), RunFolder(run_dir)
    if classify is None:
        classify, side = _saved_classifier(folder)
    quiet_decoders()

    def labelled() -> Iterator[list[Any]]:
        progress, unreadable = Progress("predicting image", len(files), keep=False), 0
        for done, path in enumerate(files, start=1):
            try:
                chances = classify(decode(read_file(path), math.ceil(side * DECODING_MARGIN)))
                label = max(chances, key=chances.__getitem__)
                yield [printable(str(path)), label, round(chances[label], 4), ""]
            except UnreadableImage as error:
                unreadable += 1
                yield [printable(str(path)), "", None, error.reason]
            progress.update(done)
        if unreadable:
            say(f"Images that cannot be read, and have a problem and no label: {unreadable:,}.")

    return write_predictions(folder.path, ["image", "label", "confidence", "problem"], labelled())


def _saved_classifier(folder: RunFolder) -> tuple[Classify, int]:
    model = load_classifier(AutoModelForImageClassification, folder.path)
    preprocessing = Preprocessing(load_image_processor(str(folder.model)))
    names: Any = model.config.id2label

    @torch.no_grad()
    def classify(image: Image.Image) -> dict[str, float]:
        pixels = preprocessing.to_pixels(image)[None].to(model.device)
        chances = model(pixel_values=preprocessing.normalize(pixels)).logits[0].softmax(0).tolist()
        return {names[index]: chance for index, chance in enumerate(chances)}

    return classify, max(preprocessing.to_pixels(Image.new("RGB", (64, 64))).shape[1:])

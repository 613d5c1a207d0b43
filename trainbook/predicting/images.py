"""A saved classifier of images in use."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from transformers import AutoImageProcessor

from trainbook.errors import TrainbookError
from trainbook.images.backbones import Preprocessing
from trainbook.images.decoding import UnreadableImage, decode, quiet_decoders, read_file
from trainbook.images.files import IMAGES
from trainbook.images.label_tables import Columns
from trainbook.images.labelled import hashes_of, image_history
from trainbook.images.sources import open_source
from trainbook.images.store import DECODING_MARGIN, digest_of
from trainbook.labels import class_finder
from trainbook.metrics import ClassificationMetrics
from trainbook.predicting import Evaluation, Predictions, Task, commands
from trainbook.predicting.output import write_predictions
from trainbook.predicting.tables import existing_path
from trainbook.progress import Progress, say
from trainbook.readers.class_folders import files_under, printable
from trainbook.readers.columns import given_names
from trainbook.readers.rows import nothing_to_score
from trainbook.storage.files import read_json
from trainbook.storage.run_folder import RunFolder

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
    """Write each `image` with its `label` and `confidence`, or else its `problem`. Returns the first few.

    `classify` replaces the run's saved model, and `side` is then the size of its input.
    """
    if classify is None:
        return commands.predict(run_dir, source)
    return write_predictions(RunFolder(run_dir), _label_files(find_images(source), classify, side))


class ImageClassifier(Task):
    """The model has a `classify` method, or else takes the `pixel_values` that its saved processor makes."""

    def evaluate(self, data: str) -> Evaluation:
        history = image_history(str(self.folder.path))
        given = self.parameters_for(data)
        columns = Columns(given.get("image_column"), given.get("label_column"), self.settings.get("label_column"))
        source = open_source(data, columns, self.options_for(data))
        classify, side = self.classifier
        names, listed = sorted(classify(Image.new("RGB", (side, side)))), source.catalogue
        classes = list(_classes_of(listed, names, given_names(self.settings.get("missing_labels"))))
        truth, predicted, left_out = [], [], dict.fromkeys(["trained_on", "without_label", "unreadable"], 0)
        trained, progress = set(history.earlier.tolist()), Progress("scoring image", len(listed), keep=False)
        wanted = set(history.test.tolist() if self.only_test_rows else [])
        quiet_decoders()
        for row, label in enumerate(classes):
            try:
                if label is None:
                    left_out["without_label"] += 1
                elif (own := hashes_of([digest_of(content := source.read(row))]).item()) in trained:
                    left_out["trained_on"] += 1
                elif not wanted or own in wanted:
                    predicted.append(names.index(_likeliest(content, classify, side)[0]))
                    truth.append(label)
            except UnreadableImage:
                left_out["unreadable"] += 1
            progress.update(row + 1)
        if not truth:
            raise nothing_to_score(data, left_out)
        metrics = ClassificationMetrics(names, is_scale=False)(predicted, truth)
        return Evaluation(metrics, len(truth), left_out, history)

    def predict(self, data: str) -> Predictions:
        return _label_files(find_images(data), *self.classifier)

    @cached_property
    def classifier(self) -> tuple[Classify, int]:
        """With the side of the model's input."""
        if hasattr(self.model, "classify"):
            return self.model.classify, self.settings.get("image_size", 224)
        processor = AutoImageProcessor.from_pretrained(self.folder.model, backend="pil", trust_remote_code=False)
        preprocessing, names = Preprocessing(processor), read_json(self.folder.model / "config.json")["id2label"]

        @torch.no_grad()
        def classify(image: Image.Image) -> dict[str, float]:
            pixels = preprocessing.to_pixels(image)[None].to(self.device)
            output = self.model(pixel_values=preprocessing.normalize(pixels))
            probabilities = getattr(output, "logits", output)[0].softmax(0).tolist()
            return {names[str(index)]: probability for index, probability in enumerate(probabilities)}

        return classify, max(preprocessing.to_pixels(Image.new("RGB", (64, 64))).shape[1:])


def _classes_of(catalogue: pd.DataFrame, names: list[str], missing: list[str]) -> Iterator[int | None]:
    find_class = class_finder(names, missing)
    for name, label in zip(catalogue["name"], catalogue["label"].fillna(""), strict=True):
        try:
            yield find_class(label)
        except ValueError as error:
            raise TrainbookError(f"{name}: {error}") from None


def _likeliest(content: bytes, classify: Classify, side: int) -> tuple[str, float]:
    probabilities = classify(decode(content, math.ceil(side * DECODING_MARGIN)))
    return max(probabilities.items(), key=lambda pair: pair[1])


def _label_files(files: list[Path], classify: Classify, side: int) -> Predictions:
    def labelled() -> Iterator[list[Any]]:
        progress, unreadable = Progress("predicting image", len(files), keep=False), 0
        for done, path in enumerate(files, start=1):
            try:
                label, confidence = _likeliest(read_file(path), classify, side)
                yield [printable(str(path)), label, round(confidence, 4), ""]
            except UnreadableImage as error:
                unreadable += 1
                yield [printable(str(path)), "", None, error.reason]
            progress.update(done)
        if unreadable:
            say(f"Images that cannot be read, and have a problem and no label: {unreadable:,}.")

    quiet_decoders()
    return Predictions(["image"], ["label", "confidence", "problem"], labelled())

"""Images with one class each: decode them, name the classes, split, and account for every file."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd
import torch
import xxhash
from numpy.typing import ArrayLike
from PIL import Image

from trainbook.errors import TrainbookError
from trainbook.history import Hashes, History, as_hashes, history_of, reading_again
from trainbook.images.decoding import decode
from trainbook.images.label_tables import Columns
from trainbook.images.sources import LAYOUTS, Source, open_source
from trainbook.images.store import PixelStore, ToPixels, store_pixels
from trainbook.images.table_source import TableSource
from trainbook.progress import say
from trainbook.readers.columns import given_names
from trainbook.readers.splits import SPLITS, Splitting
from trainbook.settings.reading import FileOptions
from trainbook.storage.limits import MOST_CLASSES

# More than for texts, since a few hundred photos is a usual size.
HELD_OUT_SHARE = 0.15
MOST_LISTED = 20


class ImageSplit:
    """`labels`, `names` and `digests` have an entry for each image. A name is a path, or a Hub set's row.

    To `Batches` and `predict_logits` its rows are their own numbers, and `collate` fetches them.
    """

    def __init__(self, table: pd.DataFrame, label_names: list[str], store: PixelStore, source: Source) -> None:
        self.labels = pd.Index(label_names).get_indexer(table["label"]).astype(np.int64)
        self.names, self.digests = table["name"].to_numpy(object), table["image"].to_numpy(object)
        self._store, self._places = store, table["place"].to_numpy()
        self._source, self._source_rows = source, table.index.to_numpy()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> int:
        return index

    def pixels(self, indices: ArrayLike) -> torch.Tensor:
        """(images, channels, height, width), from 0 to 255."""
        return self._store.read(self._places[np.asarray(indices, dtype=int)].tolist())

    def collate(self, indices: list[int]) -> dict[str, torch.Tensor]:
        return {"pixels": self.pixels(indices), "labels": torch.from_numpy(self.labels[indices])}

    def original(self, index: int) -> Image.Image:
        return decode(self._source.read(int(self._source_rows[index])))


@dataclass(frozen=True)
class LabelledImages:
    """`rows` counts each split, the `unused` images past a limit, the `unlabelled` ones and the `skipped` ones.

    `skipped` has the reason for each of those, by name. Any `overlap` is held-out images that the model trains on
    too, which are in no split. Those of the data's own test split are `test_copies`.
    """

    train: ImageSplit
    validation: ImageSplit
    test: ImageSplit
    label_names: list[str]
    rows: dict[str, int]
    skipped: dict[str, str]
    fingerprint: str
    test_copies: ImageSplit
    history: History


def read_labelled_images(
    data: str,
    to_pixels: ToPixels,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    label_column: str | None = None,
    max_eval_examples: int | str = "all",
    max_unreadable_share: float = 0.05,
    image_column: str | None = None,
    missing_labels: str | Sequence[str] | None = None,
    labels_are_classes: bool = False,
    **options: Unpack[FileOptions],
) -> LabelledImages:
    """Read a Hub id, class folders, or images with a table of labels. Splits that it lacks are cut from `train`.

    `to_pixels` brings an RGB image to the model's size. A large one reaches it already reduced.
    If `model` comes from a run, no image that it has trained on is held out.
    """
    source = open_source(data, Columns(image_column, label_column), {**options, "config": config})
    faults = {}
    if isinstance(source, TableSource):
        faults = source.name_classes(given_names(missing_labels), labels_are_classes)
    skipped = {source.catalogue["name"][row]: reason for row, reason in faults.items()}
    sound = source.catalogue.drop(list(faults))
    listed = sound.dropna(subset="label")
    total = len(listed) + len(faults)
    # These two come first, since decoding may take minutes.
    _refuse_many_skipped(data, skipped, total, max_unreadable_share)
    _check_classes(data, listed)
    if unlabelled := sound["name"].drop(listed.index).tolist():
        say(f"Leaving out images that have no class: {len(unlabelled):,}, such as {unlabelled[0]}.")
    store = store_pixels(source, listed.index.tolist(), to_pixels)
    skipped |= {listed["name"].iloc[place]: reason for place, reason in sorted(store.problems.items())}
    _refuse_many_skipped(data, skipped, total, max_unreadable_share)
    if skipped:
        say(_listing(data, skipped, total, "and are skipped. results.json will list them all."))
    table = listed.assign(image=store.digests, place=range(len(listed))).drop(listed.index[list(store.problems)])
    trained = set(table["label"][table["split"] == "train"])
    if lost := sorted(set(listed["label"]) - trained):
        raise TrainbookError(
            f"The class {lost[0]!r} of {data} has no readable training image. Replace its files, or remove it."
        )
    splitting = Splitting(data, seed, "all", max_eval_examples, "image", HELD_OUT_SHARE)
    splits = splitting.split(table.assign(hash=hashes_of(table["image"])), image_history(model))
    label_names = [name for name in source.classes if name in trained]
    counts = splits.counts | {"unlabelled": len(unlabelled), "skipped": len(faults) + len(store.problems)}
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    say(f"Read {len(source.catalogue):,} images in {len(label_names)} classes: {parts}.")
    if counts["unused"]:
        say("To score the unused images, set max_eval_examples to all.")
    if untested := sorted(set(label_names) - set(splits.kept["test"]["label"])):
        say(f"Classes with no test image, and so with no score: {len(untested):,}, such as {untested[0]!r}.")
    copies = splits.drawn["test"][splits.is_copy["test"]]
    train, validation, test, copied = (
        ImageSplit(each, label_names, store, source) for each in (*splits.kept.values(), copies)
    )
    content = [label_names, *(splits.drawn[name][["label", "image"]].to_numpy().tolist() for name in SPLITS)]
    fingerprint = xxhash.xxh3_128_hexdigest(json.dumps(content).encode())
    return LabelledImages(
        train, validation, test, label_names, counts, skipped, fingerprint, copied, splits.history
    )


def hashes_of(digests: Iterable[str]) -> Hashes:
    return as_hashes(int(digest[:16], 16) for digest in digests)


def image_history(model: str | None) -> History:
    def one_pixel(image: Image.Image) -> torch.Tensor:  # the splits depend on the files alone
        return torch.zeros(1, 1, 1, dtype=torch.uint8)

    return history_of(
        model, "images", reading_again(read_labelled_images, to_pixels=one_pixel, max_unreadable_share=1)
    )


def answer_table(images: ImageSplit, probabilities: ArrayLike, label_names: list[str]) -> pd.DataFrame:
    """A row for each image, with its name, its label, the likeliest class and that class's probability."""
    chances = np.asarray(probabilities, dtype=float)
    return pd.DataFrame(
        {
            "image": images.names,
            "label": np.take(label_names, images.labels),
            "predicted": np.take(label_names, chances.argmax(1)),
            "confidence": chances.max(1),
        }
    )


def _check_classes(data: str, table: pd.DataFrame) -> None:
    trained = table["label"][table["split"] == "train"].unique().tolist()
    if len(trained) < 2:
        found = f"one class, {trained[0]!r}," if trained else "no class"
        raise TrainbookError(f"data {data} has {found} to train on, and a classifier needs two or more. {LAYOUTS}")
    if len(trained) > MOST_CLASSES:
        raise TrainbookError(
            f"data {data} has {len(trained):,} classes, and the limit is {MOST_CLASSES:,}. {LAYOUTS}"
        )
    if len(unknown := table[~table["label"].isin(trained)]):
        split, label, name = unknown.iloc[0]
        raise TrainbookError(
            f"The {split} split of {data} has the class {label!r} ({name}), which no training image has. "
            "Spell it as in train, add training images for it, or remove it."
        )


def _refuse_many_skipped(data: str, skipped: dict[str, str], total: int, most: float) -> None:
    if len(skipped) > most * total:
        fix = "Correct them, convert them to JPEG or PNG, remove them, or raise max_unreadable_share."
        raise TrainbookError(_listing(data, skipped, total, f"which is over {most * 100:g}%. {fix}"))


def _listing(data: str, skipped: dict[str, str], total: int, outcome: str) -> str:
    lines = [f"  {name}: {reason}" for name, reason in list(skipped.items())[:MOST_LISTED]]
    lines += [f"  and {len(skipped) - MOST_LISTED:,} more"] * (len(skipped) > MOST_LISTED)
    return "\n".join([f"{len(skipped):,} of the {total:,} images in {data} cannot be used, {outcome}", *lines])

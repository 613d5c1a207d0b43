"""Where `data` points, as a list of image files with their splits and labels."""

from pathlib import Path
from typing import Protocol

import datasets
import pandas as pd

from trainbook.errors import TrainbookError, unknown_name
from trainbook.images.decoding import read_file
from trainbook.images.samples import SAMPLES
from trainbook.readers.class_folders import LAYOUT, ClassFolders, FileKind
from trainbook.readers.column_names import LABEL_NAMES
from trainbook.readers.hub import is_data_set, load_splits, refuse_config
from trainbook.readers.splits import SPLITS

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif"
# These count as images too, so that each is listed as unreadable and none goes missing unnoticed.
_UNSUPPORTED = ".heic .heif .jxl .jp2 .svg .psd .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .dcm .ppm .pgm"
IMAGES = FileKind("images", {"", *_READABLE.split(), *_UNSUPPORTED.split()})


class Source(Protocol):
    """`catalogue` has each file's `split`, `name` and `label`, which may be missing. `classes` is in order."""

    catalogue: pd.DataFrame
    classes: list[str]

    def read(self, row: int) -> bytes: ...


def open_source(data: str, label_column: str | None, config: str | None = None) -> Source:
    if is_data_set(data):
        return DatasetSource(data, load_splits(data, config), label_column)
    refuse_config(data, config)
    path = Path(data).expanduser()
    if data.startswith("sample:"):
        name = data.removeprefix("sample:")
        if name not in SAMPLES:
            raise unknown_name("sample of images", name, SAMPLES)
        return DatasetSource(data, SAMPLES[name](), label_column)
    if not path.is_dir():
        raise TrainbookError(f"data {data} is a file: if it is an archive, unpack it. {LAYOUT}")
    if label_column is not None:
        raise TrainbookError(f"label_column is for a Hub data set. In {data}, the folders' names are the labels.")
    return FolderSource(path, IMAGES)


class FolderSource(ClassFolders):
    def read(self, row: int) -> bytes:
        return read_file(self.files[row])


class DatasetSource:
    def __init__(self, data: str, splits: dict[str, datasets.Dataset], label_column: str | None) -> None:
        features = splits["train"].features
        self._image_column = _only(data, features, datasets.Image, "Give a data set with one column of images")
        if label_column is not None and label_column not in features:
            raise unknown_name("label_column", label_column, features)
        label_column = label_column or _only(data, features, datasets.ClassLabel, "Set label_column", LABEL_NAMES)
        names = getattr(features[label_column], "names", None)
        self._splits = {name: splits[name] for name in SPLITS if name in splits}
        self._places = [(name, index) for name, rows in self._splits.items() for index in range(len(rows))]
        values = [value for rows in self._splits.values() for value in rows.data[label_column].to_pylist()]
        if any(isinstance(value, list | dict) for value in values):
            raise TrainbookError(f"Column {label_column!r} of {data} is not one class an image. Set label_column.")
        known = dict(enumerate(names)) if names else {value: str(value) for value in sorted({*values} - {None})}
        self.classes = list(dict.fromkeys(known.values()))
        rows = [
            (split, known.get(value), f"{split} row {index}" if len(self._splits) > 1 else f"row {index}")
            for (split, index), value in zip(self._places, values, strict=True)
        ]
        self.catalogue = pd.DataFrame(rows, columns=["split", "label", "name"], dtype=object)

    def read(self, row: int) -> bytes:
        split, index = self._places[row]
        stored = self._splits[split].data[self._image_column][index].as_py() or {}
        return stored.get("bytes") or (read_file(Path(stored["path"])) if stored.get("path") else b"")


def _only(data: str, features: datasets.Features, kind: type, fix: str, usual: tuple[str, ...] = ()) -> str:
    found = [name for name, feature in features.items() if isinstance(feature, kind)]
    found = found or [name for name in features if name.lower() in usual]
    if len(found) != 1:
        raise TrainbookError(f"Cannot tell which column of {data} to use. It has: {', '.join(features)}. {fix}.")
    return found[0]

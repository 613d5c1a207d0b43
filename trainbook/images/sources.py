"""Where `data` points, as a list of image files with their splits and labels."""

from pathlib import Path
from typing import Protocol

import datasets
import pandas as pd

from trainbook.errors import TrainbookError, unknown_name
from trainbook.images.decoding import read_file
from trainbook.images.files import ENDINGS, IMAGES
from trainbook.images.label_tables import Columns, LabelTable, find_tables
from trainbook.images.samples import SAMPLES
from trainbook.images.table_source import TableSource
from trainbook.readers.class_folders import FOLDER_NAME, LAYOUT, ClassFolders, entries
from trainbook.readers.column_names import LABEL_NAMES
from trainbook.readers.hub import is_data_set, load_splits, refuse_config
from trainbook.readers.listed_files import ListedFiles
from trainbook.readers.splits import SPLITS
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import ending

LAYOUTS = (
    f"{LAYOUT} Or put a table such as labels.csv beside the images, with a column of files and one of labels."
)
_NO_TABLES = (*ENDINGS, ".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar")


class Source(Protocol):
    """`catalogue` has each file's `split`, `name` and `label`, which may be missing. `classes` is in order."""

    catalogue: pd.DataFrame
    classes: list[str]

    def read(self, row: int) -> bytes: ...


def open_source(data: str, columns: Columns, options: TableOptions) -> Source:
    if is_data_set(data):
        return DatasetSource(data, load_splits(data, options.get("config")), columns)
    path = Path(data).expanduser()
    if data.startswith("sample:"):
        refuse_config(data, options.get("config"))
        name = data.removeprefix("sample:")
        if name not in SAMPLES:
            raise unknown_name("sample of images", name, SAMPLES)
        return DatasetSource(data, SAMPLES[name](), columns)
    if not path.is_dir():
        if ending(path) in _NO_TABLES:
            raise TrainbookError(f"data {data} is no table: if it is an archive, unpack it. {LAYOUTS}")
        return TableSource([LabelTable(path, ListedFiles(path.parent, IMAGES), columns, options)], alone=True)
    if tables := find_tables(path, columns, options):
        return TableSource(tables)
    refuse_config(data, options.get("config"))
    if columns.image or columns.label not in (None, FOLDER_NAME):
        raise TrainbookError(
            f"{data} has no table, so the folders' names are the labels. Remove label_column and image_column."
        )
    if not any(map(Path.is_dir, entries(path))):
        raise TrainbookError(f"data {path} has no folders and no table. {LAYOUTS}")
    return FolderSource(path, IMAGES, are_classes=columns.label == FOLDER_NAME)


class FolderSource(ClassFolders):
    def read(self, row: int) -> bytes:
        return read_file(self.files[row])


class DatasetSource:
    def __init__(self, data: str, splits: dict[str, datasets.Dataset], columns: Columns) -> None:
        features = splits["train"].features
        pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
        if columns.image is not None and columns.image not in pictures:
            raise unknown_name("image_column", columns.image, pictures)
        fix = "Set image_column" if pictures else "Give a data set with a column of images"
        self._image_column = columns.image or _only(data, features, datasets.Image, fix)
        if columns.label is not None and columns.label not in features:
            raise unknown_name("label_column", columns.label, features)
        label_column = columns.label or _only(data, features, datasets.ClassLabel, "Set label_column", LABEL_NAMES)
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

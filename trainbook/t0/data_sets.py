"""The rows of one data set of a mixture, with their values as templates expect them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import xxhash

from trainbook.batches import Row
from trainbook.errors import TrainbookError
from trainbook.history import Hashes, as_hashes
from trainbook.progress import say
from trainbook.readers.column_names import plain_name
from trainbook.readers.hub import is_data_set, load_splits, version_of
from trainbook.readers.sources import checksum_of
from trainbook.readers.splits import split_name
from trainbook.readers.tables import open_table
from trainbook.storage.cache import cached_folder
from trainbook.t0.cells import meanings
from trainbook.t0.mixture_files import Entry
from trainbook.t0.templates import is_named

_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class DataSet:
    """`version` changes whenever the rows do. `places` has where each row is in a file, such as "line 3"."""

    name: str
    rows: datasets.Dataset | list[Row]
    version: Any
    places: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        if isinstance(self.rows, list):
            yield from self.rows
        else:
            for batch in self.rows.with_format("arrow").iter(1000):
                yield from batch.to_pylist()

    @cached_property
    def columns(self) -> list[str]:
        if isinstance(self.rows, list):
            return list(dict.fromkeys(name for row in self.rows for name in row))
        return list(self.rows.column_names)

    @cached_property
    def class_columns(self) -> list[str]:
        """Those of a Hub set in which -1 stands for no label."""
        features = {} if isinstance(self.rows, list) else self.rows.features
        return [name for name, feature in features.items() if isinstance(feature, datasets.ClassLabel)]

    def values_of(self, column: str) -> list[Any]:
        """Of a Hub set, only a sample from throughout."""
        if isinstance(self.rows, list):
            return [row.get(column) for row in self.rows]
        return list(self.rows[:: len(self) // _SAMPLED_ROWS + 1][column])

    def where(self, place: int) -> str:
        return self.places[place] if self.places else f"row {place + 1:,}"

    def hashes(self) -> Hashes:
        """Of each row's values, whatever its columns are called and whichever templates word it."""

        def store(folder: Path) -> None:
            texts = (json.dumps(sorted(str(value).strip().lower() for value in row.values())) for row in self)
            np.save(folder / "hashes.npy", as_hashes(xxhash.xxh3_64_intdigest(text.encode()) for text in texts))

        return np.load(cached_folder("row-hashes-2", self.version, store) / "hashes.npy")


def load_data_set(entry: Entry, default_split: str) -> DataSet:
    try:
        if isinstance(entry.data, Path) and not (entry.data.is_dir() and is_data_set(str(entry.data))):
            return _read_file(entry.data, entry)
        split = split_name(entry.split or default_split)
        rows = load_splits(str(entry.data), entry.config, needs=split)[split]
    except TrainbookError as error:
        raise TrainbookError(f"Data set {entry.name}: {error}".replace("data_config", "config")) from error
    return DataSet(entry.name, rows, [str(entry.data), entry.config, split, version_of(rows)])


def _read_file(path: Path, entry: Entry) -> DataSet:
    """A column answers to the name that the templates use for it, whatever its case and spacing."""
    version = [checksum_of(path), entry.options]
    code = " ".join(template.code for template in entry.templates.values())
    used = {plain_name(name): name for name in re.findall(r"\w+", code)}
    table = open_table(path, used.values(), **entry.options)
    for note in table.notes:
        say(note)
    renamed = {
        column: name
        for column in table.columns
        if (name := used.get(plain_name(column))) and name not in table.columns and not is_named(column, code)
    }
    rows, places = [], []
    for place, row in table.rows():
        rows.append({renamed.get(name, name): value for name, value in row.items()})
        places.append(f"{table.unit} {place}")
    data_set = DataSet(entry.name, rows, version, places)
    for name in data_set.columns:
        if meant := meanings(data_set.values_of(name), table.is_untyped):
            for row in rows:
                if type(cell := row.get(name)) is str:
                    row[name] = meant.get(cell, cell)
    return data_set

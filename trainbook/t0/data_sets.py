"""The rows of one data set of a mixture, with their values as templates expect them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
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
from trainbook.t0.mixture_files import Entry

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_JINJA_CODE = re.compile(r"\{[{%](.*?)[}%]\}", re.DOTALL)


@dataclass(frozen=True)
class DataSet:
    """`version` changes whenever the rows do."""

    name: str
    rows: datasets.Dataset | list[Row]
    version: Any

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        if isinstance(self.rows, list):
            yield from self.rows
        else:
            for batch in self.rows.with_format("arrow").iter(1000):
                yield from batch.to_pylist()

    def hashes(self) -> Hashes:
        """Of each row's values, whatever its columns are called and whichever templates word it."""

        def store(folder: Path) -> None:
            texts = (json.dumps(sorted(str(value).strip().lower() for value in row.values())) for row in self)
            np.save(folder / "hashes.npy", as_hashes(xxhash.xxh3_64_intdigest(text.encode()) for text in texts))

        return np.load(cached_folder("row-hashes-1", self.version, store) / "hashes.npy")


def load_data_set(entry: Entry, default_split: str) -> DataSet:
    try:
        if isinstance(entry.data, Path) and not (entry.data.is_dir() and is_data_set(str(entry.data))):
            version = checksum_of(entry.data)
            return DataSet(entry.name, _read_file(entry.data, entry), version + (entry.config or ""))
        split = split_name(entry.split or default_split)
        rows = load_splits(str(entry.data), entry.config, needs=split)[split]
    except TrainbookError as error:
        raise TrainbookError(f"Data set {entry.name}: {error}".replace("data_config", "config")) from error
    return DataSet(entry.name, rows, [str(entry.data), entry.config, split, version_of(rows)])


def _read_file(path: Path, entry: Entry) -> list[Row]:
    """A column answers to the name that the templates use for it, whatever its case and spacing."""
    sources = " ".join(f"{each.jinja} {each.answer_choices or ''}" for each in entry.templates.values())
    code = " ".join(_JINJA_CODE.findall(sources))
    used = {plain_name(name): name for name in re.findall(r"\w+", code)}
    table = open_table(path, used.values(), config=entry.config)
    for note in table.notes:
        say(note)
    renamed = {
        column: name
        for column in table.columns
        if (name := used.get(plain_name(column))) and name not in table.columns and not _is_named(column, code)
    }
    rows = [{renamed.get(name, name): value for name, value in row.items()} for _, row in table.rows()]
    for name in rows[0] if table.is_untyped else []:
        if all(_WHOLE_NUMBER.fullmatch(row[name].strip()) for row in rows):
            for row in rows:
                row[name] = int(row[name])
    return rows


def _is_named(column: str, code: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", code))

"""The rows of one data set of a mixture, with their values as templates expect them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet as pq

from trainbook.batches import Row
from trainbook.errors import TrainbookError
from trainbook.files import checksum
from trainbook.readers.sources import load_from_hub, split_name
from trainbook.readers.tables import read_table
from trainbook.t0.mixture_files import Entry

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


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


def load_data_set(entry: Entry, default_split: str) -> DataSet:
    try:
        if isinstance(entry.data, Path):
            return DataSet(entry.name, _read_file(entry.data), checksum(entry.data))
        split = split_name(entry.split or default_split)
        rows = load_from_hub(entry.data, entry.config, needs=split)[split]
    except TrainbookError as error:
        raise TrainbookError(f"Data set {entry.name}: {error}") from error
    files = [Path(file["filename"]) for file in rows.cache_files]
    version = [(str(file), file.stat().st_mtime_ns) for file in files]
    return DataSet(entry.name, rows, [entry.data, entry.config, split, len(rows), version])


def _read_file(path: Path) -> list[Row]:
    table = read_table(path)
    if path.suffix.lower() == ".parquet":  # with its classes as numbers, as on the Hub
        return pq.read_table(path).to_pylist()
    if path.suffix.lower() == ".csv":
        if table.columns.has_duplicates:
            raise TrainbookError(f"{path} has two columns of one name. Rename one of them.")
        for name in table:
            if all(map(_WHOLE_NUMBER.fullmatch, table[name])):
                table[name] = table[name].map(int).astype(object)
    # A field that a line of JSON lacks is NaN here, the one value that differs from itself.
    return [{name: value for name, value in row.items() if value == value} for row in table.to_dict("records")]

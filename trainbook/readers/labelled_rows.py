"""One pass over the tables: the texts go to a file, and only a few numbers for each row stay in memory."""

import unicodedata
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from trainbook.errors import TrainbookError
from trainbook.readers.column_names import find_column
from trainbook.readers.labels import class_of, spelling_of
from trainbook.readers.split_names import SPLITS
from trainbook.readers.tables import Table
from trainbook.storage.limits import MOST_CLASSES

TEXT_FIELDS = ("text", "text_pair")
_BATCH_ROWS, _BATCH_CHARACTERS = 1000, 10_000_000


class LabelledRows:
    """The rows that have their text, numbered in the order in which they were read."""

    def __init__(self, file: Path, text_columns: list[str], label_column: str) -> None:
        self.text_columns, self.label_column = text_columns, label_column
        self.schema = pa.schema([(name, pa.string()) for name in TEXT_FIELDS[: len(text_columns)]])
        self.notes: list[str] = []
        self.without_text = 0
        self.first_without_text = ""
        self._file = file
        self._spellings: dict[str, int] = {}
        self._classes: set[str] = set()
        self._codes, self._keys = array("i"), array("Q")
        self._places: list[int | str] = []
        self._spans: list[tuple[int, str, Table]] = []  # where each table's rows end

    def read(self, tables: dict[str, list[Table]]) -> None:
        with pa.OSFile(str(self._file), "wb") as file, pa.ipc.new_stream(file, self.schema) as writer:
            for split in SPLITS:
                for table in tables.get(split, []):
                    for batch in in_batches(self._texts(split, table)):
                        writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=self.schema))
                    self._spans.append((len(self._codes), split, table))

    def index(self) -> pd.DataFrame:
        """Each row's `split`, its label's `spelling`, and as `text` a number that is equal for copies."""
        sizes = np.diff([0, *(end for end, _, _ in self._spans)])
        return pd.DataFrame(
            {
                "split": np.repeat(np.array([split for _, split, _ in self._spans], object), sizes),
                "spelling": np.array(list(self._spellings), object)[np.array(self._codes, int)],
                "text": np.array(self._keys, np.uint64),
            }
        )

    def where(self, row: int) -> str:
        return next(table for end, _, table in self._spans if row < end).where(self._places[row])

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._file)) as file:
            yield from pa.ipc.open_stream(file)

    def _texts(self, split: str, table: Table) -> Iterator[list[str]]:
        if not table.opening:
            return
        texts = [_column_like(name, table) for name in self.text_columns]
        label = find_column(self.label_column, table.columns)
        if label is None and split == "train":
            label = _column_like(self.label_column, table)
        elif label is None:
            self.notes.append(f"{table.source} has no column {self.label_column!r}, so its rows have no label.")
        names = table.class_names.get(label or "")
        for place, row in table.rows(f"reading {split}"):
            values = [row.get(column) for column in texts]
            value = row.get(label) if label else None
            for column, each in zip([*texts, label], [*values, value], strict=True):
                if isinstance(each, list | dict | bytes):
                    raise TrainbookError(
                        f"{table.where(place)}: {column!r} holds a list or an object. "
                        "Each row needs one text and one label."
                    )
            cleaned = list(map(clean_text, values))
            if not all(cleaned):
                self.without_text += 1
                self.first_without_text = self.first_without_text or table.where(place)
                continue
            if names is not None:
                value = names[value] if value is not None and 0 <= value < len(names) else None
            self._codes.append(self._code_of(spelling_of(value), table, place))
            self._keys.append(xxhash.xxh3_64_intdigest("\0".join(cleaned).lower().encode()))
            self._places.append(place)
            yield cleaned

    def _code_of(self, spelling: str, table: Table, place: int | str) -> int:
        if spelling not in self._spellings:
            self._spellings[spelling] = len(self._spellings)
            self._classes.update(filter(None, [class_of(spelling)]))
            if len(self._classes) > MOST_CLASSES:
                raise TrainbookError(
                    f"{table.where(place)}: column {self.label_column!r} has over {MOST_CLASSES:,} different "
                    "values, so it is an id or a text and not a class. Set label_column to the column that is."
                )
        return self._spellings[spelling]


def clean_text(value: Any) -> str:
    """Composed accents, one kind of line end, and no half of an emoji, which cannot be tokenized."""
    text = "" if value is None or value != value else str(value).strip().replace("\r\n", "\n")
    return text if text.isascii() else unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def _column_like(name: str, table: Table) -> str:
    if (column := find_column(name, table.columns)) is None:
        raise TrainbookError(f"{table.source} has no column {name!r}. Name its columns as train does.")
    return column


def in_batches(rows: Iterator[list[str]]) -> Iterator[list[list[str]]]:
    batch, characters = [], 0
    for row in rows:
        batch.append(row)
        characters += sum(map(len, row))
        if len(batch) >= _BATCH_ROWS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch

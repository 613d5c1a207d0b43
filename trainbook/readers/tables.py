"""One file as a table. Values stay as they were written: the text "NA" is not a missing value."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trainbook.errors import TrainbookError, first_line

SUFFIXES = (".csv", ".jsonl", ".parquet")
_LONGEST_FIELD = 2**27


def read_table(path: Path) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise TrainbookError(f"Cannot read {path}. Save it as one of: {', '.join(SUFFIXES)}.")
    try:
        if suffix == ".parquet":
            table = from_arrow(pq.read_table(path))
        else:
            table = _read_csv(path) if suffix == ".csv" else pd.DataFrame(_json_lines(path), dtype=object)
    except UnicodeDecodeError:
        raise TrainbookError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except (OSError, pa.ArrowException) as error:
        raise TrainbookError(f"Cannot read {path}: {first_line(error)}. Check it, or export it again.") from error
    if table.empty:
        raise TrainbookError(f"{path} has no rows. It needs named columns, and a row for each example.")
    return table


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """A Hugging Face `ClassLabel` column becomes a categorical of its names, with -1 as missing."""
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    for column, feature in datasets.Features.from_arrow_schema(table.schema).items():
        if isinstance(feature, datasets.ClassLabel):
            frame[column] = pd.Categorical.from_codes(table[column].fill_null(-1).to_numpy(), feature.names)
    return frame


def _read_csv(path: Path) -> pd.DataFrame:
    csv.field_size_limit(_LONGEST_FIELD)
    fix = "Put text that has commas, quotes or line breaks in double quotes, and double its own quotes."
    rows: list[list[str]] = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader, line = csv.reader(file, strict=True), 1
        try:
            for row in reader:
                if row and rows and len(row) != len(rows[0]):
                    raise TrainbookError(
                        f"{path}, line {line}: {len(row)} fields, where the header has {len(rows[0])}. {fix}"
                    )
                if row:
                    rows.append(row)
                line = reader.line_num + 1
        except csv.Error as error:
            raise TrainbookError(f"{path}, line {line}: {error}. {fix}") from None
    return pd.DataFrame(rows[1:], columns=rows[0] if rows else [], dtype=object)


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except json.JSONDecodeError:
                row = None
            if not isinstance(row, dict):
                raise TrainbookError(f"{path}, line {number}: not a JSON object. Write one whole object a line.")
            yield row

"""Parquet stores a repeated value once, so a small file may unpack to gigabytes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table

pytestmark = pytest.mark.offline
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def repeated(count, length):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["x" * length])


def in_one_list(values):
    return pa.ListArray.from_arrays([0, 0, len(values)], values)


def in_objects(values):
    return pa.StructArray.from_arrays([values], ["inner"])


VAST = {
    "texts": lambda: (repeated(900, 5_000_000), {}),
    "row groups": lambda: (repeated(3000, 500_000), {"row_group_size": 100}),
    "objects": lambda: (in_objects(repeated(900, 5_000_000)), {}),
    "one list": lambda: (in_one_list(in_objects(repeated(900, 5_000_000))), {}),
    "many rows": lambda: (repeated(3_000_000, 1), {}),
    "many objects": lambda: (in_one_list(in_objects(pa.array(np.zeros(3_000_000, np.int8)))), {}),
    "shared prefixes": lambda: (pa.chunked_array([["x" * 50_000] * 100] * 60), DELTA),
    "json": lambda: (pa.chunked_array([pa.array(["1" * 500_000], pa.json_())] * 600), {}),
    "fixed width": lambda: (pa.chunked_array([pa.array([b"x" * 500_000], pa.binary(500_000))] * 600), {}),
}


@pytest.mark.parametrize("kind", VAST)
def test_a_small_file_that_unpacks_too_far_is_refused_before_a_row_is_read(kind, monkeypatch):
    column, options = VAST[kind]()
    pq.write_table(pa.table({"text": column}), "a.parquet", compression="zstd", store_schema=False, **options)
    assert Path("a.parquet").stat().st_size < 50_000
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(TrainbookError, match=r"a\.parquet unpacks to over 2\d\d MB"):
        open_table(Path("a.parquet"))


def test_a_vast_value_is_refused_from_the_footer():
    pq.write_table(pa.table({"text": ["x" * 41_000_000]}), "a.parquet")
    with pytest.raises(TrainbookError, match="column 'text': the row has over"):
        open_table(Path("a.parquet"))


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"row_group_size": 70}, DELTA])
def test_ordinary_repeats_are_read_at_any_depth(options):
    rows = [
        {
            "passage": f"Passage {number // 50}. " * 400,
            "answers": {"text": [f"answer {number}", None] * (number % 3)},
            "turns": [{"role": "user", "said": b"\xff"}] if number % 2 else None,
            "notes": [("by", "a model")],
            "empty": None,
        }
        for number in range(300)
    ]
    inferred = pa.Table.from_pylist([row | {"notes": None} for row in rows]).schema
    kinds = dict(zip(inferred.names, inferred.types, strict=True))
    kinds |= {"passage": pa.large_string(), "notes": pa.map_(pa.string(), pa.string()), "empty": pa.string()}
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(kinds)), "a.parquet", **options)
    assert [row for _, row in open_table(Path("a.parquet")).rows()] == rows

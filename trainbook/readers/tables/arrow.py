"""Tables that carry their own types: Parquet files and Hugging Face data sets."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, product
from pathlib import Path

import datasets
import pyarrow as pa
from pyarrow import compute, parquet

from trainbook.errors import TrainbookError, first_line
from trainbook.readers.tables.table import Rows, Table
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, too_long

_BATCH_ROWS = 256
_ALWAYS_ALLOWED, _MOST_GROWTH = 200_000_000, 500  # unpacked, in bytes and in times the file's size


def dataset_table(source: str, rows: datasets.Dataset) -> Table:
    arrow, names = rows.with_format("arrow"), _class_names(rows.features)
    return Table(source, lambda watch: _numbered(arrow.iter(_BATCH_ROWS), len(rows), watch), class_names=names)


def parquet_table(path: Path) -> Table:
    def stream(watch: Watch) -> Rows:
        with _opened(path) as file:
            yield from _numbered(file.iter_batches(_BATCH_ROWS), file.metadata.num_rows, watch)

    with _opened(path) as file, _opened(path, read_dictionary=range(len(file.schema))) as coded:
        most = _ALWAYS_ALLOWED + _MOST_GROWTH * (size := path.stat().st_size)
        if any(total > most for total in accumulate(_sizes(path, file, coded, size < 20_000_000))):
            raise TrainbookError(f"{path} unpacks to over {most // 10**6:,} MB. Drop its repeats, or use CSV.")
        has_features = b"huggingface" in (file.schema_arrow.metadata or {})
        features = datasets.Features.from_arrow_schema(file.schema_arrow) if has_features else datasets.Features()
    return Table(str(path), stream, class_names=_class_names(features))


def _sizes(path: Path, file: parquet.ParquetFile, coded: parquet.ParquetFile, is_small: bool) -> Iterator[int]:
    """In Python, where a text or a list's object costs most. Repeats are stored once, so texts are measured."""
    for group, (place, column) in product(range(file.num_row_groups), enumerate(file.schema)):
        chunk, is_text = file.metadata.row_group(group).column(place), column.physical_type == "BYTE_ARRAY"
        if (stored := chunk.total_uncompressed_size) > 4 * LONGEST_ROW * max(chunk.num_values, 1):  # as UTF-8
            raise too_long(f"{path}, column {column.path!r}")
        yield stored + chunk.num_values * max(column.length, 160 if is_text or column.path.count(".") > 2 else 30)
        if is_small and ("DELTA_BYTE_ARRAY" in chunk.encodings or column.logical_type.type == "JSON"):
            yield from (rows.nbytes for rows in file.reader.iter_batches(8, [group], [place]))
        elif is_small and is_text and chunk.has_dictionary_page and stored < 2 * _ALWAYS_ALLOWED:
            for texts in coded.reader.read_row_group(group, [place])[0].chunks:
                while not pa.types.is_dictionary(texts.type):
                    texts = texts.field(0) if pa.types.is_struct(texts.type) else texts.values
                yield compute.sum(compute.binary_length(texts.dictionary).take(texts.indices)).as_py() or 0


@contextmanager
def _opened(path: Path, **options: range) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, **options) as file:
            yield file
    except (OSError, ValueError, pa.ArrowException) as error:
        raise TrainbookError(f"Cannot read {path}: {first_line(error)}. Check it, or export it again.") from error


def _numbered(batches: Iterable[pa.Table | pa.RecordBatch], total: int, watch: Watch) -> Rows:
    done = 0
    for batch in batches:
        yield from enumerate(batch.to_pylist(), start=done + 1)
        done += len(batch)
        watch(done / max(total, 1))


def _class_names(features: datasets.Features) -> dict[str, list[str]]:
    kinds = {name: getattr(kind, "feature", kind) for name, kind in features.items()}  # of a list, its items'
    return {name: kind.names for name, kind in kinds.items() if isinstance(kind, datasets.ClassLabel)}

"""Tables that carry their own types: Parquet files and Hugging Face data sets."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from trainbook.errors import TrainbookError, first_line
from trainbook.readers.tables.table import Rows, Table
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, too_long

_BATCH_ROWS = 256
_MOST_BYTES_A_CHARACTER = 4


def dataset_table(source: str, rows: datasets.Dataset) -> Table:
    def stream(watch: Watch) -> Rows:
        return _numbered(rows.with_format("arrow").iter(_BATCH_ROWS), len(rows), watch)

    return Table(source, stream, class_names=_class_names(rows.features))


def parquet_table(path: Path) -> Table:
    def stream(watch: Watch) -> Rows:
        with _opened(path) as file:
            yield from _numbered(file.iter_batches(_BATCH_ROWS), file.metadata.num_rows, watch)

    with _opened(path) as file:
        first = 1
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            if group.total_byte_size > _MOST_BYTES_A_CHARACTER * LONGEST_ROW * max(group.num_rows, 1):
                raise too_long(f"{path}, at or after row {first}")
            first += group.num_rows
        has_features = b"huggingface" in (file.schema_arrow.metadata or {})
        features = datasets.Features.from_arrow_schema(file.schema_arrow) if has_features else datasets.Features()
    return Table(str(path), stream, class_names=_class_names(features))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20) as file:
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

"""`Dataset.map` with trainbook's progress bar, since the library's own leaves a widget in a saved notebook."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from datasets import Dataset
from filelock import FileLock

from trainbook import workers
from trainbook.batches import Batch
from trainbook.progress import Progress
from trainbook.storage.code_version import version_of_code
from trainbook.storage.full_disk import writing

_BATCH_ROWS = 256


def map_rows(
    activity: str, rows: Dataset, function: Callable[..., Batch], with_indices: bool = False, **arguments: Any
) -> Dataset:
    """The columns that `function(batch, **arguments)` returns. They are cached by the rows and the code.

    So of a machine's workers, one does the work and the others read its result.
    `with_indices` gives it the rows' numbers too, after the batch.
    """
    progress = Progress(activity, len(rows), keep=False)

    def watched(batch: Batch, indices: list[int]) -> Batch:
        result = function(batch, indices, **arguments) if with_indices else function(batch, **arguments)
        progress.update(indices[-1] + 1)
        return result

    key = version_of_code(rows._fingerprint, function, arguments)  # of `watched`, the bar's clock would count
    with writing("the cache of prepared rows, which HF_DATASETS_CACHE can move"), _one_at_a_time(rows, key):
        return rows.map(
            watched,
            with_indices=True,
            batched=True,
            batch_size=_BATCH_ROWS,
            remove_columns=rows.column_names,
            new_fingerprint=key,
        )


def _one_at_a_time(rows: Dataset, key: str) -> AbstractContextManager[Any]:
    """A lock, and not a call that all the workers must make, so that one worker may also map rows by itself."""
    if workers.count() == 1 or not rows.cache_files:  # rows in memory have no cache to share
        return nullcontext()
    return FileLock(Path(rows.cache_files[0]["filename"]).with_name(f".{key}.lock"))

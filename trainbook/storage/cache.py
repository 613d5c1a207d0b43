"""What is made once from the data and kept on disk. An entry is whole or absent, whatever kills its maker."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import xxhash
from filelock import FileLock

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.storage.files import checksum, matches_listing, write_json
from trainbook.storage.full_disk import writing

_CONTENTS = "contents.json"


def cached_folder(kind: str, depends_on: Any, fill: Callable[[Path], object], reuse: bool = True) -> Path:
    """The folder that `fill` wrote for this key. Of several processes, one fills it while the others wait.

    A change in how an entry is made needs a new `kind`, so that old entries are not taken for new ones.
    `reuse=False` makes it again.
    """
    key = xxhash.xxh3_128_hexdigest(json.dumps(depends_on).encode())
    folder = Path(datasets.config.HF_DATASETS_CACHE) / "trainbook" / f"{kind}-{key}"
    try:
        if reuse and matches_listing(folder / _CONTENTS):
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        cache = f"the cache in {folder.parent}, which HF_DATASETS_CACHE can move"
        with writing(cache), FileLock(folder.with_suffix(".lock")):
            if folder.exists() and not matches_listing(folder / _CONTENTS):
                say(f"The cache entry {folder.name} is damaged, so it is made again.")
                shutil.rmtree(folder)
            if not (reuse and folder.exists()):
                _make(folder, fill)
    except OSError as error:
        raise TrainbookError(
            f"Cannot cache the data in {folder.parent}: {error.strerror}. "
            "Set HF_DATASETS_CACHE to a writable folder with free space."
        ) from error
    return folder


def _make(folder: Path, fill: Callable[[Path], object]) -> None:
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        files = sorted(filter(Path.is_file, draft.rglob("*")))
        write_json(draft / _CONTENTS, {"files": {str(file.relative_to(draft)): checksum(file) for file in files}})
        if folder.exists() and checksum(folder / _CONTENTS) == checksum(draft / _CONTENTS):
            return  # another run may be reading it
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)

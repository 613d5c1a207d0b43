"""What is made once from the data and kept on disk. An entry is whole or absent, whatever kills its maker."""

import inspect
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import datasets
import xxhash
from datasets.fingerprint import Hasher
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
            if not reuse:
                shutil.rmtree(folder, ignore_errors=True)
            if not matches_listing(folder / _CONTENTS):
                _make(folder, fill)
    except OSError as error:
        raise TrainbookError(
            f"Cannot cache the data in {folder.parent}: {error.strerror}. "
            "Set HF_DATASETS_CACHE to a writable folder with free space."
        ) from error
    return folder


def version_of_code(*values: Any) -> list[str]:
    """For a key. It changes with these functions and objects, and with what they call outside a library.

    `Hasher` reads a cell's functions, but knows an imported one by its name alone. So their files are added.
    """
    files, seen, pending = set(), {}, list(values)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # held, so that its id is not used again
        if isinstance(value, list | tuple | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, partial):
            pending += [value.func, value.args, value.keywords]
        elif hasattr(value, "__dict__") or inspect.ismethod(value):
            module = inspect.getmodule(value)
            name, file = getattr(module, "__name__", "__main__"), getattr(module, "__file__", None)
            if name != "__main__":
                if not file or _is_library(name, Path(file)):
                    continue
                files.add(Path(file))
            pending += _used_by(value)
    return [Hasher.hash(values), *sorted(map(checksum, files))]


def _is_library(module: str, file: Path) -> bool:
    package = module.partition(".")[0]
    is_installed = package in sys.stdlib_module_names or bool({"site-packages", "dist-packages"} & set(file.parts))
    return is_installed and package != "trainbook"


def _used_by(value: Any) -> list[Any]:
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        enclosed = list(inspect.getclosurevars(value).nonlocals.values())
        return [*map(value.__globals__.get, _names_in(value.__code__)), enclosed, value.__defaults__]
    if inspect.isclass(value):
        return [*vars(value).values(), value.__bases__]
    return [] if inspect.ismodule(value) else [type(value), vars(value)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _make(folder: Path, fill: Callable[[Path], object]) -> None:
    if folder.exists():
        say(f"The cache entry {folder.name} is damaged, so it is made again.")
        shutil.rmtree(folder)
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        files = filter(Path.is_file, draft.rglob("*"))
        write_json(draft / _CONTENTS, {"files": {str(file.relative_to(draft)): checksum(file) for file in files}})
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)

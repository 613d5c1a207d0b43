"""Where `data` points, as tables by split: a bundled sample, a file, a folder, the mirror or the Hub."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError, unknown_name
from trainbook.progress import say
from trainbook.readers.class_folders import TEXTS, ClassFolders, entries
from trainbook.readers.hub import is_data_set, load_splits, refuse_config, version_of
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, dataset_table, open_table
from trainbook.readers.tables.table import Rows
from trainbook.storage.files import checksum
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, ending, read_text

SAMPLES = Path(__file__).parents[1] / "samples"
_SHARD = re.compile(r"-\d+-of-\d+")


@dataclass(frozen=True)
class Source:
    """`version` changes whenever the rows do. It is quick to get, so a cache can be asked before `tables` is."""

    version: Any
    tables: Callable[[], dict[str, list[Table]]]


def open_source(data: str, config: str | None = None, expected: Collection[str] = ()) -> Source:
    """A lone file is the `train` split. `expected` has names of columns, which help to find a header."""
    if is_data_set(data):
        splits = load_splits(data, config)
        if others := [name for name in splits if name not in SPLITS]:
            say(f"Leaving these splits of {data} unread: {', '.join(others)}.")
        splits = {name: splits[name] for name in SPLITS if name in splits}
        return Source(
            {name: version_of(rows) for name, rows in splits.items()},
            lambda: {name: [dataset_table(f"{data}, {name}", rows)] for name, rows in splits.items()},
        )
    path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser()
    files = _split_files(path) if path.is_dir() else {"train": [path]}
    if not files:
        refuse_config(path, config)
        return _class_folders(path)
    return Source(
        [config, {name: [(file.name, checksum_of(file)) for file in shards] for name, shards in files.items()}],
        lambda: {name: [open_table(file, expected, config=config) for file in shards] for name, shards in files.items()},
    )


def sample_folder(data: str) -> Path:
    name, bundled = data.removeprefix("sample:"), [folder.name for folder in SAMPLES.iterdir()]
    if name not in bundled:
        raise unknown_name("sample", name, bundled)
    return SAMPLES / name


def checksum_of(path: Path) -> str:
    try:
        return checksum(path)
    except OSError as error:
        raise TrainbookError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def text_files_table(folder: Path, files: Sequence[tuple[Path, dict[str, Any]]]) -> Table:
    """A row for each file: its fields, and its whole content as `text`."""

    def stream(watch: Watch) -> Rows:
        for done, (path, fields) in enumerate(files):
            watch(done / len(files))
            yield str(path.relative_to(folder)), fields | {"text": read_text(path, LONGEST_ROW, "Split it.")}

    return Table(str(folder), stream, unit="file", is_untyped=True)


def _split_files(folder: Path) -> dict[str, list[Path]]:
    """Nothing, if it is a folder of class folders."""
    inside = entries(folder)
    files = [path for path in inside if path.is_file() and ending(path) in ENDINGS]
    found = {
        split: named for split in SPLITS if (named := [path for path in files if split_in(path.name) == split])
    }
    if "train" not in found and any(map(Path.is_dir, inside)):
        return {}
    if len(files) == 1 and not found:
        return {"train": files}
    if "train" not in found or any(
        len({_SHARD.sub("", path.name) for path in each}) > 1 for each in found.values()
    ):
        listed = ", ".join(path.name for path in files[:10]) + " and more" * (len(files) > 10)
        raise TrainbookError(
            f"data {folder} should hold one file with train in its name, and at most one each with validation and "
            f"test; or a folder of .txt files for each class. It has: {listed or 'no table'}."
        )
    if others := [path.name for path in files if split_in(path.name) is None]:
        say(f"Leaving unread what is named for no split: {', '.join(others[:10])}.")
    return found


def _class_folders(root: Path) -> Source:
    found = ClassFolders(root, TEXTS)
    by_split: dict[str, list[tuple[Path, dict[str, Any]]]] = {}
    for path, (split, label, _) in zip(found.files, found.catalogue.itertuples(index=False), strict=True):
        by_split.setdefault(split, []).append((path, {"label": label}))
    return Source(
        [found.catalogue.to_numpy().tolist(), list(map(checksum_of, found.files))],
        lambda: {name: [text_files_table(root, by_split[name])] for name in SPLITS if name in by_split},
    )

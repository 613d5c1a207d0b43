"""Where `data` points, as tables by split: a bundled sample, a file, a folder, the mirror or the Hub."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError, unknown_name
from trainbook.progress import say
from trainbook.readers.class_folders import FOLDER_NAME, ClassFolders, entries, text_kind
from trainbook.readers.columns import holds_prose
from trainbook.readers.hub import is_data_set, load_splits, refuse_config, version_of
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, dataset_table, open_table
from trainbook.readers.tables.table import Rows, have_fields, lines_table, question
from trainbook.settings.reading import TableOptions
from trainbook.storage.files import checksum
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, encodings_of, ending, note_on, read_text

SAMPLES = Path(__file__).parents[1] / "samples"
_SHARD = re.compile(r"-\d+-of-\d+")
_ABOUT = re.compile(r"(.*\W)?(readme|licen[cs]e)\b", re.IGNORECASE)
_MOST_CLASS_FILES = 100
FILE_NAME = "file name"
_LAYOUTS = (
    "Give one file with train in its name, and at most one each with validation and test; or for each class, "
    "a folder of texts or a file with a text on each line."
)
_OTHER_LAYOUTS = (
    f"If each is the table of one class, set label_column to '{FILE_NAME}'. If texts and labels are in files of "
    "their own, put them side by side in one table."
)


@dataclass(frozen=True)
class Source:
    """`version` changes whenever the rows do. It is quick to get, so a cache can be asked before `tables` is."""

    version: Any
    tables: Callable[[], dict[str, list[Table]]]


def open_source(data: str, options: TableOptions, expected: Collection[str] = ()) -> Source:
    """A lone file is the `train` split. `expected` has names of columns, which help to find a header."""
    if is_data_set(data):
        splits = load_splits(data, options.get("config"))
        if others := [name for name in splits if name not in SPLITS]:
            say(f"Leaving these splits of {data} unread: {', '.join(others)}.")
        splits = {name: splits[name] for name in SPLITS if name in splits}
        return Source(
            {name: version_of(rows) for name, rows in splits.items()},
            lambda: {name: [dataset_table(f"{data}, {name}", rows)] for name, rows in splits.items()},
        )
    path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser()
    files = split_files(path) if path.is_dir() else {"train": [path]}
    if not files:
        refuse_config(path, options.get("config"))
        return _class_folders(path, options.get("encoding"), FOLDER_NAME in expected)

    def tables_of(shards: list[Path]) -> list[Table]:
        if len({_SHARD.sub("", file.name) for file in shards}) > 1:
            return _file_per_class(shards, options, expected)
        return [open_table(file, expected, **options) for file in shards]

    return Source(
        [options, {name: [(file.name, checksum_of(file)) for file in shards] for name, shards in files.items()}],
        lambda: {name: tables_of(shards) for name, shards in files.items()},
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


def text_files_table(folder: Path, files: Sequence[tuple[Path, dict[str, Any]]], encoding: str | None) -> Table:
    """A row for each file: its fields, and its whole content as `text`."""

    encodings = [encoding] * len(files) if encoding else encodings_of([path for path, _ in files])

    def stream(watch: Watch) -> Rows:
        for done, (path, fields) in enumerate(files):
            watch(done / len(files))
            yield (
                str(path.relative_to(folder)),
                fields | {"text": read_text(path, LONGEST_ROW, "Split it.", encodings[done])},
            )

    return Table(
        str(folder), stream, unit="file", is_untyped=True, notes=note_on(folder, [] if encoding else encodings)
    )


def split_files(folder: Path, has_any_ending: bool = False) -> dict[str, list[Path]]:
    """Nothing, if it is a folder of class folders. A format that `has_any_ending` is known by its split's name."""
    inside = entries(folder)
    files = [path for path in inside if path.is_file() and not _ABOUT.match(path.name)]
    files = [
        path for path in files if ending(path) in ENDINGS or (has_any_ending and split_in(path.name))
    ] or files
    found = {
        split: named for split in SPLITS if (named := [path for path in files if split_in(path.name) == split])
    }
    if "train" not in found and any(map(Path.is_dir, inside)):
        return {}
    if "train" not in found and (found or not files):
        listed = ", ".join(path.name for path in files[:10]) + " and more" * (len(files) > 10)
        raise TrainbookError(f"data {folder} has {listed or 'no table'}. {_LAYOUTS}")
    if found and (others := [path.name for path in files if split_in(path.name) is None]):
        say(f"Leaving unread what is named for no split: {', '.join(others[:10])}.")
    return found or {"train": files}


def _file_per_class(files: list[Path], options: TableOptions, expected: Collection[str]) -> list[Table]:
    """The label is what sets a file's name apart. Tables may be parts of one, so they need the user's word."""
    names = [[word for word in re.findall(r"[^\s_.-]+", file.name) if not split_in(word)] for file in files]
    shared = {word for word in names[0] if all(word in name for name in names)}
    if any(shared.issuperset(name) for name in names):  # as with spam.txt and not_spam.txt
        shared &= {part for file in files for part in file.name.split(".")[1:]}
    labels = [" ".join(word for word in name if word not in shared) for name in names]

    def labelled(table: Table, label: str, column: str) -> Table:
        return replace(
            table, stream=lambda watch: ((at, row and row | {column: label}) for at, row in table.stream(watch))
        )

    if FILE_NAME in expected:
        tables = [open_table(file, expected, **options) for file in files]
        return [labelled(table, label, FILE_NAME) for table, label in zip(tables, labels, strict=True)]
    tables = []
    for file, label in zip(files, labels, strict=True):
        is_plain = ending(file) == ".txt" or ending(file) not in ENDINGS
        table = lines_table(file, options.get("encoding"), lambda line: {"text": line} if line else {})
        lines = [row["text"] for row in table.opening] if is_plain else []
        is_class = label and not label.isdigit() and len(files) <= _MOST_CLASS_FILES
        if not is_class or len(lines) < 3 or have_fields(lines) or not holds_prose(table, "text"):
            listed = ", ".join(each.name for each in files[:10]) + " and more" * (len(files) > 10)
            raise question(
                f"data {file.parent} has {listed}. {_LAYOUTS} {_OTHER_LAYOUTS}",
                (f"{file.name}: {line}" for line in lines),
            )
        tables.append(labelled(table, label, "label"))
    return tables


def _class_folders(root: Path, encoding: str | None, are_classes: bool) -> Source:
    found = ClassFolders(root, text_kind(root, ENDINGS), are_classes)
    column = FOLDER_NAME if are_classes else "label"
    by_split: dict[str, list[tuple[Path, dict[str, Any]]]] = {}
    for path, (split, label, _) in zip(found.files, found.catalogue.itertuples(index=False), strict=True):
        by_split.setdefault(split, []).extend([] if label is None else [(path, {column: label})])
    if unread := found.catalogue["name"][found.catalogue["label"].isna()].tolist():
        say(f"Leaving unread the files that are in no class: {len(unread):,}, such as {unread[0]}.")
    return Source(
        [encoding, found.catalogue.to_numpy().tolist(), list(map(checksum_of, found.files))],
        lambda: {name: [text_files_table(root, by_split[name], encoding)] for name in SPLITS if name in by_split},
    )

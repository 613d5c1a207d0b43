"""A folder of class folders, with or without split levels. No file's name decides a split or a class."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers.splits import SPLITS, split_in, split_name
from trainbook.storage.text_files import ending

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "$recycle.bin", "lost+found"}
_NO_CLASS = {"unsup", "unlabeled", "unlabelled"}
FOLDER_NAME = "folder name"  # as label_column, it says that the outer folders are the classes
LAYOUT = "Give a folder that holds a folder for each class, or train and test folders that each hold those."


class FileKind(NamedTuple):
    plural: str
    endings: Collection[str]


TEXTS = FileKind(".txt files", {".txt"})


class ClassFolders:
    """`catalogue` has the `split`, `label` and `name` of each of `files`. A file in no class has no label."""

    def __init__(self, root: Path, kind: FileKind, are_classes: bool = False) -> None:
        self.files: list[Path] = []
        rows: list[tuple[str, str | None, str]] = []
        classes, others = set(), []
        levels = _split_levels(root, are_classes)
        for level, split in ({root: ""} | levels).items():
            for entry in entries(level):
                if entry in levels:
                    continue
                label = _readable(entry.name) if entry.is_dir() and entry.name.lower() not in _NO_CLASS else None
                inside = list(_walk(entry, ()))
                files = [path for path in inside if ending(path) in kind.endings]
                others += [path for path in inside if ending(path) not in kind.endings]
                self.files += files
                rows += [(split or "train", label, printable(str(path))) for path in files]
                if label is not None and split == "train":
                    if not files:
                        raise TrainbookError(
                            f"The class folder {entry} has no {kind.plural}. Add some, or remove the folder."
                        )
                    classes.add(label)
        self.catalogue = pd.DataFrame(rows, columns=["split", "label", "name"], dtype=object)
        self.classes = sorted(classes)
        if others:
            say(
                f"Ignoring files that are not {kind.plural}: {len(others):,}, such as {printable(str(others[0]))}."
            )


def text_kind(root: Path, table_endings: Collection[str]) -> FileKind:
    """Without a .txt file in any folder, the texts are whatever is there, as in an archive of mails."""
    folders = [folder for folder in entries(root) if folder.is_dir()] or [root]
    endings = {ending(file) for folder in folders for file in _walk(folder, ())}
    others = endings - set(table_endings)
    return TEXTS if ".txt" in endings or not others else FileKind("text files", others)


def files_under(path: Path, kind: FileKind) -> list[Path]:
    return [file for file in _walk(path, ()) if ending(file) in kind.endings]


def _split_levels(root: Path, are_classes: bool) -> dict[Path, str]:
    """Each folder that holds classes, with its split."""
    folders = {entry: split_name(entry.name) for entry in entries(root) if entry.is_dir()}
    marked = {folder: split_in(folder.name) for folder in folders if any(map(Path.is_dir, entries(folder)))}
    if not are_classes and len(marked) == len(folders) == len(set(marked.values()) - {None}):  # as in news-train
        folders = {folder: str(split) for folder, split in marked.items()}
    nested = [
        folder for folder, name in folders.items() if name in SPLITS and any(map(Path.is_dir, entries(folder)))
    ]
    if not nested and not set(folders.values()) <= set(SPLITS):
        _refuse_unnamed_splits([] if are_classes else list(folders))
        return {root: "train"}  # beside car and bus, a folder of images named train is a class
    if others := [folder for folder, name in folders.items() if name not in SPLITS]:
        raise TrainbookError(
            f"{nested[0]} looks like a split, but {others[0]} beside it is not train, validation or test. "
            "Move or rename one of them."
        )
    if "train" not in folders.values():
        found = ", ".join(folder.name for folder in folders)
        raise TrainbookError(
            f"data {root} has {f'{found} but no train folder' if found else 'no folders'}. {LAYOUT}"
        )
    return folders


def _refuse_unnamed_splits(folders: list[Path]) -> None:
    inner = {tuple(entry.name for entry in entries(folder) if entry.is_dir()) for folder in folders}
    if len(folders) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1:
        raise TrainbookError(
            f"{folders[0]} and its neighbours each hold the same folders, such as {names[0]!r}. If those are the "
            "classes, name the outer ones train and test. If the outer ones are the classes, set label_column to "
            f"{FOLDER_NAME!r}."
        )


def entries(folder: Path) -> list[Path]:
    """In one order on every system, though macOS stores an accent apart from its letter."""
    try:
        inside = list(folder.iterdir())
    except OSError as error:
        raise TrainbookError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from None
    visible = [
        path for path in inside if not path.name.startswith((".", "~$")) and path.name.lower() not in _LITTER
    ]
    return sorted(visible, key=lambda path: (_readable(path.name), path.name))


def _walk(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        if path.is_file() or not path.exists():  # a broken link is to be reported, and a pipe would never end
            yield path
    elif (real := path.resolve()) not in ancestors:  # a link may lead back up
        for entry in entries(path):
            yield from _walk(entry, (*ancestors, real))


def _readable(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name))


def printable(name: str) -> str:
    """A name from an old archive may not be UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")

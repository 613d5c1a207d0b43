"""A folder of class folders, with or without split levels. No file's name decides a split or a class."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.images.decoding import read_file
from trainbook.progress import say
from trainbook.readers.sources import SPLITS, split_name

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif"
# These count as images too, so that each is listed as unreadable and none goes missing unnoticed.
_UNSUPPORTED = ".heic .heif .jxl .jp2 .svg .psd .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .dcm .ppm .pgm"
_IMAGE_SUFFIXES = {"", *_READABLE.split(), *_UNSUPPORTED.split()}
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "$recycle.bin", "lost+found"}
LAYOUT = "Give a folder that holds a folder for each class, or train and test folders that each hold those."


class FolderSource:
    def __init__(self, root: Path) -> None:
        self._files: list[Path] = []
        self._other_files: list[Path] = []
        rows: list[tuple[str, str | None, str]] = []
        self.classes: list[str] = []
        try:
            levels = _split_levels(root)
            for level, split in ({root: ""} | levels).items():
                for entry in _entries(level):
                    if entry in levels:
                        continue
                    label = _readable(entry.name) if entry.is_dir() else None
                    images = self._images_in(entry)
                    self._files += images
                    rows += [(split or "train", label, _printable(str(path))) for path in images]
                    if label is not None and split == "train":
                        _refuse_empty(entry, images)
                        self.classes.append(label)
        except OSError as error:
            raise TrainbookError(
                f"Cannot list {error.filename}: {error.strerror}. Check its permissions."
            ) from None
        self.catalogue = pd.DataFrame(rows, columns=["split", "label", "name"], dtype=object)
        self.classes = sorted(set(self.classes))
        if self._other_files:
            example = _printable(str(self._other_files[0]))
            say(f"Ignoring files that are not images: {len(self._other_files):,}, such as {example}.")

    def read(self, row: int) -> bytes:
        return read_file(self._files[row])

    def _images_in(self, entry: Path) -> list[Path]:
        files = list(_walk(entry, ()))
        self._other_files += [path for path in files if path.suffix.lower() not in _IMAGE_SUFFIXES]
        return [path for path in files if path.suffix.lower() in _IMAGE_SUFFIXES]


def _split_levels(root: Path) -> dict[Path, str]:
    """Each folder that holds classes, with its split."""
    folders = {entry: split_name(entry.name) for entry in _entries(root) if entry.is_dir()}
    nested = [
        folder for folder, name in folders.items() if name in SPLITS and any(map(Path.is_dir, _entries(folder)))
    ]
    if not nested and not set(folders.values()) <= set(SPLITS):
        _warn_of_unnamed_splits(list(folders))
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


def _warn_of_unnamed_splits(folders: list[Path]) -> None:
    inner = {tuple(entry.name for entry in _entries(folder) if entry.is_dir()) for folder in folders}
    if len(folders) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1:
        say(
            f"Taking {folders[0].name!r} and its neighbours for classes, though each holds the same folders, "
            f"such as {names[0]!r}. If those are the classes, name the outer ones train, validation and test."
        )


def _entries(folder: Path) -> list[Path]:
    """In one order on every system, though macOS stores an accent apart from its letter."""
    visible = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _LITTER]
    return sorted(visible, key=lambda path: (_readable(path.name), path.name))


def _walk(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        if path.is_file() or not path.exists():  # a broken link is to be reported, and a pipe would never end
            yield path
    elif (real := path.resolve()) not in ancestors:  # a link may lead back up
        for entry in _entries(path):
            yield from _walk(entry, (*ancestors, real))


def _refuse_empty(folder: Path, images: list[Path]) -> None:
    if not images:
        raise TrainbookError(f"The class folder {folder} has no images. Add some, or remove the folder.")


def _readable(name: str) -> str:
    return unicodedata.normalize("NFC", _printable(name))


def _printable(name: str) -> str:
    """A name from an old archive may not be UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")

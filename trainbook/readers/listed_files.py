"""The files of one kind beneath a folder, and which of them a name in a table stands for."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from trainbook.readers.class_folders import FileKind, entries, files_under
from trainbook.readers.column_names import words_of
from trainbook.readers.splits import split_in


class ListedFiles:
    """`splits` has each file, with the split that one of its folders is named for, as train_images is."""

    def __init__(self, root: Path, kind: FileKind) -> None:
        self.root, self._endings = root, tuple(filter(None, kind.endings))
        self.splits: dict[Path, str | None] = {}
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_tail: dict[str, list[Path]] = defaultdict(list)
        for file in files_under(root, kind):
            *folders, name = _parts("/".join([*self.folders_of(file), file.name]))
            self.splits[file] = next(filter(None, map(split_named, self.folders_of(file))), None)
            stem = Path(name).stem
            for last in {name, stem, _without_zeros(stem)}:
                self._by_path["/".join([*folders, last])].append(file)
                for start in range(len(folders) + 1):
                    self._by_tail["/".join([*folders[start:], last])].append(file)
        outer = [split_named(entry.name) for entry in entries(root) if entry.is_dir()]  # which may be empty
        self._splits_with_folders = {*outer, *self.splits.values()} - {None}

    def folders_of(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) : -1]

    def named(self, name: str, folder: Path, split: str | None) -> list[Path]:
        """Those that it may mean, in a table that lies in `folder` and lists `split`.

        It may lack its ending or its first folders, or start with the folders of another machine.
        """
        path = Path(os.path.normpath(folder / name.replace("\\", "/")))
        if name.lower().endswith(self._endings) and os.path.isfile(path):  # noqa: PTH113, never raises
            return [path]
        parts = _parts(re.sub(r"^(\d+)\.0$", r"\1", name))  # pandas writes 7.0 in a column that has a gap
        tails = ["/".join(parts[start:]) for start in range(len(parts))] or [""]
        found = self._by_tail.get(tails[0]) or next(filter(None, map(self._by_path.get, tails)), [])
        if split in self._splits_with_folders and len(parts) == 1:  # each split may number its files from 1
            found = [file for file in found if self.splits[file] in (split, None)]
        if len(found) < 2:
            return found
        found = [file for file in found if folder in file.parents] or found
        return [file for file in found if path.name in (file.name, file.stem)] or found


@lru_cache
def split_named(name: str) -> str | None:
    return split_in(" ".join(words_of(name)))


def _parts(name: str) -> list[str]:
    """A table that was made on Windows or macOS need not mind the case of a letter, or how an accent is stored."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name).casefold())
    return [part for part in parts if part not in ("", ".", "..")]


def _without_zeros(stem: str) -> str:
    """A spreadsheet turns 007 into 7."""
    return (stem.lstrip("0") or "0") if stem.isdigit() else stem

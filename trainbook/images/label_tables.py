"""Tables that name images: which files those are, what their columns hold, and whether they outrank folders."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.images.files import ENDINGS, IMAGES
from trainbook.labels import class_of
from trainbook.progress import say
from trainbook.readers import tables
from trainbook.readers.class_folders import FOLDER_NAME, entries
from trainbook.readers.column_names import plain_name, words_of
from trainbook.readers.columns import given_column
from trainbook.readers.listed_files import ListedFiles, split_named
from trainbook.readers.splits import SPLITS, split_name
from trainbook.readers.tables.table import Row, Table, Unreadable, is_blank, value_in
from trainbook.settings.reading import TableOptions
from trainbook.storage.text_files import ending

_HEADER_NAMES = ("file", "filename", "filepath", "path", "image", "imageid", "imagename", "imagepath", "id")
_LABEL_NAMES = {"label", "labels", "class", "category", "target"}
_SPLIT_NAMES = {"split", "set", "subset", "dataset", "partition"}
_USUAL_TABLE = re.compile(r"(\w*(labels|metadata|annotations)|train|val\w*|test)\.", re.IGNORECASE)
_OF_LABELS = re.compile(r"label|annotation|truth|^train", re.IGNORECASE)
_OF_NO_LABELS = re.compile(r"submission|^readme|^licen[cs]e", re.IGNORECASE)
_IMAGE_WORDS = {"image", "images", "img", "imgs", "photos", "jpg", "jpeg", "png"}
_PART_WORDS = {*_IMAGE_WORDS, "part", "batch", "train", "val", "valid", "validation", "test"}
_MOST_TABLES = 10  # in one folder. More are notes that go with an image each.


@dataclass(frozen=True)
class Columns:
    """What the user has named. `trained_on` is a run's column of labels, which is the first choice."""

    image: str | None = None
    label: str | None = None
    trained_on: str | None = None


class LabelTable:
    def __init__(self, path: Path, files: ListedFiles, given: Columns, options: TableOptions) -> None:
        self.path, self.files, self.given, self.split = path, files, given, _split_of(path, files.root)
        expected = [*_HEADER_NAMES, *filter(None, [given.image, given.label])]
        self.table: Table = tables.open_table(path, expected, **options)
        self.columns = [name for name in self.table.columns + self.table.nested_columns if any(self._texts(name))]
        self.split_column = next(filter(self._holds_splits, self.columns), None)

    def split_of(self, row: Row) -> str | None:
        return split_name(text_in(row, self.split_column)) or self.split

    def files_of(self, row: Row, column: str) -> list[Path]:
        return self.files.named(text_in(row, column), self.path.parent, self.split_of(row))

    @cached_property
    def image_columns(self) -> list[str]:
        """Those that name images which are there, less any that names far fewer, or the same as another does."""
        candidates = [name for name in self.columns if name != self.named_label]
        with_endings = [name for name in candidates if self._texts(name)[0].lower().endswith(ENDINGS)]
        found: dict[tuple[tuple[Path, ...], ...], str] = {}
        # Any column of numbers may seem to name 1.png and 2.png, so whole names come first.
        for name in [name for name in with_endings if "://" not in self._texts(name)[0]] or candidates:
            found.setdefault(tuple(tuple(self.files_of(row, name)) for row in self.table.opening), name)
        counts = {name: len(set(files) - {()}) for files, name in found.items()}
        return [name for name, count in counts.items() if count > max(counts.values()) / 2]

    @cached_property
    def named_label(self) -> str | None:
        """The column of labels, if the user or its own name says which it is."""
        if chosen := self.given.label or (self.given.trained_on and self.table.find(self.given.trained_on)):
            return self.table.find(chosen)
        names = self.table.columns + self.table.nested_columns  # even an empty one, lest another be taken for it
        found = (
            [name for name in names if plain_name(name) == "label"]
            or [name for name in names if plain_name(name) in _LABEL_NAMES]
            or [name for name in names if _LABEL_NAMES & set(words_of(name))]
        )
        return found[0] if len(found) == 1 else None

    def image_column(self, first_choice: str | None = None) -> str:
        if self.given.image:
            return given_column(self.table, self.given.image, "image_column")
        if column := first_choice and self.table.find(first_choice):
            return column
        if not self.image_columns:
            raise self.table.ask(
                f"No column of {self.path} names an image beneath {self.files.root}.",
                "Put the table beside the images or above them. If a row is read as one column, set separator.",
            )
        if len(self.image_columns) > 1:
            raise self.table.ask(f"Several columns of {self.path} name images.", "Set image_column.")
        return self.image_columns[0]

    def label_column(self, image: str) -> str:
        if self.given.label:
            return given_column(self.table, self.given.label, "label_column")
        others = [name for name in self.columns if name not in (image, self.split_column)]
        repeating = [name for name in others if len(set(texts := self._texts(name))) < len(texts)]
        if (named := self.named_label) and named != image:
            if self._is_surely_the_label(named) or set(repeating) <= {named}:
                return named
        elif len(found := repeating or others) == 1:
            return found[0]
        fix = "Set label_column." if others else "Give each row a label."
        if sum({*map(class_of, self._texts(name))} == {"0", "1"} for name in others) > 1:
            fix += " If each class has a column of 0 and 1, add one column with the class's name."
        raise self.table.ask(f"Cannot tell which column of {self.path} holds the labels.", fix)

    def _is_surely_the_label(self, column: str) -> bool:
        """Not so `label_source`, nor a `category` in words, which may only describe the image."""
        name, is_numeric = plain_name(column), all(map(str.isdigit, self._texts(column)))
        return (
            column == self.given.trained_on
            or name in ("label", "labels", "class")
            or (name in _LABEL_NAMES and is_numeric)
        )

    def _texts(self, column: str) -> list[str]:
        return [text for row in self.table.opening if (text := text_in(row, column))]

    def _holds_splits(self, column: str) -> bool:
        return plain_name(column) in _SPLIT_NAMES and split_name(self._texts(column)[0]) in SPLITS


def text_in(row: Row, column: str | None) -> str:
    """Labelling tools put even one label in a list."""
    value: Any = None if column is None else value_in(row, column)
    value = next(iter(value), None) if isinstance(value, list) and len(set(map(str, value))) < 2 else value
    return "" if is_blank(value) or isinstance(value, Unreadable | dict | bytes) else str(value).strip()


def find_tables(root: Path, given: Columns, options: TableOptions) -> list[LabelTable]:
    """Those that label the images beneath `root`, with train's first. There are none in class folders."""
    folders = [root, *filter(Path.is_dir, entries(root))]
    if given.label == FOLDER_NAME or not (paths := [path for folder in folders for path in _tables_in(folder)]):
        return []
    files = ListedFiles(root, IMAGES)
    classes, is_asked_for = _class_folders(files), bool(given.label or given.image)
    opened, failures = [], {}
    for path in paths:
        try:
            opened.append(LabelTable(path, files, given, options))
        except TrainbookError as error:
            failures[path] = error
    opened.sort(key=lambda table: SPLITS.index(table.split or "train"))
    found = [table for table in opened if table.image_columns]
    names = set(classes.values())
    if not found:
        is_needed = is_asked_for or not names or _are_containers(names)
        likely = [path for path in paths if is_asked_for or not names or _USUAL_TABLE.match(path.name)]
        if not (is_needed and likely):
            return []
        return [LabelTable(likely[0], files, given, options)]  # which will say what is wrong with it
    if len(names) > 1 and not is_asked_for and not any(_outranks_folders(table, classes) for table in found):
        return []
    for path, failure in failures.items():
        if _split_of(path, root) and ending(path) == ending(found[0].path):
            raise failure
    # A held-out table counts even if all its images are missing, so that they are reported.
    found += [table for table in opened if table not in found and _is_sibling(table, found[0])]
    places = Counter((table.path.parent, table.split or "train") for table in found)
    if rivals := [str(table.path) for table in found if places[table.path.parent, table.split or "train"] > 1]:
        raise TrainbookError(f"Cannot tell which table labels the images: {', '.join(rivals)}. Set data to one.")
    if unread := [str(path) for path in paths if path not in {table.path for table in found}]:
        say(f"Leaving unread the tables that name no image: {', '.join(unread[:5])}.")
    return [table for table in opened if table in found]


def _tables_in(folder: Path) -> list[Path]:
    paths = [path for path in entries(folder) if ending(path) in tables.ENDINGS and path.is_file()]
    if len(paths) > _MOST_TABLES:
        paths = [path for path in paths if _USUAL_TABLE.match(path.name)]
    return [path for path in paths if not _OF_NO_LABELS.search(path.name)]


def _split_of(path: Path, root: Path) -> str | None:
    return next(filter(None, map(split_named, path.relative_to(root).parts)), None)


def _is_sibling(table: LabelTable, other: LabelTable) -> bool:
    return table.split not in (None, other.split) and other.image_columns[0] in table.table.columns


def _class_folders(files: ListedFiles) -> dict[Path, str]:
    """Each file's class, if folders were the classes. Beside car and bus, a folder named train is one."""
    folders = {file: parts for file in files.splits if (parts := files.folders_of(file))}
    level = int(all(split_name(parts[0]) in SPLITS for parts in folders.values()))
    return {file: parts[level] for file, parts in folders.items() if len(parts) > level}


def _are_containers(folders: Collection[str]) -> bool:
    """As images and masks are, or train_images and test_images, or scans_part_1 and scans_part_2."""
    words = [set(re.findall(r"[^\W\d]+", " ".join(words_of(name)))) for name in folders]
    if any(each and each <= _IMAGE_WORDS for each in words):
        return True
    return all(each & _PART_WORDS and each - _PART_WORDS == words[0] - _PART_WORDS for each in words)


def _outranks_folders(table: LabelTable, classes: dict[Path, str]) -> bool:
    """A table that only repeats what the folders say, or that says something else of the images, does not."""
    rows: list[tuple[Row, set[str]]] = []
    with suppress(TrainbookError):  # a fault in a table matters only once it is known to be needed
        for _, row in table.table.rows():
            files = table.files_of(row, table.image_columns[0])
            if folders := {class_of(classes[file]) for file in files if file in classes}:
                rows.append((row, folders))

    def agrees(column: str) -> bool:
        pairs = {(class_of(text), *sorted(folders)) for row, folders in rows if (text := text_in(row, column))}
        is_renaming = 1 < len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1:] for pair in pairs})
        return is_renaming or all(label in folders for label, *folders in pairs)

    label, are_containers = table.named_label, _are_containers(set(classes.values()))
    is_numbered = all(text_in(row, table.image_columns[0]).isdigit() for row, _ in rows)
    if is_numbered and not are_containers and len(rows) < len(classes) / 2:  # any numbers fit 1.png by chance
        return False
    if not rows or any(map(agrees, [label] if label else [] if are_containers else table.columns)):
        return False
    has_labels = bool(label or _OF_LABELS.search(table.path.name))
    if has_labels == are_containers:
        return has_labels
    raise table.table.ask(
        f"Cannot tell whether the labels are in {table.path}, or are the names of the images' folders.",
        f"Set label_column to one of them, or to {FOLDER_NAME!r}.",
    )

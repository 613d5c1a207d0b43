"""Images whose labels are in tables: a row for each file, and the reason for each row that cannot be used."""

import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from trainbook import labels
from trainbook.errors import TrainbookError
from trainbook.images.decoding import UnreadableImage, read_file
from trainbook.images.label_tables import LabelTable, text_in
from trainbook.progress import say
from trainbook.readers.class_checks import MOST_CLASSES_LISTED
from trainbook.readers.class_folders import printable
from trainbook.readers.splits import SPLITS
from trainbook.readers.tables.table import value_in


class _Entry(NamedTuple):
    """`label` is empty where the row's is blank, and None where the image is not meant to have one."""

    split: str
    label: str | None
    name: str
    file: Path | None
    where: str = ""


class TableSource:
    """A label stays as it is spelt until `name_classes`. A table that is `alone` may train, whatever its name."""

    def __init__(self, tables: list[LabelTable], alone: bool = False) -> None:
        first = tables[0]
        # The table itself is not kept, since it cannot be sent to other workers.
        self._path, self._preview, self._image = first.path, first.table.preview(), first.image_column()
        self._label = first.label_column(self._image)
        if self._label == self._image:
            raise first.table.ask(
                f"The image and the label need a column each in {first.path}.", "Set label_column."
            )
        names = ", ".join(printable(str(table.path)) for table in tables)
        notes = [note for table in tables for note in table.table.notes]
        say(
            "\n".join([*notes, f"Reading images from {self._image!r} and labels from {self._label!r} of {names}."])
        )
        entries = _once_each(entry for table in tables for entry in self._entries(table))
        if alone and all(entry.split != "train" for entry in entries):
            entries = [entry._replace(split="train") for entry in entries]
        listed = {*(entry.file for entry in entries), first.path}
        entries += [
            _Entry("train", None, printable(str(file)), file) for file in first.files.splits if file not in listed
        ]
        self._rows = pd.DataFrame(entries, dtype=object)
        self.catalogue = self._rows[["split", "label", "name"]].copy()
        self.classes: list[str] = []

    def read(self, row: int) -> bytes:
        if (file := self._rows["file"].iat[row]) is None:
            raise UnreadableImage("there is no such image")
        return read_file(file)

    def name_classes(self, missing: Collection[str], are_classes: bool) -> dict[int, str]:
        """Merge the spellings of each class. Returns why some rows cannot be used, unless that was meant."""
        rows = self._rows.dropna(subset="label")
        rows = rows[~rows["label"].map(labels.class_of).isin(set(map(labels.class_of, missing)))]
        spellings = rows["label"].value_counts().to_dict()
        keys, is_training = rows["label"].map(labels.classes_of(spellings)), rows["split"] == "train"
        trained = set(keys[is_training])
        gaps = labels.non_classes(trained, are_classes)
        self._check_classes(spellings, keys[is_training], gaps, are_classes)
        names, merges = labels.name_classes(spellings, set(keys) - gaps)
        for line in merges[:MOST_CLASSES_LISTED]:
            say(line)
        is_secret = keys.isin({*gaps, labels.NO_LABEL}).groupby(rows["split"]).transform("all") & ~is_training
        self.catalogue["label"], self.classes = keys[~is_secret].map(names), list(names.values())
        problems = dict.fromkeys(rows.index[rows["file"].isna() & ~is_secret], "there is no such image")
        problems |= dict.fromkeys(rows.index[keys.isin(gaps) & ~is_secret], "it has no label")
        return {row: f"{reason} ({rows['where'][row]})" for row, reason in sorted(problems.items())}

    def _check_classes(
        self, spellings: Collection[str], trained: pd.Series, gaps: set[str], are_classes: bool
    ) -> None:
        column, classes = f"Column {self._label!r} of {self._path}", set(trained) - gaps
        if not are_classes and (unclear := labels.unclear_labels(set(trained))):
            raise self._ask(
                f"{column} has {unclear[0]}. Is that a class, or the mark of a missing label?",
                f"Set labels_are_classes to true, or set missing_labels to {unclear[0]}.",
            )
        if not are_classes and (what := labels.why_not_classes(spellings)):
            raise self._ask(
                f"{column} holds {what}, and a classifier gives each image one class.",
                "Set label_column to a column of classes, or set labels_are_classes to true if each value is one.",
            )
        if labels.are_ids(len(classes), len(trained)):
            raise self._ask(
                f"{column} has {len(classes):,} different values in {len(trained):,} rows, so it is not a class.",
                "Set label_column to the column that is.",
            )
        if not are_classes and (note := labels.note_on_minus_one(classes)):
            say(note)

    def _ask(self, problem: str, fix: str) -> TrainbookError:
        return TrainbookError(f"{problem} {fix}\n{self._preview}")

    def _entries(self, listing: LabelTable) -> Iterator[_Entry]:
        table, image = listing.table, listing.image_column(self._image)
        if (label := table.find(self._label) or listing.named_label) is None:
            if listing.split in (None, "train"):
                raise table.ask(f"{table.source} has no column {self._label!r}.", "Name them alike in each table.")
            say(f"{table.source} has no column {self._label!r}, so its images have no labels.")
            return
        declared = {str(number): name for number, name in enumerate(table.class_names.get(label, []))}
        for place, row in table.rows():
            where, name, files = printable(table.where(place)), text_in(row, image), listing.files_of(row, image)
            if len(files) > 1:
                raise table.ask(
                    f"{where}: {name!r} may be {printable(str(files[0]))} or {printable(str(files[1]))}.",
                    "Write each name with its folder and its ending, or set image_column to a column that does.",
                )
            if isinstance(tags := value_in(row, label), list) and len(set(map(str, tags))) > 1:
                raise table.ask(f"{where}: {name!r} has several labels.", "Keep one, or set label_column.")
            file, spelling = next(iter(files), None), unicodedata.normalize("NFC", text_in(row, label))
            split = listing.split_of(row) or (file and listing.files.splits.get(file)) or "train"
            if split not in SPLITS:
                raise TrainbookError(f"{where}: {split!r} is no split. Write train, validation or test.")
            spelling = declared.get(spelling, "") if declared else spelling.encode(errors="replace").decode()
            yield _Entry(split, spelling, printable(str(file)) if file else name or where, file, where)


def _once_each(entries: Iterator[_Entry]) -> list[_Entry]:
    """A row may be repeated, but an image has one class."""
    kept: dict[tuple[str, str], _Entry] = {}
    labelled: dict[Path, _Entry] = {}
    for entry in entries:
        if entry.file and entry.label:
            first = labelled.setdefault(entry.file, entry)
            if first is not entry and len(set(labels.classes_of([str(first.label), entry.label]).values())) > 1:
                raise TrainbookError(
                    f"{entry.name} has the label {first.label!r} ({first.where}) and the label {entry.label!r} "
                    f"({entry.where}). An image has one class: remove one of the rows, or set label_column."
                )
        if entry.label or (entry.split, entry.name) not in kept:
            kept[entry.split, entry.name] = entry
    return list(kept.values())

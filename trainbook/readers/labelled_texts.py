"""Texts with one class each: find the columns, name the classes, and say what is odd about them."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import datasets
import pandas as pd
import pyarrow as pa
import xxhash

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of, reading_again
from trainbook.labels import as_in_format_1, class_of, classes_of, name_classes, why_not_classes
from trainbook.readers.checked_rows import CheckedRows
from trainbook.readers.class_checks import MOST_CLASSES_LISTED, check_classes, describe_classes, drop_unlabelled
from trainbook.readers.columns import TextColumns, choose_columns, given_column, given_names, holds_prose
from trainbook.readers.fields import Field, SkipRow, single
from trainbook.readers.layout import Columns, Layout, hash_of
from trainbook.readers.rows import SplitRows, read_rows
from trainbook.readers.splits import Splitting
from trainbook.readers.tables.table import JOINED, Row, Table
from trainbook.readers.token_budget import TokenBudget
from trainbook.settings.reading import RowOptions
from trainbook.storage.limits import MOST_CLASSES

TEXT_FIELDS = ("text", "text_pair")


@dataclass(frozen=True)
class LabelledTexts:
    """`splits` has train, validation and test, each with `text` and a `label` that indexes `label_names`.

    With two `text_columns` the second is `text_pair`. The rest is as in `SplitRows`.
    """

    splits: datasets.DatasetDict
    label_names: list[str]
    text_columns: list[str]
    rows: dict[str, int]
    report: dict[str, int]
    unused_training_rows: int
    fingerprint: str
    label_column: str
    test_copies: datasets.Dataset
    history: History
    places: datasets.Dataset


def read_labelled_texts(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    text_column: TextColumns = None,
    label_column: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    join_columns: TextColumns = None,
    missing_labels: str | Sequence[str] | None = None,
    labels_are_classes: bool = False,
    token_budget: int | str = "all",
    max_length: int = 512,
    **options: Unpack[RowOptions],
) -> LabelledTexts:
    """As `read_rows` does, with columns that are found by their names or by what they hold.

    `join_columns` are read as one text. Rows with one of the `missing_labels` are skipped. `labels_are_classes`
    takes each value for a class, though it may look like a score, a list of tags or the mark of no label.
    A limit of `auto` takes as many rows as fit `token_budget`, if each is cut to `max_length` tokens.
    """
    taken = [options.get("group_column"), options.get("time_column")]
    layout = TextLayout(text_column, label_column, join_columns, missing_labels, labels_are_classes, taken)
    layout.budget = TokenBudget(token_budget, max_length)
    read = read_rows(
        data,
        layout,
        seed=seed,
        model=model,
        config=config,
        max_train_examples=max_train_examples,
        max_eval_examples=max_eval_examples,
        **options,
    )
    return as_labelled_texts(read)


def as_labelled_texts(read: SplitRows) -> LabelledTexts:
    return LabelledTexts(
        splits=read.splits,
        label_names=read.facts["label_names"],
        text_columns=[read.columns[name] for name in TEXT_FIELDS if name in read.columns],
        rows=read.rows,
        report={"no_text": 0} | read.report,
        unused_training_rows=read.unused_training_rows,
        fingerprint=read.fingerprint,
        label_column=read.columns["label"],
        test_copies=read.test_copies,
        history=read.history,
        places=read.places,
    )


class TextLayout(Layout):
    """A label stays as it is spelt until all are read, since only then are the classes known."""

    noun = "text"
    budget = TokenBudget()

    def __init__(
        self,
        text_column: TextColumns,
        label_column: str | None,
        join_columns: TextColumns = None,
        missing_labels: str | Sequence[str] | None = None,
        are_classes: bool = False,
        taken: Sequence[str | None] = (),
    ) -> None:
        if join_columns and text_column:
            raise TrainbookError("Set either text_column, for one text or a pair, or join_columns, and not both.")
        label = Field("label", convert=_spelling_of, default="", role="target")
        super().__init__([Field("text"), label], check_row=self._check_row)
        self.text_column, self.label_column = text_column, label_column
        self.joined, self.missing = given_names(join_columns), list(map(class_of, given_names(missing_labels)))
        self.are_classes, self.taken = are_classes, taken
        self._class_by_spelling: dict[str, str] = {}
        self._names: dict[str, str] = {}  # each class's name, in the classes' order
        self._numbers: dict[str, int] = {}

    def history(self, model: str | None) -> History:
        return history_of(model, "labelled texts", reading_again(read_labelled_texts)).learning_only_in_steps()

    def header_names(self) -> list[str]:
        return [*given_names(self.text_column), *self.joined, *map(str, filter(None, [self.label_column]))]

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if self.joined:
            self.text_column = [JOINED.join(given_column(table, name, "join_columns") for name in self.joined)]
        if self.text_column is None and trained_on and all(map(table.find, trained_on)):
            self.text_column = trained_on
        texts, self.label_column = choose_columns(table, self.text_column, self.label_column, self.taken)
        if len(texts) == 2:
            self.fields.insert(1, Field("text_pair", default=""))
        return dict(zip(TEXT_FIELDS, texts, strict=False)) | {"label": self.label_column}

    def marks(self, row: Row) -> dict[str, Any]:
        *texts, label = row.values()
        return {"hash": hash_of("\0".join(texts).lower()), "label": label, "tokens": self.budget.tokens_in(texts)}

    def limit(self, splitting: Splitting, index: pd.DataFrame) -> Splitting:
        return self.budget.limit(splitting, index)

    def check_all(self, data: str, rows: CheckedRows) -> None:
        spellings = rows.index["label"].value_counts().to_dict()
        declared = rows.first.class_names.get(rows.columns["label"])  # such names stay as they are
        self._class_by_spelling = {each: each for each in spellings} if declared else classes_of(spellings)
        rows.index = rows.index.assign(
            spelling=rows.index["label"], label=rows.index["label"].map(self._class_by_spelling)
        )
        missing = [each for each in spellings if class_of(each) in self.missing]
        rows.skip("no label", rows.index["spelling"].isin(missing), is_meant=True)
        trained = drop_unlabelled(rows, bool(declared), self.are_classes)
        self._refuse_what_is_no_class([] if declared else rows.index["spelling"].unique().tolist(), f"{data}: ")
        check_classes(data, rows, trained)
        merges: list[str] = []
        if declared:
            self._names = {name: name for name in declared if name in trained}
        else:
            self._names, merges = name_classes(spellings, trained)
            rows.report.counts["merged_classes"] = len(merges)
        self._numbers = {key: number for number, key in enumerate(self._names)}
        rows.report.facts["label_names"] = list(self._names.values())
        for line in merges[:MOST_CLASSES_LISTED]:
            rows.report.tell(line)
        if more := merges[MOST_CLASSES_LISTED:]:
            rows.report.tell(f"{len(more):,} more classes have several spellings.")
        is_alone = ~rows.index["label"].duplicated(keep=False)
        rows.count("alone_in_class", "Rows with a label that no other has, as a slip or a total would", is_alone)
        rows.count_copies(self.noun)

    def check_splits(self, rows: CheckedRows, splits: Mapping[str, pd.DataFrame]) -> None:
        if splits["train"]["label"].nunique() < 2:
            fix = "Raise max_train_examples, or check any group_column and time_column."
            raise TrainbookError(f"The {len(splits['train'])} training rows have one class. {fix}")
        describe_classes(splits, self._names, rows.report)

    def describe(self, rows: CheckedRows) -> str:
        texts, table = rows.input_columns, rows.first
        if self.text_column is None and len(texts) == 1:
            others = (column for column in table.columns if column not in rows.columns.values())
            if other := next((column for column in others if holds_prose(table, column)), None):
                rows.report.tell(
                    f"{other!r} is text too. To read both as one, set join_columns to {[other, *texts]}."
                )
        chosen = f"{'pairs of ' * (len(texts) > 1)}texts from {' and '.join(map(repr, texts))}"
        return f"{chosen}, {self.describe_labels()}"

    def describe_labels(self) -> str:
        return f"{len(self._names)} classes from {self.label_column!r}"

    def as_stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With each label as its class's number."""
        numbers = list(map(self.number_of, batch["label"].to_pylist()))
        return batch.drop_columns("label").append_column("label", pa.array(numbers, pa.int64()))

    def fingerprint(self, rows: Iterable[tuple[str, Row]]) -> str:
        digest = xxhash.xxh3_128(json.dumps(list(map(as_in_format_1, self._names.values()))).encode())
        for split, row in rows:
            *texts, label = row.values()
            digest.update("".join(f"{split} {label} {len(text)} {text}" for text in texts).encode())
        return digest.hexdigest()

    def _check_row(self, row: Row) -> Row:
        if row.get("text_pair") == "":
            raise SkipRow("no text")
        self.check_label(row["label"])
        return row

    def check_label(self, spelling: str) -> None:
        self._class_by_spelling[spelling] = spelling
        if len(self._class_by_spelling) > MOST_CLASSES + ("" in self._class_by_spelling):
            self._refuse_what_is_no_class(list(self._class_by_spelling), "")
            raise ValueError(
                f"column {self.label_column!r} has over {MOST_CLASSES:,} different values, so it is an id or "
                "a text and not a class. Set label_column to the column that is."
            )

    def _refuse_what_is_no_class(self, spellings: list[str], where: str) -> None:
        if not self.are_classes and (what := why_not_classes(spellings)):
            raise TrainbookError(
                f"{where}column {self.label_column!r} holds {what}, and a classifier gives each text one class. "
                "Run tags_and_scores on this data, or set label_column to a column of classes, or set "
                "labels_are_classes to true if each value is one."
            )

    def number_of(self, spelling: str) -> int | None:
        return self._numbers[self._class_by_spelling[spelling]]


def _spelling_of(value: Any) -> str:
    """Labelling tools put even one label in a list, and repeat it for each labeller who chose it."""
    if isinstance(value, list):
        if len(labels := {str(single(each)) for each in value}) > 1:
            raise ValueError(
                f"holds a list of tags, {value!r:.80}, and a classifier gives each text one class. "
                "Run tags_and_scores on this data."
            )
        value = "".join(labels)
    return unicodedata.normalize("NFC", str(single(value))).encode(errors="replace").decode()

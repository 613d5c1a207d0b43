"""Texts with any number of tags each, or with a number each."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa

from trainbook.errors import TrainbookError
from trainbook.labels import GAPS, NO_LABEL, are_ids, class_of, name_classes
from trainbook.readers.checked_rows import CheckedRows
from trainbook.readers.column_names import is_nameless, plain_name
from trainbook.readers.columns import TextColumns, find_texts, given_column, given_names, given_texts, is_id
from trainbook.readers.fields import SkipRow
from trainbook.readers.labelled_texts import LabelledTexts, TextLayout, as_labelled_texts
from trainbook.readers.layout import Columns
from trainbook.readers.rows import read_rows
from trainbook.readers.tables.table import Row, Table, Unreadable, is_blank, value_in
from trainbook.readers.tag_cells import LISTED, as_cell, kind_of_labels, score_in, tags_in
from trainbook.readers.token_budget import TokenBudget
from trainbook.settings.reading import RowOptions
from trainbook.storage.limits import MOST_CLASSES

_NAMES = {"label", "labels", "tag", "tags", "score", "rating", "stars", "similarity", "topics", "categories"}
_YES, _NO = {"1", "true", "yes", "y", "x", "\u2713"}, {"0", "false", "no", "n"}


@dataclass(frozen=True)
class TaggedOrScoredTexts(LabelledTexts):
    """Where `kind` is `tags`, a `label` is a list of places in `label_names`. For `scores` it is a number."""

    kind: str


def read_tags_or_scores(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    text_column: TextColumns = None,
    join_columns: TextColumns = None,
    label_column: str | None = None,
    tag_columns: TextColumns = None,
    label_kind: str | None = None,
    tag_separator: str | None = None,
    missing_labels: str | Sequence[str] | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    token_budget: int | str = "all",
    max_length: int = 512,
    **options: Unpack[RowOptions],
) -> TaggedOrScoredTexts:
    """As `read_labelled_texts` does. `tag_columns` have a 0 or a 1 for each tag, in place of a `label_column`."""
    if tag_columns and (label_column or label_kind == "scores"):
        raise TrainbookError("tag_columns stands for label_column, and for a label_kind of tags. Leave those out.")
    taken = [options.get("group_column"), options.get("time_column")]
    layout = TagsOrScoresLayout(text_column, label_column, join_columns, missing_labels, taken=taken)
    layout.budget = TokenBudget(token_budget, max_length)
    layout.kind, layout.separator, layout.tag_columns = label_kind, tag_separator, given_names(tag_columns)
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
    return TaggedOrScoredTexts(**vars(as_labelled_texts(read)), kind=read.facts["kind"])


class TagsOrScoresLayout(TextLayout):
    """A cell stays as it is written until all are read, since only together do they show what they hold."""

    kind: str | None = None
    separator: str | None = None
    tag_columns: Sequence[str] = ()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.fields[-1] = replace(self.fields[-1], convert=as_cell)
        self._values: dict[str, Any] = {}  # by cell
        self._blank_is_no = False

    def header_names(self) -> list[str]:
        return [*super().header_names(), *self.tag_columns]

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if self.label_column is None and not self.tag_columns:
            self._find_labels(table)
        if self.tag_columns:
            self.tag_columns = [given_column(table, name, "tag_columns") for name in self.tag_columns]
            self.kind, self.label_column = "tags", self.tag_columns[0]
            self.taken = [*self.taken, *self.tag_columns[1:]]
            self._blank_is_no = not any(_flags(table, column).keys() & _NO for column in self.tag_columns)
        return super().choose_columns(table, trained_on)

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        row = super().checked_values(record, columns, table, place)
        if self.tag_columns:
            row["label"] = as_cell([tag for tag in self.tag_columns if self._is_marked(record, table, tag)])
        return row

    def check_label(self, spelling: str) -> None:
        """Any cell may be right, until the kind is known."""

    def check_all(self, data: str, rows: CheckedRows) -> None:
        self.read_labels(data, rows)
        rows.report.facts.update(kind=self.kind, label_names=list(self._names.values()))
        rows.count_copies(self.noun)
        rows.index = rows.index.assign(label="")  # a rare mix of tags is no class, to be kept out of test

    def read_labels(self, data: str, rows: CheckedRows) -> None:
        is_missing = rows.index["label"].map(lambda cell: class_of(cell) in self.missing).astype(bool)
        rows.skip("no label", is_missing, is_meant=True)
        is_kind_given = self.kind or self.separator
        try:
            self.kind = self.kind or ("tags" if self.separator else kind_of_labels(Counter(rows.index["label"])))
            if self.kind == "tags":
                self._read_tags(rows, may_be_classes=not is_kind_given)
            else:
                self._read_scores(rows)
        except ValueError as error:
            raise rows.first.ask(f"{data}: column {self.label_column!r} {error}", "") from None

    def check_splits(self, rows: CheckedRows, splits: Mapping[str, pd.DataFrame]) -> None:
        values = {name: [self._values[cell] for cell in split["cell"]] for name, split in splits.items()}
        if len(set(map(str, values["train"]))) < 2:
            raise TrainbookError(
                f"The {len(values['train'])} training rows all have the same {self.kind}, so there is nothing to "
                "learn. Check label_column, or raise max_train_examples."
            )
        if self.kind == "scores":
            rows.report.tell(f"The training scores run from {min(values['train']):g} to {max(values['train']):g}.")
            return
        for name, problem in {"train": "cannot be learnt", "test": "get no score"}.items():
            present = {number for each in values[name] for number in each}
            if absent := [tag for number, tag in enumerate(self._names.values()) if number not in present]:
                rows.report.tell(
                    f"Tags with no {name} row, which {problem}: {len(absent):,}, such as {absent[0]!r}."
                )

    def describe_labels(self) -> str:
        if self.tag_columns:
            return f"{len(self._names)} tags from the columns {', '.join(map(repr, self.tag_columns))}"
        return f"{'scores' if self.kind == 'scores' else f'{len(self._names)} tags'} from {self.label_column!r}"

    def as_stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values = [self._values[cell] for cell in batch["label"].to_pylist()]
        holds = pa.float64() if self.kind == "scores" else pa.list_(pa.int64())
        return batch.drop_columns("label").append_column("label", pa.array(values, holds))

    def _find_labels(self, table: Table) -> None:
        given = [
            *given_texts(table, self.text_column),
            *map(table.find, filter(None, [*self.taken, *self.joined])),
        ]
        values = {column: _flags(table, column) for column in table.columns if column not in given}
        named = [column for column in values if plain_name(column) in _NAMES]
        flagged = [column for column in values if self._holds_marks(values[column])]
        if len(flagged) < 2 or self.kind == "scores":
            flagged = []
        elif not any(values[column].keys() & _NO for column in flagged):  # a rare tag's first mark may come late
            flagged = [each for each in values if each in flagged or not (values[each] or is_nameless(each))]
        rest = [column for column, own in values.items() if own and column not in flagged]
        texts = [] if self.text_column or self.joined else find_texts(table, rest)
        rivals = [each for each in rest if each not in texts and not is_id(each) and not is_nameless(each)]
        if len(named) == 1 and named[0] not in flagged:
            self.label_column = named[0]
        elif flagged and set(named) <= set(flagged) and (self.kind == "tags" or not rivals):
            self.tag_columns = flagged
        elif named or flagged:
            fix = "Set label_column, or set label_kind to tags if the columns of 0 and 1 are the tags."
            problem = f"Cannot tell which column of {table.source} holds the tags or the scores."
            raise table.ask(problem, fix if flagged and not named else "Set label_column or tag_columns.")

    def _holds_marks(self, flags: Counter[str]) -> bool:
        """A few other values are slips, which are named when their rows are read."""
        marks = sum(flags[each] for each in _YES | _NO)
        gaps = sum(flags[each] for each in {"", NO_LABEL, *GAPS, *self.missing})
        return marks > 0 and marks >= 0.9 * (flags.total() - gaps)

    def _is_marked(self, record: Row, table: Table, tag: str) -> bool:
        value = value_in(record, tag if tag in record else table.find(tag) or tag)
        if isinstance(value, Unreadable):
            raise SkipRow(value.reason)
        flag = "" if is_blank(value) else class_of(str(value))
        if flag in _YES | _NO or (flag == "" and self._blank_is_no and table.find(tag)):
            return flag in _YES
        if flag in ("", NO_LABEL, *GAPS, *self.missing):
            raise SkipRow("no label")
        raise ValueError(f"column {tag!r} holds {value!r:.50}. A tag's column takes 0 and 1, or true and false.")

    def _read_scores(self, rows: CheckedRows) -> None:
        for row, cell in rows.index["label"].drop_duplicates().items():
            try:
                self._values[cell] = score_in(cell)
            except ValueError as error:
                raise TrainbookError(f"{rows.where(int(str(row)))}: {self.label_column!r} {error}") from None
        rows.index = rows.index.assign(cell=rows.index["label"], label=rows.index["label"].map(self._values))
        scores, splits = rows.index["label"].astype(float), rows.index["split"]
        is_secret = (scores == float(NO_LABEL)).groupby(splits).transform("all") & (splits != "train")
        rows.skip("no label", scores.isna() | is_secret)
        scores = scores[rows.index.index]
        for _, own in scores.groupby(splits):
            is_far_out = len(own) > 10 and abs(own.iloc[-1]) > 3 * own.iloc[:-1].abs().max()
            if is_far_out and math.isclose(own.iloc[-1], own.iloc[:-1].sum(), rel_tol=1e-3):
                rows.skip("the total of the others", rows.index.index == own.index[-1], is_meant=True)
        self._names = {"score": "score"}

    def _read_tags(self, rows: CheckedRows, may_be_classes: bool) -> None:
        cells = Counter(rows.index["label"])
        tags = tags_in(cells, self.separator, known=self._names)
        spellings = Counter(dict.fromkeys(self.tag_columns, 0))
        for cell, count in cells.items():
            spellings.update(dict.fromkeys(tags[cell], count))
        if not self._names:
            self._name_tags(spellings, rows)
        if may_be_classes and all(len(each) <= 1 and LISTED not in cell for cell, each in tags.items()):
            raise ValueError(
                "has at most one label in each row, which is a task for bert_yelp. If a cell has several, "
                "set tag_separator. Or set label_kind to tags."
            )
        numbers = {key: number for number, key in enumerate(self._names)}
        if unknown := [tag for tag in spellings if class_of(tag) not in numbers]:
            raise ValueError(f"has the tag {unknown[0]!r}, which the model lacks. Rename it, or remove it.")
        self._values = {cell: sorted({numbers[class_of(tag)] for tag in each}) for cell, each in tags.items()}
        label = rows.index["label"].map(lambda cell: str(self._values[cell]))
        rows.index = rows.index.assign(cell=rows.index["label"], label=label)
        is_secret = (rows.index["cell"] == "").groupby(rows.index["split"]).transform("all")
        rows.skip("no label", is_secret.astype(bool))
        if untagged := int((rows.index["label"] == "[]").sum()):
            rows.report.counts["no_tags"] = untagged
            rows.report.tell(f"Rows with no tag, which are kept: {untagged:,}.")

    def _name_tags(self, spellings: Counter[str], rows: CheckedRows) -> None:
        keys = set(map(class_of, spellings))
        if not keys:
            raise ValueError("has no tags at all. Check label_column.")
        if len(keys) > MOST_CLASSES or are_ids(len(keys), spellings.total()):
            raise ValueError(
                f"has {len(keys):,} different tags, which is too many for its rows or over {MOST_CLASSES:,}. "
                "Check label_column and tag_separator, or remove the rare tags."
            )
        self._names, merges = name_classes(spellings, keys)
        for line in merges[:5]:
            rows.report.tell(line.replace("one class", "one tag"))


def _flags(table: Table, column: str) -> Counter[str]:
    values = (value_in(row, column) for row in table.opening)
    return Counter(class_of(str(value)) for value in values if not is_blank(value))

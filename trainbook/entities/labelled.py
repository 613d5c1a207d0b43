"""Texts with their entities, from CoNLL files, lists of words and tags, or a labelling tool's export."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import regex

from trainbook.entities.conll import COLUMNS, conll_table, sentences_of
from trainbook.entities.spans import TAG, from_offsets, from_tags, is_off_by_one, join_words
from trainbook.errors import TrainbookError
from trainbook.history import History, history_of
from trainbook.readers import Field, Layout, SkipRow, SplitRows, read_rows
from trainbook.readers.checked_rows import CheckedRows, Example, Report
from trainbook.readers.class_folders import entries
from trainbook.readers.column_names import plain_name
from trainbook.readers.columns import column_for
from trainbook.readers.fields import from_cell
from trainbook.readers.hub import is_data_set
from trainbook.readers.layout import Columns
from trainbook.readers.sources import Source, checksum_of, sample_folder, split_files
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import Table, open_table
from trainbook.readers.tables.table import Row, Unreadable, is_blank, value_in
from trainbook.settings.reading import RowOptions, TableOptions
from trainbook.writing_systems import UNSPACED

_TEXTS = ["text", "data.text", "sentence", "content", "data"]
_WORDS = ["tokens", "words"]
# In the order of choice: WikiANN has `spans` without offsets, and a Prodigy export has a `label` too.
_SPANS = ["ner_tags", "spans", "entities", "ents", "annotations", "ner", "label", "labels", "tags"]
_DOCUMENTS = [f"{within}{name}" for within in ("", "data.", "meta.") for name in ("document_id", "doc_id")]
_FEWEST_DOCUMENTS = 3
_SEVERAL_WORDS = regex.compile(rf"\s|{UNSPACED}.")


class EntityLayout(Layout):
    """`tag_names` names the tags where they are numbers. A type is spelt as in `types`, or as it first was."""

    noun = "text"

    def __init__(
        self,
        text_column: str | None = None,
        spans_column: str | None = None,
        tag_names: Sequence[str] | None = None,
        types: Sequence[str] = (),
    ) -> None:
        fields = [
            Field("text", [*_TEXTS, *_WORDS], column=text_column),
            Field(
                "spans",
                _SPANS,
                column=spans_column,
                holds=[{"start": int, "end": int, "type": str}],
                role="target",
            ),
            Field("document", _DOCUMENTS, role="extra", required=False, keeps_together=True),
        ]
        super().__init__(fields, unnest=_sentences_of_spacy)
        self.tag_names, self._spellings = tag_names, {kind.casefold(): kind for kind in types}

    def history(self, model: str | None) -> History:
        return history_of(model, "entities")

    def source(self, data: str, options: TableOptions, names: Sequence[str]) -> Source:
        if is_data_set(data):
            return super().source(data, options, names)
        path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser()
        files = _files_by_split(path) if path.is_dir() else {"train": [path]}
        return Source(
            [options, {split: [(file.name, checksum_of(file)) for file in each] for split, each in files.items()}],
            lambda: {split: [self.open(file, options, names) for file in each] for split, each in files.items()},
        )

    def open(self, file: Path, options: TableOptions, names: Sequence[str]) -> Table:
        return self.as_conll(file, options) or sentences_of(open_table(file, names, keeps_spaces=True, **options))

    def as_conll(self, file: Path, options: TableOptions) -> Table | None:
        numbers = [str(field.column or self.first_choices.get(field.name) or "") for field in self.fields]
        return conll_table(file, options.get("encoding"), word_column=numbers[0], tag_column=numbers[1])

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        """Tags go with a column of words, and offsets with one of running text."""
        _, spans, document = self.fields
        is_conll = table.columns == COLUMNS
        spans_column = "ner_tags" if is_conll else self._column(spans, table, _SPANS)
        listed = (_listed(value_in(row, spans_column), table) for row in table.opening)
        example = next((each[0] for each in listed if isinstance(each, list) and each), None)
        has_tags = isinstance(example, str | int)
        text_column = "tokens" if is_conll else self.text_column(table, prefers_words=has_tags)
        return {"text": text_column, "spans": spans_column, "document": column_for(document, table, None)}

    def text_column(self, table: Table, prefers_words: bool = False) -> str:
        return self._column(self.fields[0], table, [*_WORDS, *_TEXTS] if prefers_words else [*_TEXTS, *_WORDS])

    def examples(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        for table in tables:  # files from two tools may be read together
            try:
                own = self.choose_columns(table, ())
            except TrainbookError:
                own = columns
            for example in super().examples(split, [table], own, report):
                if len(tables) > 1 and table.columns == COLUMNS:  # a CoNLL file for each document
                    example[2]["document"] = example[2]["document"] or Path(table.source).name
                yield example

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        text, listed = (value_in(record, columns[name]) for name in ("text", "spans"))
        if isinstance(text, Unreadable):
            raise SkipRow(text.reason)
        if is_blank(text) or text == []:
            raise SkipRow("no text")
        listed = _as_judged(record, _listed(listed, table))
        if listed and isinstance(listed[0], str | int):
            words = _listed(text, table, may_split=True)
            text, spans = from_tags(list(map(_as_word, words)), self._named(listed, table, columns["spans"]))
        elif listed and (isinstance(text, list) or plain_name(columns["text"]) in _WORDS):
            raise ValueError(
                "offsets need a running text, and this row has a list of words. Give each word a tag."
            )
        else:
            text = as_raw_text(text, columns["text"], table)
            spans = from_offsets(text, listed or [])
        document = value_in(record, columns["document"])
        return {
            "text": text,
            "spans": [span._asdict() | {"type": self._spelt(span.type)} for span in spans],
            "document": None if is_blank(document) else str(document),
            "is_passed_over": listed is None,
        }

    def marks(self, row: Row) -> dict[str, Any]:
        counts = {"entities": len(row["spans"]), "is_one_word": not _SEVERAL_WORDS.search(row["text"].strip())}
        off_by_one = sum(is_off_by_one(row["text"], span["start"], span["end"]) for span in row["spans"])
        return super().marks(row) | counts | {"is_passed_over": row["is_passed_over"], "off_by_one": off_by_one}

    def check_new(self, data: str, rows: CheckedRows) -> None:
        if len(rows.index):
            rows.skip("been rejected or skipped in labelling", rows.index["is_passed_over"] > 0, is_meant=True)
        if not len(index := rows.index):
            return
        if index["is_one_word"].mean() > 0.95:
            raise rows.first.ask(f"Each row of {data} is one word.", "Add a column sentence_id, to join them by.")
        if index["off_by_one"].sum() > 0.8 * index["entities"].sum():
            example = rows.where(index["off_by_one"].idxmax())
            raise TrainbookError(
                f"Most spans of {data} miss a word's first or last letter, as in {example}. "
                "Count from 0, and let each end be one past the span's last character."
            )

    def check_all(self, data: str, rows: CheckedRows) -> None:
        self.check_new(data, rows)
        has_entities = rows.index.groupby("split")["entities"].transform("any")
        if not (has_entities & (rows.index["split"] == "train")).any():
            raise rows.first.ask(f"The training rows of {data} have no entity.", "Check spans_column.")
        rows.skip("no entity in their whole split", ~has_entities, is_meant=True)  # its tags are kept secret
        super().check_all(data, rows)

    def groups(self, index: pd.DataFrame) -> pd.Series | None:
        """Some tools mark a whole file as one document."""
        groups = super().groups(index)
        return groups if groups is not None and groups.nunique() >= _FEWEST_DOCUMENTS else None

    def _column(self, field: Field, table: Table, names: list[str]) -> str:
        found = filter(None, map(table.find, filter(None, [self.first_choices.get(field.name), *names])))
        return (None if field.column else next(found, None)) or column_for(field, table, None)

    def _named(self, tags: list[Any], table: Table, column: str) -> list[str]:
        if not all(str(tag).lstrip("-").isdigit() for tag in tags):
            return list(map(str, tags))
        if not (names := self.tag_names or table.class_names.get(column)):
            raise ValueError(
                'the tags are numbers. Set tag_names to their names, as in ["O", "B-PLACE", "I-PLACE"].'
            )
        if min(map(int, tags)) < 0:
            raise SkipRow("no tags")
        if max(map(int, tags)) >= len(names):
            raise ValueError(f"tag {max(map(int, tags))} has no name. Give tag_names one for each number from 0.")
        return [names[int(tag)] for tag in tags]

    def _spelt(self, kind: str) -> str:
        return self._spellings.setdefault(kind.casefold(), kind)


def read_entities(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    text_column: str | None = None,
    spans_column: str | None = None,
    tag_names: Sequence[str] | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    **options: Unpack[RowOptions],
) -> SplitRows:
    """`read_rows` for entities. A row has a `text`, `spans` with a `start`, `end` and `type`, and a `document`."""
    layout = EntityLayout(text_column, spans_column, tag_names)
    limits: Any = {"max_train_examples": max_train_examples, "max_eval_examples": max_eval_examples}
    read = read_rows(data, layout, seed=seed, model=model, config=config, **limits, **options)
    for split, rows in read.splits.items():
        if not any(rows["spans"]):
            raise TrainbookError(
                f"The {len(rows):,} {split} rows of {data} have no entity, so they are of no use. "
                f"Label more texts, raise the limits on examples, or give a {split} file."
            )
    return read


def as_raw_text(value: Any, column: str, table: Table) -> str:
    """Every character keeps its place, since offsets count them. A list of words becomes running text."""
    if isinstance(value, list) or plain_name(column) in _WORDS:
        return join_words(list(map(_as_word, _listed(value, table, may_split=True))))[0]
    if isinstance(value, dict | bytes):
        raise ValueError(f"{column!r} holds no text. Set text_column to the one that does.")
    return str(value).encode(errors="replace").decode()  # half of an emoji cannot be tokenized


def _files_by_split(folder: Path) -> dict[str, list[Path]]:
    """Files that are named for their splits, or else the files in folders that are."""
    if files := split_files(folder, has_any_ending=True):
        return files
    inner = {split_in(entry.name): entries(entry) for entry in entries(folder) if entry.is_dir()}
    if not inner.get("train"):
        raise TrainbookError(
            f"data {folder} has no file or folder with train in its name. Give a file, or rename one."
        )
    return {split: [file for file in inner[split] if file.is_file()] for split in SPLITS if split in inner}


def _as_word(word: Any) -> str:
    return str(word.get("text", "") if isinstance(word, dict) else word).encode(errors="replace").decode()


def _listed(value: Any, table: Table, may_split: bool = False) -> Any:
    """A table's cell holds a list as JSON, or words and tags with spaces between them."""
    if is_blank(value):
        return None
    if isinstance(parsed := from_cell(value, table.source) if isinstance(value, str) else value, list | dict):
        return parsed
    words = str(value).split()
    return words if may_split or all(TAG.fullmatch(word) or word.isdigit() for word in words) else value


def _as_judged(record: Row, listed: Any) -> list[Any] | None:
    """The spans or tags that a labeller gave. None if they passed over the example, which says nothing of it."""
    if str(record.get("answer")).lower() in ("reject", "ignore"):  # Prodigy
        return None
    if record.get("_view_id") == "ner":
        raise SkipRow("a yes or no to one span, and not all of its entities")
    if "annotations" in record and "data" in record:  # Label Studio, where the last word or the agreed one counts
        done = [
            each
            for each in record["annotations"] or []
            if isinstance(each, dict) and not each.get("was_cancelled")
        ]
        if not done:
            return None
        if "result" in (last := max(reversed(done), key=lambda each: bool(each.get("ground_truth")))):
            return [
                each["value"]
                for each in last["result"] or []
                if "start" in each.get("value", {}) and "labels" in each["value"]
            ]
    if listed is None:
        if record.get("answer") == "accept" or not is_blank(record.get("annotation_id")):
            return []  # both tools leave an empty list out
        raise SkipRow("a blank in place of a list of spans")
    if isinstance(listed, dict) and isinstance(listed.get("entities"), list):
        return listed["entities"]
    if isinstance(listed, dict) and all(
        isinstance(each, list) for each in listed.values()
    ):  # as the Hub stores them
        return [dict(zip(listed, parts, strict=True)) for parts in zip(*listed.values(), strict=True)]
    if not isinstance(listed, list):
        raise ValueError(f"{listed!r:.60} is not a list of spans or of tags. Correct it, or set spans_column.")
    return [each for each in listed if not (isinstance(each, dict) and each.get("answer") == "reject")]


def _sentences_of_spacy(record: Row) -> Iterator[tuple[str, Row]]:
    """spaCy's older JSON holds paragraphs of sentences of words. Any other record stays as it is."""
    try:
        sentences = [each["tokens"] for paragraph in record["paragraphs"] for each in paragraph["sentences"]]
        rows = [
            {"tokens": [word["orth"] for word in words], "ner_tags": [word["ner"] for word in words]}
            for words in sentences
        ]
    except (KeyError, TypeError):
        yield "", record
        return
    for number, row in enumerate(rows, start=1):
        is_known = "-" not in row["ner_tags"]  # its mark for a word that nobody has judged
        yield (
            f"sentence {number}",
            row | {"document": record.get("id"), "answer": "accept" if is_known else "ignore"},
        )

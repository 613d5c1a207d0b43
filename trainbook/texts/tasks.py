"""A saved model of tags, or of scores, in use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainbook.batches import Row
from trainbook.labels import class_of
from trainbook.predicting import Evaluation, Predictions
from trainbook.predicting.texts import KnownColumns, TextModel
from trainbook.readers.checked_rows import CheckedRows
from trainbook.readers.columns import given_names
from trainbook.readers.layout import Columns
from trainbook.readers.rows import NewRows
from trainbook.readers.tables import Table
from trainbook.readers.tags_and_scores import TagsOrScoresLayout
from trainbook.texts.scores import as_indicators, regression_metrics, tag_metrics


class TextTagger(TextModel):
    """Each tag's threshold is in the model's bias, so a tag applies from a sigmoid of 0.5."""

    def evaluate(self, data: str) -> Evaluation:
        new = _rows_to_score(self, data, "tags")
        truth = as_indicators(new.rows["label"][:], len(self.label_names))
        scores = tag_metrics(self.logits_of_all(new.rows) >= 0, truth)
        return Evaluation(scores, len(truth), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        has_commas = any("," in name for name in self.label_names)

        def answer(rows: list[Row]) -> list[list[Any]]:
            answers = []
            for logits in self.logits(rows).cpu():
                tags = [name for name, logit in zip(self.label_names, logits, strict=True) if logit >= 0]
                scores = [round(each, 4) for each in logits.sigmoid().tolist()]
                answers.append([tags if has_commas else ", ".join(tags), *scores])
            return answers

        return self.answer_texts(data, ["tags", *(f"score: {name}" for name in self.label_names)], answer)


class TextScorer(TextModel):
    def evaluate(self, data: str) -> Evaluation:
        new = _rows_to_score(self, data, "scores")
        scores = regression_metrics(self.logits_of_all(new.rows)[:, 0], np.array(new.rows["label"][:]))
        return Evaluation(scores, len(new.rows), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        def answer(rows: list[Row]) -> list[list[float]]:
            return [[float(str(score))] for score in self.logits(rows)[:, 0].cpu().numpy()]  # in float32's digits

        return self.answer_texts(data, ["score"], answer)


def _rows_to_score(task: TextModel, data: str, kind: str) -> NewRows:
    layout = _RowsToScore(task)
    layout.kind, layout.separator = kind, task.reading.get("tag_separator", task.settings.get("tag_separator"))
    layout.missing = list(map(class_of, given_names(task.settings.get("missing_labels"))))
    return task.rows_to_score(data, layout)


class _RowsToScore(KnownColumns, TagsOrScoresLayout):
    def __init__(self, task: TextModel) -> None:
        super().__init__(task)
        self._names = {class_of(name): name for name in task.label_names}

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if self.kind == "tags" and not self.is_label_given:
            names = list(self._names.values())
            has_own_column = self.label_column not in names and table.find(self.label_column or "")
            if not has_own_column and any(map(table.find, names)):
                if absent := [name for name in names if not table.find(name)]:
                    raise table.ask(f"{table.source} has no column for the tag {absent[0]!r}.", "Add one.")
                self.tag_columns, self.label_column = names, None
        return super().choose_columns(table, trained_on)

    def check_new(self, data: str, rows: CheckedRows) -> None:
        self.read_labels(data, rows)

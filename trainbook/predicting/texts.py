"""A saved model of texts, or of pairs of them, in use."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from numpy.typing import NDArray
from transformers import AutoTokenizer

from trainbook.batches import Batch, Row
from trainbook.errors import TrainbookError
from trainbook.labels import as_in_format_1, class_finder
from trainbook.metrics import ClassificationMetrics
from trainbook.packing import accept_packed, pack
from trainbook.predicting import Evaluation, Predictions, Task, commands
from trainbook.predicting.tables import BATCH_SIZE, Answer, answer_each_row, check_rows, columns_like, open_texts
from trainbook.progress import Progress, say
from trainbook.readers import SkipRow
from trainbook.readers.columns import given_names
from trainbook.readers.labelled_texts import TEXT_FIELDS, TextLayout
from trainbook.readers.layout import Columns
from trainbook.readers.tables.table import JOINED, Table
from trainbook.storage.files import read_json


def check_texts(source: str, text_columns: list[str]) -> None:
    """Read it to its end, so that a fault in it is found before training and not after."""
    try:
        check_rows(*open_texts(source, text_columns))
    except TrainbookError as error:
        is_question = re.search(r"[Ss]et (encoding|separator|header|data_config|text_column)", str(error))
        advice = "Here that parameter would apply to data. For this file, give it to trainbook predict later."
        raise TrainbookError(f"{error}\n{advice}" if is_question else str(error)) from None


def predict_texts(run_dir: str | Path, source: str) -> pd.DataFrame:
    """Write each row with all its columns, and the model's answers. Returns the first few."""
    return commands.predict(run_dir, source)


class TextModel(Task):
    """It calls the notebook's `to_inputs(rows)`, which makes a batch of the columns `text` and `label`."""

    @torch.no_grad()
    def logits(self, rows: list[Row]) -> torch.Tensor:
        """(rows, outputs), from each row's one or two texts."""
        texts = {name: [row[name] for row in rows] for name in TEXT_FIELDS if name in rows[0]}
        inputs = self.code.get("to_inputs", self._to_inputs)(texts | {"label": [0] * len(rows)})
        inputs.pop("labels", None)
        output = (self._packed_model if "lengths" in inputs else self.model)(**self.on_device(inputs))
        return getattr(output, "logits", output).float()

    def logits_of_all(self, rows: Dataset) -> NDArray[np.float32]:
        progress, parts = Progress("scoring row", len(rows), keep=False), []
        for batch in rows.with_format("arrow").iter(BATCH_SIZE):
            parts.append(self.logits(batch.to_pylist()).cpu().numpy())
            progress.update(min(len(parts) * BATCH_SIZE, len(rows)))
        return np.concatenate(parts)

    def answer_texts(self, data: str, answers: Sequence[str], answer: Answer) -> Predictions:
        given = self.reading.get("text_column")
        texts = open_texts(data, self.text_columns, self.options_for(data), given, self.label_column)
        return answer_each_row(*texts, answers, answer)

    @cached_property
    def label_names(self) -> list[str]:
        return [self._config["id2label"][str(index)] for index in range(len(self._config["id2label"]))]

    @cached_property
    def _config(self) -> dict[str, Any]:
        self.model  # noqa: B018 (it explains a folder that is damaged)
        return {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}} | read_json(self.folder.model / "config.json")

    @cached_property
    def _packed_model(self) -> Any:
        accept_packed(self.model)
        return self.model

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.folder.model, trust_remote_code=False)

    @property
    def text_columns(self) -> list[str]:
        return self.results.get("text_columns", ["text"])

    @property
    def label_column(self) -> str | None:
        return self.reading.get("label_column") or self.results.get(
            "label_column", self.settings.get("label_column")
        )

    def _to_inputs(self, rows: Batch) -> Batch:
        """For a run that saved no way of its own: as the stock pipeline does."""
        wanted = self._config.get("inputs")  # known of an edited model
        texts = [rows[field] for field in TEXT_FIELDS if field in rows]
        if wanted and "lengths" in wanted:
            tokens = self._tokenizer(*texts, truncation=True)
            return pack(tokens["input_ids"], tokens["token_type_ids"] if "token_type_ids" in wanted else None)
        tokens = self._tokenizer(*texts, truncation=True, padding=True, return_tensors="pt")
        return {name: value for name, value in tokens.items() if not wanted or name in wanted}


class TextClassifier(TextModel):
    def evaluate(self, data: str) -> Evaluation:
        find = class_finder(self.label_names, given_names(self.settings.get("missing_labels")))

        def find_class(label: str) -> int | None:
            is_as_written = self.results["format_version"] > 1 or label in self.label_names
            return find(label if is_as_written else as_in_format_1(label))

        new, score = self.rows_to_score(data, _TextsToScore(self, find_class)), self._metrics()
        predicted = self.logits_of_all(new.rows).argmax(1)
        return Evaluation(score(predicted, new.rows["label"][:]), len(predicted), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        top = min(self.reading.get("top_labels", 1), len(self.label_names))
        automation = self.results.get("automation")

        def answer(rows: list[Row]) -> Iterator[list[Any]]:
            confidences, classes = self.probabilities(rows).sort(descending=True, stable=True)
            for own, indices in zip(confidences[:, :top].tolist(), classes[:, :top].tolist(), strict=True):
                pairs = zip(indices, own, strict=True)
                cells = [cell for index, each in pairs for cell in (self.label_names[index], round(each, 4))]
                if automation:
                    is_sure = automation["threshold"] is not None and own[0] >= automation["threshold"]
                    cells.insert(2, "no" if is_sure else "yes")
                yield cells

        others = [f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "confidence")]
        return self.answer_texts(
            data, ["label", "confidence", *["needs_review"] * bool(automation), *others], answer
        )

    def probabilities(self, rows: list[Row]) -> torch.Tensor:
        """(rows, classes)."""
        return self.logits(rows).softmax(1)

    def _metrics(self) -> ClassificationMetrics:
        try:
            return ClassificationMetrics(self.label_names, self.settings.get("extra_metrics") or ())
        except TrainbookError as error:  # its script may lie on the machine that trained the model
            say(f"Leaving out the run's extra metrics. {error}")
            return ClassificationMetrics(self.label_names)


class KnownColumns(TextLayout):
    """For rows to score, whose columns should be like those that the model trained on."""

    def __init__(self, task: TextModel) -> None:
        super().__init__(task.reading.get("text_column"), task.label_column)
        self.is_label_given, self._reads = "label_column" in task.reading, task.text_columns

    def header_names(self) -> list[str]:
        return [*(part for name in self._reads for part in name.split(JOINED)), *super().header_names()]

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        if (label := self.label_column) and not self.is_label_given:
            self.label_column = None if label.startswith("column ") else table.find(label)
        others = [name for name in table.columns + table.nested_columns if name != self.label_column]
        self.text_column = columns_like(self._reads, table, others, self.text_column)
        return super().choose_columns(table, trained_on)


class _TextsToScore(KnownColumns):
    """The model's classes are known, so each label is checked as it is read."""

    def __init__(self, task: TextModel, find_class: Callable[[str], int | None]) -> None:
        super().__init__(task)
        self._find_class = find_class

    def check_label(self, spelling: str) -> None:
        if self._find_class(spelling) is None:
            raise SkipRow("no label")

    def number_of(self, spelling: str) -> int | None:
        return self._find_class(spelling)

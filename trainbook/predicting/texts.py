"""A saved classifier of texts, or of pairs of them, in use."""

import tempfile
from collections.abc import Iterator
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoTokenizer

from trainbook.batches import Batch
from trainbook.errors import TrainbookError
from trainbook.metrics import ClassificationMetrics
from trainbook.packing import accept_packed, pack
from trainbook.predicting import commands
from trainbook.predicting.classes import UNLABELLED, class_indices
from trainbook.predicting.tables import BATCH_SIZE, answer_each_row, check_rows, columns_like, open_texts
from trainbook.predicting.task import Evaluation, Predictions, Task, nothing_to_score
from trainbook.progress import Progress, say
from trainbook.readers.column_names import find_column
from trainbook.readers.columns import choose_columns, given_names
from trainbook.readers.labelled_rows import TEXT_FIELDS, LabelledRows
from trainbook.readers.labelled_texts import text_history
from trainbook.readers.sources import open_source
from trainbook.readers.tables import Table
from trainbook.storage.files import read_json
from trainbook.storage.full_disk import writing


def check_texts(source: str, text_columns: list[str]) -> None:
    """Read it to its end, so that a fault in it is found before training and not after."""
    table, columns = open_texts(source, text_columns)
    (_, count), named = check_rows(table, columns), " and ".join(map(repr, columns))
    say("\n".join([*table.notes, f"To predict: {count:,} texts from {named} of {source}."]))


def predict_texts(run_dir: str | Path, source: str) -> pd.DataFrame:
    """Write each row with all its columns, its `label` and that label's `confidence`. Returns the first few."""
    return commands.predict(run_dir, source)


class TextClassifier(Task):
    """It calls the notebook's `to_inputs(rows)`, which makes a batch of the columns `text` and `label`."""

    def evaluate(self, data: str) -> Evaluation:
        history = text_history(str(self.folder.path))
        expected = [
            *self._text_columns,
            *given_names(self.reading.get("text_column")),
            *filter(None, [self._label_column]),
        ]
        shards = open_source(data, self.config_for(data), expected).tables().values()
        tables = [table for each in shards for table in each]
        with writing("a temporary copy of the texts"), tempfile.TemporaryDirectory() as scratch:
            rows = LabelledRows(Path(scratch, "texts.arrow"), *self._choose_columns(tables[0]))
            history = history.reading(rows.text_columns, tables[0].columns)
            rows.read({"test": tables})
            index = rows.index()
            truth = class_indices(index["spelling"], self.label_names, rows.where)
            is_labelled = truth != UNLABELLED
            is_scored = is_labelled & ~history.includes(index["text"])
            left_out = {
                "trained_on": int(np.sum(is_labelled & ~is_scored)),
                "without_label": int(np.sum(~is_labelled)),
                "without_text": rows.without_text,
            }
            if not is_scored.any():
                raise nothing_to_score(data, left_out)
            score = self._metrics()
            texts = (list(row.values()) for batch in rows.batches() for row in batch.to_pylist())
            predicted = self._classes_of(compress(texts, is_scored), int(is_scored.sum()))
        return Evaluation(score(predicted, truth[is_scored]), len(predicted), left_out, history)

    def predict(self, data: str) -> Predictions:
        def answer(texts: list[list[str]]) -> list[tuple[str, float]]:
            confidences, classes = self.probabilities(texts).max(1)
            pairs = zip(classes.tolist(), confidences.tolist(), strict=True)
            return [(self.label_names[index], round(confidence, 4)) for index, confidence in pairs]

        given = self.reading.get("text_column")
        table, columns = open_texts(data, self._text_columns, self.config_for(data), given, self._label_column)
        return answer_each_row(table, columns, ["label", "confidence"], answer)

    @torch.no_grad()
    def probabilities(self, texts: list[list[str]]) -> torch.Tensor:
        """(rows, classes), for each row's one or two texts."""
        rows = dict(zip(TEXT_FIELDS, map(list, zip(*texts, strict=True)), strict=False))
        inputs = self.code.get("to_inputs", self._to_inputs)(rows | {"label": [0] * len(texts)})
        inputs.pop("labels", None)
        output = (self._packed_model if "lengths" in inputs else self.model)(**self.on_device(inputs))
        return getattr(output, "logits", output).float().softmax(1)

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
    def _text_columns(self) -> list[str]:
        return self.results.get("text_columns", ["text"])

    @property
    def _label_column(self) -> str | None:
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

    def _choose_columns(self, table: Table) -> tuple[list[str], str]:
        label = self._label_column
        if label and "label_column" not in self.reading:
            label = None if label.startswith("column ") else find_column(label, table.columns)
        others = [name for name in table.columns if name != label]
        texts = columns_like(self._text_columns, table, others, self.reading.get("text_column"))
        texts, label = choose_columns(table, texts, label)
        say(
            "\n".join(
                [*table.notes, f"Texts are from {' and '.join(map(repr, texts))}, and labels from {label!r}."]
            )
        )
        return texts, label

    def _metrics(self) -> ClassificationMetrics:
        try:
            return ClassificationMetrics(self.label_names, self.settings.get("extra_metrics") or ())
        except TrainbookError as error:  # its script may lie on the machine that trained the model
            say(f"Leaving out the run's extra metrics. {error}")
            return ClassificationMetrics(self.label_names)

    def _classes_of(self, texts: Iterator[list[str]], count: int) -> list[int]:
        classes: list[int] = []
        progress = Progress("scoring row", count, keep=False)
        while batch := list(islice(texts, BATCH_SIZE)):
            classes += self.probabilities(batch).argmax(1).tolist()
            progress.update(len(classes))
        return classes

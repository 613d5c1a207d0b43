"""Label the rows of a table, the lines of a text file, or the .txt files of a folder."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.files import read_json
from trainbook.packing import accept_packed, can_pack, pack
from trainbook.predicting.output import write_predictions
from trainbook.predicting.saved import load_classifier
from trainbook.predicting.source import existing_path
from trainbook.pretrained import load_tokenizer
from trainbook.progress import say
from trainbook.readers.class_folders import TEXTS, files_under
from trainbook.readers.column_names import find_column, plain_name
from trainbook.readers.columns import find_texts
from trainbook.readers.labelled_rows import clean_text
from trainbook.readers.sources import text_files_table
from trainbook.readers.tables import Table, open_table
from trainbook.readers.tables.table import Rows
from trainbook.run_folder import RunFolder
from trainbook.text_files import Watch, ending, read_lines

BATCH_SIZE = 16
_ANSWER = ("label", "confidence")


def check_texts(source: str, text_columns: list[str]) -> None:
    """Read it to its end, so that a fault in it is found before training and not after."""
    table, columns = _open(source, text_columns)
    count = sum(all(_texts_of(table, columns, *row)) for row in table.rows("checking"))
    if not count:
        raise TrainbookError(f"predict {source} has no text in {' and '.join(map(repr, columns))}. Give it some.")
    say(
        "\n".join(
            [*table.notes, f"To predict: {count:,} texts from {' and '.join(map(repr, columns))} of {source}."]
        )
    )


def predict_texts(run_dir: str | Path, source: str) -> pd.DataFrame:
    """Each row with all its columns, its `label` and that label's `confidence`. Returns the first few."""
    folder = RunFolder(run_dir)
    table, columns = _open(source, read_json(folder.results)["text_columns"])
    tokenizer = load_tokenizer(str(folder.model))
    model = load_classifier(AutoModelForSequenceClassification, folder.path)
    if can_pack(model.config):
        accept_packed(model)
    carried = [name for name in table.columns if not isinstance(table.opening[0].get(name), bytes)]

    def labelled() -> Iterator[list[Any]]:
        rows = table.rows("predicting")
        while batch := list(islice(rows, BATCH_SIZE)):
            texts = [_texts_of(table, columns, *row) for row in batch]
            answers = iter(_classify(model, tokenizer, list(filter(all, texts))))
            for (_, row), own in zip(batch, texts, strict=True):
                yield [*map(row.get, carried), *(next(answers) if all(own) else ("", None))]

    header = [f"given {name}" if plain_name(name) in _ANSWER else name for name in carried]
    return write_predictions(folder.path, [*header, *_ANSWER], labelled())


@torch.no_grad()
def _classify(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: list[list[str]]
) -> list[tuple[str, float]]:
    if not texts:
        return []
    tokens = tokenizer(*map(list, zip(*texts, strict=True)), truncation=True, return_attention_mask=False)
    if can_pack(model.config):
        inputs = pack(tokens["input_ids"], tokens.get("token_type_ids"))
    else:
        inputs = dict(tokenizer.pad(tokens, return_tensors="pt", verbose=False))
    inputs = {name: value.to(model.device) if torch.is_tensor(value) else value for name, value in inputs.items()}
    confidences, classes = model(**inputs).logits.softmax(1).max(1)
    names: Any = model.config.id2label
    return [
        (names[each], round(sure, 4)) for each, sure in zip(classes.tolist(), confidences.tolist(), strict=True)
    ]


def _open(source: str, trained_on: list[str]) -> tuple[Table, list[str]]:
    """The table, and its columns that answer to those of training."""
    path = existing_path(source)
    if path.is_dir():
        if not (files := files_under(path, TEXTS)):
            raise TrainbookError(f"predict {source} has no .txt files. Give a folder of them, or a table.")
        table = text_files_table(path, [(file, {"file": str(file.relative_to(path))}) for file in files])
    elif ending(path) == ".txt" and len(trained_on) == 1 and not _names_a_column(path, trained_on[0]):
        table = Table(str(path), lambda watch: _lines(path, watch), unit="line")
    else:
        table = open_table(path, expected=trained_on)
    if not table.opening:
        raise TrainbookError(f"predict {source} is empty. Give it some texts.")
    columns = list(filter(None, (find_column(name, table.columns) for name in trained_on)))
    if len(columns) < len(trained_on) or any(name.startswith("column ") for name in trained_on):
        columns = find_texts(table, [name for name in table.columns if name != "file"])
    if len(columns) != len(trained_on):
        raise TrainbookError(
            f"The model reads {' and '.join(map(repr, trained_on))}, and predict {source} has the columns "
            f"{', '.join(map(repr, table.columns[:30]))}. Give it a header with the model's names."
        )
    return table, columns


def _names_a_column(path: Path, name: str) -> bool:
    """Or has tabs. Otherwise its commas are part of its texts."""
    first = next(filter(str.strip, read_lines(path)), "")
    cells = first.replace(";", ",").replace("|", ",").split(",")
    return "\t" in first.strip() or bool({plain_name(name), "text"} & set(map(plain_name, cells)))


def _lines(path: Path, watch: Watch) -> Rows:
    for number, line in enumerate(read_lines(path, watch), start=1):
        yield number, {"text": line.strip()}


def _texts_of(table: Table, columns: list[str], place: int | str, row: dict[str, Any]) -> list[str]:
    if any(isinstance(row.get(column), list | dict | bytes) for column in columns):
        raise TrainbookError(f"{table.where(place)}: the text is a list or an object. Give one text.")
    return [clean_text(row.get(column)) for column in columns]

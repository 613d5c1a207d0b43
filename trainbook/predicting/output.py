"""`predictions.csv`, written so that a spreadsheet shows each text and runs none."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from trainbook.progress import say
from trainbook.readers.column_names import plain_name
from trainbook.storage.files import writing_whole
from trainbook.storage.run_folder import RunFolder

ROWS_SHOWN = 5
_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Predictions:
    """Each of `rows` has a value for each of the input's `columns`, and then for each of `answers`."""

    columns: Sequence[str]
    answers: Sequence[str]
    rows: Iterable[Sequence[Any]]


def write_predictions(folder: RunFolder, predictions: Predictions, out: Path | None = None) -> pd.DataFrame:
    """To `out`, or else into the run's folder. An earlier file gets a number. Returns the first few rows."""
    path, header, shown, count = out or folder.predictions_csv, _header(predictions), [], 0
    # Without a byte-order mark, Excel garbles the accents.
    with nullcontext() if out else folder.claimed(), writing_whole(path, "utf-8-sig", keep_earlier=True) as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_cell, header))
        for count, row in enumerate(predictions.rows, start=1):
            writer.writerow(map(as_cell, row))
            shown += [row] * (count <= ROWS_SHOWN)
    say(f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {path}")
    return pd.DataFrame(shown, columns=header)


def _header(predictions: Predictions) -> list[str]:
    """An input's column gives way to an answer of the same name, as `label` does by becoming `given label`."""
    header: list[str] = []
    answers = set(map(plain_name, predictions.answers))
    for name in predictions.columns:
        if plain_name(name) in answers:
            while plain_name(name) in answers or name in [*predictions.columns, *header]:
                name = f"given {name}"
        header.append(name)
    return [*header, *predictions.answers]


def as_cell(value: Any) -> Any:
    """An apostrophe goes before what a spreadsheet would take for a formula."""
    if value is None or isinstance(value, int | float):
        return "" if value is None or value != value else value
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    text = text.encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

"""`predictions.csv`, written so that a spreadsheet shows each text and runs none."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trainbook.files import writing_whole
from trainbook.progress import say
from trainbook.run_folder import RunFolder

ROWS_SHOWN = 5
_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def write_predictions(run_dir: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    """Returns the first few rows. An earlier file stays until this one is whole."""
    folder, shown, count = RunFolder(run_dir), [], 0
    # Without a byte-order mark, Excel garbles the accents.
    with folder.claimed(), writing_whole(folder.predictions_csv, "utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_cell, columns))
        for count, row in enumerate(rows, start=1):
            writer.writerow(map(as_cell, row))
            shown += [row] * (count <= ROWS_SHOWN)
    say(f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {folder.predictions_csv}")
    return pd.DataFrame(shown, columns=list(columns))


def as_cell(value: Any) -> Any:
    """An apostrophe goes before what a spreadsheet would take for a formula."""
    if value is None or isinstance(value, int | float):
        return "" if value is None or value != value else value
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    text = text.encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

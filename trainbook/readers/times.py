"""The order of rows in time, from numbers or from dates as people write them."""

from collections.abc import Callable

import pandas as pd

from trainbook.errors import TrainbookError

_THREE_NUMBERS = r"(?<![\d/.-])(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?![\d.])"
_MONTH_AND_YEAR = r"^(\d\d?)[./]((?:19|20)\d\d)$"
_FIX = "Write the dates as in 2024-01-31."


def as_times(values: pd.Series, where: Callable[[int], str]) -> pd.Series:
    """Each value's rank. A date such as 01/02/24 is read in the one way that fits the whole column."""
    if values.str.fullmatch(_MONTH_AND_YEAR).all():
        values = values.str.replace(_MONTH_AND_YEAR, r"\2-\1", regex=True)
    if (numbers := pd.to_numeric(values, errors="coerce")).notna().all():
        return numbers.rank(method="dense")
    values = values.str.replace(r" [A-Z]{1,2}[SD]T\b", "", regex=True)  # pandas knows no such zone as PDT
    parts = values.str.extract(_THREE_NUMBERS).dropna().astype(int)
    fits = {  # each way to put the month first, and then the day
        r"\1/\2/\3": (parts[0] <= 12).all(),
        r"\2/\1/\3": (parts[1] <= 12).all() and (parts[0] <= 31).all(),
        r"\2/\3/\1": (parts[1] <= 12).all() and (parts[2] <= 31).all() and parts[0].nunique() < parts[2].nunique(),
    }
    readings = []
    for order in [order for order in fits if fits[order]][: None if len(parts) else 1]:
        month_first = values.str.replace(_THREE_NUMBERS, order, regex=True)
        readings.append(pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce"))
    ranks = [times.rank(method="dense") for times in readings if times.notna().all()]
    if readings and not ranks:
        row = readings[0].isna().idxmax()
        raise TrainbookError(f"{where(row)}: {values[row]!r:.50} in time_column is not a date. {_FIX}")
    if not ranks or not all(map(ranks[0].equals, ranks)):
        row = parts.index[0]
        raise TrainbookError(f"{where(row)}: which part is the day in dates like {values[row]!r}? {_FIX}")
    return ranks[0]

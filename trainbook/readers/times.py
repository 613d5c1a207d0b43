"""The order of rows in time, from numbers or from dates as people write them."""

from collections.abc import Callable

import pandas as pd

from trainbook.errors import TrainbookError

_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.](?=\d)"
_FIX = "Write the dates as in 2024-01-31."


def as_times(values: pd.Series, where: Callable[[int], str]) -> pd.Series:
    """Each value's rank. A date such as 01/02/2024 is read in the one way that fits the whole column."""
    if (numbers := pd.to_numeric(values, errors="coerce")).notna().all():
        return numbers.rank(method="dense")
    values = values.str.replace(r" [A-Z]{1,2}[SD]T\b", "", regex=True)  # pandas knows no such zone as PDT
    parts = values.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    orders = [order for at, order in enumerate([r"\1/\2/", r"\2/\1/"]) if (parts[at] <= 12).all()]
    readings = []
    for order in orders if len(parts) else orders[:1]:
        month_first = values.str.replace(_DAY_AND_MONTH, order, regex=True)
        times = pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce")
        if times.isna().any():
            row = times.isna().idxmax()
            raise TrainbookError(f"{where(row)}: {values[row]!r:.50} in time_column is not a date. {_FIX}")
        readings.append(times.rank(method="dense"))
    if not readings or not readings[0].equals(readings[-1]):
        row = parts.index[0]
        raise TrainbookError(f"{where(row)}: is the day or the month first in dates like {values[row]!r}? {_FIX}")
    return readings[0]

"""Between the caller's dates and the days since 1970, in which a model holds them."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Factor, Table
from jaxglm.errors import InputError


def example_date(table: Table, name: str) -> Any:
    """One of the column's values, if they are dates, and otherwise None."""
    if name not in table or isinstance(column := table.column(name), Factor):
        return None
    first = table.take(np.flatnonzero(np.isfinite(column))[:1])
    return first.to_pandas([name])[name].iloc[0] if first.n_rows and first.holds_dates(name) else None


def as_dates(days: Any, example: Any) -> pd.DatetimeIndex:
    """Days as dates in the example's time zone, rounded to the millisecond to hide the rounding error of the days."""
    ticks = np.round(np.asarray(days, float) * 86_400_000).astype(np.int64).astype("datetime64[ms]")
    return pd.DatetimeIndex(ticks, tz="UTC").tz_convert(getattr(example, "tzinfo", None))


def read_date(value: Any, name: str, example: Any) -> Any:
    """A date may be ISO text, and without a time zone it is in the example's. A number stays a number of days."""
    if not isinstance(value, str | datetime.date | np.datetime64):
        return value
    try:
        moment = pd.to_datetime(value, format="ISO8601") if isinstance(value, str) else pd.Timestamp(value)
        return moment if moment.tzinfo else moment.tz_localize(getattr(example, "tzinfo", None))
    except ValueError as error:
        raise InputError(f"{name} holds dates, and {value!r} is not one. Write it as '2024-03-31 12:00'.") from error


def as_shown(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Values of the table's variables as the labels of rows, with dates for days and integers for whole numbers."""
    shown = cells.copy()
    for name, values in cells.select_dtypes(float).items():
        if (example := example_date(table, str(name))) is not None:
            shown[name] = as_dates(values, example)
        elif ((values == values.round()) & (values.abs() < 1e15)).all():
            shown[name] = values.astype(int)
    return shown

"""Back from the days since 1970, in which a model holds a date, to the dates of the caller's column."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor

_DATES = ("date", "datetime", "datetime64", "period")


def example_date(design: Design, name: str) -> Any:
    """One of the column's values, if they are dates, and otherwise None."""
    if name not in design.table or isinstance(column := design.table.column(name), Factor):
        return None
    values = design.table.take(np.flatnonzero(np.isfinite(column))[:1]).to_pandas([name])[name]
    is_date = values.dtype.kind == "M" or pd.api.types.infer_dtype(values) in _DATES
    return values.iloc[0] if is_date and len(values) else None


def as_dates(days: Any, example: Any) -> pd.DatetimeIndex:
    """In the example's time zone, and to the millisecond, since days hold no more than about a microsecond."""
    ticks = np.round(np.asarray(days, float) * 86_400_000).astype(np.int64).astype("datetime64[ms]")
    return pd.DatetimeIndex(ticks, tz="UTC").tz_convert(getattr(example, "tzinfo", None))


def with_dates(design: Design, cells: pd.DataFrame) -> pd.DataFrame:
    """A table of the design's variables, with dates for days."""
    examples = {name: example_date(design, str(name)) for name in cells.select_dtypes(float)}
    dated = cells.copy()
    for name, example in examples.items():
        if example is not None:
            dated[name] = as_dates(cells[name], example)
    return dated

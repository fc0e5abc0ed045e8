"""Dates and durations as positions. A design reads them as numbers of days."""

import numpy as np
import pandas as pd

from jaxglm.design.recipe import Design


def is_time(name: str | None, design: Design) -> bool:
    """Whether the column of this name, which is no factor, holds dates or durations."""
    if name is None or name not in design.table:
        return False
    return not pd.api.types.is_numeric_dtype(design.table.take(slice(1)).to_pandas([name])[name])


def months_of(days: np.ndarray) -> np.ndarray | None:
    """Each date's month, if all fall on one day of their months and the months' lengths make the steps uneven."""
    distinct, codes = np.unique(days, return_inverse=True)
    if len(distinct) < 3 or (distinct % 1 != 0).any():
        return None
    dates = distinct.astype(int).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    if np.ptp(dates - months) and np.ptp(months + 1 - dates):
        return None
    return months.astype(int)[codes] if np.ptp(np.diff(distinct) / np.diff(months.astype(int))) else None

"""Putting values of the rows that a design kept back on its table's index."""

import numpy as np
import pandas as pd

from jaxglm.design import Design


def spread(design: Design, values: np.ndarray) -> np.ndarray:
    """One entry for each row of the table, NaN where the row was left out."""
    if design.rows is None:
        return values
    full = np.full((design.table.n_rows, *values.shape[1:]), np.nan)
    full[design.rows] = values
    return full


def on_index(design: Design, values: np.ndarray, name: str | None = None) -> pd.Series:
    return pd.Series(spread(design, values), design.table.index, name=name, copy=True)

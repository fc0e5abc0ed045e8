"""The one rule for values given a row each: labels align where both sides have them, and otherwise position."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError


def labels_of(given: Any) -> pd.Index | None:
    """The row labels of a pandas Series or DataFrame. Nothing else has any."""
    return given.index if isinstance(given, pd.Series | pd.DataFrame) else None


def only_counts(labels: pd.Index) -> bool:
    """Whether the labels are 0, 1, 2, ..., which pandas gives to rows that nobody labelled."""
    return labels.dtype.kind in "iu" and labels.equals(pd.RangeIndex(len(labels)))


def match_rows(role: str, given: Any, index: pd.Index | int, rows: np.ndarray | None = None) -> np.ndarray | slice:
    """Where in `given` each row of a table has its value.

    Args:
        role: The name of `given` in a message.
        given: One entry for each row of the table, or for each of `rows`. With labels it may hold more.
        index: The table's row labels, or its number of rows if it has none.
        rows: The positions of the rows that are wanted, if not all.
    """
    labels, n_rows = labels_of(given), index if isinstance(index, int) else len(index)
    spans_table = rows is None or len(given) == n_rows
    if labels is not None and not isinstance(index, int):
        found = _by_label(role, labels, index if spans_table else index[rows])
        if found is not None:
            return found[rows] if spans_table and rows is not None else found
    if len(given) == n_rows:
        return slice(None) if rows is None else rows
    if rows is not None and len(given) == len(rows):
        return slice(None)
    used = "" if rows is None else f", of which the fit used {len(rows):,} rows"
    raise InputError(f"{role} has shape {np.shape(given)}, but the table has {n_rows:,} rows{used}.")


def _by_label(role: str, labels: pd.Index, wanted: pd.Index) -> np.ndarray | None:
    """None where position decides: the labels are the same, or one side's merely count and do not match."""
    if labels.equals(wanted):
        return None
    problem = "repeats some row labels, and not in the table's order"
    if labels.is_unique:
        found = labels.get_indexer(wanted) if labels.nlevels == wanted.nlevels else np.full(len(wanted), -1)
        if (found < 0).any():
            problem = f"has no row labelled {wanted[found < 0].tolist()[0]!r}, which the table has"
        elif wanted.is_unique or len(labels) != len(wanted) or not only_counts(labels):
            return found
        else:  # two stacked tables and a resample of one table look alike, and need opposite readings
            raise InputError(
                f"The table repeats some row labels, so {role} could match it by label or by position. Pass "
                f"{role}.loc[data.index] for the first, or {role}.to_numpy() for the second."
            )
    if only_counts(labels) or only_counts(wanted):
        return None
    raise InputError(f"{role} {problem}. To match the rows by position instead, pass its .to_numpy().")

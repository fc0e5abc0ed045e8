"""Grouping factors whose levels are related: places with coordinates, and levels from a list of the caller's."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.factor import CrossedLevels, Factor, Levels, cross, factorize, label_of
from jaxglm.design.frame import Frame
from jaxglm.design.labels import tidy_label
from jaxglm.design.terms import Places, Term
from jaxglm.errors import InputError


def row_coordinates(places: Places, frame: Frame) -> np.ndarray:
    """The coordinates of the kept rows, shaped (rows, axes)."""
    return np.column_stack([frame.kept(frame.numbers[label]) for label in places.variables])


def grouping_factor(grouping: Term, frame: Frame) -> Factor:
    """The combinations of the grouping's variables in the kept rows."""
    if isinstance(grouping, Places):
        return cross([factorize(axis) for axis in row_coordinates(grouping, frame).T])
    return cross([frame.groupings[label].take(frame.rows) for label in grouping.variables])


def with_listed_levels(factor: Factor, listed: Any, name: str) -> Factor:
    """The factor under the listed levels, in their order, whether they have rows or not."""
    labels = [tidy_label(label) for label in Levels(np.asarray(listed) if _is_narrow(listed) else list(listed))]
    if pd.api.types.is_numeric_dtype(factor.levels.values) and not isinstance(factor.levels, CrossedLevels):
        labels = list(map(_as_number, labels))  # a matrix read from a file has text such as "1.0" for its labels
    if (repeats := pd.Index(labels, dtype=object).duplicated()).any():
        raise InputError(f"The levels given for {name} hold {labels[repeats.argmax()]!r} more than once.")
    levels = Levels(labels)
    if len(lacking := np.flatnonzero(levels.find(factor.levels) < 0)):
        raise InputError(
            f"{name} has levels that its matrix lacks: {factor.levels.take(lacking).preview()}. The matrix has "
            f"{levels.preview()}. Add them to it, or leave their rows out."
        )
    return factor.recode(levels)


def _is_narrow(listed: Any) -> bool:
    return getattr(listed, "dtype", None) == np.float32


def _as_number(label: str) -> str:
    try:
        number = Decimal(label)
    except InvalidOperation:
        return label
    if not number.is_finite() or abs(number.adjusted()) > 20:
        return label
    return label_of(number if number == number.to_integral_value() else float(number))

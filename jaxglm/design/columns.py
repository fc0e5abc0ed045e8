"""One column of any dtype, as float64 numbers or as a factor."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxglm.design.factor import Factor, Levels, factorize, label_of, logical
from jaxglm.design.syntax import quote_name
from jaxglm.errors import InputError

Column = np.ndarray | Factor
PandasColumn: TypeAlias = pd.Series | np.ndarray | pd.api.extensions.ExtensionArray  # a Series or its array

_CONTENT_BY_KIND = {"b": "boolean", "f": "floating", "i": "integer", "u": "integer", "M": "datetime", "m": "timedelta"}
_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "integer-na", "decimal", "empty"}
_DATE_TYPES = {"date", "datetime", "datetime64", "period"}
_DURATION_TYPES = {"timedelta", "timedelta64"}
_LOOKS_NUMERIC = re.compile(r"\s*[<>]?\s*[-+−]?[$€£¥]?\s*[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?\s*[%$€£¥]?\s*")
_MISSING_WORDS = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nd", "null", "none", "missing"}
_LEVELS_SAMPLED = 200


def to_column(stored: PandasColumn, name: str) -> Column:
    """Numbers, dates and durations as float64 (times in days), and anything else as a factor."""
    values = array_of(stored)
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        return np.asarray(values, dtype=np.float64)
    content = _content(values)
    if content in _NUMBER_TYPES:
        return _filled(values, np.float64, np.nan)
    if content in _DATE_TYPES or content in _DURATION_TYPES:
        return _in_days(_series(values), content)
    if content == "complex":
        raise InputError(f"Column {name!r} holds complex numbers; use their real parts or moduli.")
    return to_factor(values, name)


def holds_dates(stored: PandasColumn) -> bool:
    return _content(array_of(stored)) in _DATE_TYPES


def to_factor(stored: PandasColumn, name: str) -> Factor:
    """Any column as a factor. A categorical keeps its order, and other values sort as pandas sorts them."""
    values = array_of(stored)
    content = _content(values)
    if content == "categorical":
        values = values if isinstance(values, pd.Categorical) else values.__arrow_array__().to_pandas().array
        return _merge_equal_labels(Factor(values.codes, Levels(values.categories), bool(values.ordered)))
    if content == "boolean":
        return logical(_filled(values, bool, False), np.asarray(pd.isna(values)))
    if content == "floating":  # Arrow tells NaN from null, but both are missing
        narrow = getattr(values.dtype, "itemsize", 8) == 4
        return factorize(_filled(values, np.float32 if narrow else np.float64, np.nan))
    if content.startswith("mixed") and content not in _NUMBER_TYPES or content == "unknown-array":
        if not all(map(pd.api.types.is_scalar, values)):
            raise InputError(f"Column {name!r} holds lists or other containers; a model needs one value in each row.")
        values, content = array_of(_series(values).map(label_of, na_action="ignore")), "string"
    if isinstance(values, np.ndarray) and not values.dtype.isnative:  # pandas hashes only this machine's byte order
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return factorize(values, "text" if content == "string" else "factor")
    except TypeError as error:
        raise InputError(f"Column {name!r} cannot be sorted: {error}. Convert its values to one type.") from error


def array_of(stored: PandasColumn) -> Any:
    """The array inside a Series. It is NumPy's for a NumPy dtype, except that times keep pandas' own type."""
    if not isinstance(stored, pd.Series):
        return stored
    is_plain = isinstance(stored.dtype, np.dtype) and stored.dtype.kind not in "mM"
    return stored.to_numpy() if is_plain else stored.array


def _series(values: Any) -> pd.Series:
    return pd.Series(values, dtype=values.dtype, copy=False)


def _filled(values: Any, dtype: type, missing: Any) -> np.ndarray:
    """As a NumPy array of this dtype, with `missing` in the gaps."""
    if isinstance(values, np.ndarray) and values.dtype == dtype:
        return values
    return _series(values).to_numpy(dtype=dtype, na_value=missing)


def _in_days(times: pd.Series, content: str) -> np.ndarray:
    """Durations, or the time since 1970 of dates."""
    if content == "period":
        times = pd.Series(pd.PeriodIndex(times).to_timestamp())
    if content in _DATE_TYPES:
        times = pd.to_datetime(times, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (pd.to_timedelta(times) / pd.Timedelta(days=1)).to_numpy(dtype=np.float64, na_value=np.nan)


def _content(values: Any) -> str:
    """pandas' name for what an array holds, whatever its storage."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical"
    if isinstance(dtype, pd.ArrowDtype):
        if str(dtype).startswith("dictionary"):
            return "categorical"
        if dtype.kind in "OV":
            return pd.api.types.infer_dtype(values.to_numpy(dtype=object, na_value=None))
    return _CONTENT_BY_KIND.get(dtype.kind) or pd.api.types.infer_dtype(values)


def _merge_equal_labels(factor: Factor) -> Factor:
    """Labels compare as text, so the categories 1 and "1" are one level."""
    if factor.levels.values.dtype != object or pd.api.types.infer_dtype(factor.levels.values) == "string":
        return factor
    positions, labels = pd.factorize(np.array(factor.levels.labels, dtype=object))
    return replace(factor, codes=factor.lookup(positions, -1), levels=Levels(labels))


def parse_numbers(factor: Factor, label: str) -> np.ndarray:
    """Labels read as numbers. A label that is not one is an error, never a silent gap."""
    factor = factor.drop_unused()
    numbers = [_read_number(level) for level in factor.levels]
    if unreadable := [level for level, number in zip(factor.levels, numbers) if number is None]:
        raise InputError(f"{label} must be numeric, but it holds {Levels(unreadable).preview()}.")
    return factor.lookup(np.array(numbers, dtype=np.float64), np.nan)


def _read_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def refuse_numbers_as_text(factor: Factor, name: str) -> None:
    """Stop where most of the distinct values of a text column look like numbers."""
    if factor.kind != "text":
        return
    levels = factor.levels
    if len(levels) > _LEVELS_SAMPLED:
        levels = levels.take(np.linspace(0, len(levels) - 1, _LEVELS_SAMPLED).astype(int))
    present = [level for level in levels if level.strip().lower() not in _MISSING_WORDS]
    if 2 * sum(len(level) < 50 and bool(_LOOKS_NUMERIC.fullmatch(level)) for level in present) <= len(present):
        return
    unreadable = [level for level in factor.levels if _read_number(level) is None]
    shown = f"; these are not numbers: {Levels(unreadable).preview()}" if unreadable else f": {levels.preview()}"
    raise InputError(
        f"Column {name!r} holds numbers stored as text{shown}. Convert it to numbers (pandas.to_numeric, or decimal= "
        f"and na_values= when reading the file), or write factor({quote_name(name)}) if they are labels."
    )

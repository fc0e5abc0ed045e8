"""One column of any dtype, as float64 numbers or as a factor."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.factor import Factor, Levels, factorize, label_of, logical
from jaxglm.design.syntax import quote_name
from jaxglm.errors import InputError

Column = np.ndarray | Factor

_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "integer-na", "decimal", "empty"}
_DATE_TYPES = {"date", "datetime", "datetime64"}
_DURATION_TYPES = {"timedelta", "timedelta64"}
_LOOKS_NUMERIC = re.compile(r"\s*[<>]?\s*[-+−]?[$€£¥]?\s*[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?\s*[%$€£¥]?\s*")
_MISSING_WORDS = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nd", "null", "none", "missing"}
_LEVELS_SAMPLED = 200


def to_column(series: pd.Series, name: str) -> Column:
    """Numbers, dates and durations as float64 (times in days), and anything else as a factor."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.asarray(series.to_numpy(), dtype=np.float64)
    content = _content(series)
    if content in _NUMBER_TYPES:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    if content == "period":
        series, content = series.dt.to_timestamp(), "datetime"
    if content in _DATE_TYPES:
        series, content = pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC"), "timedelta"
    if content in _DURATION_TYPES:
        return (pd.to_timedelta(series) / pd.Timedelta(days=1)).to_numpy(dtype=np.float64, na_value=np.nan)
    if content == "complex":
        raise InputError(f"Column {name!r} holds complex numbers; use their real parts or moduli.")
    return to_factor(series, name)


def holds_dates(series: pd.Series) -> bool:
    return _content(series) in (*_DATE_TYPES, "period")


def to_factor(series: pd.Series, name: str) -> Factor:
    """Any column as a factor. A categorical keeps its order, and other values sort as pandas sorts them."""
    content = _content(series)
    if content == "categorical":
        values = series.array if isinstance(series.dtype, pd.CategoricalDtype) else _from_dictionary(series)
        factor = Factor(values.codes, Levels(values.categories), bool(values.ordered))
        return _merge_equal_labels(factor) if values.categories.dtype == object else factor
    if content == "boolean":
        return logical(series.to_numpy(dtype=bool, na_value=False), series.isna().to_numpy())
    if content == "floating":  # Arrow tells NaN from null, but both are missing
        narrow = getattr(series.dtype, "itemsize", 8) == 4
        return factorize(series.to_numpy(dtype=np.float32 if narrow else np.float64, na_value=np.nan))
    if content.startswith("mixed") and content not in _NUMBER_TYPES or content == "unknown-array":
        if not all(map(pd.api.types.is_scalar, series)):
            raise InputError(f"Column {name!r} holds lists or other containers; a model needs one value in each row.")
        series, content = series.map(label_of, na_action="ignore"), "string"
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return factorize(series.to_numpy() if is_plain else series.array, "text" if content == "string" else "factor")


def _content(series: pd.Series) -> str:
    """pandas' name for what a column holds, whatever its storage."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical"
    if isinstance(dtype, pd.ArrowDtype):
        if str(dtype).startswith("dictionary"):
            return "categorical"
        if dtype.kind in "OV":
            return pd.api.types.infer_dtype(series.to_numpy(dtype=object, na_value=None))
    by_kind = {"b": "boolean", "f": "floating", "i": "integer", "u": "integer", "M": "datetime", "m": "timedelta"}
    return by_kind.get(dtype.kind) or pd.api.types.infer_dtype(series)


def _from_dictionary(series: pd.Series) -> Any:
    return series.array.__arrow_array__().to_pandas().array


def _merge_equal_labels(factor: Factor) -> Factor:
    """Labels compare as text, so the categories 1 and "1" are one level."""
    if pd.api.types.infer_dtype(factor.levels.values) == "string":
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

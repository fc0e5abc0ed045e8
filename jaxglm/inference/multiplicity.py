"""Adjusting p-values for the number of tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice


def _sidak(p: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return -np.expm1(len(p) * np.log1p(-p))


def _step_up(bounds: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(bounds[::-1])[::-1]


def _ranks(p: np.ndarray) -> np.ndarray:
    return np.arange(1, len(p) + 1)


def _hommel(p: np.ndarray) -> np.ndarray:
    """For each test, the largest of Simes' p-values over all the sets that hold it.

    Among the sets of size m, that of the test and the m - 1 largest other p-values has the largest.
    """
    adjusted = p.copy()
    for m in range(2, len(p) + 1):
        np.maximum(adjusted, m * np.minimum(p, (p[-m:] / _ranks(p[-m:])).min()), out=adjusted)
    return adjusted


# Each takes the p-values in rising order.
METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sidak": _sidak,
    "bonferroni": lambda p: p * len(p),
    "holm": lambda p: np.maximum.accumulate(p * _ranks(p)[::-1]),
    "hochberg": lambda p: _step_up(p * _ranks(p)[::-1]),
    "hommel": _hommel,
    "bh": lambda p: _step_up(p * len(p) / _ranks(p)),
    "by": lambda p: _step_up(p * len(p) / _ranks(p) * (1 / _ranks(p)).sum()),
    "none": lambda p: p,
}


def method_name(given: Any) -> str:
    """A method in our spelling, from R's."""
    return {"fdr": "bh"}.get(name := str(given).lower(), name)


def p_adjust(p: Any, method: str = "holm") -> Any:
    """Adjust p-values for multiple tests, as R's `p.adjust`.

    Args:
        p: The p-values. NaN stays NaN and does not count as a test.
        method: "sidak", "bonferroni", "holm", "hochberg" or "hommel" control the chance of any false rejection; "bh"
            (or "fdr") and "by" control the false discovery rate; "none" changes nothing.

    Returns:
        An array of the same shape, or a Series or DataFrame with the same labels.
    """
    name = method_name(method)
    check_choice("method", name, METHODS)
    try:
        values = np.array(p, float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The p-values must be numbers: {error}.") from error
    flat = values.reshape(-1)
    if (outside := (flat < 0) | (flat > 1)).any():
        raise InputError(f"A p-value lies between 0 and 1, and {flat[outside][0]:g} does not.")
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    flat[order] = np.minimum(METHODS[name](flat[order]), 1)
    if isinstance(p, pd.DataFrame):
        return pd.DataFrame(values, p.index, p.columns)
    return pd.Series(values, p.index, name=p.name) if isinstance(p, pd.Series) else values

"""Wald intervals carried from the scale on which they are symmetric to that of the response."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxglm.errors import check_level
from jaxglm.families import Family


def critical_value(level: Any, df: Any = np.inf) -> Any:
    """The two-sided quantile of t, or of the normal where `df` is infinite."""
    check_level(level)
    return -special.stdtrit(df, (1 - float(level)) / 2)


def mean_range(family: Family) -> tuple[float, float]:
    """The least and greatest mean, per trial."""
    if family.uses_trials:
        return 0.0, 1.0
    return min(family.support.low, 0.0) if family.support.zero else family.support.low, family.support.high


def carried(
    through: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    centre: np.ndarray,
    margin: np.ndarray,
    bounds: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """The ordered ends of `through(centre +- margin)`, where `through` gives values and slopes.

    An end beyond a pole or turning point of the link, or outside `bounds`, becomes that bound.
    """
    estimate, slope = through(centre)
    ends = []
    for side, bound in zip((-1, 1), bounds):
        value, slope_there = through(centre + side * np.where(slope < 0, -margin, margin))
        with np.errstate(invalid="ignore", over="ignore"):
            beyond = (
                np.isnan(value) | (side * (value - estimate) < -1e-12 * np.abs(estimate)) | (slope * slope_there < 0)
            )
        ends.append(np.where(np.isnan(estimate + margin), np.nan, np.where(beyond, bound, value).clip(*bounds)))
    return ends[0], ends[1]


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def within(estimate: np.ndarray, margin: np.ndarray, bounds: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The ends of an interval that is symmetric on the logit or log scale of `bounds`, if there are any."""
    low, high = bounds
    if np.isinf(low):
        return estimate - margin, np.minimum(estimate + margin, high)
    above = estimate - low
    if np.isinf(high):
        factor = np.exp(margin / above)
        return low + above / factor, low + above * factor
    share = above / (high - low)
    centre, reach = special.logit(share), margin / above / (1 - share)
    return low + (high - low) * special.expit(centre - reach), low + (high - low) * special.expit(centre + reach)

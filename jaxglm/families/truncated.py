"""The combinator `truncated`: a family given that the response lies between two limits, which are included."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real as Number
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxglm.errors import InputError
from jaxglm.families.between import (
    SIDES,
    check_tails,
    draw_between,
    log_probability,
    log_probability_or_empty,
    moments_between,
)
from jaxglm.families.combining import combine
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.special import Real, is_constant

Limit = float | str | None
"""A number, the name of a column, or None for no limit."""


def _limits(family: Family, columns: Sequence[Real]) -> tuple[Real, Real]:
    """The lower and the upper limit, given the values of the family's columns. A missing limit is infinite."""
    given = dict(family.traits.arguments)

    def value(limit: Limit, open_end: float) -> Real:
        if isinstance(limit, str):
            return columns[family.columns.index(limit)]
        return open_end if limit is None else limit

    return value(given["lower"], -math.inf), value(given["upper"], math.inf)


def _inner_range(family: Family, raw: Raw) -> tuple[Family, Real, Real]:
    """The inner family, and the limits as a range (low, high] of it."""
    inner, (lower, upper) = family.inner, _limits(family, raw[len(family.extra_names) :])
    if inner.discrete:
        return inner, jnp.ceil(lower) - 1.0, jnp.floor(upper)
    return inner, jnp.where(lower == 0, -1e-300, lower) if inner.traits.zero_mass else lower, upper


def _sides(family: Family, below: bool = False, above: bool = False) -> tuple[str, ...]:
    """The kinds of range that the limits can make, together with any further end `below` or `above`."""
    given = dict(family.traits.arguments)
    below, above = below or given["lower"] is not None, above or given["upper"] is not None
    return SIDES if below and above else ("right",) if below else ("left",)


def _log_kept(family: Family, eta: Real, raw: Raw, trials: Real) -> Real:
    return log_probability(*_inner_range(family, raw), eta, family.inner_raw(raw), trials, sides=_sides(family))


def _logpdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    lower, upper = _limits(family, raw[len(family.extra_names) :])
    value = family.inner.log_density(y, eta, family.inner_raw(raw), trials) - _log_kept(family, eta, raw, trials)
    return jnp.where((y < lower) | (y > upper), -jnp.inf, value)


def _log_share(low: Real, high: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """log P(low < Y <= high) in the truncated distribution."""
    inner, first, last = _inner_range(family, raw)
    sides = _sides(family, not is_constant(low, -math.inf), not is_constant(high, math.inf))
    low, high = jnp.maximum(low, first), jnp.minimum(high, last)
    share = log_probability_or_empty(inner, low, high, eta, family.inner_raw(raw), trials, sides=sides)
    return share - _log_kept(family, eta, raw, trials)


def _logcdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _log_share(-math.inf, y, eta, raw, trials, family)


def _logsf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _log_share(y, math.inf, eta, raw, trials, family)


def _sample(key: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner, low, high = _inner_range(family, raw)
    return draw_between(inner, key, low, high, eta, family.inner_raw(raw), trials)


def _moments(eta: Real, raw: Raw, trials: Real, family: Family) -> tuple[Real, Real]:
    def one(eta: Real, trials: Real, *raw: Real) -> tuple[Real, Real]:
        return moments_between(*_inner_range(family, raw), eta, family.inner_raw(raw), trials)

    return jnp.vectorize(one)(eta, trials, *raw)


def _mean(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _moments(eta, raw, trials, family)[0]


def _variance(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _moments(eta, raw, trials, family)[1]


def limits_on_rows(family: Family | None, columns: Sequence[Any]) -> tuple[Any, Any]:
    """The limits that truncation sets on a family's responses, given the values of its columns."""
    if family is None or family.support.zero:  # added zeros may lie beyond them
        return -math.inf, math.inf
    lower, upper = limits_on_rows(family.traits.inner, columns)
    if family.traits.constructor != "truncated":
        return lower, upper
    own = _limits(family, columns)
    return np.maximum(lower, own[0]), np.minimum(upper, own[1])


def _check(family: Family, y: np.ndarray, trials: Any, label: str, columns: Sequence[Any]) -> None:
    inner, given = family.inner, dict(family.traits.arguments)
    inner.check_response(y, trials, label, columns[: len(inner.columns)])
    lower, upper = _limits(family, columns)
    for side, outside in (("lower", y < lower), ("upper", y > upper)):
        if outside.any():
            raise InputError(
                f"The response {label!r} has {y[outside][0]:.10g}, beyond the truncation at {side}={given[side]!r} (in "
                f"{outside.sum()} of {outside.size} rows). A truncated sample holds no such row, so correct the limit "
                "or drop the rows. If values beyond a limit were recorded as the limit, use Surv() instead."
            )
    if not inner.discrete and np.any(np.equal(lower, upper)):
        raise InputError(f"The limits {given['lower']!r} and {given['upper']!r} are equal in some rows. Drop them.")


def _read_limit(side: str, limit: Any, open_end: float) -> Limit:
    if limit is None or isinstance(limit, str):
        return limit
    if not isinstance(limit, Number) or math.isnan(limit):
        raise InputError(f"{side} must be a number or the name of a column. Put a limit for each row in the table.")
    return None if limit == open_end else float(limit)


def truncate(inner: Family, lower: Limit = None, upper: Limit = None) -> Family:
    """`inner` given that lower <= y <= upper."""
    lower, upper = _read_limit("lower", lower, -math.inf), _read_limit("upper", upper, math.inf)
    if lower is None and upper is None:
        raise InputError("truncated needs lower= or upper=, each a number or the name of a column.")
    check_tails(inner, "truncated")
    least, most = lower if isinstance(lower, float) else -math.inf, upper if isinstance(upper, float) else math.inf
    support, has_zero = inner.support, least <= 0 <= most
    low, high = max(support.low, least), min(support.high, most)
    if not (np.ceil(low) < np.floor(high) if inner.discrete else low < high):
        raise InputError(f"lower={lower!r} and upper={upper!r} leave the {inner.name} family no range to vary in.")
    if (low, high) != (support.low, support.high):
        support = replace(support, low=low, high=high, strict=False, zero=support.zero if has_zero else None)
    limits = {"lower": lower, "upper": upper}
    shown = ", ".join(
        f"{side}={limit:g}" if isinstance(limit, float) else f"{side}={limit}"
        for side, limit in limits.items()
        if limit is not None
    )
    return combine(
        "truncated",
        inner,
        _logpdf,
        columns=[limit for limit in limits.values() if isinstance(limit, str)],
        arguments=limits,
        sample=_sample,
        mean=_mean,
        variance=_variance,
        logcdf=_logcdf,
        logsf=_logsf,
        support=support,
        name=f"truncated({inner.name}, {shown})",
        log_concave=inner.classical,  # a truncated exponential family is still an exponential family
        traits=Traits(zero_mass=inner.traits.zero_mass and has_zero, check=_check),
    )

"""A family within a range (low, high]: the range's probability, and quantiles, draws and moments given the range.

Censoring and truncation are both built on these. An open end is infinite. The functions are of one observation, except
`draw_between`, and need a family with `logcdf` and `logsf`.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.errors import InputError
from jaxglm.families.family import Family, Raw
from jaxglm.families.special import Real, log1mexp

SIDES = ("left", "right", "interval")
"""The kinds of range: open below, open above, and closed at both ends."""

_CELLS = 512  # a sum over more counts than this takes the later ones in runs
_STEPS = np.linspace(-5.0, 5.0, 161)


def check_tails(family: Family, use: str) -> None:
    """Refuse a family that cannot be censored or truncated."""
    if family.has_tails and family.response_width == 1:
        return
    if family.is_own and family.response_width == 1:
        way = "Add them: Family(..., logcdf=lambda y, mu, ...: ..., logsf=lambda y, mu, ...: ...)."
    else:
        way = "Use weibull, lognormal, loglogistic, gamma, gaussian, logistic, student, poisson or nbinom2."
    raise InputError(f"{use} needs a family with logcdf and logsf, which the {family.name} family lacks. {way}")


def cuts(family: Family, trials: Real = None) -> tuple[float, Real]:
    """(bottom, top), the narrowest range bottom < Y <= top that holds every value of the family.

    So a limit excludes something only if it lies strictly between them. A least value that has a probability of its
    own, as a count of 0 does, must lie above `bottom`.
    """
    support = family.support
    low, high = (min(support.low, 0.0), max(support.high, 0.0)) if support.zero else (support.low, support.high)
    if family.discrete:
        low = low if low == 0 and support.zero is False else np.ceil(low) - 1.0
    elif low == 0 and family.traits.zero_mass:
        low = -1e-300
    return float(low), (1.0 if trials is None else trials) if family.uses_trials else high


class Range(NamedTuple):
    """The range low < Y <= high of one observation.

    `has_low` and `has_high` say whether each end excludes any probability. An end that does not is replaced by a point
    where the family's functions are finite, since even an unused infinity would make the derivatives NaN.
    """

    low: Real
    high: Real
    has_low: Real
    has_high: Real

    @staticmethod
    def of(family: Family, low: Real, high: Real, trials: Real = None) -> "Range":
        bottom, top = cuts(family, trials)
        low, high = (jnp.floor(low), jnp.floor(high)) if family.discrete else (low, high)
        has_low, has_high = ((end > bottom) & (end < top) for end in (low, high))
        low = jnp.where(has_low, low, jnp.where(has_high, high, family.support.nonzero_point()))
        return Range(low, jnp.where(has_high, high, low), has_low, has_high)

    def log_probability(self, family: Family, *row: Real, sides: Collection[str] = SIDES) -> Real:
        """At `row`, which is (eta, raw, trials). Only the `sides` that can occur enter the trace."""
        low, high, has_low, has_high = self
        above = family.log_survival(low, *row) if {"right", "interval"} & set(sides) else 0.0
        below = family.log_distribution(high, *row) if {"left", "interval"} & set(sides) else 0.0
        value = jnp.where(has_low, above, jnp.where(has_high, below, 0.0))
        if "interval" not in sides:
            return value
        # A difference of the smaller tails keeps its digits, however far out the interval lies.
        from_below, closed = below < above, has_low & has_high & (low < high)
        whole = jnp.where(from_below, below, above)
        part = jnp.where(from_below, family.log_distribution(low, *row), family.log_survival(high, *row))
        return jnp.where(closed, whole + log1mexp(jnp.where(closed, whole - part, 1.0)), value)


def log_probability(family: Family, low: Real, high: Real, *row: Real, sides: Collection[str] = SIDES) -> Real:
    """log P(low < Y <= high) at `row`, which is (eta, raw, trials). The range must have some probability."""
    return Range.of(family, low, high, *row[2:]).log_probability(family, *row, sides=sides)


def log_probability_or_empty(family: Family, low: Real, high: Real, *row: Real, sides: Collection[str] = SIDES) -> Real:
    """`log_probability` for a range that may hold none of the family's values, which gives -inf."""
    bottom, top = cuts(family, *row[2:])
    low, high = (jnp.floor(low), jnp.floor(high)) if family.discrete else (low, high)
    empty = jnp.maximum(low, bottom) >= jnp.minimum(high, top)
    low, high = jnp.where(empty, -jnp.inf, low), jnp.where(empty, jnp.inf, high)
    return jnp.where(empty, -jnp.inf, log_probability(family, low, high, *row, sides=sides))


def _ordered(bits: Real) -> Real:
    """Maps a float's bits to an integer that rises with the float. The map is its own inverse."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def _as_float(position: Real) -> Real:
    return lax.bitcast_convert_type(_ordered(position), jnp.float64)


def quantile_between(
    family: Family, p: Real, low: Real, high: Real, eta: Real, raw: Raw, trials: Real = None, weight: Real = None
) -> Real:
    """The least y with P(Y <= y | low < Y <= high) >= p, by bisection over all floats. It has no derivative.

    With M the range's probability, y solves P(Y <= y) = P(Y <= low) + p M, and so P(Y > y) = P(Y > high) + (1 - p) M.
    `below` and `above` are the logs of those right sides, and the search uses the smaller, which keeps its digits.
    """
    p, low, high, *row = lax.stop_gradient((p, low, high, eta, raw, trials, weight))
    ends, (bottom, top) = Range.of(family, low, high, trials), cuts(family, trials)
    mass = ends.log_probability(family, *row)
    below = jnp.logaddexp(jnp.where(ends.has_low, family.log_distribution(ends.low, *row), -jnp.inf), mass + jnp.log(p))
    above = jnp.where(ends.has_high, family.log_survival(ends.high, *row), -jnp.inf)
    above = jnp.logaddexp(above, mass + jnp.log1p(-p))

    largest = 2.0**53 if family.discrete else 1e150
    first = jnp.where(ends.has_low, ends.low, max(bottom, -largest))
    last = jnp.where(ends.has_high, ends.high, jnp.minimum(top, largest))
    if family.has_quantile and not family.discrete:  # its answer closes the bracket, except far out in a tail
        direct = jnp.clip(family.quantile(jnp.exp(below), *row), jnp.nextafter(first, last), last)
        first, last = (jnp.where((above > -15.0) & (below > -600.0), direct, end) for end in (first, last))

    def unfinished(bracket: tuple) -> Real:
        if family.discrete:
            return jnp.floor(_as_float(bracket[1])) > jnp.floor(_as_float(bracket[0])) + 1.0
        return bracket[1] > bracket[0] + 1

    def halve(bracket: tuple) -> tuple:
        left, right = bracket
        middle = (left >> 1) + (right >> 1) + (left & right & 1)
        y = jnp.floor(_as_float(middle)) if family.discrete else _as_float(middle)
        excess = jnp.where(
            below < above, family.log_distribution(y, *row) - below, above - family.log_survival(y, *row)
        )
        reached = jnp.where(jnp.isnan(excess), y > 1.0, excess >= 0)  # a formula may overflow far from its mass
        return jnp.where(reached, left, middle), jnp.where(reached, middle, right)

    start = tuple(_ordered(lax.bitcast_convert_type(jnp.asarray(end, float), jnp.int64)) for end in (first, last))
    y = _as_float(lax.while_loop(unfinished, halve, start)[1])
    if family.traits.zero_mass:
        y = jnp.where(jnp.abs(y) < 1e-300, 0.0, y)
    return jnp.where(jnp.isfinite(mass), jnp.floor(y) if family.discrete else y, jnp.nan)


def draw_between(family: Family, key: Real, low: Real, high: Real, eta: Real, raw: Raw, trials: Real = None) -> Real:
    """One response within its range for each element of the array `eta`."""

    def one(p: Real, low: Real, high: Real, trials: Real, eta: Real, *raw: Real) -> Real:
        return quantile_between(family, p, low, high, eta, raw, trials)

    p = jax.random.uniform(key, jnp.shape(eta), minval=2.0**-54)
    return jnp.vectorize(one)(p, low, high, 1.0 if trials is None else trials, eta, *raw)


def moments_between(
    family: Family, low: Real, high: Real, eta: Real, raw: Raw, trials: Real = None
) -> tuple[Real, Real]:
    """The mean and the variance of Y given low < Y <= high, by a sum over nodes that its quantiles place."""
    if family.classical and not family.means:
        return _exponential_family_moments(family, low, high, eta, raw, trials)
    row, (bottom, top), ends = (eta, raw, trials), cuts(family, trials), Range.of(family, low, high, trials)
    first, last = jnp.where(ends.has_low, ends.low, bottom), jnp.where(ends.has_high, ends.high, top)
    shares = np.array([1e-14, 1 - 1e-14] if family.discrete else [0.25, 0.5, 0.75])
    if family.traits.zero_mass:  # its quartiles may all be 0, so the nodes go where those of the rest are
        low = jnp.where(low < 0, 0.0 if bottom > -math.inf else low, low)
    marks = jax.vmap(lambda p: quantile_between(family, p, low, high, *row))(shares)
    y, widths = _count_nodes(marks) if family.discrete else _continuous_nodes(first, last, marks)
    if family.traits.zero_mass:
        y, widths = jnp.append(y, 0.0), jnp.append(widths * (y != 0), 1.0 * ((first < 0) & (last >= 0)))
    log_masses = jnp.where(widths > 0, jax.vmap(lambda y: family.log_density(y, *row))(y), -jnp.inf)
    masses = jax.nn.softmax(log_masses + jnp.log(jnp.where(widths > 0, widths, 1.0)))
    mean = masses @ y
    variance = masses @ (y - mean) ** 2
    # No finite sum shows that a moment is infinite.
    unbounded = jnp.isinf(last) | jnp.isinf(first)
    if family.has_mean:
        mean = jnp.where(unbounded & jnp.isinf(family.expected(*row)), jnp.inf, mean)
    if family.has_variance:
        variance = jnp.where(unbounded & jnp.isinf(family.var(*row)), jnp.inf, variance)
    return mean, variance


def _exponential_family_moments(
    family: Family, low: Real, high: Real, eta: Real, raw: Raw, trials: Real
) -> tuple[Real, Real]:
    """With variance V and the range's probability P, the mean is m = mu + V dlogP/dmu and the variance V dm/dmu."""

    def slope(function: Real, eta: Real) -> Real:
        mean_slope = jax.jacfwd(family.expected)(eta, raw, trials)
        return family.var(eta, raw, trials) * jax.jacfwd(function)(eta) / mean_slope

    def mean(eta: Real) -> Real:
        shift = slope(lambda eta: log_probability(family, low, high, eta, raw, trials), eta)
        return family.expected(eta, raw, trials) + shift

    return mean(eta), slope(mean, eta)


def _count_nodes(ends: Real) -> tuple[Real, Real]:
    """Every count between the `ends`, or where they are many, the middles and lengths of runs that grow slowly."""
    first, last = ends
    cell = np.arange(_CELLS + 1.0)
    pairs_left = jnp.floor(jnp.maximum(last + 1.0 - first - _CELLS, 0.0) / 2)
    edges = first + cell + 2.0 * jnp.floor(pairs_left * (cell / _CELLS) ** 4)
    middles = (edges[:-1] + edges[1:] - 1.0) / 2
    return jnp.minimum(middles, last), jnp.where(middles <= last, jnp.diff(edges), 0.0)


def _continuous_nodes(first: Real, last: Real, quartiles: Real) -> tuple[Real, Real]:
    """A double exponential rule in v = log(y - first) - log(last - y), where an open end has no term."""
    has_first, has_last = jnp.isfinite(first), jnp.isfinite(last)
    first, last = jnp.where(has_first, first, 0.0), jnp.where(has_last, last, 0.0)
    logs = [jnp.log(jnp.maximum(gap, 1e-300)) for gap in (quartiles - first, last - quartiles)]
    marks = jnp.where(has_first | has_last, has_first * logs[0] - has_last * logs[1], quartiles)
    low, middle, high = lax.stop_gradient(marks)
    v, step = middle + (high - low) * np.sinh(_STEPS), (high - low) * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])

    def response(v: Real) -> Real:
        rise, fall = (jnp.exp(jnp.clip(sign * v, -300.0, 300.0)) for sign in (1, -1))
        one_end = jnp.where(has_first, first + rise, jnp.where(has_last, last - fall, v))
        return jnp.where(has_first & has_last, first + (last - first) / (1.0 + fall), one_end)

    y, widths = jax.jvp(response, (v,), (step,))
    inside = (~has_first | (y > first)) & (~has_last | (y < last))
    return jnp.where(inside, y, quartiles[1]), jnp.where(inside, widths, 0.0)

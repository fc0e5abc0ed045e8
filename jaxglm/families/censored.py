"""The combinator for a `Surv()` response, of which a row may be known only to lie in a range.

One row's response is (low, high, entry). If low equals high it is an exact value; otherwise low < Y <= high. The row
would not be in the sample unless Y > entry. An open end, and no entry, are infinite.
"""

from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxglm.errors import InputError
from jaxglm.families.between import SIDES, Range, check_tails, cuts, draw_between, log_probability
from jaxglm.families.combining import combine
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.special import Real
from jaxglm.families.truncated import limits_on_rows

KINDS = (*SIDES, "entry")


def kinds_of(family: Family) -> tuple[str, ...]:
    """Those of `KINDS` that a censored family can read. The others are left out of its compiled programs."""
    return dict(family.traits.arguments).get("kinds", ())


def is_censored(family: Family) -> bool:
    return family.uncensored is not family


def _density_point(inner: Family, y: Real, ends: Range) -> Real:
    """An exact row's value, and for the others a point where the density is finite."""
    support = inner.support
    is_open = support.strict or (support.low, support.high) == (-np.inf, np.inf)
    if is_open and not (inner.discrete or inner.traits.zero_mass):
        return ends.low  # the survival function reads the same point, so XLA computes their common terms once
    return jnp.where(y[0] == y[1], y[0], ends.low)


def _logpdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner, kinds, row = family.uncensored, kinds_of(family), (eta, raw, trials)
    ends = Range.of(inner, y[0], y[1], trials)
    exact = inner.log_density(_density_point(inner, y, ends), *row)
    value = jnp.where(y[0] == y[1], exact, ends.log_probability(inner, *row, sides=kinds))
    return value - log_probability(inner, y[2], np.inf, *row, sides=("right",)) if "entry" in kinds else value


def _deviance(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """As in survreg, where the saturated model gives probability 1 to a range with an open end."""
    inner, row = family.uncensored, (eta, raw, trials)
    ends = Range.of(inner, y[0], y[1], trials)
    exact = inner.unit_deviance(_density_point(inner, y, ends), *row)
    if inner.dispersion:  # dividing by it puts R's unit deviance on the censored rows' scale, that of -2 log P
        exact *= jnp.exp(-raw[inner.extra_names.index(inner.dispersion)] / inner.traits.dispersion_power)
    return jnp.where(y[0] == y[1], exact, -2.0 * ends.log_probability(inner, *row, sides=kinds_of(family)))


def _mean(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return family.uncensored.expected(eta, raw, trials)


def _variance(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return family.uncensored.var(eta, raw, trials)


def draw_uncensored(family: Family, key: Real, entry: Real, eta: Real, raw: Raw, trials: Real = None) -> Real:
    """An exact response (3, rows) from a censored family, for rows that have reached their `entry`."""
    inner = family.uncensored
    if inner.has_sample and "entry" not in kinds_of(family):
        values = inner.draw(key, eta, raw, trials)
    else:
        values = draw_between(inner, key, entry, np.inf, eta, raw, trials)
    return jnp.stack(jnp.broadcast_arrays(values, values, entry))


def _sample(key: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return draw_uncensored(family, key, -np.inf, eta, raw, trials)


def _typical(y: Real) -> Real:
    """The middle of each range, or its one finite end. A row with neither takes the others' mean."""
    xp = np if isinstance(y, np.ndarray) else jnp
    low, high = y[..., 0, :], y[..., 1, :]
    known = xp.isfinite(low) | xp.isfinite(high)
    low = xp.where(xp.isfinite(low), low, xp.where(known, high, 0.0))
    values = 0.5 * (low + xp.where(xp.isfinite(high), high, low))
    return xp.where(known, values, values.sum(-1, keepdims=True) / xp.maximum(known.sum(-1, keepdims=True), 1))


def _check(family: Family, y: np.ndarray, trials: Any, label: str, columns: Sequence[Any]) -> None:
    inner, (low, high, entry) = family.uncensored, y

    def refuse(bad: np.ndarray, problem: str, way: str = "Correct or drop those rows.") -> None:
        if bad.any():
            raise InputError(f"The response {label!r} has {problem} (in {bad.sum()} of {bad.size} rows). {way}")

    exact = low == high
    refuse(~(low <= high), "a lower end above the upper end")
    refuse((entry > low) | (exact & (entry == low)) | np.isnan(entry), "an entry that is not before the time")
    of_exact = [values[exact] if np.ndim(values) else values for values in (trials, *columns)]
    if exact.any():
        inner.check_response(low[exact], of_exact[0], label, of_exact[1:])
    (bottom, top), (lower, upper) = cuts(inner, trials), limits_on_rows(inner, columns)
    least = cuts(inner.base)[0]
    needs = f"the {inner.base.name} family, which needs {inner.base.support.describe()}"
    refuse(np.isfinite(low) & (low < least) | np.isfinite(entry) & (entry < least), f"a limit outside {needs}")
    first = np.maximum(np.maximum(low, bottom), np.ceil(lower) - 1 if inner.discrete else lower)
    last = np.minimum(np.minimum(high, top), upper)
    empty = np.floor(first) >= np.floor(last) if inner.discrete else first >= last
    if inner.traits.zero_mass:
        empty &= ~((low < 0) & (high >= 0) & (first <= 0) & (last >= 0))
    refuse(empty & ~exact, f"a censored range in which the {inner.name} family has no values")
    if lacking := [kind for kind in kinds_in(inner, y, trials) if kind not in kinds_of(family)]:
        raise InputError(f"The response {label!r} has {lacking[0]} censoring, which this model lacks. Fit it anew.")


def kinds_in(inner: Family, y: np.ndarray, trials: Any = None) -> tuple[str, ...]:
    """The kinds of censoring in responses shaped (..., 3, rows)."""
    bottom, top = cuts(inner, trials)
    has_low, has_high, late = np.moveaxis((y > bottom) & (y < top), -2, 0)
    censored = y[..., 0, :] != y[..., 1, :]
    rows = (censored & has_high & ~has_low, censored & has_low & ~has_high, censored & has_low & has_high, late)
    return tuple(kind for kind, found in zip(KINDS, rows) if found.any())


def with_censoring(inner: Family, kinds: Collection[str] = KINDS) -> Family:
    """The censored form of `inner`, for responses with these kinds of censoring."""
    inner, kinds = inner.uncensored, tuple(kind for kind in KINDS if kind in kinds)
    check_tails(inner, "A censored response")
    # With a closed interval or a late entry, the saturated model has no closed form and is searched for.
    has_deviance = inner.has_deviance and not (inner.is_own or "interval" in kinds or "entry" in kinds)
    return combine(
        "censored",
        inner,
        _logpdf,
        arguments={"kinds": kinds},
        sample=_sample,
        mean=_mean if inner.has_mean else None,
        variance=_variance if inner.has_variance else None,
        deviance=_deviance if has_deviance else None,
        response_width=3,
        typical=_typical,
        log_concave=inner.log_concave and (inner.classical or "entry" not in kinds),
        traits=Traits(zero_mass=inner.traits.zero_mass, check=_check),
    )


def censored(family: Family, y: np.ndarray, label: str = "y") -> tuple[Family, np.ndarray]:
    """The censored family for a response (3, rows), and the response with its ends opened where they exclude nothing.

    `check_response` is left to the caller, who has the family's columns.
    """
    inner = family.uncensored
    check_tails(inner, f"The censored response {label!r}")
    y, bottom = np.array(y, float, order="C"), cuts(inner)[0]
    y[0, (y[0] == bottom) & (y[0] != y[1])] = -np.inf
    y[2, y[2] == bottom] = -np.inf
    return with_censoring(inner, kinds_in(inner, y)), y


def open_sides(family: Family, y: np.ndarray, trials: Any = None) -> np.ndarray:
    """1 for a row whose likelihood rises for ever with mu, -1 for one where it rises as mu falls, and otherwise 0."""
    (low, high, _), (bottom, top) = y, cuts(family.uncensored, trials)
    before = np.where(low == high, low - family.discrete, low)
    return 1.0 * (high >= top) - (before <= bottom)

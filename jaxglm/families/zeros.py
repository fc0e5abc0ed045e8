"""Combinators that change how often a family gives 0: zero_inflated, hurdle and zero_truncated.

A hurdle is the zero inflation of a zero truncation, so there are two sets of functions here, not three.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.errors import InputError
from jaxglm.families.between import log_probability_or_empty
from jaxglm.families.combining import combine
from jaxglm.families.draws import first_accepted
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.saturated import searched_deviance
from jaxglm.families.special import Real, is_constant, log1mexp, logistic_pair, softplus


def _can_be_zero(family: Family) -> bool:
    """Whether 0 has positive probability, which is then what the density gives there."""
    return bool((family.discrete or family.traits.zero_mass) and family.support.contains(np.zeros(1))[0])


def _mixed_with_zeros(family: Family) -> Family:
    """The distribution from which a zero-inflated or a hurdle family draws with probability 1 - zi."""
    return wrap("zero_truncated", family.inner) if family.traits.constructor == "hurdle" else family.inner


def _elementwise(method: Callable, eta: Real, raw: Raw, trials: Real) -> Real:
    """Apply a function of one observation's (eta, raw, trials) to arrays of them."""
    if is_constant(trials, 1):
        return jnp.vectorize(lambda eta, *raw: method(eta, raw, None))(eta, *raw)
    return jnp.vectorize(lambda eta, trials, *raw: method(eta, raw, trials))(eta, trials, *raw)


def _log_nonzero(inner: Family, eta: Real, raw: Raw, trials: Real) -> Real:
    """log P(Y != 0)."""
    return log1mexp(-inner.log_density(0.0, eta, raw, trials)) if _can_be_zero(inner) else 0.0 * eta


def _truncated_logpdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner = family.inner
    value = inner.log_density(y, eta, raw, trials) - _log_nonzero(inner, eta, raw, trials)
    return jnp.where(y == 0, -jnp.inf, value)


def _truncated_sample(key: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """Redraw zeros where they are rare or the counts are large; elsewhere walk up the probabilities from 1."""
    inner = family.inner
    redraw_key, walk_key = jax.random.split(key)

    def propose(count: Real) -> tuple[Real, Real]:
        draws = inner.draw(jax.random.fold_in(redraw_key, count), eta, raw, trials)
        return draws, draws != 0

    if not _can_be_zero(inner):
        return inner.draw(key, eta, raw, trials)
    log_nonzero = _elementwise(lambda *row: _log_nonzero(inner, *row), eta, raw, trials)
    if not inner.discrete or -np.inf < inner.support.low < 0:
        return first_accepted(propose, jnp.isfinite(log_nonzero))
    large = _elementwise(inner.expected, eta, raw, trials) > 3.0
    redraw = jnp.exp(log_nonzero) > jnp.where(large, 1e-3, 0.9)

    def walk(state: tuple) -> tuple:
        k, remaining, count = state
        log_mass = _elementwise(lambda *row: inner.log_density(k, *row), eta, raw, trials)
        return k + 1.0, remaining - jnp.exp(log_mass - log_nonzero), jnp.where(remaining > 0, k, count)

    # Stop just short of 1, which the rounded probabilities may never add up to.
    uniform = jax.random.uniform(walk_key, jnp.shape(eta), minval=1e-300, maxval=1.0 - 1e-9)
    start = (1.0, jnp.where(redraw, 0.0, uniform), jnp.zeros(jnp.shape(eta)))
    _, remaining, count = lax.while_loop(lambda state: jnp.any(state[1] > 0) & (state[0] < 1e6), walk, start)
    return jnp.where(redraw, first_accepted(propose, redraw), jnp.where(remaining <= 0, count, jnp.nan))


def _truncated_mean(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner = family.inner
    return inner.expected(eta, raw, trials) * jnp.exp(-_log_nonzero(inner, eta, raw, trials))


def _truncated_variance(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner = family.inner
    mean, inflation = inner.expected(eta, raw, trials), jnp.exp(-_log_nonzero(inner, eta, raw, trials))
    return inflation * (inner.var(eta, raw, trials) - mean**2 * (inflation - 1.0))


def _truncated_cdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner = family.inner
    below, nonzero = inner.distribution(y, eta, raw, trials), jnp.exp(_log_nonzero(inner, eta, raw, trials))
    return jnp.clip(jnp.where(y < 0, below / nonzero, 1.0 - (1.0 - below) / nonzero), 0.0, 1.0)


def _nonzero_share(low: Real, high: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """log P(low < Y <= high | Y != 0), where 0 is the least value or has no probability. `wrap` makes sure of that."""
    inner = family.inner
    low = jnp.maximum(low, 0.0) if _can_be_zero(inner) else low
    return log_probability_or_empty(inner, low, high, eta, raw, trials) - _log_nonzero(inner, eta, raw, trials)


def _truncated_logcdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _nonzero_share(-jnp.inf, y, eta, raw, trials, family)


def _truncated_logsf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _nonzero_share(y, jnp.inf, eta, raw, trials, family)


def _logit_zi(raw: Raw, family: Family) -> Real:
    return raw[family.extra_names.index("zi")]


def _inflated_logpdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner, logit_zi, zero = _mixed_with_zeros(family), _logit_zi(raw, family), y == 0
    if _can_be_zero(inner):
        value = inner.log_density(y, eta, family.inner_raw(raw), trials)
        at_zero = logit_zi + softplus(value - logit_zi)
    else:
        value = inner.log_density(jnp.where(zero, inner.support.nonzero_point(), y), eta, family.inner_raw(raw), trials)
        at_zero = jnp.where(jnp.isnan(value), jnp.nan, logit_zi)  # an impossible mean is impossible on a zero row too
    return jnp.where(zero, at_zero, value) - softplus(logit_zi)


def _inflated_sample(key: Real, eta: Real, raw: Raw, trials: Real, zi: Real, family: Family) -> Real:
    zero_key, inner_key = jax.random.split(key)
    draws = _mixed_with_zeros(family).draw(inner_key, eta, family.inner_raw(raw), trials)
    return jnp.where(jax.random.uniform(zero_key, jnp.shape(eta)) < zi, 0.0, draws)


def _inflated_mean(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    _, rest = logistic_pair(_logit_zi(raw, family))
    return rest * _mixed_with_zeros(family).expected(eta, family.inner_raw(raw), trials)


def _inflated_variance(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    inner, (zi, rest) = _mixed_with_zeros(family), logistic_pair(_logit_zi(raw, family))
    row = (eta, family.inner_raw(raw), trials)
    return rest * (inner.var(*row) + zi * inner.expected(*row) ** 2)


def _inflated_cdf(y: Real, eta: Real, raw: Raw, trials: Real, zi: Real, family: Family) -> Real:
    return zi * (y >= 0) + (1.0 - zi) * _mixed_with_zeros(family).distribution(y, eta, family.inner_raw(raw), trials)


def _inflated_share(low: Real, high: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """log P(low < Y <= high) in the mixture."""
    share = log_probability_or_empty(_mixed_with_zeros(family), low, high, eta, family.inner_raw(raw), trials)
    logit_zi, has_zero = _logit_zi(raw, family), (low < 0) & (high >= 0)
    return jnp.where(has_zero, jnp.logaddexp(logit_zi, share), share) - softplus(logit_zi)


def _inflated_logcdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _inflated_share(-jnp.inf, y, eta, raw, trials, family)


def _inflated_logsf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return _inflated_share(y, jnp.inf, eta, raw, trials, family)


def _check_nonzero_rows(family: Family, y: np.ndarray, trials: Any, label: str, columns: Sequence[Any]) -> None:
    """Where the inner family's limits vary by row, it checks the rows that came from it."""
    family.support.check(y, None, label, family.name)
    trials, *columns = (values[y != 0] if np.ndim(values) else values for values in (trials, *columns))
    family.inner.check_response(y[y != 0], trials, label, columns)


_TRUNCATED = (_truncated_logpdf, _truncated_sample, _truncated_mean, _truncated_variance, _truncated_cdf)
_INFLATED = (_inflated_logpdf, _inflated_sample, _inflated_mean, _inflated_variance, _inflated_cdf)


def wrap(constructor: str, inner: Family) -> Family:
    """The "zero_inflated", "hurdle" or "zero_truncated" form of `inner`, with each function that it can derive."""
    adds_zeros = constructor != "zero_truncated"
    if inner.quasi or inner.has_levels or inner.response_width > 1:
        reason = "has levels, not a number that can be 0" if inner.has_levels else "has a response of several columns"
        reason = "has no distribution" if inner.quasi else reason
        raise InputError(f"{constructor} cannot wrap the {inner.name} family, which {reason}.")
    logpdf, sample, mean, variance, cdf = _INFLATED if adds_zeros else _TRUNCATED
    advice = "" if adds_zeros else "If the data can have zeros, use hurdle()."
    positive_mu = not inner.is_own and inner.base.support.low == 0
    logcdf, logsf = (_inflated_logcdf, _inflated_logsf) if adds_zeros else (_truncated_logcdf, _truncated_logsf)
    removes_inner_value = constructor != "zero_inflated" and _can_be_zero(inner) and inner.support.low < 0
    has_tails = inner.has_tails and not removes_inner_value
    return combine(
        constructor,
        inner,
        logpdf,
        params={"zi": "logit"} if adds_zeros else {},
        sample=sample if inner.has_sample else None,
        mean=mean if inner.has_mean else None,
        variance=variance if inner.has_mean and inner.has_variance else None,
        cdf=cdf if inner.has_cdf else None,
        logcdf=logcdf if has_tails else None,
        logsf=logsf if has_tails else None,
        support=replace(inner.support, zero=adds_zeros, advice=advice),
        deviance=searched_deviance if positive_mu else None,
        traits=Traits(zero_mass=adds_zeros, check=_check_nonzero_rows if inner.traits.check else None),
    )

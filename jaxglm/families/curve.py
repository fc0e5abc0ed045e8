"""The combinator of `nls` and `nlmer`: a family whose mean is a curve in several predictors and some columns."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from jaxglm.errors import InputError
from jaxglm.families.combining import combine
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.saturated import highest
from jaxglm.families.special import Real


def _row(family: Family, eta: Real, raw: Raw) -> tuple[Real, Raw]:
    """The inner family's predictor, which is the value of the curve, and its raw parameters."""
    return family.link_value(eta, raw), family.inner_raw(raw)


def _observed_row(family: Family, y: Real, eta: Real, raw: Raw, trials: Real) -> tuple[Real, Raw]:
    """`_row`, with a mean of exactly 0 or 1 moved just inside its range on a row that has the certain outcome.

    Many curves are 0 at a dose of 0 whatever their parameters, and a count's density would take the log of that.
    """
    value, inner_raw = _row(family, eta, raw)
    if family.is_count:
        value = jnp.where((value == 0) & (y == 0), 1e-30, value)
    if family.mean_is_probability:
        value = jnp.where((value == 1) & (y == trials), 1 - 1e-15, value)
    return value, inner_raw


def _weighted_logpdf(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.log_density(y, *_observed_row(family, y, eta, raw, trials), trials, weights)


def _weighted_mean(eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.expected(*_row(family, eta, raw), trials, weights)


def _variance(eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.var(*_row(family, eta, raw), trials, weights)


def _cdf(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.distribution(y, *_observed_row(family, y, eta, raw, trials), trials, weights)


def _logcdf(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.log_distribution(y, *_observed_row(family, y, eta, raw, trials), trials, weights)


def _logsf(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.log_survival(y, *_observed_row(family, y, eta, raw, trials), trials, weights)


def _deviance(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.unit_deviance(y, *_observed_row(family, y, eta, raw, trials), trials, weights)


# A family that names `weights` in its density or its mean declares that it applies them there, so these two do not.


def _logpdf(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return family.inner.log_density(y, *_observed_row(family, y, eta, raw, trials), trials)


def _mean(eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    return family.inner.expected(*_row(family, eta, raw), trials)


def _sample(key: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.draw(key, *_row(family, eta, raw), trials, weights)


def _quantile(probability: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    return family.inner.quantile(probability, *_row(family, eta, raw), trials, weights)


def _searched_deviance(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, family: Family) -> Real:
    """The search is over the curve's value, since its first parameter alone may not reach the row's best mean."""
    value, inner_raw = _observed_row(family, y, eta, raw, trials)

    def log_density(value: Real) -> Real:
        return family.inner.log_density(y, value, inner_raw, trials, weights)

    return 2 * (highest(log_density, value) - log_density(value))


def about_curve(inner: Family, curve: Callable[..., Any], parameters: Sequence[str], columns: Sequence[str]) -> Family:
    """`inner`, under the identity link, with mu = `curve(*parameters, *columns)`. Equal curves give equal families."""
    if inner.has_levels or inner.means:
        raise InputError(f"The {inner.name} family has no single mean for a curve to give. Use jg.glm or jg.glmer.")
    if clash := [name for name in parameters if name in inner.params]:
        raise InputError(
            f"The curve has a parameter {clash[0]!r}, and so has the {inner.name} family. Give the curve's another "
            f"name, such as {clash[0]}_1."
        )
    inner, own = inner.with_link("identity"), inner.traits
    return combine(
        "curve",
        inner,
        _weighted_logpdf if inner.uses_weights else _logpdf,
        means=parameters,
        columns=columns,
        sample=_sample if inner.has_sample else None,
        mean=_weighted_mean if inner.mean_uses_weights else _mean,
        variance=_variance if inner.has_variance else None,
        cdf=_cdf if inner.has_cdf else None,
        logcdf=_logcdf if inner.has_tails else None,
        logsf=_logsf if inner.has_tails else None,
        quantile=_quantile if inner.has_quantile else None,
        deviance=_deviance if inner.has_deviance else _searched_deviance,
        name=inner.name,
        traits=Traits(
            curve=curve,
            dispersion=own.dispersion,
            dispersion_power=own.dispersion_power,
            variance_function=own.variance_function,
            zero_mass=own.zero_mass,
        ),
    )


def curve_of(family: Family | None) -> Any:
    """The curve of a family that has one, perhaps inside another combinator; otherwise None."""
    return family and (family.traits.curve or curve_of(family.traits.inner))

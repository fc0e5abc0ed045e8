"""The families of accelerated failure time models, as in R's survreg: weibull, lognormal, loglogistic and logistic.

In each, log y (or y itself, for the logistic) is a location plus `sigma` times an error of fixed distribution.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxglm.families.continuous import mu_itself
from jaxglm.families.draws import positive_exp
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.links import LINKS, Link, Map
from jaxglm.families.special import LOG_SQRT_2PI, Real, softplus
from jaxglm.families.support import Support

_TIMES = Support(
    0.0,
    strict=True,
    advice="If a 0 means too small to measure, write it as a range with Surv(low, high, type='interval2'). For true "
    "zeros, wrap the family in hurdle().",
)


class _Error(NamedTuple):
    """A distribution with its mode at 0. Its distribution function is the inverse of a binomial link."""

    log_density: Map
    link: Link
    on_logs: bool = True


def _logistic_log_density(z: Real) -> Real:
    return z - 2.0 * softplus(z)


_ERRORS = {
    "weibull": _Error(lambda z: z + LINKS["cloglog"].log_complement(z), LINKS["cloglog"]),
    "lognormal": _Error(lambda z: -0.5 * z * z - LOG_SQRT_2PI, LINKS["probit"]),
    "loglogistic": _Error(_logistic_log_density, LINKS["logit"]),
    "logistic": _Error(_logistic_log_density, LINKS["logit"], on_logs=False),
}


def _standardised(y: Real, eta: Real, raw: Raw, family: Family) -> tuple[_Error, Real, Real]:
    """The family's error, its value at y, and log y where that is what the error describes (else 0)."""
    error = _ERRORS[family.name]
    if not error.on_logs:
        return error, (y - family.link.inverse(eta)) * jnp.exp(-raw[0]), 0.0
    log_y = jnp.log(jnp.where(y > 0, y, 1.0))
    return error, (log_y - family.link.log_inverse(eta)) * jnp.exp(-raw[0]), log_y


def _logpdf(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    error, z, log_y = _standardised(y, eta, raw, family)
    return error.log_density(z) - raw[0] - log_y


def _logcdf(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    error, z, _ = _standardised(y, eta, raw, family)
    return jnp.where(y <= family.support.low, -jnp.inf, error.link.log_inverse(z))


def _logsf(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    error, z, _ = _standardised(y, eta, raw, family)
    return jnp.where(y <= family.support.low, 0.0, error.link.log_complement(z))


def _deviance(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    error, z, _ = _standardised(y, eta, raw, family)
    return 2.0 * (error.log_density(0.0) - error.log_density(z))


def _quantile(probability: Real, eta: Real, sigma: Real, family: Family) -> Real:
    error = _ERRORS[family.name]
    shift = sigma * error.link.forward(probability)
    return positive_exp(family.link.log_inverse(eta) + shift) if error.on_logs else family.link.inverse(eta) + shift


def _sample(key: Real, eta: Real, sigma: Real, family: Family) -> Real:
    return _quantile(jax.random.uniform(key, jnp.shape(eta), minval=2.0**-54), eta, sigma, family)


def _family(name: str, link: str | Link, mean: Callable, variance: Callable) -> Family:
    return Family(
        _logpdf,
        link,
        {"sigma": "log"},
        sample=_sample,
        mean=mean,
        variance=variance,
        logcdf=_logcdf,
        logsf=_logsf,
        quantile=_quantile,
        support=_TIMES if _ERRORS[name].on_logs else None,
        deviance=_deviance,
        name=name,
        log_concave=True,
        traits=Traits(name),
    )


def _weibull_mean(mu: Real, sigma: Real) -> Real:
    return mu * jnp.exp(gammaln(1.0 + sigma))


def _weibull_variance(mu: Real, sigma: Real) -> Real:
    return _weibull_mean(mu, sigma) ** 2 * jnp.expm1(gammaln(1.0 + 2.0 * sigma) - 2.0 * gammaln(1.0 + sigma))


def weibull(link: str | Link = "log") -> Family:
    """Times with survival exp(-(y / mu)^(1 / `sigma`)). The mean is mu Gamma(1 + sigma); sigma = 1 is exponential."""
    return _family("weibull", link, _weibull_mean, _weibull_variance)


def _lognormal_mean(mu: Real, sigma: Real) -> Real:
    return mu * jnp.exp(0.5 * sigma**2)


def _lognormal_variance(mu: Real, sigma: Real) -> Real:
    return _lognormal_mean(mu, sigma) ** 2 * jnp.expm1(sigma**2)


def lognormal(link: str | Link = "log") -> Family:
    """log y is normal with standard deviation `sigma`. mu is the median, and the mean is mu exp(sigma^2 / 2)."""
    return _family("lognormal", link, _lognormal_mean, _lognormal_variance)


def _loglogistic_mean(mu: Real, sigma: Real) -> Real:
    return jnp.where(sigma < 1, mu / jnp.sinc(sigma), jnp.inf)


def _loglogistic_variance(mu: Real, sigma: Real) -> Real:
    return jnp.where(sigma < 0.5, mu**2 * (1.0 / jnp.sinc(2.0 * sigma) - 1.0 / jnp.sinc(sigma) ** 2), jnp.inf)


def loglogistic(link: str | Link = "log") -> Family:
    """log y is logistic with scale `sigma`. mu is the median, and the mean is infinite unless sigma is below 1."""
    return _family("loglogistic", link, _loglogistic_mean, _loglogistic_variance)


def _logistic_variance(sigma: Real) -> Real:
    return (math.pi * sigma) ** 2 / 3.0


def logistic(link: str | Link = "identity") -> Family:
    """The logistic distribution with mean mu and scale `sigma`. For logistic regression, use binomial."""
    return _family("logistic", link, mu_itself, _logistic_variance)

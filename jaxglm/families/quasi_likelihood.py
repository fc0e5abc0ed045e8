"""Quasi families: a mean and a variance function, but no distribution.

Their "log-density" is the extended quasi-likelihood -weight * deviance / (2 phi) - log(phi) / 2.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxglm.families.continuous import gamma_deviance, gaussian_deviance, inverse_gaussian_deviance, mu_itself
from jaxglm.families.counts import poisson_deviance
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.links import Link
from jaxglm.families.names import look_up
from jaxglm.families.proportions import binomial_deviance, binomial_variance, expected_successes
from jaxglm.families.special import Real
from jaxglm.families.support import Support


class _VarianceFunction(NamedTuple):
    name: str
    variance: Callable[[Real, Link], Real]
    deviance: Callable[[Real, Real, Link], Real]
    support: Support


_VARIANCES = {
    entry.name: entry
    for entry in (
        _VarianceFunction("constant", lambda eta, link: jnp.ones_like(eta), gaussian_deviance, Support()),
        _VarianceFunction("mu", lambda eta, link: link.inverse(eta), poisson_deviance, Support(0.0)),
        _VarianceFunction(
            "mu(1-mu)",
            lambda eta, link: binomial_variance(eta, 1.0, link),
            lambda y, eta, link: binomial_deviance(y, eta, 1.0, link),
            Support(0.0, 1.0),
        ),
        _VarianceFunction("mu^2", lambda eta, link: link.inverse(eta) ** 2, gamma_deviance, Support(0.0)),
        _VarianceFunction(
            "mu^3", lambda eta, link: link.inverse(eta) ** 3, inverse_gaussian_deviance, Support(0.0, strict=True)
        ),
    )
}


def _extended(deviance: Real, raw: Raw, weights: Real) -> Real:
    (log_phi,) = raw
    return -0.5 * (weights * deviance * jnp.exp(-log_phi) + jnp.sign(weights) * log_phi)


def _variance_function(family: Family) -> _VarianceFunction:
    return _VARIANCES[str(family.traits.variance_function)]


def _logpdf(y: Real, eta: Real, raw: Raw, weights: Real, family: Family) -> Real:
    return _extended(_variance_function(family).deviance(y, eta, family.link), raw, weights)


def _variance(eta: Real, phi: Real, weights: Real, family: Family) -> Real:
    return phi * _variance_function(family).variance(eta, family.link) / weights


def _deviance(y: Real, eta: Real, family: Family) -> Real:
    # The convention for mu^2 at y = 0 can go negative. R reports 0 there; the fit itself must not be clipped.
    return jnp.maximum(_variance_function(family).deviance(y, eta, family.link), 0.0)


def _traits(name: str, variance: str) -> Traits:
    return Traits(name, classical=True, dispersion="phi", variance_function=variance)


def _quasi_family(name: str, link: str | Link, variance: str) -> Family:
    function = look_up("variance function", str(variance), _VARIANCES, {"mu*(1-mu)": "mu(1-mu)"})
    return Family(
        _logpdf,
        link,
        {"phi": "log"},
        mean=mu_itself,
        variance=_variance,
        support=function.support,
        deviance=_deviance,
        name=name,
        traits=_traits(name, function.name),
    )


def quasi(link: str | Link = "identity", variance: str = "constant") -> Family:
    """Variance `phi` times one of "constant", "mu", "mu(1-mu)", "mu^2" and "mu^3"."""
    return _quasi_family("quasi", link, variance)


def quasipoisson(link: str | Link = "log") -> Family:
    """Non-negative responses with variance `phi` mu: the Poisson estimates, with rescaled standard errors."""
    return _quasi_family("quasipoisson", link, "mu")


def _quasibinomial_logpdf(y: Real, eta: Real, raw: Raw, trials: Real, weights: Real, link: Link) -> Real:
    return _extended(binomial_deviance(y, eta, trials, link), raw, weights)


def _quasibinomial_variance(eta: Real, phi: Real, trials: Real, weights: Real, link: Link) -> Real:
    return phi * binomial_variance(eta, trials, link) / weights


def quasibinomial(link: str | Link = "logit") -> Family:
    """Successes or proportions with `phi` times the binomial variance."""
    return Family(
        _quasibinomial_logpdf,
        link,
        {"phi": "log"},
        mean=expected_successes,
        variance=_quasibinomial_variance,
        support=Support(0.0),
        deviance=binomial_deviance,
        name="quasibinomial",
        traits=_traits("quasibinomial", "mu(1-mu)"),
    )

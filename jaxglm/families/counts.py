"""Families for unbounded counts: poisson, nbinom2 and nbinom1."""

import jax
import jax.numpy as jnp

from jaxglm.families.continuous import mu_itself
from jaxglm.families.draws import draw_log_gamma, draw_poisson
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.incomplete import for_tiny_shapes, from_both_tails, log_beta_tails, log_gamma_tails, unless_below
from jaxglm.families.links import Link
from jaxglm.families.saturated import searched_deviance
from jaxglm.families.special import (
    LOG_SQRT_2PI,
    Real,
    is_constant,
    log_or_zero,
    log_rising,
    softplus,
    stirling_error,
)
from jaxglm.families.support import Support

_COUNTS = Support(
    0.0, whole=True, advice="For a rate, model the count with an offset; quasipoisson takes any non-negative values."
)


def poisson_log_mass(y: Real, log_mu: Real, mu: Real) -> Real:
    """y log(mu) - mu - log(y!), arranged so that no term is of size y log(y): counts of 1e10 keep their digits."""
    if is_constant(y, 0):
        return 0.0 * log_mu - mu  # the first term is NaN for a negative mu
    anchor = jnp.log(y + 1.0)
    constant = 0.5 * anchor + stirling_error(y + 1.0) + (LOG_SQRT_2PI - 1.0)
    return y * (log_mu - anchor) + (y - mu) - constant


def _poisson_logpdf(y: Real, mu: Real, eta: Real, link: Link) -> Real:
    return poisson_log_mass(y, link.log_inverse(eta), mu)


def _next_count(y: Real) -> Real:
    return jnp.floor(jnp.maximum(y, 0.0)) + 1.0


def _poisson_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    """The count exceeds y if event y + 1 of a Poisson process of unit rate comes by the time mu."""
    log_shape = jnp.log(_next_count(y))
    return unless_below(y < 0, log_gamma_tails(log_shape, link.log_inverse(eta) - log_shape)[::-1])


def poisson_deviance(y: Real, eta: Real, link: Link) -> Real:
    """The unit deviance for variance mu."""
    return 2.0 * (y * (log_or_zero(y) - link.log_inverse(eta)) - (y - link.inverse(eta)))


def poisson(link: str | Link = "log") -> Family:
    """Counts with variance mu. The density extends to real y."""
    return Family(
        _poisson_logpdf,
        link,
        sample=draw_poisson,
        mean=mu_itself,
        variance=mu_itself,
        **from_both_tails(_poisson_tails),
        discrete=True,
        support=_COUNTS,
        deviance=poisson_deviance,
        name="poisson",
        traits=Traits("poisson", classical=True, canonical_link="log"),
    )


# Both negative binomials are a Poisson whose rate is gamma with shape `size` and scale mu / size.


def _negative_binomial_logpdf(y: Real, log_mu: Real, size: Real, log_scale: Real) -> Real:
    return poisson_log_mass(y, log_mu, (y + size) * softplus(log_scale)) + log_rising(size, y)


def _negative_binomial_sample(key: Real, size: Real, scale: Real) -> Real:
    gamma_key, poisson_key = jax.random.split(key)
    return draw_poisson(poisson_key, scale * jnp.exp(draw_log_gamma(gamma_key, size)))


def _negative_binomial_tails(y: Real, size: Real, log_scale: Real) -> tuple[Real, Real]:
    tails = log_beta_tails(size, count := _next_count(y), -log_scale)
    return unless_below(y < 0, for_tiny_shapes(tails, size, count, jnp.log(count) - softplus(log_scale)))


def _nbinom2_logpdf(y: Real, eta: Real, theta: Real, raw: Raw, link: Link) -> Real:
    log_mu = link.log_inverse(eta)
    return _negative_binomial_logpdf(y, log_mu, theta, log_mu - raw[0])


def _nbinom2_sample(key: Real, mu: Real, theta: Real) -> Real:
    return _negative_binomial_sample(key, theta, mu / theta)


def _nbinom2_variance(mu: Real, theta: Real) -> Real:
    return mu + mu**2 / theta


def _nbinom2_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    return _negative_binomial_tails(y, jnp.exp(raw[0]), link.log_inverse(eta) - raw[0])


def _nbinom2_deviance(y: Real, mu: Real, theta: Real) -> Real:
    return 2.0 * (y * log_or_zero(y / mu) - (y + theta) * (jnp.log1p(y / theta) - jnp.log1p(mu / theta)))


def nbinom2(link: str | Link = "log") -> Family:
    """Overdispersed counts with variance mu + mu^2 / `theta`."""
    return Family(
        _nbinom2_logpdf,
        link,
        {"theta": "log"},
        sample=_nbinom2_sample,
        mean=mu_itself,
        variance=_nbinom2_variance,
        **from_both_tails(_nbinom2_tails),
        discrete=True,
        support=_COUNTS,
        deviance=_nbinom2_deviance,
        name="nbinom2",
        traits=Traits("nbinom2", classical=True, limit="poisson"),
    )


def _nbinom1_logpdf(y: Real, eta: Real, raw: Raw, link: Link) -> Real:
    log_mu, log_alpha = link.log_inverse(eta), raw[0]
    return _negative_binomial_logpdf(y, log_mu, jnp.exp(log_mu - log_alpha), log_alpha)


def _nbinom1_sample(key: Real, mu: Real, alpha: Real) -> Real:
    return _negative_binomial_sample(key, mu / alpha, alpha)


def _nbinom1_variance(mu: Real, alpha: Real) -> Real:
    return mu * (1.0 + alpha)


def _nbinom1_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    return _negative_binomial_tails(y, jnp.exp(link.log_inverse(eta) - raw[0]), raw[0])


def nbinom1(link: str | Link = "log") -> Family:
    """Overdispersed counts with variance mu (1 + `alpha`)."""
    return Family(
        _nbinom1_logpdf,
        link,
        {"alpha": "log"},
        sample=_nbinom1_sample,
        mean=mu_itself,
        variance=_nbinom1_variance,
        **from_both_tails(_nbinom1_tails),
        discrete=True,
        support=_COUNTS,
        deviance=searched_deviance,
        name="nbinom1",
        traits=Traits("nbinom1", limit="poisson"),
    )

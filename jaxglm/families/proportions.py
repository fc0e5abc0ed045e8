"""Families for successes out of trials and for proportions: binomial, betabinomial and beta."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.families.continuous import mu_itself
from jaxglm.families.draws import draw_beta, draw_binomial
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.incomplete import beta_cdf, from_both_tails, log_beta_tails
from jaxglm.families.links import LINKS, Link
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

_SUCCESSES = Support(
    0.0, whole=True, advice="A proportion needs its trials as weights=; without trials, use quasibinomial or beta."
)


def _binomial_kernel(y: Real, eta: Real, trials: Real, link: Link) -> Real:
    """y log(mu) + (trials - y) log(1 - mu)."""
    if link is LINKS["logit"]:
        return y * eta - (softplus(eta) if is_constant(trials, 1) else trials * softplus(eta))
    return y * link.log_inverse(eta) + (trials - y) * link.log_complement(eta)


def _binomial_logpdf(y: Real, eta: Real, trials: Real, link: Link) -> Real:
    kernel = _binomial_kernel(y, eta, trials, link)
    if is_constant(trials, 1) or is_constant(y, 0):
        return kernel
    return kernel + (lax.lgamma(trials + 1.0) - lax.lgamma(y + 1.0) - lax.lgamma(trials - y + 1.0))


def _binomial_sample(key: Real, mu: Real, trials: Real) -> Real:
    if is_constant(trials, 1):
        return jnp.where((mu >= 0) & (mu <= 1), (jax.random.uniform(key, jnp.shape(mu)) < mu).astype(float), jnp.nan)
    return draw_binomial(key, trials, mu)


def expected_successes(mu: Real, trials: Real) -> Real:
    """The `mean` of a family with trials."""
    return trials * mu


def binomial_variance(eta: Real, trials: Real, link: Link) -> Real:
    """trials mu (1 - mu), which stays positive where mu rounds to 1."""
    return trials * link.inverse(eta) * jnp.exp(link.log_complement(eta))


def _binomial_cdf(y: Real, mu: Real, eta: Real, trials: Real, link: Link) -> Real:
    k = jnp.clip(jnp.floor(y), 0.0, trials - 1.0)
    inside = beta_cdf(trials - k, k + 1.0, jnp.exp(link.log_complement(eta)), mu)
    return jnp.where(y < 0, 0.0, jnp.where(y >= trials, 1.0, inside))


def binomial_deviance(y: Real, eta: Real, trials: Real, link: Link) -> Real:
    """The deviance of y successes, for variance mu (1 - mu)."""
    failures = trials - y
    saturated = y * log_or_zero(y) + failures * log_or_zero(failures) - trials * log_or_zero(trials)
    return 2.0 * (saturated - _binomial_kernel(y, eta, trials, link))


def binomial(link: str | Link = "logit") -> Family:
    """Successes out of a known number of trials, each with probability mu."""
    return Family(
        _binomial_logpdf,
        link,
        sample=_binomial_sample,
        mean=expected_successes,
        variance=binomial_variance,
        cdf=_binomial_cdf,
        discrete=True,
        support=_SUCCESSES,
        deviance=binomial_deviance,
        name="binomial",
        traits=Traits("binomial", classical=True, canonical_link="logit"),
    )


def _shapes(eta: Real, phi: Real, link: Link) -> tuple[Real, Real]:
    """The two shapes of a beta distribution with mean mu and precision phi."""
    return phi * jnp.exp(link.log_inverse(eta)), phi * jnp.exp(link.log_complement(eta))


def _betabinomial_logpdf(y: Real, eta: Real, trials: Real, phi: Real, link: Link) -> Real:
    a, b = _shapes(eta, phi, link)
    excess = log_rising(a, y) + (log_rising(b, trials - y) - log_rising(phi, trials))
    return _binomial_logpdf(y, eta, trials, link) + excess


def _betabinomial_sample(key: Real, eta: Real, trials: Real, phi: Real, link: Link) -> Real:
    beta_key, binomial_key = jax.random.split(key)
    return _binomial_sample(binomial_key, _beta_sample(beta_key, eta, phi, link), trials)


def _betabinomial_variance(eta: Real, trials: Real, phi: Real, link: Link) -> Real:
    return binomial_variance(eta, trials, link) * (phi + trials) / (phi + 1.0)


def _betabinomial_cdf(y: Real, eta: Real, trials: Real, phi: Real, link: Link) -> Real:
    last = jnp.minimum(y, trials)

    def add(state: tuple) -> tuple:
        k, total = state
        return k + 1.0, total + jnp.where(k <= last, jnp.exp(_betabinomial_logpdf(k, eta, trials, phi, link)), 0.0)

    start = (0.0, jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, (last, eta, phi)))))
    return jnp.minimum(lax.while_loop(lambda state: jnp.any(state[0] <= last), add, start)[1], 1.0)


def betabinomial(link: str | Link = "logit") -> Family:
    """Overdispersed successes: each row's probability is beta, with mean mu and precision `phi`."""
    return Family(
        _betabinomial_logpdf,
        link,
        {"phi": "log"},
        sample=_betabinomial_sample,
        mean=expected_successes,
        variance=_betabinomial_variance,
        cdf=_betabinomial_cdf,
        discrete=True,
        support=_SUCCESSES,
        deviance=searched_deviance,
        name="betabinomial",
        traits=Traits("betabinomial", limit="binomial"),
    )


def _beta_logpdf(y: Real, eta: Real, phi: Real, raw: Raw, link: Link) -> Real:
    log_mu, log_rest = link.log_inverse(eta), link.log_complement(eta)
    a, b = phi * jnp.exp(log_mu), phi * jnp.exp(log_rest)
    log_y, log_1my = jnp.log(y), jnp.log1p(-y)
    kernel = a * (log_y - log_mu) + b * (log_1my - log_rest) - (log_y + log_1my)
    stirling = 0.5 * (raw[0] + log_mu + log_rest) - LOG_SQRT_2PI
    return kernel + stirling + stirling_error(phi) - stirling_error(a) - stirling_error(b)


def _beta_sample(key: Real, eta: Real, phi: Real, link: Link) -> Real:
    return draw_beta(key, *_shapes(eta, phi, link))


def _beta_variance(eta: Real, phi: Real, link: Link) -> Real:
    return binomial_variance(eta, 1.0, link) / (1.0 + phi)


def _beta_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    inside = (y > 0) & (y < 1)
    point = jnp.where(inside, y, 0.5)
    lower, upper = log_beta_tails(*_shapes(eta, jnp.exp(raw[0]), link), jnp.log(point) - jnp.log1p(-point))
    return jnp.where(inside, lower, jnp.log(1.0 * (y > 0))), jnp.where(inside, upper, jnp.log(1.0 * (y < 1)))


def beta(link: str | Link = "logit") -> Family:
    """Proportions strictly between 0 and 1, with variance mu (1 - mu) / (1 + `phi`)."""
    advice = "For exact zeros, wrap the family in hurdle(); quasibinomial takes both 0 and 1."
    return Family(
        _beta_logpdf,
        link,
        {"phi": "log"},
        sample=_beta_sample,
        mean=mu_itself,
        variance=_beta_variance,
        **from_both_tails(_beta_tails),
        support=Support(0.0, 1.0, strict=True, advice=advice),
        deviance=searched_deviance,
        name="beta",
        traits=Traits("beta"),
    )

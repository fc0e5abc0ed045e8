"""Families for measurements: gaussian, student, gamma and inverse_gaussian."""

import jax
import jax.numpy as jnp

from jaxglm.families.draws import draw_log_gamma, positive_exp
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.incomplete import (
    for_tiny_shapes,
    from_both_tails,
    log_gamma_tails,
    log_student_tails,
    unless_below,
)
from jaxglm.families.links import LINKS, Link
from jaxglm.families.special import (
    LOG_SQRT_2PI,
    Real,
    is_constant,
    log1mexp,
    log_normal_cdf,
    log_or_zero,
    log_rising,
    softplus,
    stirling_error,
)
from jaxglm.families.support import Support

_POSITIVE = Support(0.0, strict=True, advice="For exact zeros, use tweedie or wrap the family in hurdle().")


def mu_itself(mu: Real) -> Real:
    """The `mean` of a family that is parametrised by its mean."""
    return mu


def _gaussian_logpdf(y: Real, mu: Real, raw: Raw, weights: Real) -> Real:
    (log_sigma,) = raw
    kernel, constant = -0.5 * jnp.exp(-2.0 * log_sigma) * (y - mu) ** 2, log_sigma + LOG_SQRT_2PI
    if is_constant(weights, 1):
        return kernel - constant
    return weights * kernel + 0.5 * log_or_zero(weights) - (weights != 0) * constant


def _gaussian_sample(key: Real, mu: Real, sigma: Real, weights: Real) -> Real:
    return mu + sigma / jnp.sqrt(weights) * jax.random.normal(key, jnp.shape(mu))


def _gaussian_variance(sigma: Real, weights: Real) -> Real:
    return sigma**2 / weights


def _gaussian_logcdf(y: Real, mu: Real, sigma: Real, weights: Real) -> Real:
    return log_normal_cdf((y - mu) * (jnp.sqrt(weights) / sigma))


def _gaussian_logsf(y: Real, mu: Real, sigma: Real, weights: Real) -> Real:
    return log_normal_cdf((mu - y) * (jnp.sqrt(weights) / sigma))


def _gaussian_quantile(probability: Real, mu: Real, sigma: Real, weights: Real) -> Real:
    return mu + sigma / jnp.sqrt(weights) * LINKS["probit"].forward(probability)


def gaussian_deviance(y: Real, eta: Real, link: Link) -> Real:
    """The unit deviance for a constant variance."""
    return (y - link.inverse(eta)) ** 2


def gaussian(link: str | Link = "identity") -> Family:
    """The normal distribution with standard deviation `sigma`. Weights are precisions."""
    return Family(
        _gaussian_logpdf,
        link,
        {"sigma": "log"},
        sample=_gaussian_sample,
        mean=mu_itself,
        variance=_gaussian_variance,
        logcdf=_gaussian_logcdf,
        logsf=_gaussian_logsf,
        quantile=_gaussian_quantile,
        deviance=gaussian_deviance,
        name="gaussian",
        traits=Traits("gaussian", classical=True, dispersion="sigma", dispersion_power=0.5),
    )


def _student_deviance(y: Real, mu: Real, raw: Raw) -> Real:
    log_sigma, log_nu = raw
    return (jnp.exp(log_nu) + 1.0) * jnp.log1p((y - mu) ** 2 * jnp.exp(-2.0 * log_sigma - log_nu))


def _student_logpdf(y: Real, mu: Real, nu: Real, raw: Raw) -> Real:
    return log_rising(0.5 * nu, 0.5) - LOG_SQRT_2PI - raw[0] - 0.5 * _student_deviance(y, mu, raw)


def _student_sample(key: Real, mu: Real, sigma: Real, nu: Real) -> Real:
    normal_key, gamma_key = jax.random.split(key)
    spread = sigma * jnp.sqrt(0.5 * nu) * jnp.exp(-0.5 * draw_log_gamma(gamma_key, 0.5 * nu))
    return mu + spread * jax.random.normal(normal_key, jnp.shape(mu))


def _student_variance(sigma: Real, nu: Real) -> Real:
    return jnp.where(nu > 2, sigma**2 * nu / (nu - 2.0), jnp.inf)


def _student_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    return log_student_tails(raw[1], (y - link.inverse(eta)) * jnp.exp(-raw[0]))


def student(link: str | Link = "identity") -> Family:
    """Student's t with centre mu, scale `sigma` and `nu` degrees of freedom: regression that resists outliers."""
    return Family(
        _student_logpdf,
        link,
        {"sigma": "log", "nu": "log"},
        sample=_student_sample,
        mean=mu_itself,
        variance=_student_variance,
        **from_both_tails(_student_tails),
        deviance=_student_deviance,
        name="student",
        traits=Traits("student", limit="gaussian"),
    )


def gamma_deviance(y: Real, eta: Real, link: Link) -> Real:
    """The unit deviance for variance mu^2. At y = 0 it is infinite, and R's convention drops the infinite constant."""
    log_mu = link.log_inverse(eta)
    return 2.0 * ((y * jnp.exp(-log_mu) - 1.0) + (log_mu - log_or_zero(y)))


def _gamma_logpdf(y: Real, eta: Real, shape: Real, raw: Raw, link: Link) -> Real:
    constant = 0.5 * raw[0] - LOG_SQRT_2PI - stirling_error(shape)
    return constant - jnp.log(y) - 0.5 * shape * gamma_deviance(y, eta, link)


def _gamma_sample(key: Real, mu: Real, shape: Real) -> Real:
    return positive_exp(jnp.log(mu / shape) + draw_log_gamma(key, shape))


def _gamma_variance(mu: Real, shape: Real) -> Real:
    return mu**2 / shape


def _gamma_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    log_ratio = log_or_zero(jnp.maximum(y, 0.0)) - link.log_inverse(eta)
    tails = for_tiny_shapes(log_gamma_tails(raw[0], log_ratio), jnp.exp(raw[0]), 1e20, raw[0] + log_ratio)
    return unless_below(y <= 0, tails)


def gamma(link: str | Link = "inverse") -> Family:
    """Positive responses with variance mu^2 / `shape`."""
    return Family(
        _gamma_logpdf,
        link,
        {"shape": "log"},
        sample=_gamma_sample,
        mean=mu_itself,
        variance=_gamma_variance,
        **from_both_tails(_gamma_tails),
        support=_POSITIVE,
        deviance=gamma_deviance,
        name="gamma",
        traits=Traits("gamma", classical=True, dispersion="shape", dispersion_power=-1.0),
    )


def inverse_gaussian_deviance(y: Real, eta: Real, link: Link) -> Real:
    """The unit deviance for variance mu^3."""
    return (y * jnp.exp(-link.log_inverse(eta)) - 1.0) ** 2 / y


def _inverse_gaussian_logpdf(y: Real, eta: Real, raw: Raw, link: Link) -> Real:
    (log_phi,) = raw
    deviance = inverse_gaussian_deviance(y, eta, link)
    return -0.5 * (deviance * jnp.exp(-log_phi) + log_phi) - LOG_SQRT_2PI - 1.5 * jnp.log(y)


def _inverse_gaussian_sample(key: Real, mu: Real, phi: Real) -> Real:
    """The scaled deviance is chi-square; pick one of its two roots (Michael, Schucany and Haas, 1976)."""
    normal_key, root_key = jax.random.split(key)
    half = 0.5 * phi * mu * jax.random.normal(normal_key, jnp.shape(mu)) ** 2
    ratio = 1.0 + half + jnp.sqrt(half * (half + 2.0))
    return jnp.where(jax.random.uniform(root_key, jnp.shape(mu)) * (1.0 + ratio) <= ratio, mu / ratio, mu * ratio)


def _inverse_gaussian_variance(mu: Real, phi: Real) -> Real:
    return phi * mu**3


def _inverse_gaussian_tails(y: Real, eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    """The tails are Phi(z) + r and Phi(-z) - r, with the term r of the reflection principle."""
    inside, phi, inverse_mu = jnp.where(y > 0, y, 1.0), jnp.exp(raw[0]), jnp.exp(-link.log_inverse(eta))
    root = jnp.sqrt(phi * inside)
    z = (inside * inverse_mu - 1.0) / root
    reflected = 2.0 * inverse_mu / phi + log_normal_cdf(-z - 2.0 / root)
    below, above = log_normal_cdf(z), log_normal_cdf(-z)
    gap = jnp.maximum(above - reflected, 1e-60)  # rounding closes it in the farthest tail
    return unless_below(y <= 0, (below + softplus(reflected - below), above + log1mexp(gap)))


def inverse_gaussian(link: str | Link = "inverse_squared") -> Family:
    """Positive, strongly skewed responses with variance `phi` mu^3."""
    return Family(
        _inverse_gaussian_logpdf,
        link,
        {"phi": "log"},
        sample=_inverse_gaussian_sample,
        mean=mu_itself,
        variance=_inverse_gaussian_variance,
        **from_both_tails(_inverse_gaussian_tails),
        support=_POSITIVE,
        deviance=inverse_gaussian_deviance,
        name="inverse_gaussian",
        traits=Traits("inverse_gaussian", classical=True, dispersion="phi"),
    )

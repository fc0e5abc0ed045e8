"""The Tweedie family with 1 < power < 2: a Poisson number of gamma amounts, so exact zeros and positive values.

With p the power, the count has mean mu^(2-p) / (phi (2-p)), and each amount has shape (2-p) / (p-1) and scale
phi (p-1) mu^(p-1). The density sums over the count (Dunn and Smyth, 2005).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.families.continuous import mu_itself
from jaxglm.families.counts import poisson_log_mass
from jaxglm.families.draws import draw_log_gamma, draw_poisson, positive_exp
from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.incomplete import gamma_cdf
from jaxglm.families.links import Link
from jaxglm.families.special import LOG_SQRT_2PI, Real, log_or_zero, logistic_pair, softplus, stirling_error
from jaxglm.families.support import Support

_TERMS = 64
_HUGE_PEAK = 3e4


def _window(centre: Real, sd: Real) -> tuple[Real, Real]:
    """Counts that cover a bell-shaped series, along a new last axis, and the step between them.

    A wide bell is sampled at every few counts: with two points to a standard deviation, that sum times the step is
    the whole sum to rounding error. So the cost is fixed, and reverse-mode differentiation works.
    """
    centre, sd = lax.stop_gradient((centre, sd))
    step = jnp.maximum(jnp.floor(sd / 1.9), 1.0)
    first = jnp.maximum(jnp.round(centre) - (_TERMS // 2 - 2) * step, 1.0)
    return first[..., None] + step[..., None] * np.arange(_TERMS, dtype=float), step


def _log_saturated(y: Real, raw: Raw) -> Real:
    """The log-density of a positive y at mu = y; 0 at y = 0.

    With a the shape of one amount, m = y^(2-p) / (phi (2-p)) the mean count and s `stirling_error`, the density is

        sqrt(a) / (2 pi y) * sum over n >= 1 of exp((1 + a) (n (1 + log(m / n)) - m) - s(n) - s(n a)).

    The first term of the exponent is a bell with its peak at n = m, and an SD of sqrt(m (p - 1)).
    """
    log_phi, logit_power = raw
    above_one, below_two = logistic_pair(logit_power)
    log_y = log_or_zero(y)
    log_peak = below_two * log_y - log_phi + softplus(logit_power)
    peak, log_sd = jnp.exp(log_peak), 0.5 * (log_peak - softplus(-logit_power))
    sd = jnp.exp(log_sd)
    counts, step = _window(peak, sd)
    shape = jnp.exp(-logit_power)[..., None]
    bell = (1.0 + shape) * (counts * (1.0 + log_peak[..., None] - jnp.log(counts)) - peak[..., None])

    # As the power nears 2 the peak grows without bound, and the terms cancel to noise. The sum is then an integral:
    # Laplace's expansion gives the bell's, and two points with the bell's mean and SD average the other factors.
    huge = (peak > _HUGE_PEAK) & (sd > 4.0)
    area = LOG_SQRT_2PI + log_sd - above_one / (24.0 * jnp.where(huge, peak, 1.0)) - np.log(_TERMS)
    points = (peak + 0.5 * above_one)[..., None] + sd[..., None] * (-1.0) ** np.arange(_TERMS)
    counts, bell = jnp.where(huge[..., None], points, counts), jnp.where(huge[..., None], 0.0, bell)

    terms = bell - stirling_error(counts) - stirling_error(counts * shape)
    # Unlike logsumexp, differentiate the largest term too: the slope that all terms share then never meets exp.
    largest = jnp.max(terms, axis=-1)
    total = largest + jnp.log(jnp.sum(jnp.exp(terms - largest[..., None]), axis=-1))
    total += jnp.where(huge, area, jnp.log(step))
    return jnp.where(y == 0, 0.0, total - 0.5 * logit_power - 2.0 * LOG_SQRT_2PI - log_y)


def _rate_and_inverse_scale(eta: Real, raw: Raw, link: Link) -> tuple[Real, Real]:
    log_phi, logit_power = raw
    above_one, below_two = logistic_pair(logit_power)
    log_mu = link.log_inverse(eta)
    return jnp.exp(below_two * log_mu - log_phi) / below_two, jnp.exp(-above_one * log_mu - log_phi) / above_one


def _logpdf(y: Real, eta: Real, raw: Raw, link: Link) -> Real:
    return _log_saturated(y, raw) - 0.5 * _deviance(y, eta, raw, link) * jnp.exp(-raw[0])


def _sample(key: Real, eta: Real, raw: Raw, link: Link) -> Real:
    rate, inverse_scale = _rate_and_inverse_scale(eta, raw, link)
    count_key, amount_key = jax.random.split(key)
    count = draw_poisson(count_key, rate)
    log_amount = draw_log_gamma(amount_key, count * jnp.exp(-raw[1])) - jnp.log(inverse_scale)
    return jnp.where(count == 0, 0.0, positive_exp(log_amount))


def _variance(mu: Real, phi: Real, power: Real) -> Real:
    return phi * mu**power


def _cdf(y: Real, eta: Real, raw: Raw, link: Link) -> Real:
    rate, inverse_scale = _rate_and_inverse_scale(eta, raw, link)
    shape, reach = jnp.exp(-raw[1]), 9.0 * jnp.sqrt(rate) + 20.0
    # The summand also changes on the scale of the gamma's spread, which is the finer one when the shape is large.
    step = jnp.maximum(jnp.floor(jnp.sqrt(rate / (1.0 + shape)) / 1.9), 1.0)

    def add(state: tuple) -> tuple:
        count, total, _ = state
        mass = jnp.exp(poisson_log_mass(count, jnp.log(rate), rate))
        term = step * mass * gamma_cdf(count * shape, y * inverse_scale)
        # Past the mean count both factors fall, so the sum can end at the first term that adds nothing.
        return count + step, total + term, (count < rate + reach) & ((count < rate) | (term > 1e-17 * total))

    at_zero = jnp.exp(-rate) + 0.0 * y
    start = (jnp.maximum(jnp.floor(rate - reach), 1.0), at_zero, jnp.isfinite(at_zero))
    total = lax.while_loop(lambda state: state[2].any(), add, start)[1]
    return jnp.where(y < 0, 0.0, jnp.minimum(total, 1.0))


def _deviance(y: Real, eta: Real, raw: Raw, link: Link) -> Real:
    above_one, below_two = logistic_pair(raw[1])
    log_mu = link.log_inverse(eta)
    log_ratio = jnp.where(y == 0, 0.0, log_or_zero(y) - log_mu)
    # Written with expm1, so that a power near 1 or 2 gives the Poisson or the gamma deviance.
    gain = jnp.where(y == 0, 1.0, -jnp.expm1(below_two * log_ratio)) / below_two
    loss = jnp.exp(log_ratio) * jnp.expm1(-above_one * log_ratio) / above_one
    return 2.0 * jnp.exp(below_two * log_mu) * (gain - loss)


def tweedie(link: str | Link = "log") -> Family:
    """Non-negative amounts with exact zeros and variance `phi` mu^`power`, for a power between 1 and 2."""
    return Family(
        _logpdf,
        link,
        {"phi": "log", "power": "shifted_logit"},
        sample=_sample,
        mean=mu_itself,
        variance=_variance,
        cdf=_cdf,
        support=Support(0.0),
        deviance=_deviance,
        name="tweedie",
        traits=Traits("tweedie", zero_mass=True),
    )

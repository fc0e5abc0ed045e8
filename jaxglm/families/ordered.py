"""The cumulative-link family for ordered levels: P(y <= k) = F(threshold_k - eta), with y coded from 0."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.links import Link
from jaxglm.families.special import Real, log1mexp
from jaxglm.families.support import Support


def _threshold(thresholds: Real, k: Real) -> Real:
    """thresholds[k], and 0 beyond either end."""
    positions = np.array(np.arange(thresholds.shape[-1]), float, ndmin=jnp.ndim(k) + 1)
    return jnp.sum(jnp.where(jnp.expand_dims(k, -1) == positions, thresholds, 0.0), axis=-1)


def _unless_crossed(value: Real, raw: Raw, family: Family) -> Real:
    """Nominal thresholds can fall out of order, and then define no distribution."""
    if not family.nominal:
        return value
    return jnp.where(jnp.any(jnp.diff(family.thresholds(raw)) < 0, axis=-1), jnp.nan, value)


def _logpdf(y: Real, eta: Real, raw: Raw, link: Link, family: Family) -> Real:
    thresholds = family.thresholds(raw)
    lowest, highest = y == 0, y == thresholds.shape[-1]
    lower, upper = _threshold(thresholds, y - 1) - eta, _threshold(thresholds, y) - eta
    # Subtract within the tail that the interval lies in, where neither probability has rounded to 1.
    from_above = highest | (~jnp.asarray(lowest) & (lower + upper > 0))
    outer = jnp.where(from_above, link.log_complement(lower), link.log_inverse(upper))
    inner = jnp.where(from_above, link.log_complement(upper), link.log_inverse(lower))
    at_end = lowest | highest
    value = outer + jnp.where(at_end, 0.0, log1mexp(jnp.where(at_end, 1.0, outer - inner)))
    return _unless_crossed(value, raw, family)


def _sample(key: Real, eta: Real, raw: Raw, link: Link, family: Family) -> Real:
    thresholds = family.thresholds(raw)
    uniform = jax.random.uniform(key, (*jnp.shape(eta), 1))
    codes = jnp.sum(uniform > link.inverse(thresholds - jnp.expand_dims(eta, -1)), axis=-1)
    return _unless_crossed(codes, raw, family)


def _mean(eta: Real, raw: Raw, link: Link, family: Family) -> Real:
    thresholds = family.thresholds(raw)
    above = jnp.exp(link.log_complement(thresholds - jnp.expand_dims(eta, -1)))
    return _unless_crossed(jnp.sum(above, axis=-1), raw, family)


def _variance(eta: Real, raw: Raw, family: Family) -> Real:
    deviations = np.arange(len(raw) + 1.0) - jnp.expand_dims(family.expected(eta, raw), -1)
    return jnp.sum(family.level_probabilities(eta, raw) * deviations**2, axis=-1)


def _cdf(y: Real, eta: Real, raw: Raw, link: Link, family: Family) -> Real:
    thresholds = family.thresholds(raw)
    inside = link.inverse(_threshold(thresholds, jnp.floor(y)) - eta)
    return _unless_crossed(jnp.where(y < 0, 0.0, jnp.where(y >= thresholds.shape[-1], 1.0, inside)), raw, family)


def _deviance(y: Real, eta: Real, raw: Raw, link: Link, family: Family) -> Real:
    """Measured from a model that gives each row's own level probability 1."""
    return -2.0 * _logpdf(y, eta, raw, link, family)


def ordinal(link: str | Link = "logit") -> Family:
    """Ordered levels, cut from a latent scale at `thresholds`. With the logit link, proportional odds.

    The fit sizes the family from the response (`Family.with_levels`). Its mean and variance are those of the codes.
    """
    return Family(
        _logpdf,
        link,
        {"thresholds": "identity"},
        sample=_sample,
        mean=_mean,
        variance=_variance,
        cdf=_cdf,
        discrete=True,
        support=Support(0.0, whole=True, advice="Give an ordered factor, or the levels' codes from 0."),
        deviance=_deviance,
        name="ordinal",
        log_concave=True,
        traits=Traits("ordinal"),
    )

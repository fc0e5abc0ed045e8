"""The baseline-category logit family: log P(level k) / P(first level) is the k-th predictor.

The predictors are eta and then `raw`. A response is the code of a level, or a count for each level.
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln

from jaxglm.families.family import Family, Raw, Traits
from jaxglm.families.links import Link
from jaxglm.families.special import Real, log_or_zero
from jaxglm.families.support import Support


def _log_odds(eta: Real, raw: Raw) -> Real:
    """Of each level against the first, along a new first axis."""
    return jnp.stack(jnp.broadcast_arrays(0.0, eta, *raw))


def _log_kernel(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    """The sum of count * log(probability). The levels stay apart, so that XLA fuses them in one pass over the rows."""
    etas = (eta, *raw)
    top = lax.stop_gradient(reduce(jnp.maximum, raw, jnp.maximum(eta, 0.0)))
    log_total = top + jnp.log(sum((jnp.exp(value - top) for value in etas), jnp.exp(-top)))
    if family.response_width == 1:
        return sum(jnp.where(y == code, value, 0.0) for code, value in enumerate(etas, 1)) - log_total
    return sum(count * value for count, value in zip(y[1:], etas)) - y.sum(0) * log_total


def _logpdf(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    kernel = _log_kernel(y, eta, raw, family)
    return kernel if family.response_width == 1 else kernel + (gammaln(y.sum(0) + 1.0) - gammaln(y + 1.0).sum(0))


def _sample(key: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    log_odds = _log_odds(eta, raw)
    if family.response_width == 1:
        return jnp.where(jnp.isnan(log_odds).any(0), jnp.nan, jax.random.categorical(key, log_odds, axis=0))
    probabilities = jnp.moveaxis(jax.nn.softmax(log_odds, axis=0), 0, -1)
    return jnp.moveaxis(jax.random.multinomial(key, jnp.broadcast_to(trials, jnp.shape(eta)), probabilities), -1, 0)


def _mean(eta: Real, raw: Raw, trials: Real) -> Real:
    return trials * jax.nn.softmax(_log_odds(eta, raw), axis=0)


def _variance(eta: Real, raw: Raw, trials: Real) -> Real:
    probabilities = _mean(eta, raw, 1.0)
    return trials * probabilities * (1.0 - probabilities)


def _deviance(y: Real, eta: Real, raw: Raw, family: Family) -> Real:
    """Measured from a model that gives each row its own proportions."""
    saturated = 0.0 if family.response_width == 1 else jnp.sum(y * (log_or_zero(y) - log_or_zero(y.sum(0))), axis=0)
    return 2.0 * (saturated - _log_kernel(y, eta, raw, family))


def multinomial(link: str | Link = "logit") -> Family:
    """Unordered levels, each with coefficients of its own for its log odds against the first.

    The fit sizes the family from the response (`Family.with_levels`). Its mean and variance are vectors: those of each
    level's count.
    """
    return Family(
        _logpdf,
        link,
        sample=_sample,
        mean=_mean,
        variance=_variance,
        discrete=True,
        support=Support(0.0, whole=True, advice="Give a factor, or a count for each level as cbind(a, b, c)."),
        deviance=_deviance,
        name="multinomial",
        log_concave=True,
        traits=Traits("multinomial", canonical_link="logit"),
    )

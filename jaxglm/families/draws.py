"""Array samplers in float64 that stay quick under `vmap`.

Under `vmap` a `cond` runs both branches, but a `while_loop` with nothing to do costs nothing. So each method here is
a loop over the elements that still need it, and a key's draws do not depend on the rest of the batch.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.families.special import Real

_INVERSION_MEAN = 128.0  # below this mean, walking up the probabilities is cheaper than rejection
_INVERSION_BLOCK = 16
_INVERSION_LIMIT = 320  # 17 standard deviations above that mean; only rounding error gets this far


def first_accepted(key: Real, propose: Callable[[Real], tuple[Real, Real]], wanted: Real) -> Real:
    """Repeat `propose(key) -> (draws, accepted)` until each wanted element has a draw; the others are NaN."""

    def attempt(state: tuple) -> tuple:
        count, draws, pending = state
        proposal, accepted = propose(jax.random.fold_in(key, count))
        return count + 1, jnp.where(pending & accepted, proposal, draws), pending & ~accepted

    # The limit is for parameters at which nothing is ever accepted.
    start = (jnp.uint32(0), jnp.full(wanted.shape, jnp.nan), wanted)
    return lax.while_loop(lambda state: jnp.any(state[2]) & (state[0] < 100_000), attempt, start)[1]


def _by_inversion(key: Real, first: Real, factor: Callable[[Real], Real], wanted: Real) -> Real:
    """Counts with P(0) = first and P(k + 1) = P(k) factor(k) / (k + 1)."""

    def walk(state: tuple) -> tuple:
        k, probability, remaining, count = state
        for step in range(_INVERSION_BLOCK):
            remaining = remaining - probability
            count = count + (remaining > 0)
            probability = probability * (factor(k + step) * (1.0 / (k + (step + 1))))
        return k + _INVERSION_BLOCK, probability, remaining, count

    uniform = jnp.where(wanted, jax.random.uniform(key, wanted.shape), 0.0)
    start = (0.0, first, uniform, jnp.zeros(wanted.shape))
    return lax.while_loop(lambda state: jnp.any(state[2] > 0) & (state[0] < _INVERSION_LIMIT), walk, start)[3]


def _by_rejection(key: Real, hat: Callable[[], tuple], log_mass: Callable[[Real], Real], wanted: Real) -> Real:
    """Hormann's (1993) transformed rejection. `hat()` gives his a, b and centre, and the log of the hat's height."""

    def propose(key: Real) -> tuple[Real, Real]:
        a, b, centre, log_height = hat()  # inside the loop, so that it costs nothing when all means are small
        u, v = jax.random.uniform(key, (2, *wanted.shape))
        edge = 0.5 - jnp.abs(u - 0.5)
        k = jnp.floor((2.0 * a / edge + b) * (u - 0.5) + centre)
        return k, (k >= 0) & (jnp.log(v / (a / edge**2 + b)) + log_height <= log_mass(k))

    return first_accepted(key, propose, wanted)


def draw_poisson(key: Real, rate: Real, log_mass: Callable[[Real], Real]) -> Real:
    """Poisson counts, given their log-probability function; NaN where the rate is negative or not finite."""

    def hat() -> tuple:
        b = 0.931 + 2.53 * jnp.sqrt(rate)
        return 0.02483 * b - 0.059, b, rate + 0.43, jnp.log(1.1239 + 1.1328 / (b - 3.4))

    small = (rate >= 0) & (rate < _INVERSION_MEAN)
    # Beyond 1e13 the log-probability has too few digits to judge a proposal, and the normal limit is within 1e-7.
    huge = (rate >= 1e13) & (rate < jnp.inf)
    keys = jax.random.split(key, 3)
    few = _by_inversion(keys[0], jnp.exp(-rate), lambda k: rate, small)
    many = _by_rejection(keys[1], hat, log_mass, (rate >= _INVERSION_MEAN) & (rate < 1e13))
    normal = first_accepted(keys[2], lambda key: (jax.random.normal(key, rate.shape), huge), huge)
    return jnp.where(small, few, jnp.where(huge, jnp.round(rate + jnp.sqrt(rate) * normal), many))


def draw_binomial(key: Real, trials: Real, p: Real, log_mass: Callable[[Real, Real], Real]) -> Real:
    """Binomial counts, given `log_mass(k, p)`; NaN where p is no probability."""
    flip = p > 0.5
    p = jnp.minimum(p, 1.0 - p)
    mean, odds = trials * p, p / (1.0 - p)

    def hat() -> tuple:
        sd = jnp.sqrt(mean * (1.0 - p))
        b = 1.15 + 2.53 * sd
        at_mode = log_mass(jnp.floor(mean + p), p)
        return 0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, jnp.log((2.83 + 5.1 / b) * sd) + at_mode

    small = (p >= 0) & (mean < _INVERSION_MEAN)
    keys = jax.random.split(key)
    few = _by_inversion(keys[0], jnp.exp(trials * jnp.log1p(-p)), lambda k: (trials - k) * odds, small)
    many = _by_rejection(
        keys[1], hat, lambda k: jnp.where(k <= trials, log_mass(k, p), -jnp.inf), mean >= _INVERSION_MEAN
    )
    count = jnp.where(small, jnp.minimum(few, trials), many)
    return jnp.where(flip, trials - count, count)


def draw_log_gamma(key: Real, shape: Real) -> Real:
    """Logs of gamma variables with unit scale (Marsaglia and Tsang, 2000). Logs, because small shapes underflow."""
    d = shape + 2.0 / 3.0  # draw at shape + 1, where the method always holds, and scale down by u^(1 / shape)

    def propose(key: Real) -> tuple[Real, Real]:
        u, v = jax.random.uniform(key, (2, *shape.shape))
        normal = jnp.sqrt(2.0) * lax.erf_inv(2.0 * u - 1.0)
        step = normal / jnp.sqrt(9.0 * d)
        log_cube = 3.0 * jnp.log1p(step)
        slack = 0.5 * normal**2 + d * (log_cube - step * (3.0 + step * (3.0 + step))) - jnp.log(v)
        # Given acceptance, v over its bound is a fresh uniform, whose log is -slack.
        return jnp.log(d) + log_cube - slack / shape, slack > 0

    return first_accepted(key, propose, (shape > 0) & (shape < jnp.inf))


def draw_beta(key: Real, a: Real, b: Real) -> Real:
    """Beta variables, kept strictly between 0 and 1."""
    log_a, log_b = draw_log_gamma(key, jnp.stack([a, b]))
    limits = jnp.finfo(log_a.dtype)
    return jnp.clip(jax.nn.sigmoid(log_a - log_b), limits.tiny, 1.0 - limits.epsneg)


def positive_exp(log_value: Real) -> Real:
    """exp that does not round to 0, for draws that must lie in an open support."""
    return jnp.maximum(jnp.exp(log_value), jnp.finfo(log_value.dtype).tiny)

"""Array samplers in float64 that stay quick under `vmap`.

Under `vmap` a `cond` runs both branches, but a `while_loop` with nothing to do costs nothing. So each method here is
a loop over the elements that still need it, and a key's draws do not depend on the rest of the batch.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.families.special import LOG_SQRT_2PI, Real

_INVERSION_MEAN = 128.0  # below this mean, walking up the probabilities is cheaper than rejection
_INVERSION_BLOCK = 8
_INVERSION_LIMIT = 320  # 17 standard deviations above that mean; only rounding error gets this far
_EXACT_MEAN = 1e28  # from here on, a count's standard deviation is only the last digits of a float64


def _seeds(key: Real, like: Real) -> Real:
    return jax.random.bits(key, jnp.shape(like), jnp.uint64)


def _uniform(seeds: Real, index: Real) -> Real:
    """The uniform at this place in each element's own SplitMix64 stream (Steele, Lea and Flood, 2014).

    Every use of `jax.random` in a program takes about 0.1 s to compile, so a sampler calls it once, for the seeds.
    """
    z = seeds + jnp.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> 31)) >> 12).astype(float) + 0.5) * 2.0**-52


def first_accepted(propose: Callable[[Real], tuple[Real, Real]], wanted: Real) -> Real:
    """Call `propose(round) -> (draws, accepted)` for rounds 1, 2, ... until each wanted element has a draw.

    The other elements are NaN, as are those at whose parameters nothing is ever accepted.
    """

    def attempt(state: tuple) -> tuple:
        count, draws = state
        proposal, accepted = propose(count)
        return count + 1, jnp.where(jnp.isnan(draws) & accepted, proposal, draws)

    def unfinished(state: tuple) -> Real:
        return jnp.any(wanted & jnp.isnan(state[1])) & (state[0] < 100_000)

    return jnp.where(wanted, lax.while_loop(unfinished, attempt, (1, jnp.full(wanted.shape, jnp.nan)))[1], jnp.nan)


def _by_inversion(seeds: Real, first: Real, factor: Callable[[Real], Real], wanted: Real) -> Real:
    """Counts with P(0) = first and P(k + 1) = P(k) factor(k) / (k + 1)."""

    def walk(state: tuple) -> tuple:
        k, probability, remaining, count = state
        for step in range(_INVERSION_BLOCK):
            remaining = remaining - probability
            count = count + (remaining > 0).astype(float)
            probability = probability * (factor(k + step) * (1.0 / (k + (step + 1))))
        return k + _INVERSION_BLOCK, probability, remaining, count

    start = (0.0, first, jnp.where(wanted, _uniform(seeds, 0), jnp.nan), jnp.zeros(wanted.shape))
    return lax.while_loop(lambda state: jnp.any(state[2] > 0) & (state[0] < _INVERSION_LIMIT), walk, start)[3]


def _by_rejection(seeds: Real, hat: tuple, log_mass: Callable[[Real], Real], wanted: Real) -> Real:
    """Hormann's (1993) transformed rejection. `hat` holds his a and b, the centre and the height."""
    a, b, centre, height = hat

    def propose(count: Real) -> tuple[Real, Real]:
        u, v = _uniform(seeds, 2 * count) - 0.5, _uniform(seeds, 2 * count + 1)
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2.0 * a / edge + b) * u + centre)
        return k, (k >= 0) & (v * height <= (a / edge**2 + b) * jnp.exp(log_mass(k)))

    return first_accepted(propose, wanted)


def _log_poisson(k: Real, rate: Real) -> Real:
    """The Poisson log-probability by Stirling's series: exact enough wherever a large rate puts any mass."""
    z = k + 1.0
    correction = (1.0 / 12.0 - 1.0 / (360.0 * z * z)) / z
    return k * jnp.log1p((rate - z) / z) + (z - rate) - 0.5 * jnp.log(z) - LOG_SQRT_2PI - correction


def draw_poisson(key: Real, mu: Real) -> Real:
    """Poisson counts; NaN where the mean is negative or not finite."""
    seeds = _seeds(key, mu)
    small = (mu >= 0) & (mu < _INVERSION_MEAN)
    few = _by_inversion(seeds, jnp.exp(-mu), lambda k: mu, small)
    b = 0.931 + 2.53 * jnp.sqrt(mu)
    hat = (0.02483 * b - 0.059, b, mu + 0.43, 1.1239 + 1.1328 / (b - 3.4))
    many = _by_rejection(seeds, hat, lambda k: _log_poisson(k, mu), (mu >= _INVERSION_MEAN) & (mu < _EXACT_MEAN))
    return jnp.where(small, few, jnp.where((mu >= _EXACT_MEAN) & (mu < jnp.inf), mu, many))


def draw_binomial(key: Real, trials: Real, p: Real) -> Real:
    """Binomial counts; NaN where p is no probability."""
    seeds, flip = _seeds(key, p), p > 0.5
    p = jnp.minimum(p, 1.0 - p)
    mean, odds = trials * p, p / (1.0 - p)
    small = (p >= 0) & (mean < _INVERSION_MEAN)
    few = _by_inversion(seeds, jnp.exp(trials * jnp.log1p(-p)), lambda k: (trials - k) * odds, small)

    def log_kernel(k: Real) -> Real:  # two Poisson counts, given their total; NaN above the trials
        return _log_poisson(k, mean) + _log_poisson(trials - k, trials - mean)

    sd = jnp.sqrt(mean * (1.0 - p))
    b = 1.15 + 2.53 * sd
    hat = (0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * sd)
    mode = jnp.floor(mean + p)
    many = _by_rejection(seeds, hat, lambda k: log_kernel(k) - log_kernel(mode), mean >= _INVERSION_MEAN)
    count = jnp.where(small, jnp.minimum(few, trials), many)
    return jnp.where(flip, trials - count, count)


def draw_log_gamma(key: Real, shape: Real) -> Real:
    """Logs of gamma variables with unit scale (Marsaglia and Tsang, 2000). Logs, because small shapes underflow."""
    seeds = _seeds(key, shape)
    d = shape + 2.0 / 3.0  # draw at shape + 1, where the method always holds, and scale down by u^(1 / shape)

    def propose(count: Real) -> tuple[Real, Real]:
        step = lax.erf_inv(2.0 * _uniform(seeds, 2 * count) - 1.0) / jnp.sqrt(4.5 * d)
        log_cube = 3.0 * jnp.log1p(step)
        log_bound = d * (log_cube - step * (3.0 - step * (1.5 - step)))
        return log_cube, jnp.log(_uniform(seeds, 2 * count + 1)) < log_bound

    log_cube = first_accepted(propose, (shape > 0) & (shape < jnp.inf))
    return jnp.log(d) + log_cube + jnp.log(_uniform(seeds, 0)) / shape


def draw_beta(key: Real, a: Real, b: Real) -> Real:
    """Beta variables, kept strictly between 0 and 1."""
    log_a, log_b = draw_log_gamma(key, jnp.stack([a, b]))
    limits = jnp.finfo(log_a.dtype)
    return jnp.clip(jax.nn.sigmoid(log_a - log_b), limits.tiny, 1.0 - limits.epsneg)


def positive_exp(log_value: Real) -> Real:
    """exp that does not round to 0, for draws that must lie in an open support."""
    return jnp.maximum(jnp.exp(log_value), jnp.finfo(log_value.dtype).tiny)

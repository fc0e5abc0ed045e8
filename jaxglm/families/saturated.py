"""The deviance of a family whose saturated model has no closed form."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.families.family import Family, Raw
from jaxglm.families.special import Real

_NEWTON_STEPS = 80
_GOLDEN = (math.sqrt(5) - 1) / 2


def searched_deviance(y: Real, eta: Real, raw: Raw, trials: Real, family: Family) -> Real:
    """Twice the log-density that the best mu for this y would gain, at the same extra parameters.

    A golden-section search over log(mu), or logit(mu) for a proportion; so mu must be positive.
    """
    scaled = family.with_link("logit" if family.uses_trials or family.support.high == 1 else "log")
    current = family.log_density(y, eta, raw, trials)

    def shrink(_: int, state: tuple) -> tuple:
        # `best` lies between `end` and the bracket's other end, at the golden section nearer to that other end.
        end, other, best, height = state
        probe = best + (end - best) * (1.0 - _GOLDEN)
        at_probe = scaled.log_density(y, probe, raw, trials)
        better = at_probe > height
        moved, stayed = (end, best, probe, at_probe), (other, probe, best, height)
        return tuple(jnp.where(better, new, old) for new, old in zip(moved, stayed))

    reach = jnp.full(jnp.shape(current), 40.0)
    best = reach * (1.0 - 2.0 * _GOLDEN)
    height = lax.fori_loop(0, 56, shrink, (reach, -reach, best, scaled.log_density(y, best, raw, trials)))[3]
    return 2.0 * jnp.maximum(height - current, 0.0)


def highest(log_density: Callable[[Real], Real], eta: Real) -> Real:
    """The highest log-density that any predictor gives one observation, by Newton steps within a trust radius."""

    def climb(_: int, state: tuple[Real, Real, Real]) -> tuple[Real, Real, Real]:
        eta, value, radius = state
        slope, curvature = jax.jvp(jax.jacfwd(log_density), (eta,), (1.0,))
        step = jnp.clip(slope / (jnp.abs(curvature) + 1e-300), -radius, radius)
        trial = log_density(eta + step)
        rose = trial >= value
        return jnp.where(rose, eta + step, eta), jnp.where(rose, trial, value), jnp.abs(step) * jnp.where(rose, 3, 0.3)

    return lax.fori_loop(0, _NEWTON_STEPS, climb, (eta, log_density(eta), jnp.abs(eta) + 1))[1]

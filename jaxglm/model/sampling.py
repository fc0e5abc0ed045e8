"""Drawing a response from a model."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.problem import Problem


def draw_response(problem: Problem, x: Array, key: Array, effects: list[Array] | None = None) -> Array:
    """One response for every row, at new random effects unless standardised `effects` are given."""
    _, shared, theta = problem.split(x)
    eta, *others = problem.linear_predictors(x)
    if problem.random is not None:
        key, effects_key = jax.random.split(key)
        if effects is None:
            scale = jnp.exp(shared[0]) if problem.is_linear else 1.0
            effects = [scale * b for b in problem.random.draw(effects_key, theta)]
        eta += problem.random.times(effects)
    _, trials, weights, counts, _ = problem.observations
    family, raw = problem.family, problem.raw((eta, *others), shared)
    if weights is not None and family.dispersion and not family.uses_weights:
        # The weights multiplied the log-density, so the estimated dispersion is that of a row of average weight.
        average = (counts * weights).sum() / (counts * (weights > 0)).sum()
        raw = (raw[0] - family.traits.dispersion_power * jnp.log(jnp.where(weights > 0, weights / average, 1)),)
    return family.draw(key, eta, raw, trials, weights)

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
    _, trials, weights, _ = problem.observations
    return problem.family.draw(key, eta, problem.raw((eta, *others), shared), trials, weights)

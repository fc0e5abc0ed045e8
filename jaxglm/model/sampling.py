"""Drawing a response from a model."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.families.censored import draw_uncensored, is_censored
from jaxglm.model.problem import Problem


def draw_response(problem: Problem, x: Array, key: Array, effects: list[Array] | None = None) -> Array:
    """One response for every row, at new random effects unless standardised `effects` are given.

    A censored model gives exact values, each beyond its row's entry. Their censoring is no part of the likelihood.
    """
    _, shared, theta = problem.split(x)
    etas = problem.linear_predictors(x)
    if problem.random is not None:
        key, effects_key = jax.random.split(key)
        if effects is None:
            scale = jnp.exp(shared[0]) if problem.is_linear else 1.0
            effects = [scale * b for b in problem.random.draw(effects_key, theta)]
        etas = problem.with_effects(etas, effects)
    y, trials, weights, counts, _ = problem.observations
    family, eta, raw = problem.family, etas[0], problem.raw(etas, shared)
    if is_censored(family):
        return draw_uncensored(family, key, y[2], eta, raw, trials)
    if problem.residuals is not None:
        sds = jnp.sqrt(family.var(eta, raw, trials, weights))
        return eta + sds * problem.residuals.draw(key, theta[problem.residual_part], problem.n_rows)
    if weights is not None and family.dispersion and not family.uses_weights:
        # The weights multiplied the log-density, so the estimated dispersion is that of a row of average weight.
        average = (counts * weights).sum() / (counts * (weights > 0)).sum()
        raw = family.at_precision(raw, jnp.log(jnp.where(weights > 0, weights / average, 1)))
    return family.draw(key, eta, raw, trials, weights)

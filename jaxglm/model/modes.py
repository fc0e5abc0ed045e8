"""Conditional modes of the random effects by a safeguarded Newton iteration.

The unknown is alpha, with effects b = S alpha and penalty alpha'b / 2. At the mode, alpha = Z' (row slopes).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.blocks import matmul
from jaxglm.model.density import Rows, expansion
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects

_MAX_STEPS = 150


class Warm(NamedTuple):
    """The mean's predictor at the modes of a nearby point, if `known`."""

    eta: Array
    known: Array


class _State(NamedTuple):
    alpha: list[Array]
    direction: list[Array]
    length: Array
    value: Array
    decrement: Array
    steps: Array
    done: Array


def effects_of(covariances: list[Array], alpha: list[Array]) -> list[Array]:
    return [matmul(a, s) for a, s in zip(alpha, covariances)]


def inner(left: list[Array], right: list[Array]) -> Array:
    products = [(a * b).sum() for a, b in zip(left, right)]
    return sum(products[1:], products[0])


def find_modes(problem: Problem, random: RandomEffects, rows: Rows, x: Array, warm: Warm) -> list[Array]:
    """alpha at the modes, or NaN where there are none to be found."""
    _, shared, theta = problem.split(x)
    fixed, *others = problem.linear_predictors(x)
    covariances = random.covariances(theta)
    # The step that follows a decrement this small leaves an error of about its square.
    tolerance = 1e-7 * max(1, random.n_effects / 200)

    def step(state: _State) -> _State:
        alpha = [a + state.length * d for a, d in zip(state.alpha, state.direction)]
        effects = effects_of(covariances, alpha)
        eta = fixed + random.times(effects)
        # A warm start expands about the old predictor, and so anticipates how the modes follow beta and theta.
        predicting = warm.known & (state.steps == 0)
        centre = jnp.where(predicting, warm.eta, eta)
        values, slopes, weights = expansion(problem, rows, (centre, *others), shared)
        value = values.sum() - inner(alpha, effects) / 2
        # Where the density is not log-concave, only steps close to the mode trust its curvature.
        cautious = (state.decrement > 1e-2) | (state.length < 1)
        floored = cautious & (weights < 0)
        weights = jnp.where(floored, 0, weights)
        residual = [t - a for t, a in zip(random.totals(slopes + weights * (centre - eta)), alpha)]
        direction, change = elimination.solve(random, elimination.factorise(random, weights, covariances), residual)
        decrement = inner(residual, change)

        rose = (value >= state.value) | (state.decrement < 1e-3) & (value >= state.value - 1e-3)
        accept = rose & jnp.isfinite(value) & (decrement > -tolerance)
        done = accept & ~predicting & (decrement < tolerance)
        done &= (decrement < tolerance * 1e-8) | ~floored.any()
        value = jnp.where(predicting, -jnp.inf, value)
        decrement = jnp.where(predicting, jnp.inf, decrement)
        moved = _State(alpha, direction, jnp.ones(()), value, decrement, state.steps + 1, done)
        shortened = state._replace(length=state.length / 4, steps=state.steps + 1)
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, shortened)

    def searching(state: _State) -> Array:
        return ~state.done & (state.steps < _MAX_STEPS) & (state.length > 1e-16)

    zeros = [jnp.zeros((f.n_groups, f.width)) for f in random.factors]
    start = _State(
        zeros, zeros, jnp.ones(()), -jnp.full((), jnp.inf), jnp.full((), jnp.inf), jnp.int32(0), jnp.bool(False)
    )
    end = jax.lax.while_loop(searching, step, start)
    return [jnp.where(end.done, a + d, jnp.nan) for a, d in zip(end.alpha, end.direction)]

"""Conditional modes of the random effects by a safeguarded Newton iteration.

The unknown is alpha, with effects b = S alpha and penalty alpha'b / 2. With s the rows' scores and W their
curvatures in eta, the mode has alpha = Z's, and Newton's step towards it is

    d alpha = (I + Z'WZ S)^-1 (Z's - alpha),    with the decrement (Z's - alpha)' S d alpha.

A step that lowers the joint density is quartered and tried again.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.blocks import matmul
from jaxglm.model.density import Rows, expansion
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects

_MAX_STEPS = 150
_COSTLY_BLOCK = 100  # from this order of the dense block, steps keep a factorisation as long as it works well


class Warm(NamedTuple):
    """What the search at a nearby point leaves for the next, if that is `known`.

    Attributes:
        eta: The mean's predictor at the modes.
        system: The factorisation there, if it is costly, and `alpha` the modes that it goes on to correct.
        adjacent: Whether the point is so near that the linear prediction of the modes needs no further step.
    """

    eta: Array
    known: Array
    system: elimination.Elimination | None = None
    alpha: list[Array] | None = None
    adjacent: Any = None

    @staticmethod
    def of(random: RandomEffects, eta: Array, system: elimination.Elimination, alpha: list[Array]) -> "Warm":
        if random.n_dense < _COSTLY_BLOCK:
            return Warm(eta, jnp.bool(True))
        return Warm(eta, jnp.bool(True), system, alpha)

    @staticmethod
    def cold(random: RandomEffects, n_rows: int) -> "Warm":
        warm = Warm(jnp.zeros(n_rows), jnp.bool(False))
        if random.n_dense < _COSTLY_BLOCK:
            return warm
        shapes = jax.eval_shape(elimination.factorise, random, warm.eta, [f.scaling for f in random.factors])
        return warm._replace(system=jax.tree.map(jnp.zeros_like, shapes), alpha=random.zeros())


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

    def step(carry: tuple[_State, Any, Array]) -> tuple[_State, Any, Array]:
        state, kept, renew = carry
        alpha = [a + state.length * d for a, d in zip(state.alpha, state.direction)]
        effects = effects_of(covariances, alpha)
        eta = fixed + random.times(effects)
        # A warm start expands about the old predictor, and so anticipates how the modes follow beta and theta.
        predicting = warm.known & (state.steps == 0)
        centre = jnp.where(predicting, warm.eta, eta)
        values, scores, weights = expansion(problem, rows, (centre, *others), shared)
        value = values.sum() - inner(alpha, effects) / 2
        # Where the density is not log-concave, only steps close to the mode trust its curvature.
        cautious = (state.decrement > 1e-2) | (state.length < 1)
        cautious = cautious if warm.adjacent is None else cautious & ~warm.adjacent
        floored = cautious & (weights < 0)
        weights = jnp.where(floored, 0, weights)
        residual = [t - a for t, a in zip(random.totals(scores + weights * (centre - eta)), alpha)]
        factorise = partial(elimination.factorise, random, weights, covariances)
        system = factorise() if kept is None else jax.lax.cond(renew, factorise, lambda: kept)
        direction = elimination.solve(random, system, residual)[0]
        decrement = inner(residual, effects_of(covariances, direction))
        rate = jnp.abs(decrement / state.decrement)

        rose = (value >= state.value) | (state.decrement < 1e-3) & (value >= state.value - 1e-3)
        accept = rose & jnp.isfinite(value) & (decrement > -tolerance)
        done = accept & ~predicting & (decrement < tolerance)
        # Floored weights or an old factorisation converge only linearly.
        linear = floored.any() if kept is None else floored.any() | ~renew
        done &= ~linear | (jnp.abs(decrement) * jnp.where(rate > 0, rate, 1) < tolerance * 1e-8)
        done = done if warm.adjacent is None else done | warm.adjacent
        value = jnp.where(predicting, -jnp.inf, value)
        decrement = jnp.where(predicting, jnp.inf, decrement)
        moved = _State(alpha, direction, jnp.ones(()), value, decrement, state.steps + 1, done)
        shortened = state._replace(length=state.length / 4, steps=state.steps + 1)
        state = jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, shortened)
        return state, None if kept is None else system, renew if kept is None else ~accept | ~(rate < 0.02)

    def searching(carry: tuple[_State, Any, Array]) -> Array:
        state = carry[0]
        return ~state.done & (state.steps < _MAX_STEPS) & (state.length > 1e-16)

    zeros = random.zeros()
    start = _State(
        warm.alpha or zeros,
        zeros,
        jnp.ones(()),
        -jnp.full((), jnp.inf),
        jnp.full((), jnp.inf),
        jnp.int32(0),
        jnp.bool(False),
    )
    renew = ~warm.known
    if warm.system is not None:
        for new, old in zip(covariances, warm.system.covariances):
            renew |= (jnp.abs(new - old[0]) > 0.05 * jnp.abs(jnp.diagonal(new)).min()).any()
    end = jax.lax.while_loop(searching, step, (start, warm.system, renew))[0]
    return [jnp.where(end.done, a + d, jnp.nan) for a, d in zip(end.alpha, end.direction)]

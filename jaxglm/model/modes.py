"""Conditional modes of the random effects, and of any border, by a safeguarded Newton iteration.

The unknown is alpha, with effects b = S alpha and penalty alpha'b / 2. With s the rows' scores and W their
curvatures in eta, the mode has alpha = Z's, and Newton's step towards it is

    d alpha = (I + Z'WZ S)^-1 (Z's - alpha),    with the decrement (Z's - alpha)' S d alpha.

A step that lowers the joint density is quartered and tried again.
"""

from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.blocks import weigh
from jaxglm.model.density import Rows, expansion
from jaxglm.model.inverses import eigen
from jaxglm.model.latent import Latent, System, inner
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.runtime.control import select

_MAX_STEPS = 150
_COSTLY_BLOCK = 100  # from this order of the dense block, steps keep a factorisation as long as it works well


class Warm(NamedTuple):
    """What the search at a nearby point leaves for the next, if that is `known`.

    Attributes:
        eta: The targeted predictors at the modes.
        system: The factorisation there, if it is costly; `priors` are those that it was made for, and `alpha` the
            modes that it goes on to correct.
        adjacent: Whether the point is so near that the linear prediction of the modes needs no further step.
    """

    eta: Array
    known: Array
    system: System | None = None
    priors: list[Array] | None = None
    alpha: list[Array] | None = None
    adjacent: Any = None

    @staticmethod
    def of(latent: Latent, eta: Array, system: System, priors: list[Array], alpha: list[Array]) -> "Warm":
        if not _is_costly(latent):
            return Warm(eta, jnp.bool(True))
        return Warm(eta, jnp.bool(True), system, priors, latent.pulls(alpha))  # x has taken up the flat coefficients

    @staticmethod
    def cold(latent: Latent, theta: Array) -> "Warm":
        problem = latent.problem
        eta = problem.targeted([jnp.zeros(problem.n_rows)] * len(problem.predictors))
        if not _is_costly(latent):
            return Warm(eta, jnp.bool(False))
        priors = jax.eval_shape(latent.priors, theta)
        system = jax.eval_shape(latent.factorise, eta if eta.ndim == 1 else eta[None] * eta[:, None], priors)
        system, priors = jax.tree.map(jnp.zeros_like, (system, priors))
        return Warm(eta, jnp.bool(False), system, priors, latent.zeros())


def _is_costly(latent: Latent) -> bool:
    return latent.random is not None and latent.random.order >= _COSTLY_BLOCK


class _State(NamedTuple):
    alpha: list[Array]
    direction: list[Array]
    length: Array
    value: Array
    decrement: Array
    steps: Array
    done: Array


def _floored(weights: Array, units: list[Any], cautious: Array) -> tuple[Array, Array]:
    """If `cautious`, the weights with their diagonal raised until no row's is indefinite; and where it was raised.

    For several predictors this is Gill and Murray's modified Cholesky factorisation, in the predictors' `units`.
    """
    if weights.ndim == 1:
        floored = cautious & (weights < 0)
        return jnp.where(floored, 0, weights), floored
    m, raised = len(weights), []
    left = [[weights[i, j] * units[i] * units[j] for j in range(m)] for i in range(m)]
    bound = reduce(jnp.maximum, [jnp.abs(left[i][j]) / (1 if i == j else m) for i in range(m) for j in range(i + 1)])
    for j in range(m):
        least = reduce(jnp.maximum, [left[i][j] ** 2 / (bound + 1e-300) for i in range(j + 1, m)], 0 * bound)
        pivot = jnp.maximum(left[j][j], least)
        raised.append(jnp.where(cautious & (pivot > left[j][j] + 1e-9 * bound), pivot - left[j][j], 0) / units[j] ** 2)
        for i, k in product(range(j + 1, m), repeat=2):
            left[i][k] -= left[i][j] * left[k][j] / (pivot + 1e-300)
    return weights + jnp.eye(m)[:, :, None] * jnp.stack(raised)[None], jnp.stack(raised) > 0


def find_modes(latent: Latent, rows: Rows, x: Array, warm: Warm) -> list[Array]:
    """alpha at the modes, or NaN where there are none to be found."""
    problem = latent.problem
    _, shared, theta = problem.split(x)
    fixed, priors = problem.linear_predictors(latent.origin(x)), latent.priors(theta)
    several, units = problem.targets != MEAN_ONLY, [problem.predictors[j].unit for j in problem.targets]
    if problem.border and not latent.random:  # x holds the modes of an earlier evaluation, or of a working model
        eta = jnp.where(warm.known, warm.eta, problem.targeted(problem.linear_predictors(x)))
        warm = warm._replace(eta=eta, known=warm.known | (latent.origin(x) != x).any())
    # The step that follows a decrement this small leaves an error of about its square.
    tolerance = 1e-7 * max(1, latent.size / 200)

    def step(carry: tuple[_State, Any, Array]) -> tuple[_State, Any, Array]:
        state, kept, renew = carry
        alpha = [a + state.length * d for a, d in zip(state.alpha, state.direction)]
        effects = latent.effects(priors, alpha)
        etas = problem.shifted(fixed, latent.times(effects))
        # A warm start expands about the old predictor, and so anticipates how the modes follow beta and theta.
        predicting, eta = warm.known & (state.steps == 0), problem.targeted(etas)
        centre = jnp.where(predicting, warm.eta, eta)
        centres = problem.shifted(etas, centre - eta) if several else (centre, *etas[1:])
        values, scores, weights = expansion(problem, rows, centres, shared)
        value = values.sum() - inner(latent.pulls(alpha), effects) / 2
        # Where the density is not log-concave, only steps close to the mode trust its curvature. In several predictors
        # hardly any row is, so there the trust begins sooner, and the determinant's sign is checked.
        far = (state.decrement > latent.size) & ~predicting if several else state.decrement > 1e-2
        cautious = far | (state.length < 1)
        weights, floored = _floored(weights, units, cautious if warm.adjacent is None else cautious & ~warm.adjacent)
        penalty, slope, bend = latent.penalty(x, effects)
        if bend is not None:  # a prior with heavy tails is not log-concave either
            sizes, axes = eigen(bend)
            value, bend = value - penalty, axes * jnp.where(cautious, jnp.abs(sizes), sizes)[None] @ axes.T
        residual = latent.residual(scores + weigh(weights, centre - eta), alpha, slope)
        factorise = partial(latent.factorise, weights, priors, bend)
        system = factorise() if kept is None else jax.lax.cond(renew, factorise, lambda: kept)
        direction = latent.solve(system, residual)[0]
        decrement = inner(residual, latent.effects(priors, direction))
        rate = jnp.abs(decrement / state.decrement)

        rose = (value >= state.value) | (state.decrement < 1e-3) & (value >= state.value - 1e-3)
        accept = rose & jnp.isfinite(value + system.logdet if several else value) & (decrement > -tolerance)
        done = accept & ~predicting & (decrement < tolerance)
        # Floored weights or an old factorisation converge only linearly.
        linear = floored.any() if kept is None else floored.any() | ~renew
        done &= ~linear | (jnp.abs(decrement) * jnp.where(rate > 0, rate, 1) < tolerance * 1e-8)
        done = done if warm.adjacent is None else done | warm.adjacent
        value = jnp.where(predicting, -jnp.inf, value)
        decrement = jnp.where(predicting, jnp.inf, decrement)
        moved = _State(alpha, direction, jnp.ones(()), value, decrement, state.steps + 1, done)
        # A step that failed only through the curvature at its end is kept nearly whole, for a cautious next one.
        shrink = jnp.where(rose & ~cautious, 0.99, 0.25) if several else 0.25
        shortened = state._replace(length=state.length * shrink, steps=state.steps + 1)
        state = select(accept, lambda: moved, lambda: shortened)
        return state, None if kept is None else system, renew if kept is None else ~accept | ~(rate < 0.02)

    def searching(carry: tuple[_State, Any, Array]) -> Array:
        state = carry[0]
        return ~state.done & (state.steps < _MAX_STEPS) & (state.length > 1e-16)

    zeros = latent.zeros()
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
    for new, old in zip(jax.tree.leaves(priors), jax.tree.leaves(warm.priors)):
        sizes = jnp.abs(jnp.diagonal(new)).min() if new.ndim == 2 else jnp.abs(new)
        renew |= (jnp.abs(new - old) > 0.05 * sizes).any()
    end = jax.lax.while_loop(searching, step, (start, warm.system, renew))[0]
    return [jnp.where(end.done, a + d, jnp.nan) for a, d in zip(end.alpha, end.direction)]

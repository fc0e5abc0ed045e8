"""The compiled algebra behind `ConditionalModes`.

With S the covariance of the random effects and A = Z'WZ, their covariance given the data and the parameters is
(A + S^-1)^-1. Its entries are derivatives of log det(I + A S), so they come from the elimination that fits the model.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.blocks import weigh
from jaxglm.model.latent import Latent, absorbed
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.programs import program


class Solved(NamedTuple):
    """The system of the random effects, solved for the columns of Z'WX.

    Attributes:
        effects: (A + S^-1)^-1 Z'WX for each factor, which is minus the derivative of its modes in the coefficients.
        kriging: The same for the kriging weights of the related factors.
        explained: X'WZ (A + S^-1)^-1 Z'WX, which the random effects take from X'WX.
        system: The factorisation, if there is only one factor or any is related.
    """

    effects: list[Any]
    kriging: Any
    explained: Any
    system: Any


@program
def solve_for_columns(problem: Problem, weights: Array, theta: Array) -> Solved:
    random = problem.random
    assert random is not None
    system = elimination.factorise(random, weights, random.covariances(theta))
    return solved(random, system, Latent(problem).links(weights, random.targets), theta)


def solved(random: RandomEffects, system: Any, links: list[Array], theta: Array) -> Solved:
    """`links` is Z'WX, by factor."""
    alpha, effects = elimination.solve(random, system, links)
    kriging = jax.vmap(lambda a: random.kriging_weights(theta, a), -1, -1)(alpha) if random.is_related else None
    is_needed = random.is_related or len(random.factors) == 1
    return Solved(effects, kriging, absorbed(links, effects), system if is_needed else None)


@program
def explained_variances(random: RandomEffects, system: Any, weights: Array, sides: list[tuple[Array, Array]]) -> Array:
    times_a = jax.vmap(lambda b: random.totals(weigh(weights, random.times(b))), -1, -1)
    return explained_by(random, system, sides, times_a)


def explained_by(
    random: RandomEffects, system: Any, sides: list[tuple[Array, Array]], times_a: Callable[..., Any]
) -> Array:
    """How much the data reduce the variance of some rows' random parts: s'(I + A S)^-1 A s.

    Here s is the covariance of a row's random part with the fitted effects. In each factor it is the product of the two
    arrays of its side, which are shaped (groups, rows) and (targets, rows, k). `times_a` maps s to A s.
    """
    count, length = sides[0][1].shape[:2]
    s = [jnp.einsum("gi,tik->gkti", *side).reshape(len(side[0]), -1, count * length) for side in sides]
    pairs = zip(s, elimination.solve(random, system, times_a(s))[0])
    parts = [jnp.einsum("gsi,gti->sti", *(a.reshape(-1, count, length) for a in pair)) for pair in pairs]
    return sum(parts[1:], parts[0])


level_covariances = program(RandomEffects.level_covariances)


@program
def covariance_gradients(random: RandomEffects, theta: Array) -> list[Array]:
    derivatives = jax.jacfwd(random.level_covariances)(theta)
    return [jnp.einsum("ia,abt,jb->ijt", f.scaling, slope, f.scaling) for f, slope in zip(random.factors, derivatives)]


@program
def effect_covariances(random: RandomEffects, weights: Array, theta: Array) -> list[Array]:
    return diagonal_blocks(random, elimination.cross_products(random, weights), theta)


def diagonal_blocks(random: RandomEffects, products: elimination.Products, theta: Array) -> list[Array]:
    """Each group's conditional covariance: a diagonal block of (A + S^-1)^-1, which is d log det / dA there."""
    covariances = random.covariances(theta)

    def logdet(extra: list[Array]) -> Array:
        return elimination.eliminate(random, products, elimination.by_group(random, covariances), extra).logdet

    return jax.grad(logdet)([jnp.zeros((f.n_groups, f.width, f.width)) for f in random.factors])


@program
def row_variances(random: RandomEffects, weights: Array, theta: Array) -> Array:
    """The conditional variance of each row's Z b, which is d log det / dw. Rows of weight 0 may be new ones."""
    return jax.grad(lambda w: elimination.factorise(random, w, random.covariances(theta)).logdet)(weights)

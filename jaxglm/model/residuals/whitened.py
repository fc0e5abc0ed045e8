"""The rows of [X r] and of Z in their places, and the cross-products that they give once they are whitened."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.blocks import contract, sum_by, take
from jaxglm.model.linear import Linear, Sums
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import RandomFactor
from jaxglm.model.residuals.structure import Whitener


class Placed(NamedTuple):
    """A linear mixed model on the places of an arrangement, with the roots of the weights multiplied in.

    Attributes:
        columns: [X r], shaped (columns, places), where r is the residual of least squares.
        random: A factor that cuts across the groups has a row of `codes`, and k rows of `z`, for each of its slots.
    """

    columns: Array
    random: RandomEffects | None

    @staticmethod
    def of(problem: Problem, origin: Array) -> "Placed":
        residuals, design, random = problem.residuals, problem.predictors[0], problem.random
        roots, stored = root_weights(problem)[None], design.stored
        start, matrix = len(stored.dense), design.basis[: len(stored.dense)].T @ stored.dense
        for codes, n_levels in zip(stored.codes, stored.n_levels):
            matrix += take(design.basis[start : (start := start + n_levels)], codes).T
        residual = problem.observations.y - problem.offset - origin @ matrix
        columns = residuals.placed(roots * jnp.concatenate([matrix, residual[None]]))
        if random is None:
            return Placed(columns, None)
        crossing, factors = residuals.crossing, []
        random = crossing.planned(random) if crossing else random
        for factor, slots in zip(random.factors, (*crossing.slots, None) if crossing else [None] * len(random.factors)):
            z = residuals.placed(roots * factor.z)
            codes, z = (slots.codes, slots.spread(z)) if slots else (take(factor.codes, residuals.rows), z)
            factors.append(replace(factor, codes=codes, z=z))
        layout = random.layout
        if not crossing and layout.row_cells is not None:
            layout = replace(layout, row_cells=layout.row_cells[:, residuals.rows])
        return Placed(columns, replace(random, factors=tuple(factors), layout=layout))

    def mapped(self, change: Callable[[Array], Array]) -> "Placed":
        """With a linear map, such as whitening, applied to every column."""
        if self.random is None:
            return Placed(change(self.columns), None)
        factors = tuple(replace(factor, z=change(factor.z)) for factor in self.random.factors)
        return Placed(change(self.columns), replace(self.random, factors=factors))

    def cross_products(self) -> tuple[Array, Any, Any]:
        """The `gram`, `products` and `rhs` of `Sums`."""
        gram, random = self.columns @ self.columns.T, self.random
        if random is None:
            return gram, None, None
        rhs = []
        for factor in random.factors:
            codes, z = _by_slot(factor)
            terms = z.mT[..., None] * self.columns.T[None, :, None]
            rhs.append(sum_by(terms.reshape(-1, *terms.shape[2:]), codes.ravel(), factor.n_groups))
        return gram, elimination.cross_products(random, jnp.ones(self.columns.shape[1])), rhs

    def factorise(self, theta: Array) -> tuple[elimination.Elimination, list[Array]]:
        """For whitened rows with random effects: the factorisation of I + Z'Z S, and Z' times the columns."""
        random, (_, products, rhs) = self.random, self.cross_products()
        assert random is not None
        return elimination.eliminate(random, products, elimination.by_group(random, random.covariances(theta))), rhs

    def times(self, effects: Sequence[Array]) -> Any:
        """Z b as (m, places), for b shaped (groups, k, m) in each factor."""
        total: Any = 0.0
        for factor, b in zip(self.random.factors if self.random else (), effects):
            codes, z = _by_slot(factor)
            by_place = take(b, codes.ravel()).reshape(*codes.shape, *b.shape[1:])
            total += contract(z.mT[..., None], by_place, 2).sum(0).T
        return total


class Reduced(NamedTuple):
    """With U = V^-1 and A the columns: log det V - log det R, A'UA, and for each column alpha = Z'UA and S alpha."""

    logdet: Array
    gram: Array
    alpha: list[Array]
    effects: list[Array]


def reduce(problem: Problem, random: RandomEffects | None, products: tuple[Array, Any, Any], theta: Array) -> Reduced:
    """Eliminate the random effects from whitened `cross_products`."""
    if random is None:
        return Reduced(jnp.zeros(()), products[0], [], [])
    linear = Linear(replace(problem, random=random), Sums(np.nan, None, None, None, *products))  # type: ignore[arg-type]
    logdet, rest = linear.reduce(elimination.by_group(random, random.covariances(theta[: random.n_params])))
    return Reduced(logdet, *rest)


def root_weights(problem: Problem) -> Array:
    """The square root of each row's prior weight times its count."""
    weights, roots = problem.observations.weights, jnp.sqrt(jax.lax.stop_gradient(problem.observations.counts))
    return roots if weights is None else jnp.where(weights > 0, roots * jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)


def _log_sigma(problem: Problem, x: Array) -> Array:
    """One number, or one a row under a submodel."""
    coefs, shared, _ = problem.split(x)
    return problem.predictors[1].times(coefs[1]) if problem.modelled else shared[0]


def whitener_at(problem: Problem, x: Array) -> Whitener:
    """The whitener at x, for rows that have been multiplied by their `root_weights`."""
    counts = jnp.where(root_weights(problem) > 0, problem.observations.counts, 0)
    theta = problem.split(x).theta[problem.residual_part]
    return problem.residuals.whitener(theta, _log_sigma(problem, x), problem.residuals.placed(counts[None])[0])


def whitened_at(problem: Problem, x: Array) -> Placed:
    """The whitened model at x, with the residuals of x's coefficients as its last column."""
    return Placed.of(problem, problem.split(x).coefs[0]).mapped(whitener_at(problem, x).whiten)


def _by_slot(factor: RandomFactor) -> tuple[Array, Array]:
    """The codes as (slots, places), and z as (slots, k, places)."""
    codes = jnp.atleast_2d(factor.codes)
    return codes, factor.z.reshape(len(codes), factor.width, -1)

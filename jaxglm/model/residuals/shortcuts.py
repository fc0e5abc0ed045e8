"""Two common cases in which the cross-products are cheap functions of the variance parameters.

Both need one sigma for all rows. Each gives a `Surface`, which the objective differentiates in place of the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.blocks import take
from jaxglm.model.inverses import invert_positive
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.blocks import Blocks
from jaxglm.model.residuals.series import Series, previous
from jaxglm.model.residuals.whitened import Placed
from jaxglm.runtime.tiles import map_wanted

Surface = Callable[[Array], tuple[Array, tuple[Array, Any, Any]]]
"""From x to log det R and the whitened `cross_products`."""

_MOST_STEPS = 8
_MOST_NUMBERS = 20_000_000
_FILTERS = np.array([[1.0, 0.0], [1.0, -1.0], [0.0, 1.0]])  # the row, its change, and the row before


def has_few_steps(problem: Problem) -> bool:
    """Whether the residuals are a series with so few distinct lags that `step_sums` are all that it needs."""
    series, random = problem.residuals.arrangement, problem.random
    if not isinstance(series, Series) or problem.modelled or problem.residuals.n_cells > 1:
        return False
    size = random.work + random.n_effects * problem.predictors[0].width if random else 0
    return len(series.lags) <= _MOST_STEPS and 3 * _MOST_STEPS * size <= _MOST_NUMBERS


def step_sums(series: Series, placed: Placed) -> Any:
    """The cross-products of each of three filters over the places of each step.

    They suffice, because (e - c p)^2 = (1 - c) e^2 + c (e - p)^2 - c (1 - c) p^2 for a row e and the row p before it.
    Written so, the terms do not cancel as c nears 1.
    """

    def filtered(arguments: tuple[Array, Array]) -> Any:
        step, (own, before) = arguments
        chosen = (series.steps == step)[None]
        return placed.mapped(lambda a: jnp.where(chosen, own * a + before * previous(a), 0)).cross_products()

    steps, filters = np.divmod(np.arange(3 * len(series.lags), dtype=np.int32), 3)
    wanted = (series.counts[steps] > 0) & ((steps > 0) | (filters == 0))
    return map_wanted(filtered, (steps, _FILTERS[filters]), wanted)


def series_surface(problem: Problem, sums: Any, n_obs: Array) -> Surface:
    residuals = problem.residuals

    def surface(x: Array) -> Any:
        _, (log_sigma,), theta = problem.split(x)
        thetas = residuals.split(theta[problem.residual_part])[0]
        logdet, c, scale = residuals.arrangement.transitions(residuals.structure, thetas)
        shares = (jnp.stack([1 - c, c, c * (c - 1)]) * (scale**2)[None]).T.ravel() * jnp.exp(-2 * log_sigma)
        return logdet + 2 * n_obs * log_sigma, jax.tree.map(lambda each: jnp.tensordot(shares, each, 1), sums)

    return surface


def is_on_a_grid(problem: Problem) -> bool:
    """Whether V is made of rows and columns of one matrix for each arm, as in a plain MMRM, so that `Grid` applies."""
    blocks = problem.residuals.arrangement
    if not (isinstance(blocks, Blocks) and blocks.is_grid) or problem.modelled or problem.random is not None:
        return False
    n_visits = blocks.batches[0].filled.shape[1]
    return problem.residuals.n_arms * n_visits**2 * max(n_visits, problem.predictors[0].width) ** 2 <= _MOST_NUMBERS


class Grid(NamedTuple):
    """The expansion of log det R and A'R^-1 A in the entries of each arm's covariance matrix, about one point.

    For a group with the inverse covariance U (0 at its missed visits) and u = U A, a change D of the matrix adds

        tr(U D) - tr(U D U D) / 2    to log det R,    and    -u'D u + u'D U D u    to A'R^-1 A.

    Summed over the groups, the terms in D are single matrix products, however many parameters there are.
    """

    problem: Problem
    x: Array
    logdet: Array
    gram: Array
    inverses: Array  # by arm, group, visit and visit; 0 for the groups of other arms
    solved: Array  # by arm, group, visit and column

    @staticmethod
    def at(problem: Problem, columns: Array, x: Array) -> "Grid":
        (batch,) = problem.residuals.arrangement.batches
        inverses, logdets = jax.vmap(invert_positive)(batch.restricted(take(_covariances(problem, x), batch.arms)))
        by_group = columns.T.reshape(len(batch.patterns), -1, len(columns))
        filled = problem.residuals.groups.reshape(by_group.shape[:2]) >= 0
        inverses = jnp.where(filled[:, None] & filled[..., None], take(inverses, batch.patterns), 0)
        solved = inverses @ by_group
        in_arm = take(batch.arms, batch.patterns)[None] == np.arange(problem.residuals.n_arms, dtype=np.int32)[:, None]
        by_arm = (jnp.where(in_arm[..., None, None], each[None], 0) for each in (inverses, solved))
        return Grid(problem, x, batch.counts @ logdets, columns @ solved.reshape(-1, len(columns)), *by_arm)

    def surface(self) -> Surface:
        """The terms up to the first order."""
        centre, pairs = _covariances(self.problem, self.x), jnp.einsum("mgac,mgbd->mabcd", self.solved, self.solved)

        def surface(x: Array) -> Any:
            change = _covariances(self.problem, x) - centre
            gram = self.gram - jnp.tensordot(change, pairs, 3)
            return self.logdet + (change * self.inverses.sum(1)).sum(), (gram, None, None)

        return surface

    def bend(self, weight: Array) -> Array:
        """What the terms of the second order add to the Hessian in x of (log det R + tr(weight A'R^-1 A)) / 2."""
        others = jnp.einsum("mgac,mgbc->mgab", self.solved @ weight, self.solved) - self.inverses / 2
        slopes = jax.jacfwd(_covariances, 1)(self.problem, self.x)
        return jnp.einsum("mabi,mabcd,mcdj->ij", slopes, jnp.einsum("mgbc,mgda->mabcd", self.inverses, others), slopes)


def _covariances(problem: Problem, x: Array) -> Array:
    _, (log_sigma,), theta = problem.split(x)
    coordinates = problem.residuals.arrangement.batches[0].coordinates
    return jnp.exp(2 * log_sigma) * problem.residuals.covariances(theta[problem.residual_part], coordinates)

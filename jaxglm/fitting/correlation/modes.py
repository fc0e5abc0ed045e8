"""The random effects given the data, when the residuals are correlated."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.derived import effect_solves, effects
from jaxglm.fitting.setup import Setup
from jaxglm.model import elimination
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.residuals.whitened import Placed, whitened_at
from jaxglm.runtime.programs import program


class CorrelatedModes(effects.ConditionalModes):
    """Z'WZ and Z'WX come from the whitened rows. The rows as they stand have a weight of 0, as new rows do."""

    def __init__(self, setup: Setup, x: np.ndarray) -> None:
        super().__init__(setup, setup.problem.split(x).theta, np.zeros(setup.problem.n_rows))
        self.problem, self.x = setup.problem, x

    @cached_property
    def _solved(self) -> effect_solves.Solved:
        return _solve(self.problem, self.x)

    def _blocks(self) -> list[np.ndarray]:
        return _blocks(self.problem, self.x)

    def _by_blocks(self, rows: effects.FactorRows) -> np.ndarray:
        """A lone factor that cuts across the groups has no blocks in the chain."""
        return self._by_derivative([rows]) if self.problem.residuals.crossing else super()._by_blocks(rows)

    def _by_row(self, random: RandomEffects, weights: np.ndarray) -> np.ndarray:
        # The whitened rows and the given ones must share one plan, so that their cross-products can be added.
        residuals = self.problem.residuals.beside(random, with_rows=True)
        problem = replace(self.problem, random=replace(self.random, layout=random.layout), residuals=residuals)
        if crossing := residuals.crossing:
            random = replace(crossing.planned(random), layout=replace(crossing.layout, row_cells=crossing.row_cells))
        return _row_variances(problem, self.x, random, weights)

    def _explained_variances(self, system: Any, sides: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        return _explained_variances(self.problem, self.x, system, sides)


def _whitened(problem: Problem, x: Array) -> tuple[Placed, Any, Array]:
    """The whitened rows of X, their random effects, and theta."""
    whitened = whitened_at(problem, x)
    return whitened._replace(columns=whitened.columns[:-1]), whitened.random, problem.split(x).theta


@program
def _solve(problem: Problem, x: Array) -> effect_solves.Solved:
    whitened, random, theta = _whitened(problem, x)
    system, links = whitened.factorise(theta)
    return effect_solves.solved(random, system, links, theta)._replace(system=system)


@program
def _blocks(problem: Problem, x: Array) -> list[Array]:
    whitened, random, theta = _whitened(problem, x)
    return effect_solves.diagonal_blocks(random, whitened.cross_products()[1], theta)


@program
def _row_variances(problem: Problem, x: Array, rows: RandomEffects, weights: Array) -> Array:
    whitened, random, theta = _whitened(problem, x)
    products, covariances = whitened.cross_products()[1], elimination.by_group(random, random.covariances(theta))

    def logdet(weights: Array) -> Array:
        total = jax.tree.map(jnp.add, products, elimination.cross_products(rows, weights))
        return elimination.eliminate(random, total, covariances).logdet

    return jax.grad(logdet)(weights)


@program
def _explained_variances(problem: Problem, x: Array, system: Any, sides: list[tuple[Array, Array]]) -> Array:
    whitened, random, _ = _whitened(problem, x)
    return effect_solves.explained_by(
        random, system, sides, lambda s: whitened._replace(columns=whitened.times(s)).cross_products()[2]
    )

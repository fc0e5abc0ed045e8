"""A linear model with a `Spectrum`, as a model of independent effects. No step of it is cubic in the levels."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.elimination import Products
from jaxglm.model.linear import Linear, Sums
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.related_step import couplings
from jaxglm.model.spectrum import Spectrum

_UNEVEN = 1e-8  # if a level's weight is a smaller share of the largest, T loses too many digits


def with_spectrum(problem: Problem) -> Problem:
    """In NumPy, and only where it applies. Whatever then changes the rows' weights must drop it."""
    random = problem.random
    if random is None or not problem.is_linear:
        return problem
    factor = random.factors[random.layout.chain[0].factor]
    # The rotation couples every level to every column of the dense block.
    is_narrow = random.n_dense * problem.predictors[0].width <= 2 * factor.n_groups
    if factor.relation is None or factor.relation.names or factor.width > 1 or not is_narrow:
        return problem
    prior, counts = problem.observations.weights, problem.observations.counts
    totals = np.bincount(factor.codes, factor.z[0] ** 2 * counts * (1.0 if prior is None else prior))
    if totals.min() < _UNEVEN * totals.max():
        return problem
    spectrum = Spectrum.of(np.asarray(factor.relation.matrix(None))[: len(totals), : len(totals)], totals)
    return replace(problem, random=replace(random, spectrum=spectrum.resized(factor.n_groups)))


class Rotated:
    """The objective. Its by-products are those of the model as it was given."""

    def __init__(self, problem: Problem, sums: Sums) -> None:
        """`sums` come from `Rotated.sums`."""
        assert problem.random is not None and problem.random.spectrum is not None
        self.random, self.spectrum = problem.random, problem.random.spectrum
        self.index = self.random.layout.chain[0].factor
        self.linear = Linear(replace(problem, random=_independent(self.random)), sums)

    @staticmethod
    def sums(problem: Problem) -> Sums:
        random, sums = problem.random, Sums.of(problem)
        assert random is not None and random.spectrum is not None
        (totals, values, loadings), (chain, cells, dense) = random.spectrum, sums.products
        level, rhs = random.layout.chain[0], list(sums.rhs)
        rhs[level.factor] = (rhs[level.factor][:, 0].T @ loadings).T[:, None]
        if random.layout.dense:
            cells = (couplings(level, cells, len(values), random.n_dense)[:, 0].T @ loadings).T.reshape(-1, 1)
        # For other weights than the decomposition's there is no answer, rather than a wrong one.
        values = jnp.where(jnp.abs(chain[:, 0, 0] - totals) <= 1e-9 * totals, values, jnp.nan)
        return sums._replace(products=Products(values[:, None, None], cells, dense), rhs=rhs)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        warm, by_products = self.linear.cold(x, exact)
        return warm, by_products._replace(kriging=self.random.kriging_weights())

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        at, (totals, values, loadings) = self.linear.evaluate(x, exact, warm, profile, wants_curvature), self.spectrum
        effects, u = list(at.by_products.effects), at.by_products.effects[self.index]
        kriging = list(at.by_products.kriging or [None] * len(effects))
        # K w = b for w = A T D^-1 u.
        both = loadings @ jnp.concatenate([u, u / jnp.where(values > 0, values, 1)[:, None]], axis=1)
        effects[self.index], kriging[self.index] = both[:, :1], totals[:, None] * both[:, 1:]
        return at._replace(by_products=at.by_products._replace(effects=effects, kriging=kriging))


def _independent(random: RandomEffects) -> RandomEffects:
    """The terms with u in place of b. Only `Sums` describe their rows."""
    (level,), factors = random.layout.chain, list(random.factors)
    factors[level.factor] = replace(factors[level.factor], relation=None)
    if random.layout.dense:
        group, column = jnp.divmod(jnp.arange(factors[level.factor].n_groups * random.n_dense), random.n_dense)
        level = replace(level, cell_group=group, cell_column=column)
    return replace(random, factors=tuple(factors), layout=replace(random.layout, chain=(level,)), spectrum=None)

"""The random effects given the data: their covariances, and what they add to the uncertainty of a row's predictor."""

from dataclasses import replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.design.row_products import RowFunction, runs
from jaxglm.fitting.setup import Setup
from jaxglm.model import elimination
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.layout import parents_of
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

EffectRows = list[tuple[np.ndarray, np.ndarray]]
"""Each factor's codes, -1 for an unseen level, and its (rows, k) columns."""


class ConditionalModes:
    """The weighted least-squares problem whose solution is the modes, in the solver's units."""

    def __init__(self, setup: Setup, theta: np.ndarray, weights: np.ndarray) -> None:
        assert setup.problem.random is not None and setup.random is not None
        self._setup, self.random, self.weights, self.theta = setup, setup.problem.random, weights, theta
        self.fitted_rows: EffectRows = [(factor.codes, factor.z.T) for factor in setup.random.factors]

    @cached_property
    def _solved(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        return _solve(self._setup.problem, self.weights, self.theta)

    @property
    def explained(self) -> np.ndarray:
        """What the random effects take from X'WX."""
        return self._solved[1]

    def sds(self) -> dict[str, np.ndarray]:
        """Of each level's effects in the caller's units, given the fixed effects."""
        blocks = zip(
            self._setup.groups, self.random.factors, _effect_covariances(self.random, self.weights, self.theta)
        )
        return {
            group.name: np.sqrt(np.einsum("ia,gab,ib->gi", f.scaling, block[: group.n_levels], f.scaling).clip(0))
            for group, f, block in blocks
        }

    def covariance_gradients(self) -> list[np.ndarray]:
        """The derivatives in theta of each factor's covariance in the caller's units, shaped (k, k, theta)."""
        return _covariance_gradients(self.random.without_rows(), self.theta)

    def loadings(self, fixed: RowFunction, root: np.ndarray, rows: EffectRows) -> RowFunction:
        """Those of x'beta + z'b along the columns of `root`, a root of beta's covariance, from those of x'beta."""
        mean = self._setup.columns[0]
        part = mean.root @ root[mean.kept]
        moves = [np.einsum("gkc,cm->gkm", by_x[..., : len(part)], part, optimize=True) for by_x in self._solved[0]]

        def total(span: slice) -> np.ndarray:
            found = fixed(span)
            for (codes, z), move in zip(rows, moves):
                found -= np.einsum("ik,ikm->im", z[span], move.take(codes[span], axis=0))
            return found

        return total

    def variances(self, rows: EffectRows) -> np.ndarray:
        """The variance of z'b given the data and the parameters."""
        n_rows = len(rows[0][0])
        if len(rows) == 1:
            ((codes, z),), found = rows, np.zeros(n_rows)
            for span in runs(n_rows, self._solved[2][0].size):
                found[span] = np.einsum("ia,iab,ib->i", z[span], self._solved[2].take(codes[span], axis=0), z[span])
            return found
        if rows is self.fitted_rows:
            return _row_variances(self.random, self.weights, self.theta)[:n_rows]
        start, factors = len(self.weights), []
        size, fitted = bucket(start + n_rows), [np.asarray(factor.codes) for factor in self.random.factors]
        for index, (factor, (_, z)) in enumerate(zip(self.random.factors, rows)):
            codes = np.append(fitted[index], _with_stand_ins(index, fitted, [codes for codes, _ in rows]))
            factors.append(replace(factor, codes=pad_rows(codes, size), z=pad_rows(np.hstack([factor.z, z.T]), size)))
        random, weights = self.random.with_factors(factors, bucket), np.pad(self.weights, (0, size - start))
        return _row_variances(random, weights, self.theta)[start : start + n_rows]

    def standardised(self, rows: EffectRows) -> EffectRows:
        """EffectRows in the caller's units as the other methods take them. An unseen level's columns become 0."""
        listed = zip(rows, self.random.factors)
        return [(codes, z @ np.asarray(factor.scaling) * (codes >= 0)[:, None]) for (codes, z), factor in listed]


@program
def _solve(problem: Problem, weights: Array, theta: Array) -> tuple[list[Array], Array, Array]:
    """Minus the modes' derivatives in the mean's part of x; `explained`; and a lone factor's covariances."""
    random, design = problem.random, problem.predictors[0]
    assert random is not None
    system = elimination.factorise(random, weights, random.covariances(theta))
    products = design.by_group(random, weights)
    derivatives = elimination.solve(random, system, products)[1]
    explained = sum(p.reshape(-1, design.width).T @ s.reshape(-1, design.width) for p, s in zip(products, derivatives))
    return derivatives, jnp.asarray(explained), system.steps[0].posterior


@program
def _covariance_gradients(random: RandomEffects, theta: Array) -> list[Array]:
    derivatives = jax.jacfwd(random.covariances)(theta)
    return [jnp.einsum("ia,abt,jb->ijt", f.scaling, slope, f.scaling) for f, slope in zip(random.factors, derivatives)]


def _with_stand_ins(index: int, fitted: list[np.ndarray], new: list[np.ndarray]) -> np.ndarray:
    """One factor's new codes, with a fitted level for each unseen one, chosen so that nested factors stay nested."""
    if (new[index] >= 0).all():
        return new[index]
    own, donors = fitted[index], np.zeros(len(new[index]), int)
    for other in sorted(range(len(fitted)), key=lambda f: fitted[f].max()):
        if parents_of(own, fitted[other]) is not None:
            a_row = np.zeros(fitted[other].max() + 1, int)
            a_row[fitted[other]] = np.arange(len(own))
            donors = np.where(new[other] >= 0, a_row[new[other]], donors)
    return np.where(new[index] >= 0, new[index], own[donors])


@program
def row_weights(problem: Problem, x: Array, effects: list[Array]) -> Array:
    """The W of Z'WZ at the modes. In a Gaussian model it is relative to sigma, as theta is."""
    assert problem.random is not None
    _, _, weights, counts, _ = problem.observations
    if problem.is_linear:
        return counts if weights is None else counts * weights
    etas = problem.with_effects(problem.linear_predictors(x), effects)
    rows = prepare_rows(problem.family, problem.observations)
    return expansion(problem, rows, etas, problem.split(x).shared)[2]


@program
def _effect_covariances(random: RandomEffects, weights: Array, theta: Array) -> list[Array]:
    """Each group's conditional covariance: a diagonal block of (A + S^-1)^-1, which is d log det / dA there."""
    products, covariances = elimination.cross_products(random, weights), random.covariances(theta)

    def logdet(extra: list[Array]) -> Array:
        return elimination.eliminate(random, products, elimination.by_group(random, covariances), extra).logdet

    return jax.grad(logdet)([jnp.zeros((f.n_groups, f.width, f.width)) for f in random.factors])


@program
def _row_variances(random: RandomEffects, weights: Array, theta: Array) -> Array:
    """The conditional variance of each row's Z b, which is d log det / dw. Rows of weight 0 may be new ones."""
    return jax.grad(lambda w: elimination.factorise(random, w, random.covariances(theta)).logdet)(weights)

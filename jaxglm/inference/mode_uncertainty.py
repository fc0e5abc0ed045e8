"""What the random effects add to the uncertainty of a row's linear predictor."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting import uncertainty
from jaxglm.fitting.record import Record
from jaxglm.inference.row_products import RowFunction, runs
from jaxglm.model import elimination
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.tiles import bucket, pad_rows
from jaxglm.solve.programs import program

Rows = list[tuple[np.ndarray, np.ndarray]]
"""Each factor's codes, -1 for an unseen level, and its (rows, k) columns."""


class Modes:
    """The weighted least-squares problem whose solution is the modes, in the solver's units.

    Attributes:
        slopes: Minus the derivative of each factor's modes in the mean's part of x: (groups, k, columns).
        explained: What the random effects take from X'WX.
    """

    def __init__(self, fit: Record, weights: np.ndarray) -> None:
        problem = fit.setup.problem
        assert problem.random is not None and fit.setup.random is not None
        self.random, self.weights, self.theta = problem.random, weights, problem.split(fit.solution.x).theta
        self.fitted_rows: Rows = [(factor.codes, factor.z.T) for factor in fit.setup.random.factors]
        self.slopes, self.explained, self._blocks = _solve(problem, weights, self.theta)

    def loadings(self, fixed: RowFunction, root: np.ndarray, rows: Rows) -> RowFunction:
        """Those of x'beta + z'b, from those of x'beta and of the mean's part of x."""
        moves = [np.einsum("gkc,cm->gkm", slope, root, optimize=True) for slope in self.slopes]

        def total(span: slice) -> np.ndarray:
            found = fixed(span)
            for (codes, z), move in zip(rows, moves):
                found -= np.einsum("ik,ikm->im", z[span], move.take(codes[span], axis=0))
            return found

        return total

    def variances(self, rows: Rows) -> np.ndarray:
        """The variance of z'b given the data and the parameters."""
        n_rows = len(rows[0][0])
        if len(rows) == 1:
            ((codes, z),), found = rows, np.zeros(n_rows)
            for span in runs(n_rows, self._blocks[0].size):
                found[span] = np.einsum("ia,iab,ib->i", z[span], self._blocks.take(codes[span], axis=0), z[span])
            return found
        if rows is self.fitted_rows:
            return uncertainty.row_variances(self.random, self.weights, self.theta)[:n_rows]
        start, factors = len(self.weights), []
        size, fitted = bucket(start + n_rows), [np.asarray(factor.codes) for factor in self.random.factors]
        for index, (factor, (_, z)) in enumerate(zip(self.random.factors, rows)):
            codes = np.append(fitted[index], _with_stand_ins(index, fitted, [codes for codes, _ in rows]))
            factors.append(replace(factor, codes=pad_rows(codes, size), z=pad_rows(np.hstack([factor.z, z.T]), size)))
        random, weights = RandomEffects.arrange(factors, bucket), np.pad(self.weights, (0, size - start))
        return uncertainty.row_variances(random, weights, self.theta)[start : start + n_rows]

    def standardised(self, rows: Rows) -> Rows:
        """Rows in the caller's units as the other methods take them. An unseen level's columns become 0."""
        listed = zip(rows, self.random.factors)
        return [(codes, z @ np.asarray(factor.scaling) * (codes >= 0)[:, None]) for (codes, z), factor in listed]


@program
def _solve(problem: Problem, weights: Array, theta: Array) -> tuple[list[Array], Array, Array]:
    """The last result is each group's conditional covariance, if there is only one factor."""
    random, design = problem.random, problem.predictors[0]
    assert random is not None
    system = elimination.factorise(random, weights, random.covariances(theta))
    products = design.by_group(random, weights)
    slopes = elimination.solve(random, system, products)[1]
    explained = sum(p.reshape(-1, design.width).T @ s.reshape(-1, design.width) for p, s in zip(products, slopes))
    return slopes, jnp.asarray(explained), system.steps[0].posterior


def is_determined(fit: Record, name: str, z: np.ndarray) -> np.ndarray:
    """Whether each row's z'Sz is known though some entries of S are not: whether it follows from the fitted rows'."""
    first, second = np.divmod(fit.diagnostics.undetermined[name], z.shape[1])
    fitted = next(group for group in fit.setup.groups if group.name == name).dense()
    sizes = np.linalg.norm(fitted, axis=0)
    seen, wanted = ((rows / sizes)[:, first] * (rows / sizes)[:, second] for rows in (fitted, z))
    left = wanted - wanted @ (np.linalg.pinv(seen, 1e-10) @ seen)
    return np.linalg.norm(left, axis=1) <= 1e-6 * np.linalg.norm(wanted, axis=1)


def varcorr_roots(fit: Record) -> list[np.ndarray]:
    """How each of `varcorr` moves along the columns of `cov_root`: (k, k, columns)."""
    problem = fit.setup.problem
    slopes = _covariance_slopes(problem.random, problem.split(fit.solution.x).theta)
    return [slope @ problem.split(fit.x_root).theta for slope in slopes]


@program
def _covariance_slopes(random: RandomEffects, theta: Array) -> list[Array]:
    slopes = jax.jacfwd(random.covariances)(theta)
    return [jnp.einsum("ia,abt,jb->ijt", f.scaling, slope, f.scaling) for f, slope in zip(random.factors, slopes)]


def _with_stand_ins(index: int, fitted: list[np.ndarray], new: list[np.ndarray]) -> np.ndarray:
    """One factor's new codes, with a fitted level for each unseen one, chosen so that nested factors stay nested."""
    if (new[index] >= 0).all():
        return new[index]
    own, donors = fitted[index], np.zeros(len(new[index]), int)
    for other in sorted(range(len(fitted)), key=lambda f: fitted[f].max()):
        parent = np.zeros(own.max() + 1, int)
        parent[own] = fitted[other]
        if np.array_equal(parent[own], fitted[other]):
            a_row = np.zeros(fitted[other].max() + 1, int)
            a_row[fitted[other]] = np.arange(len(own))
            donors = np.where(new[other] >= 0, a_row[new[other]], donors)
    return np.where(new[index] >= 0, new[index], own[donors])

"""The likelihood-ratio statistic of two nested models, for a batch of responses."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jaxglm.fitting.batch import statuses
from jaxglm.fitting.batch.refitter import FOR_LIKELIHOODS, Refitter
from jaxglm.fitting.batch.replicates import unfolded
from jaxglm.fitting.batch.responses import Draws, for_drawing
from jaxglm.fitting.batch.shapes import Changes, off_boundary
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import concatenate, run_blocks
from jaxglm.solve.newton import Solution

ROUNDING = 1e-5
"""Statistics closer than this are ties: those at 0 on a boundary, and those of equal discrete responses."""

_MEAN = ()  # the key of the mean's predictor


@dataclass(frozen=True, eq=False)
class NestedPair:
    """Two nested models. The matrix `carry` maps a change in the null's x to the same change in the full model's."""

    null: Refitter
    full: Refitter
    carry: np.ndarray

    def fit(self, changes: Changes, tolerance: float, *, values_only: bool = False) -> tuple[Solution, Solution]:
        """Both models, the full one starting from where the null ends. The options are those of `Refitter.fit`."""
        null = self.null.fit(changes, tolerance, values_only=values_only)
        self.null.retry(changes, null, ~null.converged)
        sound = self.null.is_sound(null)
        moved = np.where(sound[:, None], null.x - self.null.start, 0)
        start = off_boundary(self.full.problem, self.full.start + moved @ self.carry.T * self.full.problem.free)
        full = self.full.fit(changes, tolerance, start, self._inverses(null, sound), values_only=values_only)
        self.full.retry(changes, full, ~full.converged | (full.value > null.value + ROUNDING))
        return null, full

    def _inverses(self, null: Solution, sound: np.ndarray) -> np.ndarray | None:
        """The full model's first inverse Hessians, with what BFGS has learnt of each replicate's in the null.

        By block inversion, the full model's is the null's plus a positive part for the coefficients that it adds.
        None where it adds variances or extra parameters, which change the curvature in everything else.
        """
        small, big, carry = self.null.problem, self.full.problem, self.carry
        n_others = [problem.n_shared + len(problem.positions.theta) for problem in (small, big)]
        if n_others[0] != n_others[1] or big.border:
            return None
        values, vectors = np.linalg.eigh(self.full.inverse - carry @ self.null.inverse @ carry.T)
        is_usable = sound & np.isfinite(null.inverse).all((1, 2))
        learnt = np.where(is_usable[:, None, None], null.inverse, self.null.inverse)
        moves = np.diagonal(self.full.inverse) > 0
        return (carry @ learnt @ carry.T + vectors * values.clip(0) @ vectors.T) * (moves & moves[:, None])

    def statistics(self, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
        """The statistics and the statuses. Separation is no failure here, since the likelihood has a finite limit."""
        null, full = self.fit(changes, FOR_LIKELIHOODS, values_only=True)
        with np.errstate(invalid="ignore"):
            statistics = 2 * (null.value - full.value)
        # With smooths the full model's likelihood can truly be the lower one. Otherwise that is a failed search.
        usable = null.converged & full.converged & ((statistics > -1e-3) | bool(self.full.problem.border))
        return np.where(usable, statistics, np.nan), statuses.judge(changes["y"], usable, full.least_sds)


def null_statistics(
    null: Record, full: Record, n: int, seed: int, executor: Any, progress: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic and the status of `n` responses drawn from the null. A statistic may be just below 0."""
    null, full = unfolded(null), unfolded(full)
    small, big = for_drawing(null.likelihood.setup), for_drawing(full.likelihood.setup)
    draws = Draws.of(small, null.likelihood.solution.x, seed)
    pair = _pair(small, null.likelihood.solution.x, big, full.likelihood.solution.x, draws, is_local=executor is None)
    return concatenate(run_blocks(partial(_replicate, draws, pair), n, pair.full.chunk, executor, progress))


def _replicate(draws: Draws, pair: NestedPair, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pair.statistics(draws(indices))


def _pair(small: Setup, small_x: np.ndarray, big: Setup, big_x: np.ndarray, draws: Draws, is_local: bool) -> NestedPair:
    """The responses come from the null, so the full model starts at the null's estimates wherever it can."""
    (carry, carried), pilots = _carry(small, big), cache(draws.pilots)
    full = Refitter.of(big, np.where(carried, carry @ small_x, big_x), pilots, compile_now=is_local)
    # Padding the null's columns costs little, and saves a compilation when the models differ in nothing else.
    are_alike = _other_parameters(small).keys() == _other_parameters(big).keys() and not big.problem.border
    null = Refitter.of(small, small_x, pilots, len(big.columns[0].kept) if are_alike else 1)
    return NestedPair(null, full, carry[np.ix_(full.positions, null.positions)])


def _carry(small: Setup, big: Setup) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that writes the null's x as the full model's, and which entries of the latter it sets."""
    carry, n_rows = np.zeros((len(big.problem.free), len(small.problem.free))), small.design.n_rows
    carried = np.zeros(len(carry), bool)
    null_predictors, null_others = _predictors(small), _other_parameters(small)
    for key, (own, places) in _predictors(big).items():
        if key in null_predictors:
            columns, sources = null_predictors[key]
            units = np.eye(len(sources))[: len(columns.kept)]
            changes = [(source, columns.times(unit, n_rows)) for source, unit in zip(sources, units)]
        else:  # a submodel where the null has one value
            changes = [(null_others[key], np.ones(n_rows))] if key in null_others else []
        for source, values in changes:
            if (same := own.coordinates_of(values)) is not None:
                carry[places, source] = same
        carried[places] = key == _MEAN or bool(carry[places].any())
    for key, position in _other_parameters(big).items():
        if key in null_others:
            carry[position, null_others[key]], carried[position] = 1, True
    if border := big.problem.border:  # whose columns are not orthogonal, and whose entries of x are only a start
        carry[: border.width], carried[: border.width] = 0, False
    return carry, carried


def _predictors(setup: Setup) -> dict[Any, tuple[Columns, np.ndarray]]:
    """Each predictor's columns and positions in x, by the key that its parameter would have without a submodel."""
    keys = [_MEAN, *((name, 0) for name in setup.submodel_names)]
    return dict(zip(keys, zip(setup.columns, setup.problem.positions.coefs)))


def _other_parameters(setup: Setup) -> dict[Any, int]:
    """The positions in x of the shared extra parameters and of theta, by keys that mean the same in any model."""
    _, shared, theta = setup.problem.positions
    names = setup.shared_names
    keys: list[Any] = [(name, names[:j].count(name)) for j, name in enumerate(names)]
    for group, factor in zip(setup.groups, setup.random.factors if setup.random else ()):
        for term, (structure, k) in zip(group.terms, factor.terms):
            keys += [(group.name, term.matrix.names, structure, j) for j in range(structure.size(k))]
    if residuals := setup.problem.residuals:
        keys += [(type(residuals.structure), residuals.n_params, j) for j in range(residuals.n_params)]
    return dict(zip(keys, [*shared, *theta]))

"""The default test of some coefficients, for a batch of responses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from jaxglm.errors import InputError
from jaxglm.fitting.batch import statuses
from jaxglm.fitting.batch.designs import on_design, with_same_correlation
from jaxglm.fitting.batch.likelihood_ratios import NestedPair
from jaxglm.fitting.batch.maxima import Maxima
from jaxglm.fitting.batch.refitter import FOR_ESTIMATES, FOR_LIKELIHOODS, Refitter
from jaxglm.fitting.batch.replicates import unfolded
from jaxglm.fitting.batch.responses import Draws, for_drawing
from jaxglm.fitting.batch.shapes import Changes, widen
from jaxglm.fitting.batch.truths import Truth
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import take
from jaxglm.solve.newton import Solution

_BY_LIKELIHOOD = "likelihood-ratio test"


@dataclass(frozen=True, eq=False)
class TermTest:
    """Draws responses and tests that some coefficients are 0.

    Attributes:
        tested: The entries of x that vanish when those coefficients do.
        rows: The coefficients as linear functions of the mean's part of x, where that holds them all.
    """

    setup: Setup
    draws: Draws
    pair: NestedPair
    tested: np.ndarray
    rows: np.ndarray
    column_root: np.ndarray
    name: str

    @staticmethod
    def of(
        fit: Record, term: str, names: Collection[str], params: Mapping[str, float], data: Any, seed: int
    ) -> "TermTest":
        """The test of the coefficients with these `names`, in the fit's design or that of `data`."""
        fit = unfolded(fit) if data is None else fit
        own, truth = fit.likelihood.setup, Truth.of(fit, params)
        setup, places = for_drawing(own if data is None else on_design(own, data)), []
        for index, columns in enumerate(setup.columns):
            # The tested columns go last among the unpenalised ones, so that each has an entry of x to itself.
            order, slots = columns.kept.copy(), np.flatnonzero(~columns.penalties[:, columns.kept].any(0))
            if (is_tested := np.array([columns.names[j] in names for j in order[slots]], bool)).any():
                order[slots] = order[slots][np.argsort(is_tested, kind="stable")]
                setup = setup.with_columns(columns.select(order), index)
                places += [*setup.problem.positions.coefs[index][slots[-is_tested.sum() :]]]
        if not places:
            raise InputError(f"{term} is aliased with other columns in this design, so it cannot be tested.")
        mean, n_rows = setup.columns[0], setup.design.n_rows
        if len(mean.kept) >= n_rows and fit.family.dispersion:
            raise InputError(f"The design has {n_rows} rows for {len(mean.kept)} coefficients, which leaves no test.")
        x = with_same_correlation(own, truth.x_in(setup), setup)
        draws = Draws.of(setup, x, seed, censored_like=own)
        full = Refitter.of(setup, x, draws.pilots)
        tested = np.searchsorted(full.positions, places)
        pair = NestedPair(full.holding(tested), full, np.eye(len(full.start)))
        rows = mean.to_coef[tested[tested < len(mean.kept)], : len(mean.kept)]
        return TermTest(setup, draws, pair, tested, rows, mean.root, _default_test(fit, len(rows) == len(tested)))

    @property
    def chunk(self) -> int:
        return self.pair.full.chunk

    def _maxima(self, changes: Changes, found: Solution) -> Maxima:
        return Maxima(self.pair.full, changes, found, self.draws.n_rows, self.column_root)

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The p-values and the statuses."""
        changes, n_tested = self.draws(indices), len(self.tested)
        if self.name == _BY_LIKELIHOOD:
            statistics, codes = self.pair.statistics(changes)
            return special.chdtrc(n_tested, statistics.clip(0)), codes
        problem = self.pair.full.problem
        by_deviance = self.name == "F test" and not (problem.is_linear or problem.penalty)
        test = self._wald_in_border if problem.border else self._deviance if by_deviance else self._wald
        with np.errstate(all="ignore"):
            chi_square, den_df, least_sds = test(changes)
            p_values = special.fdtrc(n_tested, np.minimum(den_df, 1e12), chi_square.clip(0) / n_tested)
        return p_values, statuses.judge(changes["y"], ~np.isnan(p_values), least_sds)

    def _wald(self, changes: Changes) -> tuple[np.ndarray, ...]:
        """Each replicate's chi-square, denominator degrees of freedom and `least_sds`, as the other two tests give."""
        full, start = self.pair.full, None
        if full.is_searched:
            rough = full.fit(changes, FOR_LIKELIHOODS)
            full.retry(changes, rough, ~rough.converged)
            start = rough.x
        found = full.fit_by_newton(changes, start)
        covariance = self._maxima(changes, found).x_cov[:, self.tested[:, None], self.tested]
        usable = found.converged & np.isfinite(covariance).all((1, 2))
        chi_square, df = np.full((2, len(usable)), np.nan)
        values = found.x[usable][:, self.tested]
        chi_square[usable] = (values * np.linalg.solve(covariance[usable], values[..., None])[..., 0]).sum(1)
        rule = self._maxima(take(changes, usable), take(found, usable)).default_df()
        df[usable] = rule.jointly(self.rows)[0] if len(self.rows) == len(self.tested) else np.inf
        return chi_square, df, found.least_sds

    def _wald_in_border(self, changes: Changes) -> tuple[np.ndarray, ...]:
        """Wald's test of a border's coefficients, whose covariance takes a pass of its own over each fit."""
        full, setup = self.pair.full, self.setup
        found, places = full.fit(changes, FOR_LIKELIHOODS), full.positions[self.tested]
        chi_square, df = np.full((2, len(found.x)), np.nan)
        starts = np.where(found.converged[:, None], full.widened(found.x), np.where(full.parent.free, np.nan, 0))
        for row in np.flatnonzero(statuses.is_valid(changes["y"])):
            own = take(changes, row)
            problem, observed = widen(full.parent, own), setup.observed._replace(y=own["y"][..., : self.draws.n_rows])
            solution = maximise(problem, starts[row], refining=bool(found.converged[row]))
            if solution.converged:
                fit = Likelihood(replace(setup, observed=observed, problem=problem), solution)
                values, covariance = solution.x[places], fit.x_cov[np.ix_(places, places)]
                chi_square[row], df[row] = values @ np.linalg.solve(covariance, values), fit.default_df().value
        return chi_square, df, found.least_sds

    def _deviance(self, changes: Changes) -> tuple[np.ndarray, ...]:
        """R's F test for a glm: the fall in deviance over Pearson's estimate of the dispersion."""
        null, full = self.pair.fit(changes, FOR_ESTIMATES)
        small, big = (self._maxima(changes, found) for found in (null, full))
        chi_square, df = (small.deviance - big.deviance) / big.pearson_ratio, big.test_df
        return np.where(null.converged & full.converged, chi_square, np.nan), df, full.least_sds


def _default_test(fit: Record, of_the_mean: bool) -> str:
    """A restricted or penalised likelihood cannot compare coefficients that it integrates out, so Wald's test does."""
    problem = fit.likelihood.problem
    if fit.has_pearson_dispersion:
        return "F test"
    if of_the_mean and fit.likelihood.default_df().name == "satterthwaite":
        return "Satterthwaite F test"
    return "Wald test" if problem.is_exact or problem.border or problem.penalty else _BY_LIKELIHOOD

"""The default test of some of the mean's coefficients, for a batch of responses."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxglm.fitting.setup import Setup
from jaxglm.inference.wald.small_sample import satterthwaite_joint
from jaxglm.simulation import statuses, wald
from jaxglm.simulation.draws import Draws
from jaxglm.simulation.likelihood_ratios import NestedPair
from jaxglm.simulation.refits import FOR_ESTIMATES, FOR_LIKELIHOODS, Refitter
from jaxglm.simulation.shapes import Changes


@dataclass(frozen=True, eq=False)
class TermTest:
    """Draws responses and tests that the last `len(rows)` estimated columns have no effect.

    Attributes:
        rows: Those coefficients in terms of the mean's part of x, whose last entries vanish when they do.
    """

    draws: Draws
    pair: NestedPair
    rows: np.ndarray

    @staticmethod
    def of(setup: Setup, x: np.ndarray, n_tested: int, seed: int) -> "TermTest":
        draws, rank = Draws.of(setup, x, seed), len(setup.columns[0].kept)
        full = Refitter.of(setup, x, draws.pilots())
        pair = NestedPair(full.holding(np.arange(rank - n_tested, rank)), full, np.eye(len(full.start)))
        return TermTest(draws, pair, setup.columns[0].to_coef[-n_tested:, :rank])

    @property
    def name(self) -> str:
        problem = self.pair.full.problem
        if problem.is_linear and problem.random is not None:
            return "Satterthwaite F test"
        return "F test" if wald.is_classical(problem) and problem.family.dispersion else "likelihood-ratio test"

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The p-values and the statuses."""
        changes = self.draws(indices)
        if self.name == "likelihood-ratio test":
            statistics, codes = self.pair.statistics(changes)
            return special.chdtrc(len(self.rows), statistics), codes
        with np.errstate(all="ignore"):
            chi_square, den_df, least_sd = (self._wald if self.pair.full.problem.is_linear else self._deviance)(changes)
            p_values = special.fdtrc(len(self.rows), den_df, chi_square.clip(0) / len(self.rows))
        return p_values, statuses.judge(changes["y"], ~np.isnan(p_values), least_sd)

    def _wald(self, changes: Changes) -> tuple[np.ndarray, ...]:
        full, (n_tested, rank) = self.pair.full, self.rows.shape
        start = None
        if full.problem.random is not None:
            rough = full.fit(changes, FOR_LIKELIHOODS)
            full.retry(changes, rough, ~rough["converged"])
            start = rough["x"]
        found = full.fit_by_newton(changes, start)
        covariance, df, sensitivities = wald.uncertainty(full.problem, changes, found)
        usable, tested = found["converged"] & np.isfinite(covariance).all((1, 2)), found["x"][:, rank - n_tested : rank]
        chi_square = np.full(len(df), np.nan)
        solved = np.linalg.solve(covariance[usable, -n_tested:, -n_tested:], tested[usable, :, None])
        chi_square[usable] = (tested[usable] * solved[..., 0]).sum(1)
        if sensitivities is not None:
            df = np.array(
                [satterthwaite_joint(s, self.rows) if use else np.nan for s, use in zip(sensitivities, usable)]
            )
        return chi_square, df, found["least_sd"]

    def _deviance(self, changes: Changes) -> tuple[np.ndarray, ...]:
        null, full = self.pair.fit(changes, FOR_ESTIMATES)
        small, big = (wald.classical_statistics(self.pair.full, changes, found) for found in (null, full))
        df = wald.residual_df(self.pair.full.problem, changes)
        chi_square = (small["deviance"] - big["deviance"]) / (big["pearson"] / df)
        return np.where(null["converged"] & full["converged"], chi_square, np.nan), df, full["least_sd"]

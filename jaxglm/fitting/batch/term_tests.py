"""The default test of some of the mean's coefficients, for a batch of responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jaxglm.errors import InputError
from jaxglm.fitting.batch import statuses
from jaxglm.fitting.batch.designs import on_design
from jaxglm.fitting.batch.likelihood_ratios import NestedPair
from jaxglm.fitting.batch.refitter import FOR_ESTIMATES, FOR_LIKELIHOODS, Maxima, Refitter
from jaxglm.fitting.batch.replicates import unfolded
from jaxglm.fitting.batch.responses import Draws, for_drawing, reported_x
from jaxglm.fitting.batch.shapes import Changes
from jaxglm.fitting.record import Record
from jaxglm.runtime.batches import take
from jaxglm.solve.newton import Solution


@dataclass(frozen=True, eq=False)
class TermTest:
    """Draws responses and tests that the last `len(rows)` estimated columns have no effect.

    Attributes:
        rows: Those coefficients in terms of the mean's part of x, whose last entries vanish when they do.
    """

    draws: Draws
    pair: NestedPair
    rows: np.ndarray
    column_root: np.ndarray
    name: str

    @staticmethod
    def of(fit: Record, term: str, columns: np.ndarray, beta: np.ndarray, data: Any, seed: int) -> "TermTest":
        """Of these columns, in the fit's design or that of `data`, where the coefficients are `beta`."""
        fit = unfolded(fit) if data is None else fit
        own = fit.likelihood.setup
        setup = for_drawing(own if data is None else on_design(own, data))
        kept = setup.columns[0].kept
        if not (is_tested := np.isin(kept, columns)).any():
            raise InputError(f"{term} is aliased with other columns in this design, so it cannot be tested.")
        if len(kept) >= setup.design.n_rows and fit.family.dispersion:
            raise InputError(
                f"The design has {setup.design.n_rows} rows for {len(kept)} coefficients, which leaves no test."
            )
        setup = setup.with_columns(setup.columns[0].select(np.append(kept[~is_tested], kept[is_tested])))
        coefs = [beta, *(submodel.finite for submodel in [*fit.estimates.predictors.values()][1:])]
        _, shared, theta = own.problem.split(reported_x(fit))
        x = np.concatenate([*(each.part(values) for each, values in zip(setup.columns, coefs)), shared, theta])
        draws, rank, n_tested, mean = Draws.of(setup, x, seed), len(kept), int(is_tested.sum()), setup.columns[0]
        full = Refitter.of(setup, x, draws.pilots())
        pair = NestedPair(full.holding(np.arange(rank - n_tested, rank)), full, np.eye(len(full.start)))
        name = (
            "F test"
            if fit.has_pearson_dispersion
            else "Satterthwaite F test"
            if fit.is_linear
            else "likelihood-ratio test"
        )
        return TermTest(draws, pair, mean.to_coef[-n_tested:, :rank], mean.root, name)

    @property
    def chunk(self) -> int:
        return self.pair.full.chunk

    def _maxima(self, changes: Changes, found: Solution) -> Maxima:
        return Maxima(self.pair.full, changes, found, self.draws.n_rows, self.column_root)

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The p-values and the statuses."""
        changes = self.draws(indices)
        if self.name == "likelihood-ratio test":
            statistics, codes = self.pair.statistics(changes)
            return special.chdtrc(len(self.rows), statistics), codes
        with np.errstate(all="ignore"):
            chi_square, den_df, least_sds = (self._wald if self.pair.full.problem.is_linear else self._deviance)(
                changes
            )
            p_values = special.fdtrc(len(self.rows), den_df, chi_square.clip(0) / len(self.rows))
        return p_values, statuses.judge(changes["y"], ~np.isnan(p_values), least_sds)

    def _wald(self, changes: Changes) -> tuple[np.ndarray, ...]:
        full, (n_tested, rank) = self.pair.full, self.rows.shape
        start = None
        if full.problem.random is not None:
            rough = full.fit(changes, FOR_LIKELIHOODS)
            full.retry(changes, rough, ~rough.converged)
            start = rough.x
        found = full.fit_by_newton(changes, start)
        maxima = self._maxima(changes, found)
        tested, covariance = (
            found.x[:, rank - n_tested : rank],
            maxima.x_cov[:, rank - n_tested : rank, rank - n_tested : rank],
        )
        usable, chi_square, df = (
            found.converged & np.isfinite(covariance).all((1, 2)),
            *np.full((2, len(tested)), np.nan),
        )
        chi_square[usable] = (
            tested[usable] * np.linalg.solve(covariance[usable], tested[usable, :, None])[..., 0]
        ).sum(1)
        df[usable] = self._maxima(take(changes, usable), take(found, usable)).default_df().jointly(self.rows)[0]
        return chi_square, df, found.least_sds

    def _deviance(self, changes: Changes) -> tuple[np.ndarray, ...]:
        null, full = self.pair.fit(changes, FOR_ESTIMATES)
        small, big = (self._maxima(changes, found) for found in (null, full))
        chi_square, df = (small.deviance - big.deviance) / big.pearson_ratio, big.test_df
        return np.where(null.converged & full.converged, chi_square, np.nan), df, full.least_sds

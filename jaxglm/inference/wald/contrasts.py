"""Wald tests of linear combinations of the fixed effects, one at a time and jointly."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.record import Record
from jaxglm.inference.wald import small_sample
from jaxglm.inference.wald.sandwich import robust_covariance

_DDF = ("satterthwaite", "kenward-roger", "residual", "asymptotic")
_CANCELLED = 1e-6  # an infinite coefficient's computed variance is some 1e8 times a finite one's


class Test(NamedTuple):
    """An F statistic, or a chi-square if `den_df` is infinite."""

    df: int
    statistic: float
    den_df: float
    p_value: float

    @classmethod
    def of(cls, chi_square: float, df: int, den_df: float = np.inf) -> Self:
        """From a statistic on the chi-square scale. With no degrees of freedom there is no test."""
        if df <= 0:
            return cls(df, np.nan, den_df, np.nan)
        chi_square = float(np.maximum(chi_square, 0))
        if den_df == np.inf:
            return cls(df, chi_square, den_df, float(special.chdtrc(df, chi_square)))
        return cls(df, chi_square / df, float(den_df), float(special.fdtrc(df, den_df, chi_square / df)))


def ddf_method(fit: Record, ddf: str | None) -> str:
    """The plain name of `ddf`, or of the default for this fit."""
    lmer = fit.is_linear and fit.is_mixed
    if ddf is None:
        return "satterthwaite" if lmer else "residual" if fit.has_pearson_dispersion else "asymptotic"
    name = str(ddf).lower().replace("_", "-")
    name = {"kr": "kenward-roger", "lme4": "asymptotic"}.get(name, name)
    check_choice("ddf", name, _DDF)
    if name in _DDF[:2] and not fit.is_linear:
        raise InputError(f"ddf={ddf!r} is for linear mixed models. For a small sample here, use jg.bootstrap_lrt.")
    return name if lmer or name == "asymptotic" else "residual"  # in `lm` both approximations are exact


@dataclass(frozen=True, eq=False)
class Wald:
    """A fit's coefficients with a covariance and a rule for degrees of freedom.

    Contrasts have a column for each entry of `fit.beta`, and an aliased coefficient counts as 0.

    Attributes:
        covariance: Of the solver's coefficients, in which badly scaled columns cancel no digits.
        df: The degrees of freedom of every contrast, unless there is a `sensitivity`.
    """

    fit: Record
    method: str
    covariance: np.ndarray
    df: float = np.inf
    sensitivity: small_sample.Sensitivity | None = None

    @classmethod
    def of(cls, fit: Record, ddf: str | None = None, cov: str | None = None, cluster: Any = None) -> Self:
        method = ddf_method(fit, ddf)
        df = np.inf if method == "asymptotic" else float(fit.df_resid) if fit.df_resid > 0 else np.nan
        if cov is not None or cluster is not None:
            if method in _DDF[:2] and ddf is not None:
                raise InputError(f"ddf={ddf!r} rests on the model's own covariance; leave it out with a robust one.")
            covariance, n_clusters = robust_covariance(fit, cov, cluster)
            if method == "asymptotic" or n_clusters is None:
                return cls(fit, method, covariance, df)
            return cls(fit, "cluster", covariance, min(df, n_clusters - 1.0))
        if method == "kenward-roger":
            covariance, sensitivity = small_sample.kenward_roger(fit)
            return cls(fit, method, covariance, df, sensitivity)
        plain = fit.x_cov[: fit.rank, : fit.rank]
        return cls(fit, method, plain, df, small_sample.satterthwaite(fit) if method == "satterthwaite" else None)

    def _standardised(self, contrasts: np.ndarray) -> np.ndarray:
        mean = self.fit.setup.columns[0]
        return contrasts[:, mean.kept] @ mean.to_coef[:, : len(mean.kept)]

    def _is_separated(self, contrasts: np.ndarray) -> np.ndarray:
        """Whether each row has no finite value. Infinite coefficients can cancel, as a baseline's does elsewhere."""
        fit = self.fit
        if fit.diagnostics.separated_groups or not fit.separated:
            return np.full(len(contrasts), fit.separated)
        infinite = np.flatnonzero([name in fit.diagnostics.infinite for name in fit.setup.columns[0].names])
        weights, root = contrasts[:, infinite], fit.cov_root[infinite]
        return ~(((weights @ root) ** 2).sum(1) <= _CANCELLED * (weights**2 @ (root**2).sum(1)))

    def each(self, contrasts: np.ndarray, values: Any = 0.0, known: Any = True) -> dict[str, np.ndarray]:
        """The t or z test that each row equals its entry of `values`; NaN where not `known`."""
        rows = self._standardised(contrasts)
        df = np.full(len(rows), self.df) if self.sensitivity is None else self.sensitivity.df(rows)
        se = np.sqrt(((rows @ self.covariance) * rows).sum(1).clip(0))
        estimate = contrasts @ self.fit.beta
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (estimate - values) / se
        p_value = 2 * special.stdtr(df, -np.abs(statistic))
        known = known & ~self._is_separated(contrasts)
        columns = {"estimate": estimate, "se": se, "df": df, "statistic": statistic, "p_value": p_value}
        return {name: np.where(known, column, np.nan) for name, column in columns.items()}

    def jointly(self, contrasts: np.ndarray, values: Any = 0.0) -> Test:
        """The test that all rows equal `values`. The rows must be independent."""
        rows, df = self._standardised(contrasts), len(contrasts)
        if not df or self._is_separated(contrasts).any() or not np.isfinite(self.covariance).all():
            return Test.of(np.nan, df, self.df if self.sensitivity is None else np.nan)
        basis, root = np.linalg.qr(rows.T)
        distance = np.linalg.solve(root.T, contrasts @ self.fit.beta - values)
        variances, axes = np.linalg.eigh(basis.T @ self.covariance @ basis)
        degenerate = variances[0] <= 1e-14 * variances[-1]  # as with fewer clusters than constraints
        chi_square = np.nan if degenerate else ((distance @ axes) ** 2 / variances).sum()
        if self.sensitivity is None:
            return Test.of(chi_square, df, self.df)
        if self.method == "satterthwaite":
            return Test.of(chi_square, df, small_sample.satterthwaite_joint(self.sensitivity, rows))
        den_df, scale = small_sample.kenward_roger_joint(self.sensitivity, rows)
        return Test.of(scale * chi_square, df, den_df)


def aliases(mean: Columns) -> np.ndarray:
    """Each column of the model matrix as a combination of the estimated ones, shaped (estimated, all)."""
    null, combinations = mean.null_space(mean.kept), np.eye(len(mean.names))[mean.kept]
    aliased = np.setdiff1d(np.arange(len(mean.names)), mean.kept)
    involved = np.abs(null) * np.linalg.norm(mean.coordinates, axis=0)[:, None] > 1e-4
    combinations[:, aliased] = -(null * involved)[mean.kept] / np.diagonal(null[aliased])
    return combinations


def independent_rows(matrix: np.ndarray) -> list[int]:
    """The positions of the rows that are no combination of earlier ones."""
    chosen, basis = [], np.zeros((0, matrix.shape[1]))
    for index, row in enumerate(matrix):
        left = row - (basis @ row) @ basis
        left -= (basis @ left) @ basis
        if (length := np.linalg.norm(left)) > 1e-9 * np.linalg.norm(row):
            chosen.append(index)
            basis = np.vstack([basis, left / length])
    return chosen


def estimable(fit: Record, contrasts: np.ndarray) -> np.ndarray:
    """For each row, whether its value is the same whichever aliased columns are left out."""
    return (np.abs(contrasts @ fit.null_spaces[""]) < 1).all(1)

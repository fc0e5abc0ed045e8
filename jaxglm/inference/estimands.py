"""The one place where estimates get their standard errors, degrees of freedom, tests, intervals and adjustments.

A coefficient, a contrast, a marginal mean and an average slope are all *estimands*: a value, and its gradient in the
stacked parameters that `fitting.Uncertainty` describes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from jaxglm.fitting import MEAN, Record, Uncertainty
from jaxglm.inference import multiplicity
from jaxglm.inference.limits import critical_value
from jaxglm.inference.studentized_range import tukey_critical, tukey_p

ADJUSTMENTS = ("tukey", *multiplicity.METHODS)
_CANCELLED = 1e-6  # an infinite coefficient's computed variance is some 1e8 times a finite one's

Columns = dict[str, np.ndarray]
"""`estimate, se, df, statistic, p_value, lower, upper`."""


class Estimands(NamedTuple):
    """A value is NaN where the data give none. `gradients` has a row for each, and may omit trailing zeros."""

    values: np.ndarray
    gradients: np.ndarray

    @classmethod
    def linear(cls, fit: Record, contrasts: np.ndarray, offsets: Any = 0.0, known: Any = True) -> Self:
        """Linear functions of `fit.beta`, in which an aliased coefficient counts as 0."""
        return cls(np.where(known & ~_is_separated(fit, contrasts), contrasts @ fit.beta + offsets, np.nan), contrasts)

    def along(self, matrix: np.ndarray | None) -> Any:
        """The gradients times a matrix that has a row for each stacked parameter."""
        return None if matrix is None else self.gradients @ matrix[: self.gradients.shape[1]]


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


def each(estimands: Estimands, uncertainty: Uncertainty, level: float = 0.95) -> Columns:
    """The t or z test that each estimand is 0, and its interval."""
    se = np.where(np.isnan(estimands.values), np.nan, np.linalg.norm(estimands.along(uncertainty.root), axis=1))
    return t_tests(estimands.values, se, uncertainty.df.each(estimands.along(uncertainty.df.basis)), level)


def t_tests(estimate: np.ndarray, se: np.ndarray, df: Any, level: float) -> Columns:
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / se
    columns = {"estimate": estimate, "se": se, "df": df, "statistic": statistic}
    return _with_limits(columns | {"p_value": 2 * special.stdtr(df, -np.abs(statistic))}, critical_value(level, df))


def _with_limits(columns: Columns, critical: np.ndarray) -> Columns:
    margin = critical * columns["se"]
    return columns | {"lower": columns["estimate"] - margin, "upper": columns["estimate"] + margin}


def adjusted(columns: Columns, adjust: str, level: float, families: Sequence[np.ndarray]) -> Columns:
    """With p-values and intervals adjusted within each family of rows. Estimands without a test do not count."""
    p_value, critical = columns["p_value"].copy(), critical_value(level, columns["df"])
    for rows in families:
        n_tests, df = int(np.isfinite(p_value[rows]).sum()), columns["df"][rows]
        if n_tests < 2 or adjust == "none":
            continue
        if adjust == "tukey":
            n_means = math.ceil((1 + math.sqrt(1 + 8 * n_tests)) / 2)
            p_value[rows], critical[rows] = (
                tukey_p(columns["statistic"][rows], n_means, df),
                tukey_critical(level, n_means, df),
            )
        else:
            alone = level ** (1 / n_tests) if adjust == "sidak" else 1 - (1 - level) / n_tests
            p_value[rows], critical[rows] = multiplicity.p_adjust(p_value[rows], adjust), critical_value(alone, df)
    return _with_limits(columns | {"p_value": p_value}, critical)


def jointly(estimands: Estimands, uncertainty: Uncertainty) -> Test:
    """The test that all are 0. Their gradients must be independent."""
    df, rule, loadings = len(estimands.values), uncertainty.df, estimands.along(uncertainty.root)
    if not df or not np.isfinite(estimands.values.sum() + loadings.sum()):
        return Test.of(np.nan, df, rule.value)
    sizes = np.linalg.norm(loadings, axis=1) + 1e-300
    axes, sds, _ = np.linalg.svd(loadings / sizes[:, None], full_matrices=False)
    degenerate = len(sds) < df or sds[-1] <= uncertainty.resolution * sds[0]  # as with fewer clusters than constraints
    chi_square = np.nan if degenerate else ((estimands.values / sizes @ axes / sds) ** 2).sum()
    den_df, scale = rule.jointly(estimands.along(rule.basis))
    return Test.of(scale * chi_square, df, float(den_df))


def _is_separated(fit: Record, contrasts: np.ndarray) -> np.ndarray:
    """Whether each row has no finite value. Infinite coefficients can cancel, as a baseline's does elsewhere."""
    if fit.diagnostics.has_no_errors or not fit.separated:
        return np.full(len(contrasts), fit.diagnostics.has_no_errors)
    mean = fit.estimates.predictors[MEAN]
    infinite = np.arange(len(fit.beta))[mean.shown][[name in fit.diagnostics.infinite for name in mean.names]]
    weights, root = contrasts[:, infinite], fit.cov_root[infinite]
    return ~(((weights @ root) ** 2).sum(1) <= _CANCELLED * (weights**2 @ (root**2).sum(1)))

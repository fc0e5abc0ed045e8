"""The one place where estimates get their standard errors, degrees of freedom, tests and intervals.

A coefficient, a contrast, a marginal mean and an average slope are all *estimands*: a value, and its gradient in the
stacked parameters that `fitting.Uncertainty` describes.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from jaxglm.errors import warn
from jaxglm.fitting import MEAN, Record, Uncertainty, labels
from jaxglm.inference.limits import critical_value

_CANCELLED = 1e-6  # an infinite coefficient's computed variance is some 1e8 times a finite one's

Columns = dict[str, np.ndarray]
"""`estimate, se, df, statistic, p_value, lower, upper`."""


class Estimands(NamedTuple):
    """Some quantities and their gradients, one in each row. A gradient may leave out its trailing zeros.

    A value is NaN where the data do not determine it.
    """

    values: np.ndarray
    gradients: np.ndarray

    def along(self, matrix: np.ndarray | None) -> Any:
        """The gradients times a matrix that has a row for each stacked parameter."""
        return None if matrix is None else self.gradients @ matrix[: self.gradients.shape[1]]


class Test(NamedTuple):
    """An F statistic, or a chi-square if `den_df` is infinite."""

    df: Any
    statistic: float
    den_df: float
    p_value: float

    @classmethod
    def of(cls, chi_square: float, df: float, den_df: float = np.inf) -> Self:
        """The test of a statistic that is on the chi-square scale. With no degrees of freedom there is no test."""
        if df <= 0:
            return cls(df, np.nan, den_df, np.nan)
        chi_square = float(np.maximum(chi_square, 0))
        if den_df == np.inf:
            return cls(df, chi_square, den_df, float(special.chdtrc(df, chi_square)))
        return cls(df, chi_square / df, float(den_df), float(special.fdtrc(df, den_df, chi_square / df)))


def each(estimands: Estimands, uncertainty: Uncertainty, level: float = 0.95) -> Columns:
    """The t or z test that each estimand is 0, and its interval."""
    variances = uncertainty.variances(lambda matrix: (estimands.along(matrix) ** 2).sum(1))
    se = np.where(np.isnan(estimands.values), np.nan, np.sqrt(variances))
    return t_tests(estimands.values, se, uncertainty.df.each(estimands.along(uncertainty.df.basis)), level)


def t_tests(estimate: np.ndarray, se: np.ndarray, df: Any, level: float) -> Columns:
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / se
    columns = {"estimate": estimate, "se": se, "df": df, "statistic": statistic}
    return with_limits(columns | {"p_value": 2 * special.stdtr(df, -np.abs(statistic))}, critical_value(level, df))


def with_limits(columns: Columns, critical: np.ndarray) -> Columns:
    margin = critical * columns["se"]
    return columns | {"lower": columns["estimate"] - margin, "upper": columns["estimate"] + margin}


def jointly(estimands: Estimands, uncertainty: Uncertainty) -> Test:
    """The Wald test that all the estimands are 0. Their gradients must be linearly independent."""
    df, rule, loadings = len(estimands.values), uncertainty.df, estimands.along(uncertainty.root)
    if not df or not np.isfinite(estimands.values.sum() + loadings.sum()):
        return Test.of(np.nan, df, rule.value)
    den_df, scale = rule.jointly(estimands.along(rule.basis))
    if rule.name == "kenward-roger":
        _warn_of_breakdown(df, den_df, scale)
    sizes = np.linalg.norm(loadings, axis=1) + 1e-300
    axes, sds, _ = np.linalg.svd(loadings / sizes[:, None], full_matrices=False)
    is_singular = len(sds) < df or sds[-1] <= uncertainty.resolution * sds[0]
    if uncertainty.notes and df > 1 and (is_singular or np.isnan(den_df)) and rule.name != "kenward-roger":
        warn(
            f"There is no joint test of these {df} constraints: the robust covariance rests on too few clusters or "
            "rows to tell them apart. Test fewer at a time."
        )
    if is_singular:
        return Test.of(np.nan, df, float(den_df))
    whitened = estimands.values / sizes @ axes / sds
    if uncertainty.deficit is not None:
        lacking = estimands.along(uncertainty.deficit).T / sizes @ axes / sds
        shares, axes = np.linalg.eigh(np.eye(df) - lacking.T @ lacking)
        whitened = whitened @ axes / np.sqrt(np.where(shares > 0, shares, np.nan))
    return Test.of(scale * (whitened**2).sum(), df, float(den_df))


def _warn_of_breakdown(df: int, den_df: float, scale: float) -> None:
    """Kenward and Roger match the mean of an F distribution, which is infinite on 2 degrees of freedom.

    Near there, their `scale` of the statistic falls to 0 and then has no solution. It counts as having collapsed below
    half of the scale of Hotelling's T², which is what a wholly unknown covariance would call for.
    """
    if df > 1 and not scale * (1 + (df - 1) / den_df) > 0.5:
        result = "gives no p-value" if np.isnan(scale) else "its p-value may be far too large"
        warn(
            f"Kenward and Roger's F test of {df} constraints breaks down, and {result}: the variances rest on only "
            "about 2 degrees of freedom. Test one constraint at a time, or use jg.bootstrap_lrt."
        )


def stacked_values(fit: Record) -> np.ndarray:
    """The stacked parameters up to theta, in which an aliased coefficient counts as 0."""
    return np.hstack([fit.estimates.predictors[MEAN].finite, *fit.estimates.raw_extras])


def is_estimable(fit: Record, gradients: np.ndarray) -> np.ndarray:
    """Whether each linear function of the stacked parameters is the same whichever aliased columns are left out."""
    found = np.ones(len(gradients), bool)
    for name, positions in _predictors(fit, gradients):
        if (own := fit.estimates.predictors[name]).null_space.size:
            found &= own.estimable(gradients[:, positions])
    return found


def is_separated(fit: Record, gradients: np.ndarray) -> np.ndarray:
    """Whether separation leaves each linear function without a finite value.

    Infinite coefficients can cancel: if only the reference level is separated, the other levels' means are finite.
    """
    if fit.diagnostics.has_no_errors or not fit.diagnostics.infinite:
        return np.full(len(gradients), fit.diagnostics.has_no_errors)
    infinite = []
    for name, positions in _predictors(fit, gradients):
        own = fit.estimates.predictors[name]
        named = zip(positions[own.shown], labels(fit.family, name, own.names))
        infinite += [j for j, label in named if label in fit.diagnostics.infinite]
    weights, root = gradients[:, infinite], fit.cov_root[infinite]
    return ~(((weights @ root) ** 2).sum(1) <= _CANCELLED * (weights**2 @ (root**2).sum(1)))


class Reported(NamedTuple):
    """Reported coefficients, with their `names` among all the parameters and their stacked `positions`."""

    names: tuple[str, ...]
    positions: np.ndarray
    finite: np.ndarray
    estimate: np.ndarray
    se: np.ndarray

    @classmethod
    def of(cls, fit: Record, predictors: Iterable[str] | None = None) -> Self:
        """The coefficients of these predictors, or by default of all, one predictor after another."""
        positions, parts = fit.estimates.positions(fit.family.extra_names), []
        for name in fit.estimates.predictors if predictors is None else predictors:
            own = fit.estimates.predictors[name]
            names = np.array(labels(fit.family, name, own.names), object)
            parts.append((names, positions[name][own.shown], own.finite[own.shown], own.estimate, own.se))
        names, *arrays = map(np.concatenate, zip(*parts))
        return cls(tuple(names), *arrays)

    def aliased(self, fit: Record) -> np.ndarray:
        return np.isnan(self.estimate) & ~np.isin(np.array(self.names, object), list(fit.diagnostics.infinite))


def _predictors(fit: Record, gradients: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The predictors that the gradients reach, with the positions of their coefficients."""
    positions = fit.estimates.positions(fit.family.extra_names)
    return [
        (name, positions[name]) for name in fit.estimates.predictors if (positions[name] < gradients.shape[1]).all()
    ]

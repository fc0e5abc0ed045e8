"""Each row's leverage, and how far the coefficients would move without it."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.design.limits import check_cells
from jaxglm.fitting import uncertainty
from jaxglm.fitting.indexing import spread
from jaxglm.fitting.record import Record
from jaxglm.inference.mode_uncertainty import Modes
from jaxglm.inference.row_products import RowFunction, multiplier, product_lengths, runs, squared_lengths

_FULL_LEVERAGE = 1 - 1e-10


@np.errstate(divide="ignore", invalid="ignore")
def influence(self: Record) -> pd.DataFrame:
    """R's `hatvalues`, `cooks.distance` and `rstandard`, as columns `hat, cooks_distance, std_residual`.

    In a mixed model the leverage counts the random effects too, as lme4's does. Rows that were left out get NaN.
    So do the distance and the residual of a row with a leverage of 1, which the model fits whatever its response.
    """
    rows, design = _Deletions(self), self.setup.design
    columns = {
        "hat": rows.hat,
        "cooks_distance": (rows.scores / rows.left) ** 2 * rows.variances / (rows.dispersion * self.rank or np.nan),
        "std_residual": rows.residuals / np.sqrt(rows.dispersion * rows.left),
    }
    return pd.DataFrame({name: spread(design, v) for name, v in columns.items()}, design.table.index, copy=False)


@np.errstate(divide="ignore", invalid="ignore")
def rstudent(self: Record) -> pd.Series:
    """R's `rstudent`: each row's residual from the fit without it, over its standard error.

    It is exact for `lm`, where it has a t distribution on `df_resid - 1`, and otherwise one step of the refit.
    """
    rows = _Deletions(self)
    pearson_squared = np.divide(rows.scores**2, rows.weights, np.zeros(len(rows.hat)), where=rows.weights > 0)
    squares = rows.residuals**2 + rows.hat * pearson_squared / rows.left
    dispersions = rows.dispersions_without if self.family.extra_names else 1.0
    return self.on_index(np.sign(rows.residuals) * np.sqrt(squares / dispersions), "rstudent")


@np.errstate(divide="ignore", invalid="ignore")
def dfbetas(self: Record, scaled: bool = True) -> pd.DataFrame:
    """R's `dfbetas`: each coefficient minus its estimate without the row, in standard errors.

    It is exact for `lm`, and otherwise one step of the refit with the variances and extra parameters held.

    Args:
        scaled: False gives the changes in the coefficients' own units, as R's `dfbeta`.
    """
    rows, design = _Deletions(self), self.setup.design
    check_cells("The table of changes", design.n_rows, len(self.names))
    scores = np.sqrt(rows.weights) * rows.residuals if self.is_classical else rows.scores  # as R, for a glm
    root, factors = rows.coef_root[int(self.family.ordinal) :], scores / rows.left
    if scaled:
        root, factors = root / np.linalg.norm(root, axis=1, keepdims=True), factors / np.sqrt(rows.dispersions_without)
    changes = np.empty((design.n_rows, len(root)))
    for span in runs(design.n_rows, len(root)):
        changes[span] = rows.loadings(span) @ root.T * factors[span, None]
    changes[:, ~np.isfinite(self.se)] = np.nan
    return pd.DataFrame(spread(design, changes), design.table.index, self.names, copy=False)


def leverages(fit: Record) -> np.ndarray:
    """The `hat` of the rows that were used."""
    return _Deletions(fit).hat


def working_values(fit: Record) -> tuple[np.ndarray, np.ndarray]:
    """Each row's information about its predictor, and its score. A dispersion from the residuals is taken as 1."""
    family, y, _, prior, *_ = fit.setup.observed
    if not family.classical:
        score, curvature = fit.pointwise("score", "curvature")
        return curvature.clip(0), score
    if fit.is_linear:
        weights = np.ones(len(y)) if prior is None else prior
        return weights, weights * (y - fit.predictors[0])
    raw = (0.0,) if fit.has_pearson_dispersion else None
    mean, slope, variance = fit.pointwise("mean", "mean_slope", "variance", raw=raw)
    ratio = np.divide(slope, variance, np.zeros(len(y)), where=variance > 0)
    ratio *= 1.0 if prior is None or family.uses_weights else prior
    return ratio * slope, ratio * (y - mean)


class _Deletions:
    """The weighted least-squares problem at the estimate, with the variances and extra parameters held.

    Attributes:
        dispersion: What the `weights`, `scores` and squared `residuals` have yet to be divided by.
        coef_root: R with R R' the covariance of the coefficients in that problem.
        variances: Of each row's predictor.
        left: 1 - `hat`, or NaN where that is 0.
    """

    def __init__(self, fit: Record) -> None:
        self.fit, (self.weights, self.scores) = fit, working_values(fit)
        self.dispersion = fit.dispersion if fit.is_linear or fit.has_pearson_dispersion else 1.0
        setup, mean, n_rows = fit.setup, fit.setup.columns[0], len(self.weights)
        modes = setup.random and Modes(fit, np.pad(self.weights, (0, setup.problem.n_rows - n_rows)))
        information = mean.gram(self.weights) - (modes.explained if modes else 0)
        root = uncertainty.covariance_root(uncertainty.invert_information(information, mean.free, len(information)))
        self.coef_root = np.zeros((len(mean.names), root.shape[1]))
        self.coef_root[mean.kept] = mean.to_coef @ root
        self.loadings: RowFunction = multiplier(setup.design.fixed, self.coef_root)
        if modes:
            self.loadings = modes.loadings(self.loadings, root, modes.fitted_rows)
            self.variances = squared_lengths(self.loadings, n_rows, len(root)) + modes.variances(modes.fitted_rows)
        else:
            self.variances = product_lengths(setup.design.fixed, self.coef_root)
        self.hat = (self.weights * self.variances).clip(0, 1)
        self.left = np.where(self.hat < _FULL_LEVERAGE, 1 - self.hat, np.nan)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Deviance residuals."""
        fit, family, rows = self.fit, self.fit.family, self.fit.row_statistics
        if fit.is_linear:
            return rows["pearson"]
        squares = rows["deviance"].clip(0)
        if family.classical and family.dispersion and not fit.is_classical:  # a deviance is at a dispersion of 1
            squares = squares / np.exp(fit.predictors[1][0] / family.traits.dispersion_power)
        return np.sign(fit.setup.observed.y - rows["mean"]) * np.sqrt(squares)

    @cached_property
    def dispersions_without(self) -> np.ndarray | float:
        """For R's `lm` and `glm`, the mean deviance of the fit without each row. Otherwise `dispersion`."""
        if not self.fit.is_classical:
            return self.dispersion
        squares, df = self.residuals**2, self.fit.df_resid - 1
        return (squares.sum() - squares / self.left) / (df if df > 0 else np.nan)

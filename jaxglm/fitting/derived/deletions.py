"""A fit as a weighted least-squares problem, which says what leaving out each row would do."""

from functools import cached_property

import numpy as np

from jaxglm.design.row_products import RowFunction, multiplier, product_lengths, squared_lengths
from jaxglm.fitting.derived.expected_curvature import expected_curvature
from jaxglm.fitting.information import covariance_root, invert_information
from jaxglm.fitting.likelihood import Likelihood

_FULL_LEVERAGE = 1 - 1e-10


def working_values(fit: Likelihood) -> tuple[np.ndarray, np.ndarray]:
    """Each row's information about its predictor, and its score. A dispersion from the residuals is taken as 1."""
    family, y, _, prior, *_ = fit.observed
    if not family.classical:
        score, curvature = fit.pointwise("score", "curvature")
        if not family.log_concave:
            expected = expected_curvature(fit)
            curvature = np.where(np.isnan(expected), curvature, expected)
        return curvature.clip(0), score
    if fit.problem.is_linear:
        weights = np.ones(len(y)) if prior is None else prior
        return weights, weights * (y - fit.predictors[0])
    raw = (0.0,) if fit.has_pearson_dispersion else None
    mean, slope, variance = fit.pointwise("mean", "mean_slope", "variance", raw=raw)
    ratio = np.divide(slope, variance, np.zeros(len(y)), where=variance > 0)
    ratio *= 1.0 if prior is None or family.uses_weights else prior
    return ratio * slope, ratio * (y - mean)


class Deletions:
    """The weighted least-squares problem at the estimate, with the variances and extra parameters held.

    Attributes:
        dispersion: What the `weights`, `scores` and squared `residuals` have yet to be divided by.
        coef_root: R with R R' the covariance of the coefficients in that problem.
        variances: Of each row's predictor.
        left: 1 - `hat`, or NaN where that is 0.
    """

    def __init__(self, fit: Likelihood) -> None:
        self.fit, (self.weights, self.scores) = fit, working_values(fit)
        self.dispersion = fit.dispersion if fit.problem.is_linear or fit.has_pearson_dispersion else 1.0
        setup, mean, n_rows = fit.setup, fit.setup.columns[0], len(self.weights)
        modes = fit.conditional_modes(self.weights) if setup.groups else None
        information = mean.gram(self.weights) - (modes.explained if modes else 0)
        root = covariance_root(invert_information(information, mean.free, len(information)))
        self.coef_root = mean.in_callers_units(root)
        self.loadings: RowFunction = multiplier(setup.design.fixed, self.coef_root)
        if modes:
            self.loadings = modes.loadings(self.loadings, self.coef_root, modes.fitted_rows)
            self.variances = squared_lengths(self.loadings, n_rows, len(root)) + modes.variances(modes.fitted_rows)
        else:
            self.variances = product_lengths(setup.design.fixed, self.coef_root)
        self.hat = (self.weights * self.variances).clip(0, 1)
        self.left = np.where(self.hat < _FULL_LEVERAGE, 1 - self.hat, np.nan)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Deviance residuals."""
        fit, family, rows = self.fit, self.fit.family, self.fit.row_statistics
        if fit.problem.is_linear:
            return rows.pearson
        squares = rows.deviance.clip(0)
        if family.classical and family.dispersion and not fit.is_classical:  # a deviance is at a dispersion of 1
            squares = squares / np.exp(fit.predictors[1][0] / family.traits.dispersion_power)
        return np.sign(fit.observed.y - rows.mean) * np.sqrt(squares)

    @cached_property
    def dispersions_without(self) -> np.ndarray | float:
        """For R's `lm` and `glm`, the mean deviance of the fit without each row. Otherwise `dispersion`."""
        if not self.fit.is_classical:
            return self.dispersion
        squares, df = self.residuals**2, self.fit.df_resid - 1
        return (squares.sum() - squares / self.left) / (df if df > 0 else np.nan)

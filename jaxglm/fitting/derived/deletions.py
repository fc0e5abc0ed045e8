"""A fit as a weighted least-squares problem, which says what leaving out each row would do."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.design.row_products import RowFunction, multiplier, product_lengths, squared_lengths
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.rows import curve_at, tangent_root
from jaxglm.fitting.derived.effects import ConditionalModes
from jaxglm.fitting.derived.expected_curvature import expected_curvature
from jaxglm.fitting.derived.residuals import scaled_residuals
from jaxglm.fitting.information import covariance_root, invert_information
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.whitened import root_weights, whitener_at
from jaxglm.runtime.programs import program

_FULL_LEVERAGE = 1 - 1e-10


class Working(NamedTuple):
    """Each row's information about its predictor, and its score, at a dispersion of 1 if that comes from the residuals.

    A curve's value stands for the predictor, and `slopes` has its derivative in each parameter. Otherwise that is (1,).
    Correlated rows have scores but no weights of their own.
    """

    weights: Any
    scores: np.ndarray
    slopes: Any = (1.0,)


def working_values(fit: Likelihood) -> Working:
    (family, y, trials, prior, *_), (eta, raw) = fit.observed, fit.predictors
    slopes: Any = (1.0,)
    if fit.problem.is_linear:
        weights = np.ones(len(y)) if prior is None else prior
        return Working(weights, weights * (y - eta))
    if fit.setup.specification.term:
        return Working(None, over_covariance(fit, (y - eta)[:, None])[:, 0])
    if fit.has_pearson_dispersion:
        raw = fit.with_dispersion(raw, 0.0)
    if family.traits.curve and (inner := family.traits.inner):
        (eta, slopes, _), raw = curve_at(family, eta, raw), family.inner_raw(raw)
        family = inner.with_precisions() if family.traits.precisions else inner
    if not family.classical:
        score, curvature = pointwise(family, ("score", "curvature"), eta, raw, y, trials, prior)
        if not family.log_concave and family.response_width == 1:
            expected = expected_curvature(family, eta, raw, trials, prior)
            curvature = np.where(np.isnan(expected), curvature, expected)
        return Working(curvature.clip(0), score, slopes)
    mean, slope, variance = pointwise(family, ("mean", "mean_slope", "variance"), eta, raw, y, trials, prior)
    ratio = np.divide(slope, variance, np.zeros(len(y)), where=variance > 0)
    ratio *= 1.0 if prior is None or family.uses_weights else prior
    return Working(ratio * slope, ratio * (y - mean), slopes)


def over_covariance(fit: Likelihood, columns: np.ndarray) -> np.ndarray:
    """R^-1 times (rows, columns), where R is the covariance of correlated residuals."""
    padded = np.pad(columns.T, [(0, 0), (0, fit.problem.n_rows - fit.n_rows)])
    return _over_covariance(fit.problem, fit.solution.x, padded)[:, : fit.n_rows].T


@program
def _over_covariance(problem: Problem, x: Array, values: Array) -> Array:
    """With T the whitening, R^-1 v = T'T v is the gradient of half the squared length of T v."""
    whiten, roots = whitener_at(problem, x).whiten, root_weights(problem)[None]
    return jax.grad(lambda values: (whiten(problem.residuals.placed(roots * values)) ** 2).sum() / 2)(values)


def working_scale(fit: Likelihood) -> float:
    """The dispersion that the working values leave out."""
    return fit.dispersion if fit.problem.is_linear or fit.has_pearson_dispersion else 1.0


def working_information(fit: Likelihood, working: Working) -> np.ndarray:
    """X'WX for the part of x that makes the mean. For a curve, X holds its derivatives in the coefficients."""
    if not fit.family.means:
        return fit.setup.columns[0].gram(working.weights)
    root = tangent_root(fit.setup.columns[: fit.n_means], working.slopes * np.sqrt(working.weights))
    root = root @ np.eye(fit.width)[fit.problem.free[: fit.width]]
    return root.T @ root


def working_loadings(
    fit: Likelihood, working: Working, root: np.ndarray, modes: ConditionalModes | None = None
) -> RowFunction:
    """How each row's predictor changes along the columns of `root`, a matrix with a row for each entry of x.

    With `modes`, the random effects follow the coefficients, and so take up a part of that change.
    """
    padded = np.pad(root, [(0, len(fit.problem.free) - len(root)), (0, 0)])
    roots = [own.in_callers_units(padded[j]) for own, j in zip(fit.setup.columns, fit.problem.positions.coefs)]
    parts = [multiplier(matrix, own) for matrix, own in zip(fit.setup.model.matrices[: fit.n_means], roots)]
    if modes is not None:
        parts = [modes.loadings(part, roots, modes.fitted_rows, j) for j, part in enumerate(parts)]
    if not fit.family.means:
        return parts[0]
    return lambda span: np.einsum("ji,jik->ik", working.slopes[:, span], [part(span) for part in parts])


def _modes(fit: Likelihood, working: Working) -> tuple[ConditionalModes, Any]:
    """The random effects in the working problem, and each row's derivatives in the predictors that they move."""
    problem, random = fit.problem, fit.problem.random
    assert random is not None
    targets = tuple(sorted({*random.targets, *range(fit.n_means)}))
    if targets == (0,):
        return fit.conditional_modes(working.weights * working.slopes[0] ** 2), working.slopes[0]
    slopes = np.array([(working.slopes[j] if j < fit.n_means else 0) + np.zeros(fit.n_rows) for j in targets])
    weights = np.pad(working.weights * slopes * slopes[:, None], [(0, 0), (0, 0), (0, problem.n_rows - fit.n_rows)])
    setup = replace(fit.setup, problem=replace(problem, random=replace(random, targets=targets)))
    return ConditionalModes(setup, problem.split(fit.solution.x).theta, weights), slopes


def _check_rows(fit: Likelihood) -> None:
    family = fit.family
    if fit.setup.specification.term:
        kind, way = "correlated residuals", "fit.residuals('normalized') shows the rows that stand out"
    elif family.multinomial or (curve_of(family) and not family.traits.curve):
        kind = "a multinomial response" if family.multinomial else "a curve and a censored response"
        way = "fit.residuals('deviance') shows the rows that stand out"
    else:
        return
    raise InputError(
        f"Leverages, and the influence measures and HC2 and HC3 errors that need them, are not available with {kind}. "
        f"{way}, and fit.update(data=...) without them shows their influence."
    )


class Deletions:
    """The weighted least-squares problem at the estimate, with the variances and extra parameters held.

    Attributes:
        dispersion: The divisor of the `weights`, `scores` and squared `residuals`, which are at a dispersion of 1.
        coef_root: R with R R' the covariance of `fit.beta` in that problem.
        loadings: How each row's predictor changes along the columns of that root.
        variances: The variance of each row's fitted predictor.
        hat: Each row's leverage.
        left: 1 - `hat`, or NaN where that is 0.
    """

    def __init__(self, fit: Likelihood) -> None:
        _check_rows(fit)
        self.fit, working, width = fit, working_values(fit), fit.width
        self.weights, self.scores = working.weights, working.scores
        self.dispersion = working_scale(fit)
        # A gamma or quasi gam's variances are not relative to its dispersion, so its weights must include that.
        unit = self.dispersion / fit.modes_scale if fit.is_additive and not fit.problem.is_linear else 1.0
        modes, slopes = _modes(fit, working._replace(weights=self.weights / unit)) if fit.groups else (None, np.ones(1))
        if fit.is_additive or fit.problem.penalty:  # the fit's own covariance has the penalty
            root = covariance_root(fit.x_cov[:width, :width] / self.dispersion)
        else:
            information = working_information(fit, working) - (modes.explained[:width, :width] if modes else 0)
            root = covariance_root(invert_information(information, fit.problem.free[:width], width))
        parts = zip(fit.setup.columns[: fit.n_means], fit.problem.positions.coefs)
        self.coef_root = np.vstack([columns.in_callers_units(root[index]) for columns, index in parts])
        self.loadings = working_loadings(fit, working, root, modes)
        if modes or fit.family.means:
            self.variances = squared_lengths(self.loadings, fit.n_rows, len(root))
        else:
            self.variances = product_lengths(fit.design.fixed, self.coef_root)
        if modes:
            by_target = modes.variances(modes.fitted_rows) / unit
            if by_target.ndim == 1:
                self.variances += slopes**2 * by_target
            else:
                self.variances += (slopes * slopes[:, None] * by_target).sum((0, 1))
        self.hat = (self.weights * self.variances).clip(0, 1)
        self.left = np.where(self.hat < _FULL_LEVERAGE, 1 - self.hat, np.nan)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Deviance residuals."""
        fit, family = self.fit, self.fit.family
        if fit.problem.is_linear:
            return fit.row_statistics.pearson
        residuals = scaled_residuals(fit, "deviance")
        if family.dispersion and not fit.has_pearson_dispersion:  # R's deviances are at a dispersion of 1
            return residuals / np.exp(fit.predictors[1][fit.dispersion_place] / family.traits.dispersion_power / 2)
        return residuals

    @cached_property
    def dispersions_without(self) -> np.ndarray | float:
        """For R's `lm` and `glm`, the mean deviance of the fit without each row. Otherwise `dispersion`."""
        if not self.fit.is_classical or (self.fit.family.dispersion and not self.fit.has_pearson_dispersion):
            return self.dispersion
        squares, df = self.residuals**2, self.fit.df_resid - 1
        return (squares.sum() - squares / self.left) / (df if df > 0 else np.nan)

"""Each row's leverage, and how far the coefficients would move without it."""

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.fitting import uncertainty
from jaxglm.fitting.indexing import spread
from jaxglm.fitting.record import Record
from jaxglm.inference.row_predictors import with_modes
from jaxglm.inference.row_products import multiplier, squared_lengths
from jaxglm.model import elimination
from jaxglm.model.problem import Problem
from jaxglm.solve.programs import program

_FULL_LEVERAGE = 1 - 1e-10


def influence(self: Record) -> pd.DataFrame:
    """R's `hatvalues`, `cooks.distance` and `rstandard`, as columns `hat, cooks_distance, std_residual`.

    In a mixed model the leverage counts the random effects too, as lme4's does. Rows that were left out get NaN.
    So do the distance and the residual of a row with a leverage of 1, which the model fits whatever its response.
    """
    weights, score, dispersion = _working_values(self)
    variance = _predictor_variances(self, weights)
    hat = (weights * variance).clip(0, 1)
    left = np.where(hat < _FULL_LEVERAGE, 1 - hat, np.nan)
    signs = np.sign(self.setup.observed.y - self.row_statistics["mean"])
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "hat": hat,
            "cooks_distance": (score / left) ** 2 * variance / (self.rank or np.nan),
            "std_residual": signs * np.sqrt(self.row_statistics["deviance"].clip(0) / (dispersion * left)),
        }
    design = self.setup.design
    return pd.DataFrame({name: spread(design, values) for name, values in columns.items()}, design.table.index)


def _working_values(fit: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """Each row's information about its predictor, its score in the same units, and its dispersion."""
    family, y, _, prior, *_ = fit.setup.observed
    if not family.classical:
        score, curvature = fit.pointwise("score", "curvature")
        return curvature.clip(0), score, 1.0
    if fit.is_linear:  # relative to sigma, as theta is
        weights = np.ones(len(y)) if prior is None else prior
        return weights, weights * (y - fit.predictors[0]) / (fit.effects_scale or np.nan), fit.dispersion
    raw = fit.predictors[1]
    if fit.has_pearson_dispersion:
        raw = (fit.raw_extras[0],)
    mean, slope, variance = fit.pointwise("mean", "mean_slope", "variance", raw=raw)
    ratio = np.divide(slope, variance, np.zeros(len(y)), where=variance > 0)
    ratio *= 1.0 if prior is None or family.uses_weights else prior
    dispersion = np.exp(raw[0] / family.traits.dispersion_power) if family.dispersion else 1.0
    return ratio * slope, ratio * (y - mean), dispersion


def _predictor_variances(fit: Record, weights: np.ndarray) -> np.ndarray:
    """The variance of each row's predictor in the weighted least-squares problem, with the other parameters held."""
    setup, mean, n_rows = fit.setup, fit.setup.columns[0], len(weights)
    if setup.random is None:
        information, slopes, conditional = mean.gram(weights), [], np.zeros(n_rows)
    else:
        padded = np.pad(weights, (0, setup.problem.n_rows - n_rows))
        information, slopes, conditional = _smoother(setup.problem, padded, setup.problem.split(fit.solution.x).theta)
    root = uncertainty.covariance_root(uncertainty.invert_information(information, mean.free, len(information)))
    of_coef = np.zeros((len(mean.names), root.shape[1]))
    of_coef[mean.kept] = mean.to_coef @ root
    groups = [(factor.codes, factor.z.T) for factor in setup.random.factors] if setup.random else []
    rows = with_modes(multiplier(setup.design.fixed, of_coef), groups, [-slope @ root for slope in slopes])
    return squared_lengths(rows, n_rows, len(of_coef)) + conditional[:n_rows]


@program
def _smoother(problem: Problem, weights: Array, theta: Array) -> tuple[Array, list[Array], Array]:
    """X'V^-1 X; minus the derivative of the modes in the coefficients; each row's conditional variance of z'b."""
    random, design = problem.random, problem.predictors[0]
    assert random is not None

    def factorised(weights: Array) -> tuple[Array, elimination.Elimination]:
        system = elimination.factorise(random, weights, random.covariances(theta))
        return system.logdet, system

    conditional, system = jax.grad(factorised, has_aux=True)(weights)
    products = design.by_group(random, weights)
    slopes = elimination.solve(random, system, products)[1]
    explained = sum(p.reshape(-1, design.width).T @ s.reshape(-1, design.width) for p, s in zip(products, slopes))
    return design.gram(weights) - explained, slopes, conditional

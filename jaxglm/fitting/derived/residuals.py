"""Residuals of every type."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise


def scaled_residuals(fit: Likelihood, type: str) -> np.ndarray:
    _, y, trials, *_ = fit.observed
    difference = y - fit.row_statistics.mean
    if type == "deviance":
        return np.sign(difference) * np.sqrt(np.maximum(fit.row_statistics.deviance, 0))
    if type == "pearson":
        if not fit.family.has_variance:
            fit.pointwise("variance")  # raises, saying what to add
        return fit.row_statistics.pearson
    scale = fit.pointwise("mean_slope")[0] if type == "working" else 1.0 if trials is None else trials
    return np.divide(difference, scale, np.zeros(len(y)), where=np.not_equal(scale, 0))


def quantile_residuals(fit: Likelihood, seed: int, rows: Any = slice(None)) -> np.ndarray:
    """For these `rows` among those that were used, since a CDF is slow."""
    family, y, trials, weights, *_ = fit.observed
    eta, raw = fit.predictors
    if fit.problem.is_linear:
        return fit.row_statistics.pearson[rows] / fit.effects_scale
    if fit.has_pearson_dispersion:
        raw = (family.raw_dispersion(fit.dispersion),) if fit.dispersion > 0 else raw
    eta, y, trials, weights, raw = jax.tree.map(lambda a: a[rows] if np.ndim(a) else a, (eta, y, trials, weights, raw))
    (upper,) = pointwise(family, ("cdf",), eta, raw, y, trials, weights)
    lower = upper
    if family.discrete or family.traits.zero_mass:
        (log_mass,) = pointwise(family, ("log_density",), eta, raw, y, trials, weights if family.uses_weights else None)
        lower = np.maximum(upper - np.where(family.discrete | (y == 0), np.exp(log_mass), 0), 0)
    uniform = lower + (upper - lower) * np.random.default_rng(seed).random(len(y))
    return ndtri(uniform.clip(1e-300, 1 - 1e-16))

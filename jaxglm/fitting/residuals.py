"""Residuals of every type."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxglm.errors import InputError
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record

TYPES = ("deviance", "pearson", "response", "working", "quantile")


def residuals(self: Record, type: str = "deviance", seed: int = 0) -> pd.Series:
    """Residuals on the table's index, NaN for rows that were left out.

    Args:
        type: "deviance", "pearson", "response", "working", or "quantile": the normal quantile of the fitted CDF.
        seed: For quantile residuals, which are drawn at random within each jump of a discrete CDF.
    """
    if type not in TYPES:
        raise InputError(f"type must be one of {', '.join(TYPES)}, not {type!r}.")
    return self.on_index(quantile_residuals(self, seed) if type == "quantile" else _scaled(self, type), "residuals")


def _scaled(fit: Record, type: str) -> np.ndarray:
    _, y, trials, *_ = fit.setup.observed
    difference = y - fit.row_statistics["mean"]
    if type == "deviance":
        return np.sign(difference) * np.sqrt(np.maximum(fit.row_statistics["deviance"], 0))
    if type == "pearson":
        if not fit.family.has_variance:
            fit.pointwise("variance")  # raises, saying what to add
        return fit.row_statistics["pearson"]
    scale = fit.pointwise("mean_slope")[0] if type == "working" else 1.0 if trials is None else trials
    return np.divide(difference, scale, np.zeros(len(y)), where=np.not_equal(scale, 0))


def quantile_residuals(fit: Record, seed: int, rows: Any = slice(None)) -> np.ndarray:
    """For these `rows` among those that were used, since a CDF is slow."""
    family, y, trials, weights, *_ = fit.setup.observed
    eta, raw = fit.predictors
    if fit.is_linear:
        return fit.row_statistics["pearson"][rows] / fit.effects_scale
    if fit.has_pearson_dispersion:
        raw = (fit.raw_extras[0],)
    eta, y, trials, weights, raw = jax.tree.map(lambda a: a[rows] if np.ndim(a) else a, (eta, y, trials, weights, raw))
    (upper,) = pointwise(family, ("cdf",), eta, raw, y, trials, weights)
    lower = upper
    if family.discrete or family.traits.zero_mass:
        (log_mass,) = pointwise(family, ("log_density",), eta, raw, y, trials, weights if family.uses_weights else None)
        lower = np.maximum(upper - np.where(family.discrete | (y == 0), np.exp(log_mass), 0), 0)
    uniform = lower + (upper - lower) * np.random.default_rng(seed).random(len(y))
    return ndtri(uniform.clip(1e-300, 1 - 1e-16))

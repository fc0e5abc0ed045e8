"""Residuals of a censored response, in which a row's range stands for the values that the fit puts in it."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri_exp

from jaxglm.families.censored import kinds_of
from jaxglm.families.truncated import truncate
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise


def _within(
    fit: Likelihood, wanted: tuple[str, ...], low: Any, high: Any, y: Any = None, rows: Any = slice(None)
) -> list[np.ndarray]:
    """The family's `wanted` quantities on these `rows`, given that low < Y <= high."""
    family, (eta, raw) = truncate(fit.family.uncensored, "(low)", "(high)"), fit.predictors
    lower = np.floor(low) + 1 if family.discrete else np.where(low == 0, 1e-300, low)  # truncation includes its ends
    arguments = eta, (*raw, lower, high), y, fit.observed.trials
    return pointwise(family, wanted, *jax.tree.map(lambda a: a[rows] if np.ndim(a) else a, arguments))


def censored_residuals(fit: Likelihood, type: str) -> np.ndarray:
    """Residuals of any type but "quantile". Deviance and working residuals are those of R's `survreg`."""
    (low, high, entry), weights = fit.observed.y, fit.observed.weights
    if type == "deviance":
        score, slope = fit.pointwise("score", "mean_slope")
        return np.sign(score) * np.where(slope < 0, -1, 1) * np.sqrt(np.maximum(fit.row_statistics.deviance, 0))
    if type == "working":
        score, curvature = fit.pointwise("score", "curvature")
        return np.divide(score, curvature, np.zeros(len(low)), where=curvature != 0)
    if type == "martingale":
        # The cumulative hazard H is a unit exponential, whose mean within (a, a + d] is a + 1 - d / (e^d - 1).
        first, last = _log_survivals(fit)
        gap = (first - last).clip(1e-300, 700)
        return first + gap / np.expm1(gap)
    value, ranged = low.copy(), np.flatnonzero(low != high)
    value[ranged] = _within(fit, ("mean",), low, high, rows=ranged)[0]
    wanted = ("mean", "variance")[: 1 + (type == "pearson")]
    if "entry" in kinds_of(fit.family) or not (fit.family.has_mean and fit.family.has_variance):
        mean, *variance = _within(fit, wanted, entry, np.inf)
    else:
        mean, *variance = fit.pointwise(*wanted)
    with np.errstate(invalid="ignore"):
        found = (value - mean) / (np.sqrt(variance[0] / (1.0 if weights is None else weights)) if variance else 1.0)
    return np.where(np.isfinite([mean, *variance]).all(0), found, np.nan)


def _log_survivals(fit: Likelihood, rows: Any = slice(None)) -> list[np.ndarray]:
    """log P(Y > v | Y > entry) at the ends of each row's range. An exact value's range is its own mass."""
    family, (low, high, entry) = fit.family, fit.observed.y
    if family.discrete or family.traits.zero_mass:
        low = np.where(low == high, low - 1 if family.discrete else np.where(low == 0, -1e-300, low), low)
    return [_within(fit, ("log_survival",), entry, np.inf, end, rows)[0] for end in (low, high)]


def censored_quantile_residuals(fit: Likelihood, seed: int, rows: Any) -> np.ndarray:
    """The normal quantile of a probability drawn uniformly from those that the row's range spans."""
    first, last = _log_survivals(fit, rows)
    share = np.random.default_rng(seed).random(len(first))
    return -ndtri_exp(np.minimum(first + np.log1p(share * np.expm1(last - first)), -1e-300))

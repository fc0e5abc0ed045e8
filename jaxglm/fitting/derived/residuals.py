"""Residuals of every type."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxglm.errors import InputError
from jaxglm.families.censored import is_censored
from jaxglm.fitting.correlation.estimates import normalized
from jaxglm.fitting.correlation.sd_ratios import row_sd_ratios
from jaxglm.fitting.derived.censored_residuals import censored_quantile_residuals, censored_residuals
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise


def scaled_residuals(fit: Likelihood, type: str) -> np.ndarray:
    """Residuals of any type but "quantile". Where the mean has several columns or levels, they are (columns, rows)."""
    family, y, trials, weights, *_ = fit.observed
    if type == "normalized":
        return _normalized(fit)
    if is_censored(family):
        return censored_residuals(fit, type)
    if type == "martingale":
        raise InputError("Martingale residuals are for a censored response, written with Surv(). Use type='quantile'.")
    mean = fit.row_statistics.mean
    if mean.ndim == 1:
        y = family.typical(y)
    elif y.ndim == 1:
        y = 1.0 * (y == np.arange(len(mean))[:, None])
    difference = y - mean
    if fit.problem.residuals and type in ("deviance", "pearson"):  # visits and arms may have SDs of their own
        return fit.row_statistics.pearson / row_sd_ratios(fit.problem, fit.solution.x, len(y))
    if type == "deviance":  # a residual of several columns has no sign
        return (np.sign(difference) if y.ndim == 1 else 1) * np.sqrt(np.maximum(fit.row_statistics.deviance, 0))
    if type == "pearson":
        if not family.has_variance:
            fit.pointwise("variance")  # raises, saying what to add
        if y.ndim == 1:
            return fit.row_statistics.pearson
        # The squares of a multinomial's sum to Pearson's statistic, as those of a table's cells do.
        variance = mean if family.multinomial else fit.pointwise("variance")[0]
        scale: Any = np.sqrt(variance / (1.0 if weights is None or family.uses_weights else weights))
    elif type == "working" and not family.traits.curve:
        if family.means:
            raise InputError("A mean of several predictors has no working residuals. Use type='pearson' or 'response'.")
        scale = fit.pointwise("mean_slope")[0]
    else:
        scale = 1.0 if trials is None else trials
    return np.divide(difference, scale, np.zeros(y.shape), where=np.not_equal(scale, 0))


def _normalized(fit: Likelihood) -> np.ndarray:
    """Residuals that are independent with a variance of 1 under a Gaussian model, given its random effects."""
    if fit.family.without_curve.traits.constructor != "gaussian":
        raise InputError("Normalized residuals are for uncensored Gaussian responses. Use type='quantile'.")
    if fit.problem.residuals:
        return normalized(fit.problem, fit.solution.x, fit.observed.y - fit.row_statistics.mean)
    return fit.row_statistics.pearson / (fit.dispersion**0.5 if fit.has_one_dispersion else 1.0)


def quantile_residuals(fit: Likelihood, seed: int, rows: Any = slice(None)) -> np.ndarray:
    """The normal quantiles of the fitted CDF at the responses. A CDF is slow, so a caller may choose some `rows`."""
    family, y, trials, weights, *_ = fit.observed
    eta, raw = fit.predictors
    if is_censored(family):
        return censored_quantile_residuals(fit, seed, rows)
    if fit.problem.is_exact:
        return _normalized(fit)[rows]
    if fit.has_pearson_dispersion and fit.dispersion > 0:
        raw = fit.with_dispersion(raw, family.raw_dispersion(fit.dispersion))
    eta, y, trials, weights, raw = jax.tree.map(
        lambda a: a[..., rows] if np.ndim(a) else a, (eta, y, trials, weights, raw)
    )
    (upper,) = pointwise(family, ("cdf",), eta, raw, y, trials, weights)
    lower = upper
    if family.discrete or family.traits.zero_mass:
        (log_mass,) = pointwise(family, ("log_density",), eta, raw, y, trials, weights if family.uses_weights else None)
        lower = np.maximum(upper - np.where(family.discrete | (y == 0), np.exp(log_mass), 0), 0)
    uniform = lower + (upper - lower) * np.random.default_rng(seed).random(len(eta))
    return ndtri(uniform.clip(1e-300, 1 - 1e-16))

"""The few numbers of a summary that come from the rows, which a saved fit keeps in their place."""

from typing import NamedTuple

import numpy as np

from jaxglm.fitting.pointwise import natural
from jaxglm.fitting.record import Record
from jaxglm.fitting.residuals import residuals
from jaxglm.inference.tables import Table
from jaxglm.inference.wald.coefficients import coef_table

_STEP = 1e-5
_RUNNING = 1e-2  # a parameter that one more Newton step moves this far is on its way to infinity


class Digest(NamedTuple):
    """Plain lists and numbers, so that JSON holds them.

    Attributes:
        residual_kind: What `quantiles` are of, as a heading; empty if the model has no useful residuals.
        extras: The name, estimate and standard error of each shared extra parameter or threshold.
        term_widths: By grouping factor, each random term's covariance structure and number of effects.
        n_missing: Rows dropped for a missing value.
        n_weightless: Other rows of the table that do not count, since their weight or their trials are 0.
    """

    residual_kind: str
    quantiles: list[float]
    extras: list[tuple[str, float, float]]
    term_widths: dict[str, list[tuple[str, int]]]
    n_missing: int
    n_weightless: int


def digest(fit: Record) -> Digest:
    """Computed once, and kept with the fit's other statistics."""
    if "digest" not in vars(fit):
        design, (kind, values) = fit.setup.design, _residuals(fit)
        quantiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist() if kind else []
        widths = {g.name: [(term.structure, len(term.matrix.names)) for term in g.terms] for g in fit.setup.groups}
        n_missing = len(design.missing_rows)
        n_weightless = design.table.n_rows - n_missing - fit.nobs
        vars(fit)["digest"] = Digest(kind, quantiles, _extras(fit), widths, n_missing, n_weightless)
    return vars(fit)["digest"]


def default_table(fit: Record) -> Table:
    """`coef_table()`, kept likewise."""
    if "default_table" not in vars(fit):
        vars(fit)["default_table"] = coef_table(fit)
    return vars(fit)["default_table"]


def _residuals(fit: Record) -> tuple[str, np.ndarray]:
    family, y, trials, weights, *_ = fit.setup.observed
    if family.ordinal or fit.diagnostics.undetermined_sigma or (fit.has_pearson_dispersion and fit.df_resid == 0):
        return "", y
    if fit.kind == "lm":
        return "Residuals" if weights is None else "Weighted residuals", fit.row_statistics["pearson"]
    if fit.is_classical:
        kind, values = "Deviance residuals", fit.setup.design.kept(residuals(fit).to_numpy())
    elif family.has_deviance and family.has_variance and not fit.recipe.submodels:
        kind, values = "Scaled residuals", fit.row_statistics["pearson"] / np.sqrt(fit.dispersion)
    elif family.has_variance:  # `row_statistics` would search for each row's saturated likelihood
        mean, variance = fit.pointwise("mean", "variance")
        kind, values = "Scaled residuals", np.divide(y - mean, np.sqrt(variance), np.zeros(len(y)), where=variance > 0)
    else:
        scale = 1.0 if trials is None or family.has_mean else trials
        kind, values = "Response residuals", y - scale * fit.pointwise("mean")[0]
    return kind, values if trials is None else values[trials > 0]


def _extras(fit: Record) -> list[tuple[str, float, float]]:
    """Standard errors by the delta method. The slopes are differences, which need no further compilation."""
    problem, family = fit.setup.problem, fit.family
    if fit.is_linear or fit.has_pearson_dispersion or problem.n_shared == 0:
        return []
    levels = fit.response_levels or ()
    names = [f"{low}|{high}" for low, high in zip(levels, levels[1:])] if family.ordinal else list(fit.family_params)
    estimates = np.hstack(list(fit.family_params.values()))
    index = problem.split(np.arange(len(fit.solution.x))).shared

    def values(shift: np.ndarray) -> np.ndarray:
        raw = problem.raw((0.0,) * len(problem.predictors), fit.solution.x[index] + shift)
        found = natural(tuple(map(float, raw)), family=family)
        return np.hstack([found[name] for name in fit.family_params])

    slopes = np.array([values(shift) - values(-shift) for shift in _STEP * np.eye(len(index))]).T / (2 * _STEP)
    with np.errstate(all="ignore"):
        if fit.is_classical:  # as in MASS::glm.nb, given the coefficients
            covariance = np.diag(1 / np.diagonal(fit.exact.curvature)[index])
        else:
            covariance = fit.x_cov_observed[index[:, None], index]
        errors = np.sqrt(np.diagonal(slopes @ covariance @ slopes.T))
    if family.ordinal and fit.diagnostics.infinite:
        running = np.abs(slopes @ fit.solution.step[index]) > _RUNNING
        estimates, errors = np.where(running, np.nan, estimates), np.where(running, np.nan, errors)
    no_error = [name in fit.diagnostics.at_limit or bool(fit.diagnostics.separated_groups) for name in names]
    return list(zip(names, estimates.tolist(), np.where(no_error, np.nan, errors).tolist()))

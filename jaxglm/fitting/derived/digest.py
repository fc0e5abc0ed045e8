"""The few numbers of a summary that come from the rows, which a saved fit keeps in their place."""

from typing import NamedTuple

import numpy as np

from jaxglm.families.censored import is_censored
from jaxglm.fitting.correlation.sd_ratios import row_sd_ratios
from jaxglm.fitting.derived.residuals import scaled_residuals
from jaxglm.fitting.estimates import Estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import natural

_STEP = 1e-5
_RUNNING = 1e-2  # a parameter that one more Newton step moves this far is on its way to infinity


class Digest(NamedTuple):
    """Plain lists and numbers, so that JSON holds them.

    Attributes:
        residual_kind: The heading for the `quantiles` of the residuals; empty if the model has no useful residuals.
        extras: The name, estimate and standard error of each shared extra parameter or threshold.
        terms: By grouping factor, each random term's structure, number of effects and reported entries.
        n_missing: Rows dropped for a missing value.
        n_weightless: Other rows of the table that do not count, since their weight or their trials are 0.
        additive: A gam's `criterion`, and its `adj_r2` as mgcv defines it.
        censoring: For a censored response, the rows that are "exact", that are censored on the "left", on the "right"
            or in an "interval", and that have a late "entry". It is None too if a saved file lacks them.
    """

    residual_kind: str
    quantiles: list[float]
    extras: list[tuple[str, float, float]]
    terms: dict[str, list[tuple[str, int, list[tuple[int, int]]]]]
    n_missing: int
    n_weightless: int
    additive: dict[str, float] | None = None
    censoring: dict[str, int] | None = None

    @staticmethod
    def of(fit: Likelihood, estimates: Estimates) -> "Digest":
        design, (kind, values) = fit.design, _residuals(fit)
        quantiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist() if kind else []
        n_missing = len(design.missing_rows)
        n_weightless = design.table.n_rows - n_missing - int(fit.n_counted)
        additive = {"criterion": float(fit.criterion), "adj_r2": _adjusted_r2(fit)} if fit.is_additive else None
        extras, censoring = _extras(fit, estimates), _censoring(fit) if is_censored(fit.family) else None
        return Digest(kind, quantiles, extras, random_terms(fit), n_missing, n_weightless, additive, censoring)


def random_terms(fit: Likelihood) -> dict[str, list[tuple[str, int, list[tuple[int, int]]]]]:
    """The `terms` of a `Digest`, which need no pass over the rows."""
    random = fit.problem.random
    return {
        group.name: [
            (term.structure, k, structure.entries(k)) for term, (structure, k) in zip(group.terms, factor.terms)
        ]
        for group, factor in zip(fit.groups, random.factors if random else ())
    }


def _censoring(fit: Likelihood) -> dict[str, int]:
    """The `censoring` of a `Digest`. As in `nobs`, a row counts once unless its weight is 0."""
    _, y, _, weights, *_ = fit.observed
    low, high, entry = y if weights is None else y[:, weights > 0]
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    rows = {
        "exact": low == high,
        "left": has_high & ~has_low,
        "right": ~has_high,
        "interval": has_low & has_high & (low < high),
        "entry": np.isfinite(entry),
    }
    return {kind: int(found.sum()) for kind, found in rows.items()}


def _adjusted_r2(fit: Likelihood) -> float:
    """mgcv's adjusted R², from the variances of the response and of the response residuals, whatever the family."""
    family, y, trials, weights, *_ = fit.observed
    if family.has_levels or family.response_width > 1 or fit.df_resid <= 0:
        return np.nan
    sizes = np.ones(len(y)) if trials is None else np.maximum(trials, 1e-300)
    y, mean, weights = y / sizes, fit.pointwise("mean")[0] / sizes, sizes * (1.0 if weights is None else weights)
    left, total = (np.var(np.sqrt(weights) * (y - centre)) for centre in (mean, np.average(y, weights=weights)))
    return float(1 - left / total * (fit.nobs - 1) / fit.df_resid) if total > 0 else np.nan


def _residuals(fit: Likelihood) -> tuple[str, np.ndarray]:
    """The residuals that R's summary would show, under their heading. The heading is empty if there are none."""
    family, y, trials, weights, *_ = fit.observed
    if family.has_levels or family.response_width > 1 or fit.is_additive:
        return "", y
    if fit.diagnostics.undetermined_sigma or (fit.has_pearson_dispersion and fit.df_resid == 0):
        return "", y
    if fit.setup.specification.kind in ("lm", "nls") and fit.is_classical and family.dispersion == "sigma":
        return "Residuals" if weights is None else "Weighted residuals", fit.row_statistics.pearson
    if fit.problem.residuals:
        (eta, (log_sigma,)), ratios = fit.predictors, row_sd_ratios(fit.problem, fit.solution.x, fit.n_rows)
        sds = np.exp(log_sigma) * ratios / np.sqrt(1 if weights is None else weights)
        return "Standardized residuals", (y - eta) / sds
    if fit.is_classical:
        kind, values = "Deviance residuals", scaled_residuals(fit, "deviance")
    elif family.has_deviance and family.has_variance and not fit.problem.modelled:
        kind, values = "Scaled residuals", fit.row_statistics.pearson / np.sqrt(fit.dispersion)
    elif family.has_variance:  # `row_statistics` would search for each row's saturated likelihood
        mean, variance = fit.pointwise("mean", "variance")
        kind, values = "Scaled residuals", np.divide(y - mean, np.sqrt(variance), np.zeros(len(y)), where=variance > 0)
    else:
        scale = 1.0 if trials is None or family.has_mean else trials
        kind, values = "Response residuals", y - scale * fit.pointwise("mean")[0]
    return kind, values if trials is None else values[trials > 0]


def _extras(fit: Likelihood, reported: Estimates) -> list[tuple[str, float, float]]:
    """The `extras` of a `Digest`. The delta method uses central differences, which need no further compilation."""
    problem, family = fit.problem, fit.family
    if family.is_linear or fit.has_pearson_dispersion or problem.n_shared == 0:
        return []
    levels = fit.observed.levels or ()
    names = (
        [f"{low}|{high}" for low, high in zip(levels, levels[1:])] if family.ordinal else list(reported.family_params)
    )
    estimates = np.hstack(list(reported.family_params.values()))
    index = problem.positions.shared

    def values(shift: np.ndarray) -> np.ndarray:
        raw = problem.extras((0.0,) * len(problem.predictors), fit.solution.x[index] + shift)
        found = natural(tuple(map(float, raw)), family=family)
        return np.hstack([found[name] for name in reported.family_params])

    jacobian = np.array([values(shift) - values(-shift) for shift in _STEP * np.eye(len(index))]).T / (2 * _STEP)
    with np.errstate(all="ignore"):
        if reported.robust is not None:  # in R's families the sandwich covers the coefficients alone
            positions = reported.positions(family.extra_names)
            rows = np.concatenate([positions[name] for name in reported.family_params])
            covariance = reported.robust.covariance(lambda root: root[rows]) * (np.nan if fit.is_classical else 1.0)
        elif fit.is_classical:  # as in MASS::glm.nb, given the coefficients
            covariance = np.diag(problem.free[index] / np.diagonal(fit.exact.curvature)[index])
        else:
            covariance = fit.observed_cov[index[:, None], index]
        errors = np.sqrt(np.diagonal(jacobian @ covariance @ jacobian.T))
    if family.ordinal and fit.diagnostics.infinite:
        running = np.abs(jacobian @ fit.solution.step[index]) > _RUNNING
        estimates, errors = np.where(running, np.nan, estimates), np.where(running, np.nan, errors)
    known = (*fit.diagnostics.at_limit, *fit.setup.model.held)
    no_error = [name in known or fit.diagnostics.has_no_errors for name in names]
    return list(zip(names, estimates.tolist(), np.where(no_error, np.nan, errors).tolist()))

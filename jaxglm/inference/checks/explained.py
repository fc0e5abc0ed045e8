"""Shares of the variance on the link scale in a mixed model: the intraclass correlation and Nakagawa's R2."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.display.results import Result
from jaxglm.errors import InputError, check_choice
from jaxglm.families.curve import curve_of
from jaxglm.fitting import MEAN, Record, pointwise
from jaxglm.inference.effects.new_rows import has_sd_ratios

_LATENT = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
_NEWTON_STEPS = 100
_NODES = 9


class _Variances(NamedTuple):
    groups: dict[str, float]
    observation_level: float
    distribution: float
    method: str

    @property
    def random(self) -> float:
        return sum(self.groups.values())

    @property
    def residual(self) -> float:
        return self.observation_level + self.distribution


@dataclass(frozen=True, eq=False, repr=False)
class NakagawaR2(Result):
    """The share of variance explained by the fixed effects (`marginal`), and by all effects (`conditional`).

    Attributes:
        variances: The `fixed`, `random`, `observation_level` and `distribution` parts.
        method: How the distribution-specific variance was found.
    """

    marginal: float
    conditional: float
    variances: pd.Series
    method: str

    def _shown(self) -> str:
        return (
            f"Nakagawa's R2: marginal {self.marginal:.4f}, conditional {self.conditional:.4f}\n"
            f"Distribution-specific variance: {self.variances['distribution']:.4g} ({self.method})"
        )


def icc(self: Record, method: str | None = None, by_group: bool = False) -> Any:
    """The adjusted intraclass correlation: the random effects' share of the variance that the fixed effects leave.

    Args:
        method: For the distribution-specific variance, as in `r2_nakagawa`, whose result names the default.
        by_group: Give a Series with each grouping factor's share, in place of one float.
    """
    parts = _variances(self, method, "icc")
    total = parts.random + parts.residual
    return pd.Series(parts.groups, name="icc", dtype=float) / total if by_group else parts.random / total


def r2_nakagawa(self: Record, method: str | None = None) -> NakagawaR2:
    """Nakagawa and Schielzeth's marginal and conditional R2, with Johnson's extension to random slopes.

    Args:
        method: The variance that the family adds on the link scale. "latent" is that of the link's own
            distribution, and the default for binomial and ordinal models. "lognormal", the default under a log link,
            and "trigamma" need that link. "delta" serves for any other; in a Gaussian model it is sigma squared.
    """
    parts = _variances(self, method, "r2_nakagawa")
    fixed = np.nan if self.separated else float(self.design.fixed.times(self.beta).var(ddof=1))
    total = fixed + parts.random + parts.residual
    variances = pd.Series(
        [fixed, parts.random, parts.observation_level, parts.distribution],
        ["fixed", "random", "observation_level", "distribution"],
        name="variance",
    )
    return NakagawaR2(fixed / total, (fixed + parts.random) / total, variances, parts.method)


def _variances(fit: Record, method: str | None, caller: str) -> _Variances:
    if not fit.is_mixed:
        has_r2 = not (fit.specification.term or curve_of(fit.family))
        raise InputError(f"{caller} is for a model with random effects." + " This one has fit.r2." * has_r2)
    if fit.family.means:
        raise InputError(
            f"{caller} shares out the variance of one linear predictor, and this fit's mean has several. fit.varcorr "
            "has the variance of each."
        )
    if (term := fit.specification.term) and has_sd_ratios(fit):
        raise InputError(
            f"{caller} needs one residual variance, and {term.label} has several. Compare fit.varcorr with "
            "fit.residual_cov."
        )
    groups, observation_level, undetermined = {}, 0.0, fit.diagnostics.undetermined
    # If only one factor's covariance is undetermined, its z'Sz is still known on the fitted rows.
    confounded = fit.diagnostics.undetermined_sigma or len(undetermined) > 1
    for group in (group for group in fit.likelihood.groups if MEAN in group.targets):
        variance = float(_row_variances(fit, group, MEAN).mean())
        if group.name in fit.diagnostics.separated_groups or (confounded and group.name in undetermined):
            variance = np.nan
        # Where the residual variance is known, as in a meta-analysis, a level for each row is a true group.
        if group.n_levels == fit.design.n_rows and not (group.is_related or fit.family.is_linear):
            observation_level += variance
        else:
            groups[group.name] = variance
    distribution, method = _distribution_variance(fit, method)
    return _Variances(groups, observation_level, distribution, method)


def _row_variances(fit: Record, group: Any, predictor: str) -> np.ndarray:
    """z'Sz on each row, for a factor's effects in one predictor."""
    z, own = group.dense() * np.equal(group.targets, predictor), fit.estimates.groups[group.name]
    return (z @ own.covariance * z).sum(1) * own.scales_on(group)


def _distribution_variance(fit: Record, method: str | None) -> tuple[float, str]:
    family, link = fit.family.uncensored, fit.family.link.name
    methods = ["lognormal", "trigamma", "delta"] if link == "log" else ["delta"] * (not family.ordinal)
    if link in _LATENT and (family.ordinal or family.uses_trials):
        methods.insert(0 if family.traits.constructor in ("binomial", "ordinal") else len(methods), "latent")
    if not methods:
        raise InputError(f"The {link} link has no latent variance to compare with. Use logit, probit or cloglog.")
    method = methods[0] if method is None else method
    check_choice("For this family and link, method", method, methods)
    if fit.family.is_linear and "sigma" in fit.family_params:
        weights = fit.observed.weights
        return fit.sigma**2 / (1.0 if weights is None else weights.mean()), "residual"
    if method == "latent":
        return _LATENT[link], method
    delta = _delta_variance(fit)
    if method == "trigamma":
        return float(special.polygamma(1, 1 / delta)), method
    return float(np.log1p(delta)) if method == "lognormal" else delta, method


def _delta_variance(fit: Record) -> float:
    """The family's variance over the squared slope of its mean, at the one predictor that gives the mean response."""
    family, trials = fit.family.uncensored, fit.observed.trials
    eta, (raw, shares) = fit.likelihood.predictors[0], _extras_over_groups(fit)
    shape = (len(shares), len(eta) if trials is not None or any(map(np.ndim, raw)) else 1)
    centre, reach = float(np.median(eta)), 1.0 if family.link.unitless else float(np.abs(eta).mean()) / 8
    # Censored values are no guide to the mean response, so there the fitted means stand for them.
    y = fit.observed.y if fit.family.response_width == 1 else fit.likelihood.pointwise("mean")[0]
    for _ in range(_NEWTON_STEPS):
        values = pointwise(family, ("mean", "mean_slope", "variance"), np.full(shape, centre), raw, trials=trials)
        mean, slope, variance = (shares @ value.mean(1) for value in values)
        step = float(np.clip((y.mean() - mean) / slope, -reach, reach))
        if not abs(step) > 1e-10 * (reach + abs(centre)):
            break
        centre += step
    return float(variance / slope**2)


def _extras_over_groups(fit: Record) -> tuple[tuple[Any, ...], np.ndarray]:
    """The raw extra parameters on each row at quadrature nodes for their random effects, and the nodes' weights."""
    groups, raw = fit.likelihood.groups, list(fit.likelihood.fixed_predictors()[1])
    names = sorted({target for group in groups for target in group.targets} - {MEAN})
    if not names:
        return tuple(raw), np.ones(1)
    if len(names) > 1:
        raise InputError(
            f"With random effects in both {names[0]} and {names[1]}, the family's share of the variance is not "
            "available. Keep those of one of them, or read the variances from fit.varcorr."
        )
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    sds = np.sqrt(sum(_row_variances(fit, group, names[0]) for group in groups))
    place = fit.family.extra_names.index(names[0])
    raw[place] = raw[place] + nodes[:, None] * sds
    return tuple(raw), weights / weights.sum()

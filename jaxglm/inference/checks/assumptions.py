"""Checks of a fit: collinearity of its terms, and overdispersion of its response."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.display.numbers import format_p
from jaxglm.display.results import Result
from jaxglm.errors import InputError
from jaxglm.fitting import Record, scaled_residuals
from jaxglm.inference.checks.leverage import has_own_error


def vif(self: Record, adjusted: bool = False) -> pd.Series:
    """The variance inflation factor of each fixed term: `car::vif`'s, generalised for a term of several columns.

    A term that is aliased with others gets inf, and one with an infinite coefficient NaN. Collinearity belongs to the
    design, so a robust fit has the factors of the plain one.

    Args:
        adjusted: Give GVIF^(1 / (2 df)), the inflation of a standard error, which terms of any size can share.
    """
    if self.family.means:
        way = (
            "jg.lm of any numeric column on the same terms has the design's"
            if self.family.multinomial
            else "summary(correlation=True) shows how the estimates depend on each other"
        )
        raise InputError(f"vif is for one linear predictor, and this fit's mean has several; {way}.")
    if not self.formula.terms:
        raise InputError(f"{self.formula} has no fixed terms, so there is no variance to inflate.")
    assign, aliased = self.design.fixed.assign, self.likelihood.collinear_columns()
    has_se = np.zeros(len(assign), bool)
    has_se[self.estimates.coefficients.shown] = has_own_error(self)
    used = np.flatnonzero(has_se & (assign > 0))
    root = self.likelihood.cov_root[used]
    root = root / np.linalg.norm(root, axis=1, keepdims=True)
    # The correlations are T'T. A term's factor is the determinant of its block of them times that of their inverse.
    triangle = np.linalg.qr(root.T).R
    inverse = np.linalg.inv(triangle)
    factors = {}
    for position, term in enumerate(self.formula.terms, 1):
        own = assign[used] == position
        if aliased[assign == position].any():
            factors[term.label] = np.inf
        elif not has_se[assign == position].all():
            factors[term.label] = np.nan
        else:
            log_factor = _log_volume(triangle[:, own]) + _log_volume(inverse[own].T)
            factors[term.label] = np.exp(log_factor / own.sum() if adjusted else 2 * log_factor)
    return pd.Series(factors, name="vif")


def _log_volume(columns: np.ndarray) -> float:
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))).sum())


@dataclass(frozen=True, repr=False)
class Overdispersion(Result):
    """Pearson's chi-square `statistic` on `df` degrees of freedom, their `ratio`, and the upper tail's `p_value`."""

    ratio: float
    statistic: float
    df: float
    p_value: float

    def _shown(self) -> str:
        verdict = "The response varies more" if self.p_value < 0.05 else "No evidence that the response varies more"
        return (
            f"Overdispersion test: ratio {self.ratio:.4g}, chi-square {self.statistic:.5g} "
            f"on {round(self.df, 2):,} df, p-value {format_p(self.p_value, 'NaN')}\n{verdict} than the family allows."
        )


def check_overdispersion(self: Record) -> Overdispersion:
    """Compare Pearson's chi-square with the residual degrees of freedom, for counts and proportions.

    A multinomial response must be counts, as in `cbind(a, b, c)`. A quasi family is tested against a dispersion of 1.
    With small counts or random effects the chi-square distribution is rough, and `check_residuals` is better.
    """
    family, y, trials, *_ = self.observed
    if family.uncensored is not family:
        raise InputError("Pearson's chi-square needs every response, and some are censored. Use fit.check_residuals().")
    if family.multinomial and (family.response_width == 1 or y.sum(0).max() <= 1):
        raise InputError(
            "A response of one level a row cannot be overdispersed, since its probabilities fix its variance. Add up "
            "the rows that share their predictors, and fit a count for each level, as in cbind(a, b, c)."
        )
    if not (family.is_count or family.multinomial):
        reason = "has levels, not counts" if family.has_levels else "estimates its own dispersion"
        raise InputError(
            f"Overdispersion is defined for counts and proportions; the {family.name} family {reason}. "
            "fit.check_residuals() tests the fit of any distribution."
        )
    if family.uses_trials and (trials.max() <= 1 if trials is not None else np.isin(y, (0, 1)).all()):
        raise InputError(
            "A response of 0s and 1s cannot be overdispersed, since its mean fixes its variance. Add up the rows that "
            "share their predictors, and fit cbind(successes, failures)."
        )
    if self.df_resid <= 0:
        raise InputError("The model has no residual degrees of freedom, so its dispersion cannot be estimated.")
    if not family.has_variance:
        self.likelihood.pointwise("variance")  # raises, saying what to add
    if family.multinomial:
        statistic = float((scaled_residuals(self.likelihood, "pearson") ** 2).sum())
    else:
        statistic = self.likelihood.pearson_chisq
    df = self.df_resid
    return Overdispersion(statistic / df, statistic, df, float(special.chdtrc(df, statistic)))

"""`fit.profile()`: which likelihood each parameter of a fit is profiled on."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr, ndtri, stdtr, stdtrit

from jaxglm.errors import InputError
from jaxglm.fitting import ParameterTable, Record, by_ml, landscape, scale_of
from jaxglm.inference.intervals.profile_curves import Curve, Profile, Searched, chosen
from jaxglm.inference.selection.three_tests import has_sums_of_squares
from jaxglm.runtime.trust_region import Scale


def profile(self: Record, parm: Any = None, level: float = 0.99) -> Profile:
    """The likelihood profile of each parameter. A REML fit is profiled by ML.

    Args:
        parm: A parameter's name or a list of them, as in the rows of `confint`. All by default.
        level: The table covers the interval at this level.

    Returns:
        A result with `.table`, `.confint()` and `.plot()`.
    """
    table = table_to_profile(self)
    fit = table.fit
    names, rows, found = table.names, chosen(table.names, parm), curves(table)
    values = pd.Series(table.values, pd.Index(names, object), name="estimate").iloc[rows]
    if has_exact_sigma(fit) and len(names) - 1 in rows:
        values.iloc[rows.index(len(names) - 1)] = found[-1](0.0)[0]
    return Profile(values, [found[j] for j in rows], level)


def table_to_profile(fit: Record) -> ParameterTable:
    if fit.estimates.robust is not None:
        raise InputError(
            "A profile trusts the model's likelihood, which a robust fit does not. Use fit.confint(method='wald'), "
            "or profile the fit as it was before .robust()."
        )
    if fit.is_additive:
        raise InputError("A gam's coefficients are integrated out, so they have no profile. Use fit.confint().")
    return ParameterTable(by_ml(fit))


def has_exact_sigma(fit: Record) -> bool:
    """Whether sigma is that of least squares, as in `lm` and `nls`, with its interval from the chi-square."""
    is_gaussian = fit.has_pearson_dispersion and fit.family.dispersion == "sigma"
    return is_gaussian and (fit.is_linear or bool(fit.family.means)) and fit.specification.log_prior is None


def curves(table: ParameterTable) -> list[Curve]:
    """The profile of each parameter of a fit that is not by REML. Nothing is searched until it is called."""
    fit = table.fit
    if not fit.converged:
        raise InputError("The fit did not converge, so there is no maximum to profile from. See its warning.")
    if fit.has_pearson_dispersion and ((fit.is_linear and has_exact_sigma(fit)) or _fits_exactly(fit)):
        return _closed_forms(fit)
    found = _searches(table)
    if not has_exact_sigma(fit):
        return found
    return [*(_with_t(curve, fit.df_resid) for curve in found[:-1]), _closed_forms(fit)[-1]]


def _fits_exactly(fit: Record) -> bool:
    """Whether the residuals are too small for a search to tell from rounding. A curve is then flat on their scale."""
    return not fit.dispersion > 1e-20 * np.mean(fit.observed.y**2) * bool(fit.family.means)


def _t_of(zeta: float, df: float) -> float:
    """The quantile of t that has the tail of a normal's at zeta."""
    return -np.sign(zeta) * stdtrit(df, ndtr(-abs(zeta)))


def _with_t(curve: Curve, df: float) -> Curve:
    """As in R's `confint.nls`, the root of the rise in the sum of squares, over sigma, is taken to be a t variable."""

    def through_t(zeta: float) -> tuple[float, float]:
        value, reached = curve(wanted := _t_of(zeta, df))
        return value, zeta if reached == wanted else -np.sign(reached) * ndtri(stdtr(df, -abs(reached)))

    return through_t


def _unknown(zeta: float) -> tuple[float, float]:
    return math.nan, zeta


def _closed_forms(fit: Record) -> list[Curve]:
    """The t and chi-square intervals of a linear model. R's `glm` takes the dispersion as known."""
    df = fit.df_resid or math.nan

    def coefficient(estimate: float, se: float) -> Curve:
        return lambda z: (estimate + se * (_t_of(z, df) if has_sums_of_squares(fit) else z), z)

    def sigma(zeta: float) -> tuple[float, float]:
        return fit.sigma * math.sqrt(df / chdtri(df, ndtr(zeta))), zeta

    found = [coefficient(*pair) for pair in zip(fit.coef, fit.se)]
    return found + [sigma if has_exact_sigma(fit) else _unknown] * (not fit.family.quasi)


def _searches(table: ParameterTable) -> list[Curve]:
    fit, whole = table.fit, landscape(table.fit)
    # As in R, a coefficient's profile takes a Pearson dispersion or the negative binomial's theta as known.
    of_coefficients = landscape(fit, holding_extras=True) if fit.is_classical and fit.family_params else whole
    found: list[Curve] = []
    for row in table.rows:
        if row.position < 0:
            found.append(_unknown)
            continue
        limit = (
            fit.diagnostics.at_limit.get(row.owner) if row.kind == "extra" else fit.diagnostics.infinite.get(row.name)
        )
        flat = () if limit is None else (-1, 1) if math.isnan(limit) else (np.sign(limit),)
        scale = scale_of(table, row, np.maximum(whole.size, 1))
        curve: Curve = cache(Searched(row.name, of_coefficients if row.kind == "coef" else whole, scale, flat))
        found.append(_unless_idle(curve, scale, found.__getitem__) if row.kind == "cor" else curve)
    return found


def _unless_idle(correlation: Curve, scale: Scale, curve_at: Callable[[int], Curve]) -> Curve:
    """A correlation's profile, allowing for an SD that can vanish.

    Where an SD is 0 its correlations can be anything, so their profiles never rise above that SD's profile at 0.
    """

    def curve(zeta: float) -> tuple[float, float]:
        ends = [curve_at(j)(-abs(zeta)) for j in scale.sds]
        vanishing = sorted(abs(reached) for value, reached in ends if value == 0)
        if len(vanishing) < scale.spare:
            return correlation(zeta)
        return scale.natural(scale.bounds[int(zeta > 0)]), math.copysign(vanishing[scale.spare - 1], zeta)

    return curve

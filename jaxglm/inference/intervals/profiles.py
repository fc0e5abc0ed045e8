"""`fit.profile()`: which likelihood each parameter of a fit is profiled on."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr, stdtrit

from jaxglm.errors import InputError
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.parameters import parameters
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.comparison import by_ml
from jaxglm.inference.estimates import estimates, listed, with_aliased
from jaxglm.inference.intervals.profile_curves import Curve, Profile, Searched, chosen
from jaxglm.inference.intervals.profile_scales import Scale, scales
from jaxglm.inference.intervals.profile_search import Likelihood
from jaxglm.inference.intervals.trust_region import Local
from jaxglm.inference.intervals.walls import with_walls


def profile(self: Record, parm: Any = None, level: float = 0.99) -> Profile:
    """The likelihood profile of each parameter. A REML fit is profiled by ML.

    Args:
        parm: A parameter's name or a list of them, as in the rows of `confint`. All by default.
        level: The table covers the interval at this level.

    Returns:
        A result with `.table`, `.confint()` and `.plot()`.
    """
    fit = by_ml(self)
    names, positions = listed(fit.setup)
    rows = chosen(names, parm)
    values = pd.Series(with_aliased(estimates(fit), positions), pd.Index(names, object), name="estimate").iloc[rows]
    found = curves(fit)
    if fit.is_linear and not fit.is_mixed and len(names) - 1 in rows:
        values.iloc[rows.index(len(names) - 1)] = found[-1](0.0)[0]
    return Profile(values, [found[j] for j in rows], level)


def curves(fit: Record) -> list[Curve]:
    """The profile of each row of `listed`, for a fit that is not by REML. Nothing is searched until it is called."""
    if not fit.converged:
        raise InputError("The fit did not converge, so there is no maximum to profile from. See its warning.")
    exact = fit.has_pearson_dispersion and (fit.is_linear or not fit.dispersion > 0)
    found = _closed_forms(fit) if exact else _searches(fit)
    return [found[j] if j >= 0 else _unknown for j in listed(fit.setup)[1]]


def _unknown(zeta: float) -> tuple[float, float]:
    return math.nan, zeta


def _closed_forms(fit: Record) -> list[Curve]:
    """The t and chi-square intervals of a linear model. R's `glm` takes the dispersion as known."""
    df, kept = fit.df_resid or math.nan, fit.setup.columns[0].kept

    def coefficient(estimate: float, se: float) -> Curve:
        return lambda z: (estimate + se * (-np.sign(z) * stdtrit(df, ndtr(-abs(z))) if fit.kind == "lm" else z), z)

    def sigma(zeta: float) -> tuple[float, float]:
        return fit.sigma * math.sqrt(df / chdtri(df, ndtr(zeta))), zeta

    found = [coefficient(*pair) for pair in zip(fit.coef.to_numpy()[kept], fit.se.to_numpy()[kept])]
    return found + [sigma if fit.is_linear else _unknown] * (not fit.family.quasi)


def _searches(fit: Record) -> list[Curve]:
    problem, x, named = fit.setup.problem, np.asarray(fit.solution.x), parameters(fit.setup)
    whole = _likelihood(fit.setup, x, np.asarray(problem.free))
    of_coefficients = whole
    if fit.is_classical and problem.n_shared:
        # As in R, a Pearson dispersion or the negative binomial's theta is taken as known.
        held = np.append(x[:-1], fit.raw_extras[0])
        of_coefficients = _likelihood(fit.setup, held, np.append(problem.free[:-1], False))

    found: list[Curve] = []
    shapes = scales(fit.setup, named, fit.solution, np.maximum(whole.size, 1))
    for name, kind, scale in zip(named.plain_names, named.kinds, shapes):
        limit = (fit.diagnostics.at_limit if kind == "extra" else fit.diagnostics.infinite).get(name)
        flat = () if limit is None else (-1, 1) if math.isnan(limit) else (np.sign(limit),)
        curve: Curve = cache(Searched(name, of_coefficients if kind == "coef" else whole, scale, flat))
        found.append(_unless_idle(curve, scale, found.__getitem__) if kind == "cor" else curve)
    return found


def _unless_idle(correlation: Curve, scale: Scale, curve_at: Callable[[int], Curve]) -> Curve:
    """Beside an SD of 0 a correlation can be anything, so its profile is nowhere above that SD's at 0."""

    def curve(zeta: float) -> tuple[float, float]:
        ends = [curve_at(j)(-abs(zeta)) for j in scale.sds]
        vanishing = sorted(abs(reached) for value, reached in ends if value == 0)
        if len(vanishing) < scale.spare:
            return correlation(zeta)
        return scale.natural(scale.bounds[int(zeta > 0)]), math.copysign(vanishing[scale.spare - 1], zeta)

    return curve


def _likelihood(setup: Setup, x: np.ndarray, free: np.ndarray) -> Likelihood:
    def objective(x: np.ndarray) -> Local:
        at: Any = evaluate(setup.problem, x)
        return Local(x, float(at.value), at.gradient, at.curvature)

    surface = with_walls(objective, setup)
    best = surface(x)
    size = np.clip((np.abs(np.diagonal(best.hessian)) + 1e-300) ** -0.5, 1, np.maximum(np.abs(x), 1))
    return Likelihood(surface, best, size * free)

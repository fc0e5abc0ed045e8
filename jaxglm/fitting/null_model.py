"""The deviance of a model with no terms but the intercept and the offset."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.design import Matrix
from jaxglm.families.curve import curve_of
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.programs import program

_LONG = 100_000  # From this many rows, a refit costs more than compiling the link for a closed form.
_WIDE = 500  # With this many columns, masked or not, a refit costs more than compiling a narrow model.


def null_deviance(setup: Setup, fit: Maximum) -> float:
    """At the fit's extra parameters. A gam's random effects and submodels' terms go with its smooths."""
    problem, family, is_additive = setup.problem, fit.family, setup.specification.kind == "gam"
    if (problem.random and not is_additive) or problem.residuals or curve_of(family):  # a curve need hold no constant
        return np.nan
    needs_own_program = is_additive or fit.width > _WIDE
    is_plain = family.classical and not (problem.modelled or problem.firth) and setup.design.offset is None
    if is_plain and setup.columns[0].intercept and (problem.is_linear or needs_own_program or fit.n_rows >= _LONG):
        y, trials, weights, counts, _ = fit.rows
        eta: Any = np.average(y, weights=weights) / (1.0 if trials is None else np.average(trials, weights=weights))
        if np.isfinite(eta := eta if problem.is_linear else program(family.link.forward)(float(eta))):
            deviances = fit.statistics_at(np.full(fit.n_rows, eta), fit.predictors[1]).deviance
            return float(np.where(counts > 0, deviances, 0) @ counts)
    null = _narrowed(setup, is_additive) if needs_own_program else _masked(setup, fit.n_means)
    start = np.full(len(null.problem.free), np.nan)
    if not (family.dispersion or family.has_levels):
        kept = fit.solution.x[fit.width :] if not is_additive else problem.split(fit.solution.x).shared
        start[len(start) - len(kept) :] = kept
    found = Maximum(null.problem, fit.n_rows, null.columns[0].root)
    held = replace(null.problem, free=null.problem.free & np.isnan(start))
    found.solution = maximise(held, None if np.isnan(start).all() else start, hessian=False)
    return found.deviance if np.isfinite(found.solution.value) else np.nan


def _masked(setup: Setup, n_means: int) -> Setup:
    """For the fit's own compiled program."""
    null, constant = (
        setup.with_penalty(None),
        np.arange(int(setup.columns[0].intercept and not setup.model.family.ordinal)),
    )
    for index, columns in enumerate(setup.columns[:n_means]):
        null = null.with_columns(columns.select(constant), index)
    return null


def _narrowed(setup: Setup, is_additive: bool) -> Setup:
    design = setup.design
    constant = Matrix((), setup.columns[0].intercept, {}, design.n_rows)
    submodels = design.submodels | dict.fromkeys(
        design.submodels if is_additive else setup.model.family.means[1:], constant
    )
    spec = replace(setup.specification, reml=False, log_prior=None)
    return Setup.from_design(spec, replace(design, fixed=constant, submodels=submodels, random=()))

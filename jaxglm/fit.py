"""`Fit`: the record of a fit, with the functions of the later layers as its methods."""

from importlib import import_module
from typing import Any

from jaxglm.fitting import residuals
from jaxglm.fitting.record import Record
from jaxglm.inference import checks, coefficients, delta_method, explained, intervals, leverage, prediction, profiles
from jaxglm.report import storage, summaries
from jaxglm.simulation import draws, many_responses, posterior, resampling, residual_checks


class _Plot:
    """The function of the same name in a module of `report`, imported when first used since matplotlib is slow to."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type) -> Any:
        return getattr(import_module(f"jaxglm.report.{self.module}"), self.name).__get__(fit, owner)


class Fit(Record):
    """A fitted model, as `lm`, `glm`, `lmer` and `glmer` return it."""

    path: Any = None
    """Of a fit that `step` chose, the table of the changes that led to it."""

    residuals = residuals.residuals
    coef_table = coefficients.coef_table
    predict = prediction.predict
    confint = intervals.confint
    profile = profiles.profile
    delta = delta_method.delta
    influence = leverage.influence
    rstudent = leverage.rstudent
    dfbetas = leverage.dfbetas
    vif = checks.vif
    check_overdispersion = checks.check_overdispersion
    icc = explained.icc
    r2_nakagawa = explained.r2_nakagawa
    simulate = draws.simulate
    bootstrap = resampling.bootstrap
    refit_many = many_responses.refit_many
    check_residuals = residual_checks.check_residuals
    sample_posterior = posterior.sample_posterior
    summary = summaries.summary
    save = storage.save
    plot = _Plot("diagnostic_plots")
    plot_fitted = _Plot("curve_plots")
    plot_ranef = _Plot("estimate_plots")
    plot_coef = _Plot("estimate_plots")

    def __repr__(self) -> str:
        family = "" if self.is_linear else f", {self.family.name}"
        return f"<Fit {self.kind}({self.formula}{family}), {self.nobs:,} rows>"

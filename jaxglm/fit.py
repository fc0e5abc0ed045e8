"""`Fit`: the record of a fit, with the functions of the later layers as its methods."""

from importlib import import_module
from typing import Any

from jaxglm.fitting import residuals
from jaxglm.fitting.record import Record


class _Method:
    """The function of the same name in `module`, imported when first used."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type) -> Any:
        return getattr(import_module(f"jaxglm.{self.module}"), self.name).__get__(fit, owner)


class Fit(Record):
    """A fitted model, as `lm`, `glm`, `lmer` and `glmer` return it."""

    path: Any = None  # of a fit that `step` chose, the table of the changes that led to it
    residuals = residuals.residuals
    coef_table = _Method("inference.coefficients")
    predict = _Method("inference.prediction")
    confint = _Method("inference.intervals")
    profile = _Method("inference.profiles")
    delta = _Method("inference.delta_method")
    influence = _Method("inference.leverage")
    vif = _Method("inference.checks")
    check_overdispersion = _Method("inference.checks")
    icc = _Method("inference.explained")
    r2_nakagawa = _Method("inference.explained")
    simulate = _Method("simulation.draws")
    bootstrap = _Method("simulation.resampling")
    refit_many = _Method("simulation.many_responses")
    check_residuals = _Method("simulation.residual_checks")
    sample_posterior = _Method("simulation.posterior")
    summary = _Method("report.summaries")
    plot = _Method("report.diagnostic_plots")
    plot_fitted = _Method("report.curve_plots")
    plot_ranef = _Method("report.estimate_plots")
    plot_coef = _Method("report.estimate_plots")
    save = _Method("report.storage")

    def __repr__(self) -> str:
        return f"<Fit {self.kind}({self.formula})>"

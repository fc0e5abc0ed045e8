"""`Fit`: the record of a fit, with the functions of the later layers as its methods."""

from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxglm.fitting import Record
from jaxglm.habits import guided, no_attribute, public_names, with_guided_methods
from jaxglm.inference.checks import assumptions, bases, explained, leverage, residuals
from jaxglm.inference.effects import prediction
from jaxglm.inference.intervals import confidence, delta_method, profiles
from jaxglm.inference.wald import coefficients, robust, smooths
from jaxglm.jax_layer.model import Model
from jaxglm.report import summaries
from jaxglm.saving import files
from jaxglm.simulation import bootstrap, many_responses, residual_checks, sample_posterior, simulate


class _Plot:
    """The function of the same name in a module of `report.plots`, imported on first use to spare matplotlib."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type) -> Any:
        return guided(getattr(import_module(f"jaxglm.report.plots.{self.module}"), self.name)).__get__(fit, owner)


@with_guided_methods
class Fit(Record):
    """A fitted model, as every fitting function returns it."""

    residuals = residuals.residuals
    coef_table = coefficients.coef_table
    update = robust.update
    robust = robust.robust
    predict = prediction.predict
    confint = confidence.confint
    profile = profiles.profile
    delta = delta_method.delta
    influence = leverage.influence
    rstudent = leverage.rstudent
    dfbetas = leverage.dfbetas
    vif = assumptions.vif
    check_overdispersion = assumptions.check_overdispersion
    smooth_table = smooths.smooth_table
    check_basis = bases.check_basis
    icc = explained.icc
    r2_nakagawa = explained.r2_nakagawa
    simulate = simulate.simulate
    bootstrap = bootstrap.bootstrap
    refit_many = many_responses.refit_many
    check_residuals = residual_checks.check_residuals
    sample_posterior = sample_posterior.sample_posterior
    summary = summaries.summary
    _repr_html_ = summaries.overview_html
    save = files.save
    plot = _Plot("diagnostic_plots")
    plot_residuals = _Plot("residual_plots")
    plot_autocorrelation = _Plot("correlation_plots")
    plot_variogram = _Plot("correlation_plots")
    plot_fitted = _Plot("curve_plots")
    plot_ranef = _Plot("estimate_plots")
    plot_smooths = _Plot("smooth_plots")
    plot_coef = _Plot("estimate_plots")

    @cached_property
    def model(self) -> Model:
        """The model as a pytree for the JAX layer."""
        return Model.of(self.likelihood.setup)

    if not TYPE_CHECKING:  # a type checker should still report a name that does not exist

        def __getattr__(self, name: str) -> Any:
            if any(name in vars(owner) for owner in type(self).__mro__):
                return object.__getattribute__(self, name)  # a property failed, so let it raise its own error
            raise no_attribute("A fit", name, public_names(type(self)))

    def __repr__(self) -> str:
        family = "" if self.is_linear else f", {self.family.name}"
        return f"<Fit {self.kind}({self.formula}{family}), {self.nobs:,} rows>"

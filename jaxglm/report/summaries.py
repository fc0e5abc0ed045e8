"""What a summary says, and in which order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from jaxglm.display.layout import Section
from jaxglm.display.numbers import column, criterion, format_p, number
from jaxglm.display.random_effects import NO_ESTIMATES, random_grid
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.fitting import Record, label
from jaxglm.inference.wald.coefficients import METHOD_NAMES, coef_table, error_notes, event
from jaxglm.inference.wald.robust import with_options
from jaxglm.report import summary_tables as tables

_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_MOST_CORRELATED = 12  # as in lme4


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """A fit's summary, which prints as text and shows as HTML in a notebook.

    Attributes:
        coefficients: The table of fixed effects, as from `coef_table`.
    """

    sections: tuple[Section, ...]
    coefficients: pd.DataFrame

    def _shown(self) -> tuple[Section, ...]:
        return self.sections

    def __contains__(self, text: str) -> bool:
        return text in str(self)


def summary(
    self: Record, ddf: str | None = None, cov: str | None = None, cluster: Any = None, correlation: bool | None = None
) -> Summary:
    """What R's `summary` prints for this kind of model, followed by any warnings of the fit.

    Args:
        ddf: As in `coef_table`.
        cov: As in `coef_table`.
        cluster: As in `coef_table`.
        correlation: Whether to show the correlations of the coefficients. The default is to do so for
            a mixed model with at most 12, unless the standard errors are robust.
    """
    fit = with_options(self, cov, cluster)
    table, method, robust = coef_table(fit, ddf), fit.df_rule(ddf), error_notes(fit)
    sections = [
        *_opening(fit, method),
        *_random_effects(fit),
        *_coefficients(fit, table, ddf, robust),
        *_goodness(fit, bool(robust)),
        *_correlations(fit, False if robust and correlation is None else correlation),
        *_closing(fit),
    ]
    return Summary(tuple(sections), table)


def overview_html(self: Record) -> str:
    """What a notebook shows of the fit itself: its coefficients and their errors, which need no further work."""
    predictors = self.estimates.predictors
    names = [label(own, name) for own, values in predictors.items() for name in values.names]
    columns = {key: np.concatenate([getattr(own, key) for own in predictors.values()]) for key in ("estimate", "se")}
    notes = [*error_notes(self), *(text for _, text in self.diagnostics.messages), "summary() has the tests."]
    return Table.of(columns, repr(self).strip("<>"), notes, names)._repr_html_()


def _title(fit: Record) -> str:
    spec = fit.specification
    if fit.is_linear and not fit.is_mixed:
        return "Linear model fit by least squares"
    model = "Linear" if fit.is_linear else "Cumulative link" if fit.family.ordinal else "Generalized linear"
    method = "REML" if fit.reml else "quasi-likelihood" if fit.family.quasi else "maximum likelihood"
    if spec.firth:
        method += " with Firth's penalty"
    if fit.is_mixed and not fit.is_linear:
        quadrature = f"adaptive Gauss-Hermite quadrature, nagq = {fit.nagq}"
        method += f" ({'Laplace approximation' if fit.nagq == 1 else quadrature})"
    return f"{model} {'mixed ' * fit.is_mixed}model fit by {method}"


def _opening(fit: Record, method: str) -> Iterator[Section]:
    spec, lines = fit.specification, [_title(fit)]
    if method not in ("asymptotic", "residual"):
        lines.append(f"t-tests use {METHOD_NAMES[method]}")
    if not fit.is_linear:
        variance = f", variance {fit.family.traits.variance_function}" if fit.family.name == "quasi" else ""
        lines.append(f"Family: {fit.family.name} ({fit.family.link.name} link{variance})")
    if event(fit):
        lines.append(f"Event: {event(fit)} (rather than {(fit.response_levels or ())[0]})")
    given = {role: getattr(spec, role) for role in ("weights", "offset") if getattr(spec, role) is not None}
    arguments = {role: value if isinstance(value, str) else "<array>" for role, value in given.items()}
    if isinstance(spec.contrasts, str):
        arguments["contrasts"] = spec.contrasts
    if fit.is_mixed:
        lines += [f"Formula: {fit.formula}", *(f"{role.title()}: {value}" for role, value in arguments.items())]
    else:
        arguments = ({"family": fit.family.name} if fit.kind == "glm" else {}) | arguments
        lines.append(f"Call: {fit.kind}({fit.formula}{''.join(f', {k} = {v}' for k, v in arguments.items())})")
    yield Section(lines=[*lines, *(f"Submodel: {name} {text}" for name, text in _submodel_formulas(fit).items())])
    if not fit.converged or fit.separated:
        problem = "Separation: some estimates do not exist" if fit.separated else "The fit did not converge"
        yield Section(lines=[f"{problem}; see the warnings below."], alert=True)

    if fit.reml:
        yield Section(lines=[f"REML criterion at convergence: {criterion(-2 * fit.loglik)}"])
    elif not fit.is_classical and not fit.family.quasi:
        yield Section(grid=tables.criteria_grid(fit))
    if fit.digest.residual_kind:
        quantiles = [round(value, 5) if fit.separated else value for value in fit.digest.quantiles]
        yield Section(fit.digest.residual_kind, tables.quantile_grid(quantiles))


def _submodel_formulas(fit: Record) -> dict[str, str]:
    return {name: text[text.index("~") :] for name, text in fit.recipe.submodels.items()}


def _random_effects(fit: Record) -> Iterator[Section]:
    if fit.is_mixed:
        groups = "; ".join(f"{name}, {len(fit.recipe.groups[name])}" for name in fit.varcorr)
        sigma = fit.sigma if fit.is_linear else None
        grid = random_grid(fit.varcorr, fit.digest.terms, sigma, fit.diagnostics.has_no_errors)
        yield Section("Random effects", grid, [f"Number of obs: {fit.nobs}, groups: {groups}"])


def _coefficients(fit: Record, table: pd.DataFrame, ddf: str | None, robust: list[str]) -> Iterator[Section]:
    title, rule = "Fixed effects" if fit.is_mixed else "Coefficients", fit.df_rule(ddf)
    if aliased := len(fit.names) - fit.rank:
        title += f" ({aliased} not defined because of singularities)"
    sections, p_values = [Section(lines=["No coefficients"])], [table["p_value"]]
    if len(table):
        sections = [Section(title, tables.coefficient_grid(fit, table, rule))]
    for name in fit.submodel_coef:
        own = coef_table(fit, ddf, component=name)
        title = f"Submodel of {name} ({fit.family.params[name].name} link)"
        sections.append(Section(title, tables.coefficient_grid(fit, own, rule, f"{name}:")))
        p_values.append(own["p_value"])
    legend = ["---", _LEGEND] if any((p < 0.1).any() for p in p_values) else []
    sections[-1] = sections[-1]._replace(lines=[*sections[-1].lines, *robust, *legend])
    yield from sections
    if fit.digest.extras:
        yield Section("Thresholds" if fit.family.ordinal else "Family parameters", tables.extras_grid(fit))


def _goodness(fit: Record, robust: bool) -> Iterator[Section]:
    if fit.is_mixed:
        return
    if fit.kind == "lm":
        yield Section(lines=list(_least_squares(fit, robust)))
        return
    if fit.is_classical:
        dispersion = number(fit.dispersion, 7) if fit.has_pearson_dispersion else "1"
        yield Section(lines=[f"(Dispersion parameter for {fit.family.name} family taken to be {dispersion})"])
    lines = []
    if fit.family.has_deviance and not (fit.recipe.submodels or fit.family.ordinal):
        null, residual = column([fit.null_deviance, fit.deviance], [max(fit.null_deviance, fit.deviance)], 5)
        lines = [
            f"    Null deviance: {null} on {fit.df_null} degrees of freedom",
            f"Residual deviance: {residual:>{len(null)}} on {fit.nobs - fit.rank} degrees of freedom",
        ]
    lines.append(f"AIC: {criterion(fit.aic)}" if fit.is_classical else f"Number of obs: {fit.nobs}")
    yield Section(lines=[*lines, f"Number of iterations: {fit.diagnostics.iterations}"])


def _least_squares(fit: Record, robust: bool) -> Iterator[str]:
    yield f"Residual standard error: {number(fit.sigma)} on {fit.df_resid} degrees of freedom"
    if (df := fit.df_null - fit.df_resid) > 0:
        yield f"Multiple R-squared: {number(fit.r2)},  Adjusted R-squared: {number(fit.adj_r2)}"
        p_value = format_p(fdtrc(df, fit.df_resid, max(fit.f_statistic, 0)), "NA")
        label = "F-statistic (not robust)" if robust else "F-statistic"
        yield f"{label}: {number(fit.f_statistic)} on {df} and {fit.df_resid} DF,  p-value: {p_value}"


def _correlations(fit: Record, wanted: bool | None) -> Iterator[Section]:
    known = (fit.se > 0).to_numpy()
    if known.sum() < 2 or not (fit.is_mixed if wanted is None else wanted):
        return
    if wanted is None and known.sum() > _MOST_CORRELATED:
        yield Section(lines=[f"Use summary(correlation=True) for the correlations of the {known.sum()} fixed effects."])
    else:
        title = "Correlation of Fixed Effects" if fit.is_mixed else "Correlation of Coefficients"
        yield Section(title, tables.correlation_grid(fit.vcov.loc[known, known]))


def _is_perfect(fit: Record) -> bool:
    """Whether the residuals are rounding error beside the response's spread or its level."""
    level = abs(fit.beta[0]) if fit.formula.intercept else 0.0
    return fit.deviance <= 1e-26 * fit.null_deviance or fit.sigma <= 1e-15 * level


def _closing(fit: Record) -> Iterator[Section]:
    counts = {"deleted due to missingness": fit.digest.n_missing, "with no weight left out": fit.digest.n_weightless}
    notes = [f"({n} observation{'s' * (n > 1)} {fate})" for fate, n in counts.items() if n]
    if fit.has_pearson_dispersion and fit.df_resid == 0:
        notes.append("All residuals are 0: with no residual degrees of freedom there are no standard errors or tests.")
    elif fit.kind == "lm" and _is_perfect(fit):
        notes.append("The fit is essentially perfect, so its standard errors and tests reflect rounding error only.")
    notes += [
        f"{name} ran to the end of its range, so this is the limiting model and {name} has no standard error."
        for name in fit.diagnostics.at_limit
    ]
    if fit.nagq > 1 and fit.specification.nagq in ("auto", 1):
        notes.append(
            f"Laplace's approximation is poor for these data, so the fit uses {fit.nagq} quadrature nodes."
            + " nagq=1 gives Laplace's fit, as lme4 does." * (fit.specification.nagq == "auto")
        )
    if fit.diagnostics.has_no_errors:
        notes.append(NO_ESTIMATES)
    if not fit.family.has_mean and not fit.family.ordinal:
        notes.append("This family has no `mean` function, so fitted values and predictions are mu.")
    if notes:
        yield Section(lines=notes, prose=True)
    if fit.diagnostics.messages:
        yield Section("Warnings", lines=[text for _, text in fit.diagnostics.messages], prose=True, alert=True)

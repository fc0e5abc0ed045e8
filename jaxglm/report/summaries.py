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
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting import Record
from jaxglm.inference.effects.new_rows import has_sd_ratios
from jaxglm.inference.estimands import Reported
from jaxglm.inference.selection.three_tests import has_sums_of_squares
from jaxglm.inference.wald.coefficients import coef_table, ddf_of, error_notes
from jaxglm.inference.wald.robust import with_options
from jaxglm.inference.wald.rounding import is_perfect
from jaxglm.inference.wald.smooths import smooth_table
from jaxglm.report import summary_tables as tables
from jaxglm.report.headings import heading_lines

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
        *_structure(fit),
        *_coefficients(fit, table, ddf, robust),
        *_fit_statistics(fit, bool(robust)),
        *_correlations(fit, False if robust and correlation is None else correlation),
        *_closing(fit),
    ]
    return Summary(tuple(sections), table)


def overview_html(self: Record) -> str:
    """What a notebook shows of the fit itself: its coefficients and their errors, which need no further work."""
    own = Reported.of(self)
    notes = [*error_notes(self), *(text for _, text in self.diagnostics.messages), "summary() has the tests."]
    return Table.of({"estimate": own.estimate, "se": own.se}, repr(self).strip("<>"), notes, own.names)._repr_html_()


def _opening(fit: Record, method: str) -> Iterator[Section]:
    yield Section(lines=list(heading_lines(fit, method)))
    if not fit.converged or fit.separated:
        problem = "Separation: some estimates do not exist" if fit.separated else "The fit did not converge"
        yield Section(lines=[f"{problem}; see the warnings below."], alert=True)

    if fit.is_additive:
        return
    if fit.reml:
        yield Section(lines=[f"REML criterion at convergence: {criterion(-2 * fit.loglik)}"])
    elif not fit.is_classical and not fit.family.quasi:
        yield Section(grid=tables.criteria_grid(fit))
    if fit.digest.residual_kind:
        quantiles = [round(value, 5) if fit.separated else value for value in fit.digest.quantiles]
        yield Section(fit.digest.residual_kind, tables.quantile_grid(quantiles))


def _random_effects(fit: Record) -> Iterator[Section]:
    if fit.is_mixed:
        groups = "; ".join(f"{name}, {len(fit.recipe.groups[name])}{_relation(fit, name)}" for name in fit.varcorr)
        grid = random_grid(fit.varcorr, fit.digest.terms, _residual_sd(fit), fit.diagnostics.has_no_errors)
        yield Section("Random effects", grid, [f"Number of obs: {fit.nobs}, groups: {groups}"])


def _structure(fit: Record) -> Iterator[Section]:
    """Where every visit has its own SD, or every pair its own correlation, those are shown as a matrix."""
    term, values = fit.specification.term, fit.correlation_params
    if term and (term.by_visit or term.structure.by_pair) and (matrices := _residual_matrices(fit)):
        for arm, matrix in matrices.items():
            yield Section(f"Residual covariance{f' in {arm}' * bool(arm)}", tables.covariance_grid(matrix))
        values = {name: value for name, value in values.items() if not term.structure.by_pair or "range" in name}
    elif term:
        values |= fit.structure_params
    if values:
        yield Section("Correlation parameters", tables.values_grid(values))


def _residual_matrices(fit: Record) -> dict[str, pd.DataFrame]:
    """Empty if the residual SD changes from group to group."""
    try:
        found = fit.residual_cov
    except InputError:
        return {}
    return found if isinstance(found, dict) else {"": found}


def _relation(fit: Record, group: str) -> str:
    own = fit.estimates.groups[group]
    if own.field is not None:
        return f" (Matern, nu = {own.field.nu:g})"
    return " (related by relmat)" * (own.level_variances is not None)


def _residual_sd(fit: Record) -> float | None:
    """The residual SD of a Gaussian model, if all rows share it. lme4 prints it among the random effects."""
    is_gaussian = fit.family.dispersion == "sigma" and "sigma" in fit.family_params
    has_one = fit.is_linear or fit.kind == "nlmer" or (fit.has_residual_structure and not has_sd_ratios(fit))
    return fit.sigma if is_gaussian and has_one else None


def _coefficients(fit: Record, table: pd.DataFrame, ddf: str | None, robust: list[str]) -> Iterator[Section]:
    family, rule = fit.family, fit.df_rule(ddf)
    title = "Parametric coefficients" if fit.is_additive else "Parameters" if curve_of(family) else "Coefficients"
    title = "Fixed effects" if fit.is_mixed and not fit.is_additive else title
    if aliased := int(Reported.of(fit, fit.estimates.means).aliased(fit).sum()):
        title += f" ({aliased} not defined because of singularities)"
    sections, p_values = [Section(lines=["No coefficients"])], [table["p_value"]]
    if len(table):
        sections = [Section(title, tables.coefficient_grid(fit, table, rule))]
    for name in ["thresholds"] if family.nominal else fit.submodel_coef:
        own, prefix = coef_table(fit, ddf, component=name), "" if family.nominal else f"{name}:"
        title = "Threshold coefficients" if family.nominal else f"Submodel of {name} ({family.params[name].name} link)"
        sections.append(Section(title, tables.coefficient_grid(fit, own, fit.df_rule(ddf_of(fit, name, ddf)), prefix)))
        p_values.append(own["p_value"])
    if fit.recipe.smooths:
        smooths = smooth_table(fit)
        grid = tables.smooths_grid(smooths, "F" if fit.has_pearson_dispersion else "Chi.sq")
        sections.append(Section("Approximate significance of smooth terms", grid))
        p_values.append(smooths["p_value"])
    legend = ["---", _LEGEND] if any((p < 0.1).any() for p in p_values) else []
    sections[-1] = sections[-1]._replace(lines=[*sections[-1].lines, *robust, *legend])
    yield from sections
    among_effects = {"sigma"} if fit.is_mixed and _residual_sd(fit) is not None else set()
    if any(name not in among_effects for name, *_ in fit.digest.extras):
        yield Section("Thresholds" if fit.family.ordinal else "Family parameters", tables.extras_grid(fit))


def _fit_statistics(fit: Record, robust: bool) -> Iterator[Section]:
    if fit.is_additive:
        yield Section(lines=list(_additive(fit)))
    if fit.is_mixed or fit.is_additive:
        return
    if fit.has_residual_structure:
        sd = _residual_sd(fit)
        sigma = [] if sd is None else [f"Residual standard error: {number(sd)}"]
        yield Section(lines=[*sigma, f"Number of obs: {fit.nobs}"])
        return
    if has_sums_of_squares(fit):
        yield Section(lines=list(_least_squares(fit, robust)))
        return
    if fit.is_classical:
        dispersion = number(fit.dispersion, 7) if fit.family.dispersion else "1"
        yield Section(lines=[f"(Dispersion parameter for {fit.family.name} family taken to be {dispersion})"])
    lines = []
    if curve_of(fit.family) and fit.is_classical:
        lines = [f"Residual deviance: {number(fit.deviance, 5)} on {fit.df_resid} degrees of freedom"]
    elif fit.family.has_deviance and fit.kind in ("lm", "glm") and _has_one_predictor(fit):
        null, residual = column([fit.null_deviance, fit.deviance], [max(fit.null_deviance, fit.deviance)], 5)
        lines = [
            f"    Null deviance: {null} on {fit.df_null} degrees of freedom",
            f"Residual deviance: {residual:>{len(null)}} on {fit.nobs - fit.rank} degrees of freedom",
        ]
    lines.append(f"AIC: {criterion(fit.aic)}" if fit.is_classical else f"Number of obs: {fit.nobs}")
    yield Section(lines=[*lines, f"Number of iterations: {fit.diagnostics.iterations}"])


def _additive(fit: Record) -> Iterator[str]:
    """The last lines of mgcv's summary."""
    own = fit.digest.additive or {"adj_r2": np.nan, "criterion": np.nan}
    shares = [f"R-sq.(adj) = {own['adj_r2']:.3f}"] if np.isfinite(own["adj_r2"]) else []
    shares += [f"Deviance explained = {fit.r2:.1%}"] if np.isfinite(fit.r2) else []
    yield "   ".join([*shares, f"AIC = {criterion(fit.aic)}"])
    scale = [f"Scale est. = {number(fit.dispersion, 5)}"] if np.isfinite(fit.dispersion) else []
    yield "   ".join([f"-{'REML' if fit.reml else 'ML'} = {criterion(-own['criterion'])}", *scale, f"n = {fit.nobs}"])


def _has_one_predictor(fit: Record) -> bool:
    """Whether the null model is the intercept alone, for a response of one plain number a row."""
    return not (fit.recipe.submodels or fit.family.has_levels or fit.family.response_width > 1)


def _least_squares(fit: Record, robust: bool) -> Iterator[str]:
    yield f"Residual standard error: {number(fit.sigma)} on {fit.df_resid} degrees of freedom"
    if fit.is_linear and (df := fit.df_null - fit.df_resid) > 0:
        yield f"Multiple R-squared: {number(fit.r2)},  Adjusted R-squared: {number(fit.adj_r2)}"
        if fit.specification.log_prior is not None:  # the F distribution is that of unpenalised sums of squares
            return
        p_value = format_p(fdtrc(df, fit.df_resid, max(fit.f_statistic, 0)), "NA")
        label = "F-statistic (not robust)" if robust else "F-statistic"
        yield f"{label}: {number(fit.f_statistic)} on {df} and {fit.df_resid} DF,  p-value: {p_value}"


def _correlations(fit: Record, wanted: bool | None) -> Iterator[Section]:
    known = (fit.se > 0).to_numpy()
    by_default = fit.is_mixed and not fit.is_additive
    if known.sum() < 2 or not (by_default if wanted is None else wanted):
        return
    if wanted is None and known.sum() > _MOST_CORRELATED:
        yield Section(lines=[f"Use summary(correlation=True) for the correlations of the {known.sum()} fixed effects."])
    else:
        title = "Correlation of Fixed Effects" if fit.is_mixed else "Correlation of Coefficients"
        yield Section(title, tables.correlation_grid(fit.vcov.loc[known, known]))


def _closing(fit: Record) -> Iterator[Section]:
    counts = {"deleted due to missingness": fit.digest.n_missing, "with no weight left out": fit.digest.n_weightless}
    notes = [f"({n} observation{'s' * (n > 1)} {fate})" for fate, n in counts.items() if n]
    if fit.has_pearson_dispersion and fit.df_resid == 0:
        notes.append("All residuals are 0: with no residual degrees of freedom there are no standard errors or tests.")
    elif (has_sums_of_squares(fit) or fit.recipe.smooths) and is_perfect(fit):
        notes.append("The fit is essentially perfect, so its standard errors and tests reflect rounding error only.")
    notes += [
        f"{name} ran to the end of its range, so this is the limiting model and {name} has no standard error."
        for name, end in fit.diagnostics.at_limit.items()
        if not np.isnan(end)
    ]
    if fit.nagq > 1 and fit.specification.nagq in ("auto", 1):
        peer = "mgcv" if fit.is_additive else "glmmTMB" if fit.reml else "lme4"
        notes.append(
            f"Laplace's approximation is poor for these data, so the fit uses {fit.nagq} quadrature nodes."
            + f" nagq=1 gives Laplace's fit, as {peer} does." * (fit.specification.nagq == "auto")
        )
    if fit.diagnostics.has_no_errors:
        notes.append(NO_ESTIMATES)
    if not fit.family.has_mean and not fit.family.has_levels:
        notes.append("This family has no `mean` function, so fitted values and predictions are mu.")
    if notes:
        yield Section(lines=notes, prose=True)
    if fit.diagnostics.messages:
        yield Section("Warnings", lines=[text for _, text in fit.diagnostics.messages], prose=True, alert=True)

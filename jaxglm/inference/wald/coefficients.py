"""The table of coefficients, of the mean or of any submodel."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_level
from jaxglm.fitting import MEAN, Record
from jaxglm.inference.estimands import Columns, Reported, t_tests
from jaxglm.inference.wald.robust import with_options

METHOD_NAMES = {
    "satterthwaite": "Satterthwaite's degrees of freedom",
    "kenward-roger": "Kenward and Roger's method",
    "residual": "the residual degrees of freedom",
    "bell-mccaffrey": "Bell and McCaffrey's degrees of freedom",
    "cluster": "one degree of freedom fewer than clusters",
}
_RATIOS = {"logit": "Odds ratios", "cloglog": "Hazard ratios"}


def coef_table(
    self: Record,
    ddf: str | None = None,
    cov: str | None = None,
    cluster: Any = None,
    exponentiate: bool = False,
    level: float = 0.95,
    component: str | None = None,
) -> Table:
    """The coefficients with their Wald tests and intervals: `estimate, se, df, statistic, p_value, lower, upper`.

    `df` is infinite for a z test. An aliased or separated coefficient has no test.

    Args:
        ddf: "satterthwaite" (the default for `lmer`), "kenward-roger", "residual" (the default where the dispersion
            is estimated from the residuals) or "asymptotic".
        cov: "HC0", "HC1", "HC2", "HC3" or "CR2", for standard errors that do not rely on the model's variance.
        cluster: A column name or one label a row, for standard errors that allow any dependence within a label.
        exponentiate: Give odds or rate ratios. `se` is then that of the ratio, by the delta method, and the test is
            unchanged.
        level: The coverage of the intervals.
        component: A submodel, such as "zi", in place of the mean; "thresholds" for nominal ones; or "all", where a
            submodel's rows are named as in `zi:x`.
    """
    check_level(level)
    fit = with_options(self, cov, cluster)
    chosen = _components(fit, component)
    own = Reported.of(fit, chosen)
    columns = _tests(fit, own, ddf, level, chosen == list(fit.estimates.means))
    if exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
            columns["se"] = columns["se"] * columns["estimate"]
    names = own.names if len(chosen) > 1 or component in (None, "all") else fit.estimates.predictors[chosen[0]].names
    tests = kind_of_tests(fit, ddf_of(fit, component, ddf))
    heading = f"{_title(fit, chosen, exponentiate)}: {tests}, and {100 * level:g}% Wald intervals"
    notes = [*(event_note(fit) if MEAN in chosen else ()), *error_notes(fit), *_gaps(fit, own)]
    return Table.of(columns, heading, notes, pd.Index(names, object))


def _components(fit: Record, component: str | None) -> list[str]:
    """The predictors whose coefficients the table has."""
    if component is None:
        return list(fit.estimates.means)
    named = {name or "".join(fit.family.means[:1]): [name] for name in fit.estimates.predictors}
    named |= {"thresholds": list(fit.family.extra_names)} if fit.family.nominal else {}
    named = {"all": list(fit.estimates.predictors)} | {name: own for name, own in named.items() if name}
    if isinstance(component, str) and component in named:
        return named[component]
    others = "".join(f"{name!r}, " for name in named if name != "all")
    is_shared = component in list(fit.family_params)
    shared = f" {component} has no submodel here; fit.confint() has its interval." if is_shared else ""
    raise InputError(f"component must be {others}'all', or None for the mean, not {component!r}.{shared}")


def _tests(fit: Record, own: Reported, ddf: str | None, level: float, is_mean: bool) -> Columns:
    """The columns of the table.

    A coefficient's gradient is a row of the identity, so this indexes the covariance's root where `each` multiplies it.
    """
    if ddf is None and is_mean:
        return t_tests(own.estimate, own.se, fit.coefficient_df, level)
    if fit.has_residual_structure and not fit.estimates.robust and (of_sigma := own.positions >= len(fit.beta)).any():
        # Small-sample rules are for the mean, so sigma's coefficients get z tests.
        mean = _tests(fit, Reported.of(fit, [MEAN]), ddf, level, True)
        found = t_tests(own.estimate[of_sigma], own.se[of_sigma], np.inf, level)
        return found if of_sigma.all() else {key: np.append(mean[key], found[key]) for key in found}
    if (name := fit.df_rule(ddf)) in ("asymptotic", "residual"):  # These need no root, which a wide model pays for.
        return t_tests(own.estimate, own.se, np.inf if name == "asymptotic" else fit.df_resid or np.nan, level)
    rows, uncertainty = own.positions, fit.uncertainty(ddf)
    variances, rule = uncertainty.variances(lambda matrix: (matrix[rows] ** 2).sum(1)), uncertainty.df
    se = np.where(np.isnan(own.se), np.nan, np.sqrt(variances))
    return t_tests(own.estimate, se, rule.each(None if rule.basis is None else rule.basis[rows]), level)


def _title(fit: Record, chosen: list[str], exponentiate: bool) -> str:
    plain = "Exponentiated coefficients" if exponentiate else "Coefficients"
    if fit.family.multinomial:
        return f"{'Odds ratios' if exponentiate else 'Log odds'} against {(fit.response_levels or ('',))[0]}"
    if len(chosen) > 1 or (fit.family.means and chosen[0] in fit.estimates.means):
        return plain
    (name,) = chosen
    link = (fit.family.link if name == MEAN else fit.family.params[name]).name
    if not exponentiate:
        return plain if name == MEAN else f"{plain} of {name} ({link} link)"
    if link == "log":
        return f"Ratios of {name or _of_log_link(fit)}"
    if link == "cloglog" and fit.family.ordinal and name == MEAN:
        return "Reciprocals of hazard ratios"  # the predictor is subtracted from the thresholds
    return _RATIOS.get(link, plain) + f" of {name}" * (name != MEAN)


def _of_log_link(fit: Record) -> str:
    """What a log link's coefficients multiply. That is the mean only if it is in proportion to mu in all rows."""
    family = fit.family.uncensored
    if family.mean_is_mu:
        return "means"
    if family.traits.inner is not None:
        is_truncated = family.traits.constructor in ("truncated", "zero_truncated")
        return f"means before {'truncation' if is_truncated else 'zeros are added or removed'}"
    return "mu" if fit.recipe.submodels or family.is_own else "means"


def ddf_of(fit: Record, component: str | None, ddf: str | None) -> str | None:
    """The `ddf` for a component's tests. Small-sample rules are for the mean, so sigma's coefficients get z tests."""
    is_sigma = fit.has_residual_structure and component not in (None, "all")
    return "asymptotic" if is_sigma else ddf


def kind_of_tests(fit: Record, ddf: str | None = None) -> str:
    """Such as "t tests with Satterthwaite's degrees of freedom"."""
    rule = fit.df_rule(ddf)
    return "z tests" if rule == "asymptotic" else f"t tests with {METHOD_NAMES[rule]}"


def event(fit: Record) -> str | None:
    """For a response with two labels, the outcome whose probability is modelled, as in "status = dead"."""
    levels = fit.response_levels or ()
    return f"{fit.formula.response} = {levels[1]}" if len(levels) == 2 and not fit.family.has_levels else None


def event_note(fit: Record) -> list[str]:
    levels = fit.response_levels or ()
    return [f"The model is of the probability that {event(fit)}, rather than {levels[0]}."] if event(fit) else []


def error_notes(fit: Record) -> list[str]:
    """What a table says of a robust covariance, if the fit has one."""
    return list(fit.estimates.robust.notes) if fit.estimates.robust else []


def _gaps(fit: Record, own: Reported) -> list[str]:
    """The notes that say why some cells of the table are blank."""
    notes = []
    if fit.separated:
        drop1 = "jg.drop1" + " of the fit from before .robust()" * (fit.estimates.robust is not None)
        notes.append(f"Separation leaves some coefficients with no Wald test; {drop1} gives likelihood-ratio tests.")
    elif fit.diagnostics.infinite:
        notes.append(f"The data do not determine {', '.join(fit.diagnostics.infinite)}.")
    if own.aliased(fit).any():
        earlier = "earlier ones, or of the thresholds'" if fit.family.nominal else "earlier ones"
        notes.append(f"A coefficient with no estimate is aliased: its column is a combination of {earlier}.")
    return notes

"""The table of coefficients, of the mean or of any submodel."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_level
from jaxglm.fitting import MEAN, Record, label
from jaxglm.inference.estimands import Columns, t_tests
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
        component: A submodel, such as "zi", in place of the mean; or "all", where its rows are named as in `zi:x`.
    """
    check_level(level)
    fit = with_options(self, cov, cluster)
    chosen = _components(fit, component)
    parts = [_tests(fit, name, ddf, level) for name in chosen]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
            columns["se"] = columns["se"] * columns["estimate"]
    names = [
        label(own, name) if len(chosen) > 1 else name for own in chosen for name in fit.estimates.predictors[own].names
    ]
    heading = f"{_title(fit, chosen, exponentiate)}: {kind_of_tests(fit, ddf)}, and {100 * level:g}% Wald intervals"
    notes = [*(event_note(fit) if MEAN in chosen else ()), *error_notes(fit), *_gaps(fit, chosen)]
    return Table.of(columns, heading, notes, pd.Index(names, object))


def _components(fit: Record, component: str | None) -> list[str]:
    submodels = [name for name in fit.estimates.predictors if name != MEAN]
    if component is None or component in submodels:
        return [component or MEAN]
    if component == "all":
        return [MEAN, *submodels]
    others = "".join(f"{name!r}, " for name in submodels)
    shared = f" {component} has no submodel here; fit.confint() has its interval." * (
        component in list(fit.family_params)
    )
    raise InputError(f"component must be {others}'all', or None for the mean, not {component!r}.{shared}")


def _tests(fit: Record, component: str, ddf: str | None, level: float) -> Columns:
    """A coefficient's gradient is a row of the identity, so it picks a row of the covariance's root with no product."""
    own = fit.estimates.predictors[component]
    if ddf is None and component == MEAN:
        return t_tests(own.estimate, own.se, fit.coefficient_df, level)
    if (name := fit.df_rule(ddf)) in ("asymptotic", "residual"):  # These need no root, which a wide model pays for.
        return t_tests(own.estimate, own.se, np.inf if name == "asymptotic" else fit.df_resid or np.nan, level)
    rows, uncertainty = fit.estimates.positions(fit.family.extra_names)[component][own.shown], fit.uncertainty(ddf)
    variances, rule = uncertainty.variances(lambda matrix: (matrix[rows] ** 2).sum(1)), uncertainty.df
    se = np.where(np.isnan(own.se), np.nan, np.sqrt(variances))
    return t_tests(own.estimate, se, rule.each(None if rule.basis is None else rule.basis[rows]), level)


def _title(fit: Record, chosen: list[str], exponentiate: bool) -> str:
    plain = "Exponentiated coefficients" if exponentiate else "Coefficients"
    if len(chosen) > 1:
        return plain
    (name,) = chosen
    link = (fit.family.link if name == MEAN else fit.family.params[name]).name
    if not exponentiate:
        return plain if name == MEAN else f"{plain} of {name} ({link} link)"
    if link == "log":
        return f"Ratios of {name or 'means'}"
    return _RATIOS.get(link, plain) + f" of {name}" * (name != MEAN)


def kind_of_tests(fit: Record, ddf: str | None = None) -> str:
    """Such as "t tests with Satterthwaite's degrees of freedom"."""
    rule = fit.df_rule(ddf)
    return "z tests" if rule == "asymptotic" else f"t tests with {METHOD_NAMES[rule]}"


def event(fit: Record) -> str | None:
    """For a response with two labels, the outcome whose probability is modelled, as in "status = dead"."""
    levels = fit.response_levels or ()
    return f"{fit.formula.response} = {levels[1]}" if len(levels) == 2 and not fit.family.ordinal else None


def event_note(fit: Record) -> list[str]:
    levels = fit.response_levels or ()
    return [f"The model is of the probability that {event(fit)}, rather than {levels[0]}."] if event(fit) else []


def error_notes(fit: Record) -> list[str]:
    """What a table says of a robust covariance, if the fit has one."""
    return list(fit.estimates.robust.notes) if fit.estimates.robust else []


def _gaps(fit: Record, chosen: list[str]) -> list[str]:
    notes, predictors = [], fit.estimates.predictors
    if fit.separated:
        drop1 = "jg.drop1" + " of the fit from before .robust()" * (fit.estimates.robust is not None)
        notes.append(f"Separation leaves some coefficients with no Wald test; {drop1} gives likelihood-ratio tests.")
    absent = (
        label(own, n) for own in chosen for n, v in zip(predictors[own].names, predictors[own].estimate) if v != v
    )
    if any(name not in fit.diagnostics.infinite for name in absent):
        notes.append("A coefficient with no estimate is aliased: its column is a combination of earlier ones.")
    return notes

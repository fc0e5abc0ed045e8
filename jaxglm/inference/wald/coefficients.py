"""The table of fixed effects."""

from typing import Any

import numpy as np

from jaxglm.display.tables import Table
from jaxglm.errors import check_level
from jaxglm.fitting import MEAN, Record
from jaxglm.inference.estimands import Estimands, each, t_tests
from jaxglm.inference.wald.robust import with_options

METHOD_NAMES = {
    "satterthwaite": "Satterthwaite's degrees of freedom",
    "kenward-roger": "Kenward and Roger's method",
    "residual": "the residual degrees of freedom",
    "cluster": "one degree of freedom fewer than clusters",
}
_RATIOS = {"logit": "Odds ratios", "log": "Ratios of means", "cloglog": "Hazard ratios"}


def coef_table(
    self: Record,
    ddf: str | None = None,
    cov: str | None = None,
    cluster: Any = None,
    exponentiate: bool = False,
    level: float = 0.95,
) -> Table:
    """The fixed effects with their Wald tests and intervals: `estimate, se, df, statistic, p_value, lower, upper`.

    `df` is infinite for a z test. An aliased or separated coefficient has no test.

    Args:
        ddf: "satterthwaite" (the default for `lmer`), "kenward-roger", "residual" (the default where the dispersion
            is estimated from the residuals) or "asymptotic".
        cov: "HC0", "HC1", "HC2" or "HC3", for standard errors that do not rely on the model's variance.
        cluster: A column name or one label a row, for standard errors that allow any dependence within a label.
        exponentiate: Give odds or rate ratios. `se` is then that of the ratio, by the delta method, and the test is
            unchanged.
        level: The coverage of the intervals.
    """
    check_level(level)
    fit = with_options(self, cov, cluster)
    mean, rule = fit.estimates.predictors[MEAN], fit.df_rule(ddf)
    if ddf is None:
        columns = t_tests(mean.estimate, mean.se, fit.coefficient_df, level)
    else:
        alone = Estimands.linear(fit, np.eye(len(fit.beta))[mean.shown], known=np.isfinite(mean.estimate))
        columns = each(alone, fit.uncertainty(ddf), level) | {"estimate": mean.estimate}
    title = "Coefficients"
    if exponentiate:
        title = (
            f"{_RATIOS.get(fit.family.link.name, 'Exponentiated coefficients')} with {100 * level:g}% Wald intervals"
        )
        with np.errstate(over="ignore"):
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
        columns["se"] = columns["se"] * columns["estimate"]
    tests = "z tests" if rule == "asymptotic" else f"t tests with {METHOD_NAMES[rule]}"
    return Table.of(columns, f"{title}: {tests}", [*error_notes(fit), *_gaps(fit)], fit.names)


def error_notes(fit: Record) -> list[str]:
    """What a table says of a robust covariance, if the fit has one."""
    return list(fit.estimates.robust.notes) if fit.estimates.robust else []


def _gaps(fit: Record) -> list[str]:
    notes = []
    if fit.separated:
        notes.append("Separation leaves some coefficients with no Wald test; jg.drop1 gives likelihood-ratio tests.")
    if fit.rank < len(fit.names):
        notes.append("A coefficient with no estimate is aliased: its column is a combination of earlier ones.")
    return notes

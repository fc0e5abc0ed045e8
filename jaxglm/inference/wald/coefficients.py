"""The table of fixed effects."""

from typing import Any

import numpy as np

from jaxglm.errors import check_level
from jaxglm.fitting.record import Record
from jaxglm.inference.tables import Table
from jaxglm.inference.wald.contrasts import Wald
from jaxglm.inference.wald_limits import critical_value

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
    """The fixed effects with their Wald tests: `estimate, se, df, statistic, p_value`.

    `df` is infinite for a z test. An aliased or separated coefficient has no test.

    Args:
        ddf: "satterthwaite" (the default for `lmer`), "kenward-roger", "residual" (the default where the dispersion
            is estimated from the residuals) or "asymptotic".
        cov: "HC0", "HC1", "HC2" or "HC3", for standard errors that do not rely on the model's variance.
        cluster: A column name or one label a row, for standard errors that allow any dependence within a label.
        exponentiate: Give odds or rate ratios, with their Wald intervals as `lower` and `upper`. `se` is then that of
            the ratio, by the delta method, and the test is unchanged.
        level: The coverage of those intervals.
    """
    check_level(level)
    wald, first = Wald.of(self, ddf, cov, cluster), int(self.family.ordinal)
    estimate = self.coef.to_numpy()
    columns = wald.each(np.eye(len(self.beta))[first:], known=~np.isnan(estimate)) | {"estimate": estimate}
    title = "Coefficients"
    if exponentiate:
        title = _RATIOS.get(self.family.link.name, "Exponentiated coefficients")
        margin = critical_value(level, columns["df"]) * columns["se"]
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([estimate, estimate - margin, estimate + margin])
        columns |= {"estimate": ratio, "se": ratio * columns["se"], "lower": lower, "upper": upper}
        title += f" with {100 * level:g}% Wald intervals"
    tests = "z tests" if wald.method == "asymptotic" else f"t tests with {METHOD_NAMES[wald.method]}"
    return Table.of(columns, f"{title}: {tests}", robust_notes(cov, cluster) + _gaps(self), self.names)


def robust_notes(cov: str | None, cluster: Any) -> list[str]:
    """What a table says of its robust covariance, if it has one."""
    if cluster is None:
        return [] if cov is None else [f"Standard errors are robust ({cov.upper()})."]
    by = f" by {cluster}" if isinstance(cluster, str) else ""
    return [f"Standard errors are clustered{by} ({(cov or 'HC1').upper()})."]


def _gaps(fit: Record) -> list[str]:
    notes = []
    if fit.separated:
        notes.append("Separation leaves some coefficients with no Wald test; jg.drop1 gives likelihood-ratio tests.")
    if fit.rank < len(fit.names):
        notes.append("A coefficient with no estimate is aliased: its column is a combination of earlier ones.")
    return notes

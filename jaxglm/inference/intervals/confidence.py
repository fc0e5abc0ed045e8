"""`fit.confint()`."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice, check_level
from jaxglm.families import Link
from jaxglm.fitting import ParameterTable, Record
from jaxglm.inference.intervals.delta_method import errors, robust_df
from jaxglm.inference.intervals.profile_curves import chosen, interval_table
from jaxglm.inference.intervals.profiles import curves, has_exact_sigma, table_to_profile
from jaxglm.inference.limits import critical_value, within
from jaxglm.runtime.programs import program
from jaxglm.simulation.bootstrap import bootstrap


def confint(
    self: Record, level: float = 0.95, method: str | None = None, parm: Any = None, *, n: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Confidence intervals for the coefficients, the random effects' SDs and correlations, and the extra parameters.

    Args:
        level: The coverage.
        method: "profile", the default, inverts the likelihood-ratio test, by ML for a REML fit. "wald" uses the
            standard errors, on the log scale for an SD, Fisher's z for a correlation and the link scale for an extra
            parameter. "boot" takes percentiles of `fit.bootstrap`. For `lm`, the first two give the exact t interval.
            For `nls` the profile is cut at the quantile of t, as in R. A robust fit and a gam have no profile, and
            their default is "wald".
        parm: A parameter's name or a list of them. All by default.
        n: The number of bootstrap draws, at least 500.
        seed: The bootstrap's seed.

    Returns:
        `lower` and `upper` by parameter. An end that the data do not bound is the end of the parameter's range, such
        as 0, 1 or inf. An aliased column's are NaN.
    """
    check_level(level)
    table, is_robust = ParameterTable(self), self.estimates.robust is not None
    rows, default = chosen(table.names, parm), "wald" if is_robust or self.is_additive else "profile"
    method = default if method is None else str(method).lower()
    check_choice("method", method, ("profile", "wald", "boot"))
    labels = [table.names[j] for j in rows]
    if method == "boot":
        if not (isinstance(n, int | np.integer) and n >= 500):
            raise InputError(f"A percentile interval needs n of at least 500 draws, not {n!r}.")
        return bootstrap(self, n, seed=seed).confint(level).iloc[rows]
    # The profile of least squares has a closed form, which is the exact t interval that "wald" should give too.
    if method == "profile" or (self.kind == "lm" and has_exact_sigma(self) and not is_robust):
        found = curves(table_to_profile(self))
        return interval_table(labels, [found[j] for j in rows], level)
    return pd.DataFrame(_wald(table, level)[rows], pd.Index(labels, object), ["lower", "upper"])


def _wald(table: ParameterTable, level: float) -> np.ndarray:
    fit, values = table.fit, table.values
    critical = critical_value(level, robust_df(table, np.eye(len(values))))
    margins = (critical * errors(np.diagonal(table.covariance())))[:, None] * [-1, 1]
    ends = values[:, None] + margins
    for j in np.flatnonzero(margins[:, 1] > 0):
        value, margin, kind = values[j], margins[j], table.rows[j].kind
        if kind == "sd":
            with np.errstate(over="ignore"):
                ends[j] = value * np.exp(margin / value)
        elif kind == "cor":
            ends[j] = np.tanh(np.arctanh(value) + margin / (1 - value**2))
        elif kind == "structure":
            ends[j] = np.ravel(within(value, margin[1], table.rows[j].bounds))
        elif kind == "extra" and not fit.family.ordinal:
            ends[j] = np.sort(_through_link(value, margin, link=fit.family.params[table.rows[j].owner]))
    return ends


@program
def _through_link(value: Any, margins: Any, *, link: Link) -> Any:
    raw = link.forward(value)
    return link.inverse(raw + margins / jax.grad(link.inverse)(raw))

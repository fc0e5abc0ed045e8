"""`fit.confint()`."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice
from jaxglm.families import Link
from jaxglm.fitting.parameters import parameters
from jaxglm.fitting.record import Record
from jaxglm.inference.comparison import by_ml
from jaxglm.inference.estimates import covariance, estimates, listed, with_aliased
from jaxglm.inference.intervals.profile_curves import chosen, interval_table
from jaxglm.inference.intervals.profiles import curves
from jaxglm.inference.wald_limits import critical_value
from jaxglm.solve.programs import program


def confint(
    self: Record, level: float = 0.95, method: str = "profile", parm: Any = None, *, n: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Confidence intervals for the coefficients, the random effects' SDs and correlations, and the extra parameters.

    Args:
        level: The coverage.
        method: "profile" inverts the likelihood-ratio test, by ML for a REML fit. "wald" uses the standard errors,
            on the log scale for an SD, Fisher's z for a correlation and the link scale for an extra parameter. "boot"
            takes percentiles of a parametric bootstrap. For `lm`, the first two give the exact t interval.
        parm: A parameter's name or a list of them. All by default.
        n: The number of bootstrap draws, at least 500.
        seed: The bootstrap's seed.

    Returns:
        `lower` and `upper` by parameter. An end that the data do not bound is the end of the parameter's range, such
        as 0, 1 or inf. An aliased column's are NaN.
    """
    z, (names, positions) = critical_value(level), listed(self.setup)
    rows, method = chosen(names, parm), str(method).lower()
    check_choice("method", method, ("profile", "wald", "boot"))
    labels = [names[j] for j in rows]
    if method == "boot":
        if not (isinstance(n, int | np.integer) and n >= 500):
            raise InputError(f"A percentile interval needs n of at least 500 draws, not {n!r}.")
        from jaxglm.simulation.resampling import bootstrap

        return bootstrap(self, n, seed=seed).confint(level).iloc[rows]
    if method == "profile" or (method == "wald" and self.kind == "lm"):
        found = curves(by_ml(self))
        return interval_table(labels, [found[j] for j in rows], level)
    return pd.DataFrame(with_aliased(_wald(self, z), positions)[rows], pd.Index(labels, object), ["lower", "upper"])


def _wald(fit: Record, z: float) -> np.ndarray:
    named, values = parameters(fit.setup), estimates(fit)
    margins = np.sqrt(np.diagonal(covariance(fit)))[:, None] * [-z, z]
    ends = values[:, None] + margins
    for j in np.flatnonzero(margins[:, 1] > 0):
        value, margin, kind = values[j], margins[j], named.kinds[j]
        if kind == "sd":
            with np.errstate(over="ignore"):
                ends[j] = value * np.exp(margin / value)
        elif kind == "cor":
            ends[j] = np.tanh(np.arctanh(value) + margin / (1 - value**2))
        elif kind == "extra" and not fit.family.ordinal:
            ends[j] = np.sort(_through_link(value, margin, link=fit.family.params[named.plain_names[j]]))
    return ends


@program
def _through_link(value: Any, margins: Any, *, link: Link) -> Any:
    raw = link.forward(value)
    return link.inverse(raw + margins / jax.grad(link.inverse)(raw))

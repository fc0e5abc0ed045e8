"""`fit.robust()`: the same fit with standard errors that do not rely on the model's variance."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice, warn
from jaxglm.fitting import Record, sandwich

R = TypeVar("R", bound=Record)

_KINDS = ("HC0", "HC1", "HC2", "HC3", "CR2")
_MOST_WAYS = 4
_LACKING = (
    "Some coefficients or contrasts have no standard error: their robust variance is 0 by construction or negative, "
    "as where they rest on single rows or clusters."
)


def robust(self: R, cov: str | None = None, cluster: Any = None) -> R:
    """A copy of the fit whose sandwich covariance and degrees of freedom every analysis uses.

    Args:
        cov: "HC0", "HC1" (the default), "HC2" or "HC3". With one `cluster`, "CR2" corrects for each cluster's leverage
            and gives each contrast its own degrees of freedom, which is the better choice with few clusters.
        cluster: A column name or one label a row, for standard errors that allow any dependence within a label. A list
            of two, such as `["firm", "year"]`, allows dependence between rows that share either.
    """
    kind, ways = "HC1" if cov is None else str(cov).upper(), _ways(cluster, self.design.table.n_rows)
    check_choice("cov", kind, _KINDS)
    if kind == "CR2" and len(ways) != 1:
        if not ways and (self.is_mixed or self.specification.term is not None):
            raise InputError("cov='CR2' needs one cluster= column, such as the one that names the subjects.")
        other = "For two-way clusters, use cov='HC1'." if ways else "For independent rows, use cov='HC2'."
        raise InputError(f"cov='CR2' needs one cluster= column. {other}")
    if ways and kind in ("HC2", "HC3"):
        raise InputError(f"{kind} corrects single rows, not clusters. With cluster=, use cov='HC0', 'HC1' or 'CR2'.")
    found = sandwich(self.likelihood, kind, [_codes(self, way) for way in ways])
    named = all(isinstance(way, str) for way in ways)
    how = "robust" if not ways else f"clustered by {' and '.join(ways)}" if named else "clustered"
    notes: tuple[str, ...] = (f"Standard errors are {how} ({kind}).",)
    notes += ("Only the mean's coefficients have robust errors.",) * self.has_residual_structure
    fit = self.with_uncertainty(replace(found, notes=notes, request=(kind, *ways) if named else ()))
    pairs = list(zip(self.estimates.predictors.values(), fit.estimates.predictors.values()))
    pairs = pairs[:1] if self.has_residual_structure else pairs
    if found.deficit is not None and any((np.isfinite(old.estimate) & np.isnan(new.se)).any() for old, new in pairs):
        return fit.with_uncertainty(replace(fit.estimates.robust or found, notes=(*notes, _LACKING)))
    return fit


def _ways(cluster: Any, n_rows: int) -> list[Any]:
    """Each way to cluster, as a column's name or the rows' labels."""
    if isinstance(cluster, pd.DataFrame):
        ways = [column for _, column in cluster.items()]
    elif isinstance(cluster, np.ndarray) and cluster.ndim == 2:
        ways = list(cluster.T)
    elif isinstance(cluster, list | tuple) and len(cluster) != n_rows and len(cluster) <= _MOST_WAYS:
        ways = list(cluster)
    else:
        return [] if cluster is None else [cluster]
    if not 0 < len(ways) <= _MOST_WAYS or not all(isinstance(way, str) or np.ndim(way) for way in ways):
        raise InputError(
            f"cluster must be a column name, one label for each of the {n_rows:,} rows, or a list of up to "
            f"{_MOST_WAYS} of those."
        )
    return ways


def _codes(fit: Record, way: Any) -> np.ndarray:
    codes, name = fit.design.labels("cluster", way).codes, way if isinstance(way, str) else "cluster"
    if (codes < 0).any():
        raise InputError(f"{name} is missing in {(codes < 0).sum():,} of the fit's rows, so they are in no cluster.")
    if not codes.any():
        raise InputError(f"{name} has only one level, and a cluster-robust covariance needs several.")
    return codes.astype(np.int64)


def with_options(fit: R, cov: str | None, cluster: Any) -> R:
    """The fit, made robust if either option is given."""
    return fit if cov is None and cluster is None else robust(fit, cov, cluster)


def as_requested(fit: R, request: tuple[str, ...]) -> R:
    """The fit, made robust by the `request` that another fit's `Uncertainty` records."""
    kind, *columns = request
    return robust(fit, kind, columns or None)


def update(self: R, formula: str | None = None, **options: Any) -> R:
    """Refit with a changed formula, in which `.` is what stood there before, or with other options or `data`.

    A robust fit stays robust in the same way.
    """
    fit, before = Record.update(self, formula, **options), self.estimates.robust
    if before is None:
        return fit
    try:
        if not before.request:
            raise InputError("The clusters were an array and not a column, so call .robust(cluster=...) on it again.")
        return as_requested(fit, before.request)
    except InputError as error:
        warn(f"The updated fit has the model's own standard errors, not robust ones. {error}")
        return fit

"""One design fitted to many responses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.design import Design, Factor, Levels, as_table
from jaxglm.design.alignment import match_rows
from jaxglm.design.columns import to_column
from jaxglm.design.evaluate import recode_seen
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.families.censored import is_censored
from jaxglm.fitting import ParameterTable, Record, refit_each, statuses
from jaxglm.runtime.devices import using
from jaxglm.simulation.simulate import check_not_robust, column_names


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits(Result):
    """The result of `Fit.refit_many`, with a row for each response. `result["coef"]` works too.

    Attributes:
        coef: The fixed effects, responses by coefficients; `se`, `df` and `p_value` are shaped alike.
        params: Every parameter, named like the rows of `confint`: the coefficients, those of submodels, the SDs and
            correlations of the random effects, and the extra parameters.
        family_params: The extra parameters alone, such as `sigma` or `theta`.
        varcorr: By grouping factor, the covariance matrices of its effects. `.loc[label]` is one response's.
        status: What became of each response.
    """

    coef: pd.DataFrame
    se: pd.DataFrame
    df: pd.DataFrame
    p_value: pd.DataFrame
    loglik: pd.Series
    status: pd.Series
    params: pd.DataFrame
    family_params: pd.DataFrame
    varcorr: dict[str, pd.DataFrame]

    @property
    def converged(self) -> pd.Series:
        """As each single fit's `converged`, which holds under separation too: see `status` for that."""
        fitted = self.coef.notna().any(axis=1) | (self.status.cat.codes <= statuses.SEPARATED)
        return fitted.rename("converged")

    @property
    def n_failed(self) -> int:
        """The responses that did not converge, were separated or lost a level to missing values."""
        return statuses.count_failed(self.status)

    def __getitem__(self, name: str) -> Any:
        if name not in (*self.__dataclass_fields__, "converged"):
            raise KeyError(name)
        return getattr(self, name)

    def _shown(self) -> Table:
        return Table.of_terms(self.coef, f"Fits of {statuses.describe(self.status, 'responses')}")


def refit_many(
    self: Record,
    Y: Any,
    *,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> ManyFits:
    """Fit this model's design to each column of `Y`, with the numbers that single fits would give.

    Args:
        Y: A table or a matrix, with the rows of the fit's table or only those that the fit used. They match by
            label if both are from pandas, and otherwise by position.
            Values are on the scale of the formula's left side, as `simulate` gives them, or a factor's labels. A NaN
            drops that row from that response alone.
            Where a response has several columns, so has each of these: give a table with two
            levels of column labels, as `simulate` does, or an array shaped (rows, responses, columns). A censored
            response has `low` and `high`, or `time` and `status`.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    check_not_robust(self, "refit_many", "Call fit.update(data=...) for each response")
    values, labels = _read_columns(self, Y) if column_names(self) else _read(self.design, Y, self.response_levels)
    with using(device, executor):
        found = refit_each(self, values, labels, executor, progress)
    rows, coef = ParameterTable(self).rows, found.params[:, : len(self.names)]
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * special.stdtr(found.df, -np.abs(coef / found.se))
    params = pd.DataFrame(found.params, labels, [row.name for row in rows])
    extras = params.loc[:, [row.kind == "extra" for row in rows]].rename(columns=lambda n: n.removeprefix("family:"))
    varcorr = {}
    for (group, own), matrices in zip(self.varcorr.items(), found.covariances):
        index = pd.MultiIndex.from_product([labels.to_flat_index(), own.columns])
        varcorr[group] = pd.DataFrame(np.concatenate(matrices), index, own.columns)
    by_name = partial(pd.DataFrame, index=labels, columns=self.names)
    return ManyFits(
        coef=by_name(coef),
        se=by_name(found.se),
        df=by_name(found.df),
        p_value=by_name(p_value),
        loglik=pd.Series(found.loglik, labels, name="loglik"),
        status=statuses.as_series(found.codes, labels),
        params=params,
        family_params=extras.assign(**self.specification.fixed or {}),
        varcorr=varcorr,
    )


def _read_columns(fit: Record, responses: Any) -> tuple[np.ndarray, pd.Index]:
    """Shaped (responses, columns, rows used), and the responses' names."""
    names, censored = column_names(fit), is_censored(fit.family)
    if not isinstance(responses, pd.DataFrame) and np.ndim(responses) == 3:
        n_rows, n, width = np.shape(responses)
        columns = pd.MultiIndex.from_product([range(n), [*names, *range(width)][:width]])
        values, _ = _read(fit.design, np.reshape(responses, (n_rows, -1)))
    else:
        values, columns = _read(fit.design, responses)
    given = set(columns.get_level_values(-1)) if columns.nlevels == 2 and columns.is_unique else set()
    forms = [names[:2], names, ("time", "status")] if censored else [names]
    labels = columns.get_level_values(0).unique()
    form = next((form for form in forms if given == set(form) and len(columns) == len(labels) * len(form)), None)
    if form is None:
        raise InputError(
            f"Each response in Y needs the columns {', '.join(map(str, forms[0]))}. Give a table with two levels of "
            "column labels, as fit.simulate() and pd.concat({'first': table, ...}, axis=1) do."
        )
    values = values[columns.get_indexer(pd.MultiIndex.from_product([labels, form]))].reshape(len(labels), len(form), -1)
    return (_as_ranges(fit, values, "status" in form) if censored else values), labels


def _as_ranges(fit: Record, values: np.ndarray, by_status: bool) -> np.ndarray:
    """A censored response's (low, high, entry). As in `Surv`, one missing end is open."""
    low, high, *entry = values.swapaxes(0, 1)
    if by_status:
        form = fit.design.response.censoring if fit.design.response else None
        if form not in ("right", "left", "counting") or not np.isin(high[~np.isnan(high)], (0, 1)).all():
            raise InputError("A status in Y must be 0 or 1, for a fit censored on one side. Or give low and high.")
        time = np.where(np.isnan(high), np.nan, low)
        other = np.where(high == 1, time, np.nan)
        low, high = (other, time) if form == "left" else (time, other)
    known = ~(np.isnan(low) & np.isnan(high))
    low, high = np.where(known & np.isnan(low), -np.inf, low), np.where(known & np.isnan(high), np.inf, high)
    return np.stack(np.broadcast_arrays(low, high, entry[0] if entry else fit.observed.y[2]), axis=1)


def _positions(column: pd.Series, levels: Levels) -> Any:
    """Labels as their positions among the levels. Numbers are positions already."""
    if pd.api.types.is_numeric_dtype(column) or not isinstance(labels := to_column(column, "Y"), Factor):
        return column
    codes = recode_seen(labels.drop_unused(), levels, f"The column {column.name!r} of Y").codes
    return pd.Series(np.where(codes < 0, np.nan, codes), column.index)


def _read(design: Design, responses: Any, levels: tuple[str, ...] | None = None) -> tuple[np.ndarray, pd.Index]:
    """Shaped (responses, rows used), and the responses' names."""
    has_labels = isinstance(responses, pd.Series | pd.DataFrame)
    if isinstance(responses, pd.Series):
        responses = responses.to_frame()
    elif not isinstance(responses, pd.DataFrame) and (isinstance(responses, dict) or hasattr(responses, "schema")):
        table = as_table(responses)
        responses, has_labels = table.to_pandas(), table.has_labels
    if levels and isinstance(responses, pd.DataFrame):
        responses = responses.apply(_positions, levels=Levels(levels))
    try:
        values = (
            responses.to_numpy(float, na_value=np.nan)
            if isinstance(responses, pd.DataFrame)
            else np.asarray(responses, float)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"Y must hold numbers only: {error}.") from error
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.size:
        raise InputError(f"Y must have {design.n_rows:,} rows and a column for each response, but is {values.shape}.")
    labels = responses.columns if isinstance(responses, pd.DataFrame) else pd.RangeIndex(values.shape[1])
    rows = match_rows("Y", responses if has_labels else values, design.table.rows_to_match, design.rows)
    return values[rows].T, labels

"""One design fitted to many responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.design import Design, as_table
from jaxglm.design.alignment import match_rows
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import Record, refit_each, statuses
from jaxglm.runtime.devices import using
from jaxglm.simulation.simulate import check_not_robust


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits(Result):
    """The result of `Fit.refit_many`, with a row for each response. `result["coef"]` works too.

    Attributes:
        coef: The fixed effects, responses by coefficients; `se`, `df` and `p_value` are shaped alike.
        status: What became of each response.
    """

    coef: pd.DataFrame
    se: pd.DataFrame
    df: pd.DataFrame
    p_value: pd.DataFrame
    loglik: pd.Series
    status: pd.Series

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
            Values are on the scale of the formula's left side, as `simulate` gives them. A NaN drops that row from
            that response alone.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    check_not_robust(self, "refit_many", "Call fit.update(data=...) for each response")
    values, labels = _read(self.design, Y)
    with using(device, executor):
        tables, loglik, codes = refit_each(self, values, labels, executor, progress)
    coef, se, df = tables[..., self.family.ordinal :].transpose(1, 0, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * special.stdtr(df, -np.abs(coef / se))
    frames = (pd.DataFrame(table, labels, self.names) for table in (coef, se, df, p_value))
    logliks = pd.Series(loglik, labels, name="loglik")
    return ManyFits(*frames, logliks, statuses.as_series(codes, labels))  # type: ignore[call-arg, arg-type]


def _read(design: Design, responses: Any) -> tuple[np.ndarray, pd.Index]:
    """Shaped (responses, rows used), and the responses' names."""
    has_labels = isinstance(responses, pd.Series | pd.DataFrame)
    if isinstance(responses, pd.Series):
        responses = responses.to_frame()
    elif not isinstance(responses, pd.DataFrame) and (isinstance(responses, dict) or hasattr(responses, "schema")):
        table = as_table(responses)
        responses, has_labels = table.to_pandas(), table.has_labels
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
    return values[
        match_rows("Y", responses if has_labels else values, design.table.rows_to_match, design.rows)
    ].T, labels

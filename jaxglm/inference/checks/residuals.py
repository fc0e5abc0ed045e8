"""`fit.residuals()`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Record, quantile_residuals, scaled_residuals


def residuals(self: Record, type: str = "deviance", seed: int = 0) -> Any:
    """Residuals on the table's index, NaN for rows that were left out.

    A multinomial fit, or one whose mean has several columns, has a column of response or Pearson residuals for each.
    A censored row's value counts as the fitted mean within its range, or for quantile residuals as a draw from it.

    Args:
        type: "deviance", "pearson", "response", "working", or "quantile": the normal quantile of the fitted CDF.
            A censored response has "martingale" too, and a Gaussian one "normalized": divided by the residual SD,
            and freed of any residual correlation, as in nlme.
        seed: For quantile residuals, which are drawn at random within each jump of a discrete CDF.
    """
    check_choice("type", type, ("deviance", "pearson", "response", "working", "quantile", "martingale", "normalized"))
    if type == "quantile":
        values = quantile_residuals(self.likelihood, _checked(seed))
    else:
        values = scaled_residuals(self.likelihood, type)
    if values.ndim == 1:
        return self.design.on_index(values, "residuals")
    response = self.design.response
    names: Any = self.observed.levels or (response.names if response else None) or range(len(values))
    return pd.concat([self.design.on_index(column, name) for name, column in zip(names, values)], axis=1)


def _checked(seed: Any) -> Any:
    try:
        np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed must be a whole number of at least 0, not {seed!r}.") from error
    return seed

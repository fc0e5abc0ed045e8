"""`fit.residuals()`."""

import pandas as pd

from jaxglm.errors import check_choice
from jaxglm.fitting import Record, quantile_residuals, scaled_residuals


def residuals(self: Record, type: str = "deviance", seed: int = 0) -> pd.Series:
    """Residuals on the table's index, NaN for rows that were left out.

    Args:
        type: "deviance", "pearson", "response", "working", or "quantile": the normal quantile of the fitted CDF.
        seed: For quantile residuals, which are drawn at random within each jump of a discrete CDF.
    """
    check_choice("type", type, ("deviance", "pearson", "response", "working", "quantile"))
    values = (
        quantile_residuals(self.likelihood, seed) if type == "quantile" else scaled_residuals(self.likelihood, type)
    )
    return self.design.on_index(values, "residuals")

"""Each row's leverage, and how far the coefficients would move without it."""

import numpy as np
import pandas as pd

from jaxglm.design.limits import check_cells
from jaxglm.design.row_products import runs
from jaxglm.fitting import Deletions, Record


def has_own_error(fit: Record) -> np.ndarray:
    """Whether each coefficient has a standard error under the model's own covariance, whatever a robust one says."""
    return np.isfinite(fit.coef.to_numpy()) & (not fit.diagnostics.has_no_errors)


@np.errstate(divide="ignore", invalid="ignore")
def influence(self: Record) -> pd.DataFrame:
    """R's `hatvalues`, `cooks.distance` and `rstandard`, as columns `hat, cooks_distance, std_residual`.

    In a mixed model the leverage counts the random effects too, as lme4's does. Rows that were left out get NaN.
    So do the distance and the residual of a row with a leverage of 1, which the model fits whatever its response.
    """
    rows, design = Deletions(self.likelihood), self.design
    size = rows.hat.sum() if self.is_additive else self.rank  # a gam's effective number of coefficients
    columns = {
        "hat": rows.hat,
        "cooks_distance": (rows.scores / rows.left) ** 2 * rows.variances / (rows.dispersion * size or np.nan),
        "std_residual": rows.residuals / np.sqrt(rows.dispersion * rows.left),
    }
    return pd.DataFrame({name: design.spread(v) for name, v in columns.items()}, design.table.index, copy=False)


@np.errstate(divide="ignore", invalid="ignore")
def rstudent(self: Record) -> pd.Series:
    """R's `rstudent`: each row's residual from the fit without it, over its standard error.

    It is exact for `lm`, where it has a t distribution on `df_resid - 1`, and otherwise one step of the refit.
    """
    rows = Deletions(self.likelihood)
    pearson_squared = np.divide(rows.scores**2, rows.weights, np.zeros(len(rows.hat)), where=rows.weights > 0)
    squares = rows.residuals**2 + rows.hat * pearson_squared / rows.left
    dispersions = rows.dispersions_without if set(self.family.extra_names) - set(self.family.means) else 1.0
    return self.design.on_index(np.sign(rows.residuals) * np.sqrt(squares / dispersions), "rstudent")


@np.errstate(divide="ignore", invalid="ignore")
def dfbetas(self: Record, scaled: bool = True) -> pd.DataFrame:
    """R's `dfbetas`: each coefficient minus its estimate without the row, in standard errors.

    It is exact for `lm`, and otherwise one step of the refit with the variances and extra parameters held.

    Args:
        scaled: False gives the changes in the coefficients' own units, as R's `dfbeta`.
    """
    rows, design = Deletions(self.likelihood), self.design
    check_cells("The table of changes", design.n_rows, len(self.names))
    scores = np.sqrt(rows.weights) * rows.residuals if self.is_classical else rows.scores  # as R, for a glm
    root, factors = rows.coef_root[self.estimates.coefficients.shown], scores / rows.left
    if scaled:
        root, factors = root / np.linalg.norm(root, axis=1, keepdims=True), factors / np.sqrt(rows.dispersions_without)
    changes = np.empty((design.n_rows, len(root)))
    for span in runs(design.n_rows, len(root)):
        changes[span] = rows.loadings(span) @ root.T * factors[span, None]
    changes[:, ~has_own_error(self)] = np.nan
    return pd.DataFrame(design.spread(changes), design.table.index, self.names, copy=False)

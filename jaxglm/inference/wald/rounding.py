"""Fits whose tests would measure only rounding error."""

import numpy as np

from jaxglm.fitting import Record


def is_perfect(fit: Record) -> bool:
    """Whether the residuals are rounding error beside the response's spread or its level."""
    if not fit.has_pearson_dispersion or fit.family.dispersion != "sigma":
        return False
    if not fit.is_linear:
        return fit.sigma <= 1e-13 * float(np.abs(fit.beta).max(initial=0))
    level = abs(fit.beta[0]) if fit.formula.intercept else 0.0
    return fit.deviance <= 1e-26 * fit.null_deviance or fit.sigma <= 1e-15 * level

"""Residuals that are correlated within groups, or of unequal variance, in a Gaussian model.

Their covariance is R = D C D, where D holds each row's SD and C is a correlation `Structure`, one a file. The rows are
*whitened*, that is, multiplied by the inverse T of R's lower Cholesky factor. What is left is an ordinary linear mixed
model with a residual variance of 1, which `Linear` and the elimination solve. See `objective.py`.
"""

from jaxglm.model.residuals.antedependent import Antedependent
from jaxglm.model.residuals.autoregressive import Autoregressive
from jaxglm.model.residuals.compound_symmetric import CompoundSymmetric
from jaxglm.model.residuals.exponential import Exponential
from jaxglm.model.residuals.gaussian import Gaussian
from jaxglm.model.residuals.independent import Uncorrelated
from jaxglm.model.residuals.own import Correlation
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.residuals import Residuals
from jaxglm.model.residuals.structure import Named, Structure
from jaxglm.model.residuals.toeplitz import Toeplitz
from jaxglm.model.residuals.unstructured import Unstructured

STRUCTURES: dict[str, Structure] = {
    "ar1": Autoregressive(),
    "cs": CompoundSymmetric(),
    "us": Unstructured(),
    "toep": Toeplitz(),
    "ad": Antedependent(),
    "exp": Exponential(),
    "gau": Gaussian(),
}
"""By the name that `correlation=` uses."""

__all__ = ["STRUCTURES", "Correlation", "Named", "Positions", "Residuals", "Structure", "Uncorrelated"]

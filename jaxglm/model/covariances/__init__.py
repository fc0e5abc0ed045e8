"""Covariance structures, one a file. Each maps unconstrained parameters theta to a factor L, with covariance L L'.

A variance of 0 and a correlation of 1 are ordinary points of every parametrisation here, so no bounds are needed.
"""

from jaxglm.model.covariances.autoregressive import Autoregressive
from jaxglm.model.covariances.compound_symmetric import CompoundSymmetric
from jaxglm.model.covariances.diagonal import Diagonal
from jaxglm.model.covariances.factor_smooth import FACTOR_SMOOTHS
from jaxglm.model.covariances.structure import Covariance
from jaxglm.model.covariances.unstructured import Unstructured

STRUCTURES: dict[str, Covariance] = {
    "us": Unstructured(),
    "diag": Diagonal(),
    "cs": CompoundSymmetric(),
    "ar1": Autoregressive(),
    **FACTOR_SMOOTHS,
}
"""By the name that a formula uses."""

__all__ = ["STRUCTURES", "Covariance"]

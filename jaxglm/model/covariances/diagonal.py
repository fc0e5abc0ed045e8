"""`diag`, or `||`: uncorrelated effects. theta holds their SDs, whose signs do not matter."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.structure import START_SD, BuiltIn, Covariance, Entry, all_entries, log_half_t
from jaxglm.model.covariances.unstructured import Unstructured


class Diagonal(BuiltIn):
    invariant_to = "scales"
    is_linear = True

    def factor(self, theta: Array, k: int) -> Array:
        return theta[None] * np.eye(k)

    def start(self, k: int) -> np.ndarray:
        return np.full(k, START_SD)

    def for_one_effect(self) -> Covariance:
        return Unstructured()

    def entries(self, k: int) -> list[Entry]:
        return all_entries(k)[:k]

    def hull(self, k: int) -> list[np.ndarray]:
        return [np.diag(unit) for unit in np.eye(k)]

    def theta_of(self, root: Array, near: Array) -> Array:
        return jnp.diagonal(root)

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        return unit * jnp.exp(u), log_half_t(u)

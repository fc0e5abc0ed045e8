"""`ar1`: one SD, and the correlation rho^|i - j| between steps i and j.

theta holds the SD and an angle with rho = sin(angle). Then b_1 = sd e_1 and b_t = rho b_(t-1) + sd cos(angle) e_t for
independent standard normal e, which gives L.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.structure import START_SD, BuiltIn, Covariance, Entry, log_half_t, log_sech
from jaxglm.model.covariances.unstructured import Unstructured


class Autoregressive(BuiltIn):
    invariant_to = "common scale"
    over_steps = True

    def factor(self, theta: Array, k: int) -> Array:
        first = np.arange(k) == 0
        powers = jnp.cumprod(jnp.where(first, 1.0, jnp.sin(theta[1])))
        lag = np.abs(np.subtract.outer(np.arange(k), np.arange(k)))
        return theta[0] * powers[lag] * np.tri(k) * jnp.where(first, 1.0, jnp.cos(theta[1]))[None]

    def start(self, k: int) -> np.ndarray:
        return np.array([START_SD, 0.4])

    def rival_starts(self, k: int) -> list[np.ndarray]:
        """Weak processes over the correlation's range. At a variance of 0, no gradient leads to them."""
        return [np.array([0.3 * START_SD, angle]) for angle in (-1.3, -0.5, 0.6, 1.4)]

    def for_one_effect(self) -> Covariance:
        return Unstructured()

    def entries(self, k: int) -> list[Entry]:
        return [(0, 0), (0, 1)]

    def subspaces(self, k: int) -> list[list[np.ndarray]]:
        return [[np.eye(k)], [np.ones((k, k))]]

    def theta_of(self, root: Array, near: Array) -> Array:
        sign = jnp.where(root[0, 0] < 0, -1.0, 1.0)
        return jnp.stack([root[0, 0], jnp.arctan2(sign * root[1, 0], sign * root[1, 1] + 1e-100)])

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        return jnp.stack([unit * jnp.exp(u[0]), jnp.arctan(jnp.sinh(u[1]))]), log_half_t(u[:1]) + 2 * log_sech(u[1])

"""`us`: any covariance matrix. theta is the lower triangle of L, row by row."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.model.covariances.structure import START_SD, BuiltIn, Entry, all_entries, log_half_t, log_sech
from jaxglm.runtime.control import namespace


class Unstructured(BuiltIn):
    invariant_to = "linear maps"
    is_linear = True

    def factor(self, theta: Array, k: int) -> Array:
        position = np.zeros((k, k), int)
        position[np.tril_indices(k)] = np.arange(len(theta))
        return theta.reshape(1, 1) if k == 1 else theta[position] * np.tri(k)

    def start(self, k: int) -> np.ndarray:
        return np.diag([START_SD] + [START_SD / 2] * (k - 1))[np.tri(k, dtype=bool)]

    def far_start(self, theta: Any, k: int) -> Any:
        """With several effects, the higher maximum often has correlations of the other sign."""
        rows, columns = np.tril_indices(k)
        positive = theta * theta[..., np.flatnonzero(rows == columns)[columns]] > 0
        return namespace(theta).where(positive, -0.3, 0.3) * (rows != columns).astype(float) + 2 * self.start(k)

    def entries(self, k: int) -> list[Entry]:
        return all_entries(k)

    def theta_of(self, root: Array, near: Array) -> Array:
        """Gram-Schmidt on the rows turns any factor into a triangular one, even a singular factor."""

        def add_axis(j: Array, axes: Array) -> Array:
            left = root[j] - axes @ root[j] @ axes
            left -= axes @ left @ axes
            adds = left @ left > 1e-28 * (root[j] @ root[j])
            return axes.at[j].set(jnp.where(adds, left, 0) * lax.rsqrt(jnp.where(adds, left @ left, 1)))

        k = len(root)
        return root[0] if k == 1 else (root @ lax.fori_loop(0, k, add_axis, jnp.zeros((k, k))).T)[np.tril_indices(k)]

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        """Under LKJ(1) the partial correlations of column j are independent Beta((k - j) / 2, (k - j) / 2)."""
        if k == 1:
            return unit * jnp.exp(u), log_half_t(u)
        z = jnp.zeros((k, k)).at[np.tril_indices(k, -1)].set(u[k:])
        left = log_sech(z)
        root = (jnp.tanh(z) + np.eye(k)) * jnp.exp(left @ np.tri(k, k, -1).T + u[:k, None])
        return unit * root[np.tril_indices(k)], log_half_t(u[:k]) + left.sum(0) @ (k - np.arange(k, dtype=float))

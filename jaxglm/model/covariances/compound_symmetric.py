"""`cs`: an SD for each effect, and one correlation rho between all pairs.

The correlation matrix has the eigenvalue 1 + (k - 1) rho along the effects' mean, and 1 - rho across it. Its trace is
k, and the last entry of theta is an angle that shares that out: 1 + (k - 1) rho = k sin^2(angle). The other entries
are the square roots of the SDs, because a negative SD would flip the sign of its own correlations alone.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.diagonal import Diagonal
from jaxglm.model.covariances.structure import START_SD, BuiltIn, Covariance, Entry, all_entries, log_half_t, log_sech
from jaxglm.model.covariances.unstructured import Unstructured


class CompoundSymmetric(BuiltIn):
    invariant_to = "scales"

    def factor(self, theta: Array, k: int) -> Array:
        mean = np.full((k, k), 1 / k)
        root = k**0.5 * jnp.sin(theta[k]) * mean + (k / (k - 1)) ** 0.5 * jnp.cos(theta[k]) * (np.eye(k) - mean)
        return theta[:k, None] ** 2 * root

    def start(self, k: int) -> np.ndarray:
        return np.append(np.full(k, START_SD), np.arcsin(k**-0.5))

    def far_start(self, theta: Any, k: int) -> Any:
        return self.start(k) * np.append(np.full(k, 2.0), 1)

    def rival_starts(self, k: int) -> list[np.ndarray]:
        """Near each end of the correlation's range. At a variance of 0, no gradient leads there."""
        return [np.append(np.full(k, size * START_SD), angle) for size in (1, 0.3) for angle in (0.1, 1.4)]

    def for_one_effect(self) -> Covariance:
        return Unstructured()

    def entries(self, k: int) -> list[Entry]:
        return all_entries(k)[: k + 1]

    def correlation_range(self, entry: Entry, k: int) -> tuple[float, list[int]]:
        return -1 / (k - 1), list(range(k))

    def subspaces(self, k: int) -> list[list[np.ndarray]]:
        return [self.hull(k) if k == 2 else Diagonal().hull(k), [np.eye(k), np.ones((k, k))]]

    def theta_of(self, root: Array, near: Array) -> Array:
        k, variances = len(root), (root**2).sum(1)
        along = jnp.abs(root.sum(1)).sum() / k**0.5
        across = jnp.abs(jnp.diagonal(root) - root.mean(1)).sum() * (k / (k - 1)) ** 0.5
        return jnp.append(jnp.where(variances > 0, variances, 1e-200) ** 0.25, jnp.arctan2(along, across + 1e-100))

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        """rho is uniform, since it is linear in sin^2(angle), which is the logistic function of 2u."""
        theta = jnp.append(jnp.sqrt(unit) * jnp.exp(u[:k] / 2), jnp.arctan(jnp.exp(u[k])))
        return theta, log_half_t(u[:k]) + 2 * log_sech(u[k])

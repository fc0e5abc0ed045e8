"""`us`: a correlation for each pair of visits.

theta fills a lower triangular matrix below its diagonal of ones. Scaled to length 1, its rows are the Cholesky factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.residuals.blocks import Blocks, inverse_roots
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Arrangement, Named, Structure

MAX_VISITS = 30


@register_dataclass
@dataclass(frozen=True)
class Unstructured(Structure):
    """Over k visits. Its `matrix` is always that of all the visits."""

    k: int = field(default=2, metadata={"static": True})
    by_pair = needs_groups = True

    def on(self, positions: Positions) -> Self:
        if (k := len(positions.grid)) > MAX_VISITS:
            raise InputError(
                f"us has {k:,} positions, and so {k * (k - 1) // 2:,} correlations; the limit is {MAX_VISITS} "
                "positions. Use ar1 or toep, or group the times into fewer visits."
            )
        return type(self)(k)

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Blocks.on_grid(positions)

    @property
    def size(self) -> int:
        return self.k * (self.k - 1) // 2

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        """The row and column of each entry below the diagonal, column by column."""
        return np.triu_indices(self.k, 1)[::-1]

    def _triangle(self, values: Array) -> Array:
        index = np.zeros((self.k, self.k), int)
        index[self._pairs] = np.arange(self.size)
        return jnp.where(np.tri(self.k, k=-1, dtype=bool), values[index], jnp.eye(self.k))

    def matrix(self, theta: Array, coordinates: Array | None = None) -> Array:
        root = self._triangle(theta)
        root /= jnp.linalg.norm(root, axis=1, keepdims=True)
        return root @ root.T

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(observed_correlations(positions, residuals))
        return (root / np.diagonal(root)[:, None])[self._pairs]

    def named(self, visits: Sequence[str]) -> list[Named]:
        return [Named(f"rho({a},{b})") for a, b in combinations(visits, 2)]

    def natural(self, theta: Array) -> Array:
        return self.matrix(theta)[self._pairs]

    def theta_of(self, natural: Array) -> Array:
        triangle = self._triangle(natural)
        matrix = triangle + triangle.T - jnp.eye(self.k)
        root = matrix @ inverse_roots(matrix[None])[0][0].T
        return (root / jnp.diagonal(root)[:, None])[self._pairs]

    def determined(self, together: np.ndarray) -> np.ndarray:
        return together[self._pairs]

    def known_entries(self, together: np.ndarray) -> np.ndarray:
        return together

    def prior(self, u: Array) -> tuple[Array, Array]:
        """Uniform on correlation matrices, which is LKJ(1)."""
        return u, -(self.k + 1) / 2 * jnp.log((self._triangle(u) ** 2).sum(1)).sum()


def observed_correlations(positions: Positions, residuals: np.ndarray) -> np.ndarray:
    """The correlation of each two visits in the groups that have both, shrunk until the matrix is positive definite."""
    table, seen = positions.by_visit(residuals), positions.by_visit(np.ones(len(residuals)))
    squares, n_pairs = (table**2).T @ seen, seen.T @ seen
    found = table.T @ table / (np.sqrt(squares * squares.T) + 1e-300) * n_pairs / (n_pairs + 1)
    np.fill_diagonal(found, 0)
    return np.eye(len(found)) + found * 0.95 / max(-np.linalg.eigvalsh(found)[0], 0.95)

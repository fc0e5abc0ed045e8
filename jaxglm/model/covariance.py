"""Covariance structures: each is a function from unconstrained parameters to a factor L, with covariance L L'.

A variance of 0 and a correlation of 1 are ordinary points of every parametrisation here, so no bounds are needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Covariance:
    """A covariance structure for the k effects of one group.

    Pass your own as `functions={"name": Covariance(...)}` and write `name(0 + t | g)` in the formula.

    Attributes:
        factor: `factor(theta, k)` gives a (k, k) matrix L in JAX; the covariance is `L @ L.T`. In a Gaussian
            model it is relative to the residual variance, so let `theta` include an overall scale.
        start: `start(k)` gives the first `theta`, and so its length.
        invariant_to: The changes to the term's columns that leave the set of covariances as it is. The fit
            standardises the columns that far.
    """

    factor: Callable[[Array, int], Array]
    start: Callable[[int], Any]
    invariant_to: Literal["nothing", "common scale", "scales", "linear maps"] = "nothing"

    def size(self, k: int) -> int:
        """The number of parameters for k effects."""
        return _size(self.start, k)


@lru_cache(maxsize=256)
def _size(start: Callable[[int], Any], k: int) -> int:
    return int(np.size(start(k)))


_START_SD = 0.7


def _unstructured_factor(theta: Array, k: int) -> Array:
    position = np.zeros((k, k), int)
    position[np.tril_indices(k)] = np.arange(len(theta))
    return theta.reshape(1, 1) if k == 1 else theta[position] * np.tri(k)


def _unstructured_start(k: int) -> np.ndarray:
    return np.diag([_START_SD] + [_START_SD / 2] * (k - 1))[np.tri(k, dtype=bool)]


def _diagonal_factor(theta: Array, k: int) -> Array:
    return theta * np.eye(k)


def _diagonal_start(k: int) -> np.ndarray:
    return np.full(k, _START_SD)


def _compound_factor(theta: Array, k: int) -> Array:
    # An angle shares the trace between the two eigenspaces of an equicorrelation matrix. The SDs are squares,
    # because a negative one would flip the sign of its correlations alone.
    mean = np.full((k, k), 1 / k)
    root = k**0.5 * jnp.sin(theta[k]) * mean + (k / (k - 1)) ** 0.5 * jnp.cos(theta[k]) * (np.eye(k) - mean)
    return theta[:k, None] ** 2 * root


def _compound_start(k: int) -> np.ndarray:
    return np.append(np.full(k, _START_SD), np.arcsin(k**-0.5))


def _autoregressive_factor(theta: Array, k: int) -> Array:
    first = np.arange(k) == 0
    powers = jnp.cumprod(jnp.where(first, 1.0, jnp.sin(theta[1])))
    lag = np.abs(np.subtract.outer(np.arange(k), np.arange(k)))
    return theta[0] * powers[lag] * np.tri(k) * jnp.where(first, 1.0, jnp.cos(theta[1]))


def _autoregressive_start(k: int) -> np.ndarray:
    return np.array([_START_SD, 0.4])


STRUCTURES = {
    "us": Covariance(_unstructured_factor, _unstructured_start, "linear maps"),
    "diag": Covariance(_diagonal_factor, _diagonal_start, "scales"),
    "cs": Covariance(_compound_factor, _compound_start, "scales"),
    "ar1": Covariance(_autoregressive_factor, _autoregressive_start, "common scale"),
}


def turned_starts(terms: list[tuple[Covariance, int]]) -> list[np.ndarray]:
    """Starts near each end of a shared correlation's range. At a variance of 0, no gradient leads there."""
    angles = {STRUCTURES["ar1"]: (-1.2, 1.2), STRUCTURES["cs"]: (0.1, 1.4)}
    if not any(structure in angles for structure, _ in terms):
        return []

    def turned(structure: Covariance, k: int, end: int) -> np.ndarray:
        start = np.ravel(structure.start(k))
        return np.append(start[:-1], angles[structure][end]) if structure in angles else start

    return [np.concatenate([turned(*term, end) for term in terms]) for end in (0, 1)]


def standardiser(structure: Covariance, columns: np.ndarray) -> np.ndarray:
    """A (k, k) matrix W such that `W.T @ columns` has rows of unit size, as far as the structure allows."""
    k, n_rows = columns.shape
    if structure.invariant_to == "nothing":
        return np.eye(k)
    sizes = np.sqrt(np.einsum("ij,ij->i", columns, columns) / np.maximum((columns != 0).sum(1), 1))
    sizes[sizes == 0] = 1
    if structure.invariant_to == "common scale":
        return np.eye(k) / sizes.max()
    if structure.invariant_to == "scales" or k == 1:
        return np.diag(1 / sizes)
    sample = columns[:, :: n_rows // 2048 + 1] / sizes[:, None]
    # The ridge keeps W invertible when a column is a combination of the others.
    root = np.linalg.qr(np.vstack([sample.T / np.sqrt(sample.shape[1]), 1e-10 * np.eye(k)]), mode="r")
    if np.abs(np.diag(root)).min() < 1e-9:
        return np.diag(1 / sizes)
    return np.linalg.inv(root * np.sign(np.diag(root))[:, None]) / sizes[:, None]

"""Nodes and weights for averaging over standard normal variables."""

from functools import reduce
from types import ModuleType

import numpy as np
from scipy.special import ndtri

Rule = tuple[np.ndarray, np.ndarray]
"""The nodes, shaped (nodes, dimensions), and weights that sum to 1."""

_LEAST_GAUSS, _MOST_GAUSS = 5, 24  # nodes on each axis


def _product(points: np.ndarray, weights: np.ndarray, dimensions: int) -> Rule:
    nodes = np.stack(np.meshgrid(*[points] * dimensions, indexing="ij"), axis=-1).reshape(-1, dimensions)
    weights = reduce(np.multiply.outer, [weights] * dimensions).ravel()
    return nodes, weights / weights.sum()


def trapezoid(step: float, reach: float, dimensions: int) -> Rule:
    """Evenly spaced within `reach` of 0. Unlike Gauss's rule, it stays exact for a function that turns sharply."""
    count = int(np.ceil(reach / step))
    points = step * np.arange(-count, count + 1)
    nodes, weights = _product(points, np.exp(-(points**2) / 2), dimensions)
    inside = np.linalg.norm(nodes, axis=1) <= reach + step
    return nodes[inside], weights[inside]


def scattered(dimensions: int, size: int) -> Rule:
    """Sobol's points in mirrored pairs, with the normal's first three moments exactly. `size` is a power of 2."""
    from scipy.stats.qmc import Sobol

    half = ndtri(Sobol(dimensions, seed=0).random(size // 2) + 2.0**-31)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half]), np.full(size, 1 / size)


def within_budget(dimensions: int, size: int) -> Rule:
    """Gauss and Hermite's rule with at most `size` nodes, or scattered ones where that would leave an axis too few."""
    count = min(int(size ** (1 / dimensions) + 1e-9), _MOST_GAUSS)
    if count < _LEAST_GAUSS:
        return scattered(dimensions, size)
    return _product(*np.polynomial.hermite_e.hermegauss(count), dimensions)


def triangle(entries: list) -> list[list]:
    """The rows of a lower triangle, from its entries row after row."""
    size = int((2 * len(entries)) ** 0.5)
    return [entries[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2] for i in range(size)]


def lower_root(covariance: list[list], xp: ModuleType = np) -> list[list]:
    """Cholesky's factor, entry by entry, of a lower triangle that may be singular. `xp` is NumPy or JAX's."""
    root: list[list] = []
    for i, row in enumerate(covariance):
        root.append([])
        for j in range(i + 1):
            left = row[j] - sum(a * b for a, b in zip(root[i], root[j][:j]))
            if j < i:
                flat = root[j][j] == 0
                root[i].append(xp.where(flat, 0.0, left / xp.where(flat, 1.0, root[j][j])))
            else:
                vanishes = left <= 1e-12 * row[i]
                root[i].append(xp.where(vanishes, 0.0, xp.sqrt(xp.where(vanishes, 1.0, left))))
    return root

"""The largest of several t statistics with any correlations, for Dunnett's test and its relatives.

Write statistic j as Z_j = r Z_i + W_j, where r is its correlation with Z_i and W is independent of Z_i. Then Z_i > 0
is the largest in absolute value exactly when it exceeds V_i, the greatest of W_j / (1 - r) and -W_j / (1 + r) over
all j. So max |Z| has the density 2 phi(z) G(z), where G(z) is the sum over i of P(V_i < z).

V_i is the length of W, which has a chi distribution, times a function of its direction. Only the direction is
integrated numerically, on fixed points, and that one integral serves every t, level and number of degrees of freedom.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from jaxglm.inference.largest_t import NODES, STEP, LargestT

MOST_TESTS = 1000
_POINTS = 1 << 17  # directions, over all the statistics together
_DEPENDENT = 1e-10  # a statistic with less than this share of its variance left is a combination of the earlier ones


def multivariate_t(correlation: np.ndarray) -> LargestT:
    """The largest absolute value among t statistics with this correlation matrix, which may be singular."""
    # A statistic that repeats an earlier one, up to its sign, cannot change the largest.
    distinct = ~np.tril(1 - correlation**2 < _DEPENDENT, -1).any(1)
    root = _cholesky(correlation[np.ix_(distinct, distinct)])
    n_tests, rank = root.shape
    if rank == 1:
        return LargestT(np.ones(len(NODES)), len(correlation))
    # The nodes are evenly spaced in log z, so G is the convolution of the chi distribution with a histogram.
    first, masses = _histogram(np.log(_thresholds(root)) / STEP)
    lengths = NODES[0] * np.exp(STEP * (np.arange(1 - len(masses), len(NODES)) - first))
    contenders = n_tests * np.convolve(special.chdtr(rank - 1, lengths**2), masses, "valid")
    return LargestT(_multipliers(contenders), len(correlation))


def _cholesky(correlation: np.ndarray) -> np.ndarray:
    """A root with as many columns as the rank. Unlike eigenvectors, it is the same on every processor."""
    root, rank = np.zeros_like(correlation), 0
    for i in range(len(root)):
        left = correlation[i:, i] - root[i:, :rank] @ root[i, :rank]
        if left[0] > _DEPENDENT:
            root[i:, rank], rank = left / np.sqrt(left[0]), rank + 1
    return root[:, :rank] / np.linalg.norm(root, axis=1, keepdims=True)


def _thresholds(root: np.ndarray) -> np.ndarray:
    """V_i at a W of length 1, for each statistic and each of its directions."""
    n_tests, rank = root.shape
    found = []
    for i, (own, directions) in enumerate(zip(root, _directions(rank - 1, n_tests))):
        # This reflection exchanges the statistic with the first axis, so it takes the other axes to where W lies.
        mirror = own + np.eye(1, rank)[0] * (1 if own[0] > -0.7 else -1)
        w = root[:, 1:] @ directions - np.outer(root @ mirror, 2 * mirror[1:] @ directions / (mirror @ mirror))
        w, r = np.delete(w, i, 0), np.delete(root @ own, i)[:, None]
        found.append(np.maximum(w / (1 - r), -w / (1 + r)).max(0))
    return np.concatenate(found)


def _directions(dimension: int, n_tests: int) -> Iterator[np.ndarray]:
    """For each statistic, unit vectors in columns that are spread evenly over the sphere."""
    if dimension <= 2:
        angles = np.linspace(0, 2 * np.pi, 2 if dimension == 1 else 1024, endpoint=False)
        yield from [np.array([np.cos(angles), np.sin(angles)])[:dimension]] * n_tests
        return
    from scipy.stats import qmc

    # Each statistic takes its own stretch of Sobol's sequence, so that their errors average out.
    total = _POINTS if n_tests <= 64 else _POINTS // 4
    sobol, count = qmc.Sobol(dimension, scramble=False), min(1 << int(np.log2(total / n_tests)), 8192)
    for _ in range(n_tests):
        normal = special.ndtri(sobol.random(count).T + 0.5 / total)
        yield normal / np.linalg.norm(normal, axis=0)


def _histogram(places: np.ndarray) -> tuple[int, np.ndarray]:
    """The first whole number, and the masses from there on. A value is shared between its two neighbours."""
    below, part = np.divmod(places.clip(min=np.log(NODES[0]) / STEP), 1)
    bins = (below - below.min()).astype(int)
    return int(below.min()), np.bincount(np.append(bins, bins + 1), np.append(1 - part, part)) / len(places)


def _multipliers(contenders: np.ndarray) -> np.ndarray:
    """The mean of G(Z) given that Z exceeds each node. It must be 1 at 0, and scaling to that removes most error."""
    tails = special.ndtr(-NODES)
    pieces = np.append(-np.diff(tails) * (contenders[1:] + contenders[:-1]) / 2, tails[-1] * contenders[-1])
    return np.cumsum(pieces[::-1])[::-1] / tails / (2 * pieces.sum())

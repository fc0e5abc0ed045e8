"""The distribution of the studentized range, for Tukey's comparisons.

SciPy's integrates each value adaptively, which takes minutes for a large family and loses the upper tail.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from jaxglm.inference.largest_t import NODES, LargestT

_Z = np.arange(-8.0, 8.1, 0.2)


@lru_cache(maxsize=64)
def studentized_range(n_means: int) -> LargestT:
    """The largest t statistic among all pairs of `n_means` independent and equally precise means."""
    tail = _range_tail(np.sqrt(2) * NODES, n_means)
    return LargestT(tail / (2 * special.ndtr(-NODES)), math.comb(n_means, 2))


def _range_tail(width: np.ndarray, n_means: int) -> np.ndarray:
    """P(range of standard normals > width), integrated over their maximum z."""
    half = width[:, None] / 2
    z = _Z + half
    below = special.ndtr(z)
    with np.errstate(divide="ignore"):
        some_further = -np.expm1((n_means - 1) * np.log1p(-special.ndtr(_Z - half) / below))
    density = n_means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * below ** (n_means - 1)
    return (density * some_further).sum(-1) * (_Z[1] - _Z[0])

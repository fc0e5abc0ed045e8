"""The eigendecomposition that makes a related factor's effects independent in a linear model.

Let the factor have a known K and one effect a level, and let A be the diagonal of its Z'WZ. With
A^1/2 K A^1/2 = U D U' and T = A^-1/2 U D^1/2,

    T T' = K,    T'AT = D.

So b = T u for independent effects u, whose own Z'WZ is diagonal too. It holds for any theta and any response, so one
decomposition serves every step of every refit.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.runtime.tiles import aligned_empty

_LEAST_EIGENVALUE = 1e-20  # relative to the largest; it stands in for 0, so that D can be divided out again


class Spectrum(NamedTuple):
    """`totals` is A, `values` is D, and `loadings` is T. They are 0 for spare levels."""

    totals: Any
    values: Any
    loadings: Any

    @staticmethod
    def of(matrix: np.ndarray, totals: np.ndarray) -> "Spectrum":
        """For the levels with rows, whose `totals` are positive."""
        from scipy.linalg import eigh

        roots = np.sqrt(totals)
        scaled = matrix * roots
        scaled *= roots[:, None]
        values, vectors = eigh(scaled.T, overwrite_a=True, check_finite=False, driver="evd")
        values = np.maximum(values, _LEAST_EIGENVALUE * values[-1])
        vectors *= np.sqrt(values)
        vectors /= roots[:, None]
        return Spectrum(totals, values, vectors)

    def resized(self, n_groups: int) -> "Spectrum":
        """With spare levels added or removed."""
        totals, values = (np.pad(own, (0, n_groups))[:n_groups] for own in (self.totals, self.values))
        return Spectrum(totals, values, resized(self.loadings, n_groups))


def resized(matrix: Any, size: int) -> Any:
    """A square matrix with rows and columns of 0 added or removed, in memory that JAX adopts without a copy."""
    if len(matrix) == size and np.asarray(matrix).flags.c_contiguous and np.asarray(matrix).ctypes.data % 64 == 0:
        return matrix
    found, kept = aligned_empty((size, size)), min(size, len(matrix))
    found[:kept, :kept], found[kept:], found[:, kept:] = np.asarray(matrix)[:kept, :kept], 0, 0
    return found

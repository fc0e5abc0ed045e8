"""Products and inverses that save work on large triangular or sparse matrices.

Small matrices and batches go to NumPy, since importing SciPy's routines takes longer than a small fit.
"""

import numpy as np

_LARGE = 256


def _is_large(matrix: np.ndarray) -> bool:
    return matrix.ndim == 2 and min(matrix.shape) >= _LARGE


def upper_inverse(upper: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangular matrix, or of each of a batch."""
    if not _is_large(upper):
        return np.linalg.inv(upper)
    from scipy.linalg import lapack

    inverse, failed = lapack.dtrtri(upper)
    if failed:
        raise np.linalg.LinAlgError("Singular matrix")
    return inverse


def upper_times(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`upper @ right`, where `upper` is square and upper triangular."""
    if not (_is_large(upper) and _is_large(right)):
        return upper @ right
    from scipy.linalg import blas

    return blas.dtrmm(1.0, upper, right)


def positive_inverse(matrices: np.ndarray) -> np.ndarray:
    """The inverse of each of a batch of matrices. Raises `LinAlgError` unless all are positive definite."""
    lower = np.linalg.cholesky(matrices)
    if not _is_large(lower[0]):
        halves = np.linalg.inv(lower)
        return halves.mT @ halves
    from scipy.linalg import lapack

    halves = np.array([lapack.dpotri(factor.T)[0] for factor in lower])
    return halves + np.triu(halves, 1).mT


def sparse_times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, in time proportional to the entries of `left` that are not 0, where those are few."""
    if not _is_large(left) or np.count_nonzero(left) > left.size / 50:
        return left @ right
    from scipy import sparse

    return sparse.csr_array(left) @ right

"""From information matrices to covariances and their square roots, in NumPy."""

import numpy as np

from jaxglm.runtime.triangular import positive_inverse

_FLAT = 1e-8
_INFLATED = 1e4


def invert_information(information: np.ndarray, free: np.ndarray, n_leading: int) -> np.ndarray:
    """The inverse over the free parameters, of one matrix or of a batch; NaN unless the information is positive.

    A singular covariance leaves directions along which the likelihood is flat. Those among the parameters after
    the first `n_leading` are held fixed.
    """
    index, covariance = np.flatnonzero(free), np.zeros(information.shape)
    blocks = information[..., index[:, None], index]
    inverses = (
        _inverses(blocks.reshape(-1, len(index), len(index)), int(free[:n_leading].sum())) if len(index) else blocks
    )
    covariance[..., index[:, None], index] = inverses.reshape(blocks.shape)
    return covariance


def _inverses(blocks: np.ndarray, n_leading: int) -> np.ndarray:
    try:
        inverses = positive_inverse(blocks)
    except np.linalg.LinAlgError:
        if len(blocks) > 1:
            return np.concatenate([_inverses(half, n_leading) for half in np.array_split(blocks, 2)])
        inverses = np.full(blocks.shape, np.nan)
    inflation = np.diagonal(inverses, axis1=1, axis2=2) * (np.diagonal(blocks, axis1=1, axis2=2) + 1e-12)
    for row in np.flatnonzero(~(inflation.max(1) < _INFLATED)):
        inverses[row] = _without_flat_directions(blocks[row], n_leading)
    return inverses


def _without_flat_directions(block: np.ndarray, n_leading: int) -> np.ndarray:
    if not np.isfinite(block).all():
        return block + np.nan
    basis = np.diag(1 / np.sqrt(np.abs(np.diagonal(block)) + 1e-12))
    if n_leading < len(block):
        values, vectors = np.linalg.eigh((basis @ block @ basis)[n_leading:, n_leading:])
        basis = np.concatenate([basis[:, :n_leading], basis[:, n_leading:] @ vectors[:, values > _FLAT]], axis=1)
    values, vectors = np.linalg.eigh(basis.T @ block @ basis)
    if values.min(initial=1) < -1e-6:
        return block + np.nan
    axes = basis @ vectors / np.sqrt(np.maximum(values, 1e-16))
    return axes @ axes.T


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R with R R' the covariance, and a column for each parameter that varies."""
    index = np.flatnonzero(np.diagonal(covariance))
    root, sds = np.zeros((len(covariance), len(index))), np.sqrt(np.abs(np.diagonal(covariance)[index, None]))
    if not np.isfinite(covariance).all():
        return root + np.nan
    correlations = covariance[index[:, None], index] / sds / sds.T
    try:
        root[index] = sds * np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(correlations)
        root[index] = sds * vectors * np.sqrt(values.clip(0))
    return root


def independent_rows(matrix: np.ndarray) -> list[int]:
    """The positions of the rows that are no combination of earlier ones."""
    chosen: list[int] = []
    found = np.zeros(matrix.shape)
    for index, row in enumerate(matrix):
        basis = found[: len(chosen)]
        left = row - (basis @ row) @ basis
        left -= (basis @ left) @ basis
        if (length := np.linalg.norm(left)) > 1e-9 * np.linalg.norm(row):
            found[len(chosen)] = left / length
            chosen.append(index)
    return chosen

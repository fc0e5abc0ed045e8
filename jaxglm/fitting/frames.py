"""Orthonormal frames for the columns of a model matrix, and R's rule for which columns are aliased."""

from typing import Any

import numpy as np

from jaxglm.design import Coded
from jaxglm.runtime.blas import THREADED_ORDER
from jaxglm.runtime.devices import side_by_side
from jaxglm.runtime.triangular import sparse_times, upper_inverse

ALIASED = 1e-7  # R's tolerance, but relative to the centred column, so that a shift changes nothing
_CHUNK = 16_384
_PANEL = 64
LARGE_BUFFER = 2_000_000  # numbers; threads then share a pass over them, and the cost of touching new memory


def mean_products(dense: np.ndarray, wide: list[Coded]) -> np.ndarray:
    """Mean products of the stored columns."""
    gram = _products(dense)
    cells = [(block.codes.astype(np.intp), len(block.coding)) for block in wide]
    for index, (codes, size) in enumerate(cells):
        links = [np.bincount(codes, row, size)[None] for row in dense]
        links += [np.bincount(other * size + codes, minlength=n * size).reshape(n, size) for other, n in cells[:index]]
        border = np.concatenate([np.zeros((0, size)), *links])
        gram = np.block([[gram, border], [border.T, np.diag(np.bincount(codes, minlength=size))]])
    return gram / dense.shape[1]


def _products(dense: np.ndarray) -> np.ndarray:
    @np.errstate(over="ignore", invalid="ignore")
    def of_rows(part: np.ndarray) -> np.ndarray:
        return part @ part.T

    if dense.size < LARGE_BUFFER or len(dense) >= THREADED_ORDER:
        return of_rows(dense)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sum(side_by_side(of_rows, np.array_split(dense, 4, axis=1)), axis=0)


def frame_by_cholesky(gram: np.ndarray, loading: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The frame and the coordinates, unless the columns are too near dependence for their cross-products."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = sparse_times(loading.T, sparse_times(loading.T, gram).T)
    try:
        root = np.linalg.cholesky(products).T
        inverse = upper_inverse(root)
    except np.linalg.LinAlgError:
        return None
    inflation = (inverse**2).sum(1) * np.diagonal(products)
    return (sparse_times(loading, inverse), root) if (inflation < 1e5).all() else None


def frame_by_qr(
    dense: np.ndarray, wide: list[Coded], loading: np.ndarray, intercept: bool, near: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The frame and the coordinates, after making the dense columns orthonormal on the `near` rows, in place."""
    wide = [block._replace(codes=block.codes[near]) for block in wide]
    n_dense, n_rows = dense[:, near].shape
    # An empty cell's column must stay exactly 0, since rounding error would pass for a direction of its own.
    occurs = np.concatenate([dense[:, near].any(1), *(np.bincount(b.codes, minlength=len(b.coding)) > 0 for b in wide)])
    nonzero = loading[occurs].any(0)
    undo = np.eye(n_dense)
    if intercept:
        undo[0, 1:] = dense[1:, near].mean(1)
        dense[1:] -= undo[0, 1:, None]
    if n_dense:
        root = np.linalg.qr(
            np.concatenate([np.linalg.qr(chunk.T, mode="r") for chunk in _chunks(dense[:, near])]), mode="r"
        )
        sizes = np.abs(root).max(0) / np.sqrt(n_rows)
        sizes[sizes == 0] = 1
        _, singular, axes = np.linalg.svd(root / sizes / np.sqrt(n_rows), full_matrices=False)
        rank = int((singular > 1e-13 * singular[0]).sum())
        for chunk in _chunks(dense):
            chunk[:rank], chunk[rank:] = axes[:rank] / singular[:rank, None] / sizes @ chunk, 0
        loading[:rank], loading[rank:n_dense] = (
            singular[:rank, None] * axes[:rank] * sizes @ undo @ loading[:n_dense],
            0,
        )
    gram = mean_products(dense[:, near], wide)
    sizes = np.sqrt(np.diagonal(gram) + (np.diagonal(gram) == 0))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    vectors, values = vectors[:, values > 1e-11], np.sqrt(values[values > 1e-11])
    return vectors / values / sizes[:, None], sparse_times(loading.T, vectors * values * sizes[:, None]).T * nonzero


def _chunks(dense: np.ndarray) -> list[np.ndarray]:
    return [dense[:, start : start + _CHUNK] for start in range(0, dense.shape[1], _CHUNK)]


def least_lengths(columns: np.ndarray, centred: bool) -> np.ndarray:
    """How much of each column must be left beside those before it, for it not to be aliased."""
    size = np.linalg.norm(columns, axis=0)
    least = ALIASED * size
    if centred and columns.shape[1] > 1:
        constant = columns[:, 0] / size[0]
        spread = np.linalg.norm(columns[:, 1:] - np.outer(constant, constant @ columns[:, 1:]), axis=0)
        least[1:] = np.maximum(ALIASED * spread, 1e-13 * size[1:])
    return least


def gram_schmidt(columns: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which columns add a direction to those before them, and the QR factors of those columns."""
    directions, root = np.linalg.qr(columns)
    if len(root) == columns.shape[1] and (np.abs(np.diagonal(root)) > least).all():
        return np.ones(len(root), bool), directions, root
    independent, found, rank = np.zeros(columns.shape[1], bool), np.zeros(directions.T.shape), 0
    for start in range(0, columns.shape[1], _PANEL):
        # One product of matrices serves a whole panel, and is many times quicker than one for each column.
        panel, before = _without(found[:rank], columns.T[start : start + _PANEL]), rank
        for index, column in enumerate(panel, start):
            column = _without(found[before:rank], column)
            if rank < len(columns) and (length := np.linalg.norm(column)) > least[index]:
                independent[index], found[rank], rank = True, column / length, rank + 1
        found[before:rank] -= found[before:rank] @ found[:before].T @ found[:before]
    return independent, *np.linalg.qr(columns[:, independent])


def _without(directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What is left of the rows beside these orthonormal directions."""
    for _ in range(2):  # The second round removes what rounding left.
        rows = rows - rows @ directions.T @ directions
    return rows

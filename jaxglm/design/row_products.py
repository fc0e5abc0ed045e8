"""Products with a model matrix in runs of rows, so that it is never dense as a whole."""

from collections.abc import Callable

import numpy as np

from jaxglm.design.matrix import Matrix, runs

_WIDE_FACTOR = 16

RowFunction = Callable[[slice], np.ndarray]


def _narrow_columns(matrix: Matrix, wide: list[slice]) -> np.ndarray:
    narrow = np.ones(matrix.n_columns, bool)
    for columns in wide:
        narrow[columns] = False
    return np.flatnonzero(narrow)


def dense_columns(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """These columns, shaped (rows, columns)."""
    out = np.empty((len(columns), matrix.n_rows))
    matrix.write(out, columns)
    return out.T


def multiplier(matrix: Matrix, right: np.ndarray) -> RowFunction:
    """The function that gives a run of rows of `matrix @ right`. A wide factor costs one look-up for each row."""
    wide = matrix.wide_blocks(_WIDE_FACTOR)
    narrow = _narrow_columns(matrix, [block.columns for block in wide])
    by_level, of_narrow = [(block.codes, block.coding @ right[block.columns]) for block in wide], right[narrow]

    def product(span: slice) -> np.ndarray:
        total = dense_columns(matrix.take(span), narrow) @ of_narrow
        for codes, values in by_level:
            total += values.take(codes[span], axis=0)
        return total

    return product


def product_lengths(matrix: Matrix, right: np.ndarray) -> np.ndarray:
    """The sum of squares of each row of `matrix @ right`, at a cost that does not grow with a wide factor's levels."""
    wide = matrix.wide_blocks(_WIDE_FACTOR)
    narrow = _narrow_columns(matrix, [block.columns for block in wide])
    if not wide:
        return squared_lengths(multiplier(matrix, right), matrix.n_rows, len(right))
    # A rotation Q keeps the lengths. With right[narrow]' = QR, the narrow columns add only to the first few columns
    # of matrix @ right @ Q, which are `near`. The others depend on the row only through its levels.
    near, far = np.split(right @ np.linalg.qr(right[narrow].T, "complete").Q, [len(narrow)], axis=1)
    lengths = squared_lengths(multiplier(matrix, near), matrix.n_rows, len(narrow))
    by_level = [(block.codes, block.coding @ far[block.columns]) for block in wide]
    for index, (codes, values) in enumerate(by_level):
        lengths += (values**2).sum(1)[codes]
        for other_codes, others in by_level[:index]:
            lengths += (2 * values @ others.T)[codes, other_codes]
    return lengths.clip(0, out=lengths)


def totals(matrix: Matrix, weights: np.ndarray) -> np.ndarray:
    """`weights @ matrix`."""
    wide, total = matrix.wide_blocks(_WIDE_FACTOR), np.zeros(matrix.n_columns)
    narrow = _narrow_columns(matrix, [block.columns for block in wide])
    for span in runs(matrix.n_rows, len(narrow)):
        total[narrow] += weights[span] @ dense_columns(matrix.take(span), narrow)
    for block in wide:
        total[block.columns] = np.bincount(block.codes, weights, len(block.coding)) @ block.coding
    return total


def squared_lengths(rows: RowFunction, n_rows: int, width: int) -> np.ndarray:
    """The sum of squares of each row."""
    lengths = np.empty(n_rows)
    for span in runs(n_rows, width):
        values = rows(span)
        lengths[span] = np.einsum("ij,ij->i", values, values)
    return lengths

"""Batches of small matrices, shaped (groups, k, k), and indexing by group."""

import operator
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_UNROLLED = 4
_SWEPT = 6  # up to here, unrolled sweeps beat a LAPACK call for each matrix of a batch
_LEAF = 31  # above about this, LAPACK starts threads that fight XLA's


def take(values: Array, codes: Array) -> Array:
    """`values[codes]` for codes known to be in range."""
    numbers = lax.GatherDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0,))
    return lax.gather(values, codes[:, None], numbers, (1, *values.shape[1:]), mode="promise_in_bounds")


def add_at(totals: Array, codes: Array, values: Array) -> Array:
    """`totals` with `values[i]` added to entry `codes[i]`."""
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0,))
    return lax.scatter_add(totals, codes[:, None], values, numbers, mode="promise_in_bounds")


def sum_by(values: Array, codes: Array, n_groups: int) -> Array:
    """The total of `values` in each group."""
    return add_at(jnp.zeros((n_groups, *values.shape[1:])), codes, values)


def contract(a: Array, b: Array, axis: int) -> Array:
    """`(a * b).sum(axis)` for a short axis. Unrolled, it fuses and runs ten times faster than a reduction."""
    k = a.shape[axis]
    if k > _UNROLLED:
        return (a * b).sum(axis)
    terms = (lax.index_in_dim(a, j, axis, False) * lax.index_in_dim(b, j, axis, False) for j in range(k))
    return reduce(operator.add, terms)


def matmul(a: Array, b: Array) -> Array:
    """The product of each pair of blocks."""
    k = a.shape[-1]
    if k > _UNROLLED:
        return a @ b
    terms = (lax.slice_in_dim(a, j, j + 1, axis=-1) * lax.slice_in_dim(b, j, j + 1, axis=-2) for j in range(k))
    return reduce(operator.add, terms)


def _inverse_rule(invert: Any, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    # Derivatives of every order share the one inverse; none goes through a factorisation.
    (inverse, logdet), (change,) = invert(*primals), tangents
    return (inverse, logdet), (-matmul(inverse, matmul(change, inverse)), (inverse.mT * change).sum((-2, -1)))


@jax.custom_jvp
def invert(blocks: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of general blocks; the latter are NaN where a determinant is negative."""
    k = blocks.shape[-1]
    if k == 1:
        return 1 / blocks, jnp.log(blocks[..., 0, 0])
    if k == 2:
        trace = blocks[..., 0, 0] + blocks[..., 1, 1]
        det = blocks[..., 0, 0] * blocks[..., 1, 1] - blocks[..., 0, 1] * blocks[..., 1, 0]
        return (trace[..., None, None] * jnp.eye(2) - blocks) / det[..., None, None], jnp.log(det)
    lu, swaps, order = lax.linalg.lu(blocks)
    pivots = jnp.diagonal(lu, axis1=-2, axis2=-1)
    permutation = (order[..., :, None] == jnp.arange(k)).astype(lu.dtype)
    lower = lax.linalg.triangular_solve(lu, permutation, left_side=True, lower=True, unit_diagonal=True)
    positive = ((pivots < 0) ^ (swaps != jnp.arange(k))).sum(-1) % 2 == 0
    logdet = jnp.where(positive, jnp.log(jnp.abs(pivots)).sum(-1), jnp.nan)
    return lax.linalg.triangular_solve(lu, lower, left_side=True), logdet


def _by_sweeping(matrix: Array) -> tuple[Array, Array]:
    logdet = jnp.zeros(())
    for j, is_pivot in enumerate(np.eye(len(matrix), dtype=bool)):
        pivot, column = matrix[j, j], jnp.where(is_pivot, -1, matrix[j])
        matrix = jnp.where(is_pivot | is_pivot[:, None], 0, matrix) - column * column[:, None] / pivot
        logdet += jnp.log(pivot)
    return jnp.where(jnp.isfinite(logdet), -matrix, jnp.nan), logdet


@jax.custom_jvp
def invert_positive(matrix: Array) -> tuple[Array, Array]:
    """Inverse and log-determinant of a positive definite matrix; NaN if it is not."""
    size, cut = len(matrix), len(matrix) // 2
    if size <= _SWEPT:
        return _by_sweeping(matrix)
    if size <= _LEAF:
        root = lax.linalg.cholesky(matrix, symmetrize_input=False)
        half = lax.linalg.triangular_solve(root, jnp.eye(size), left_side=True, lower=True)
        return half.T @ half, 2 * jnp.log(jnp.diagonal(root)).sum()
    if size % 2:
        inverse, logdet = invert_positive(block_diagonal([matrix, jnp.ones((1, 1))]))
        return inverse[:-1, :-1], logdet

    # By halves, which puts the work in matrix products and takes a third of LAPACK's time. The loop visits the first
    # half and then its Schur complement, so that the code grows with the depth and not with the number of leaves.
    def visit(blocks: tuple[Array, Array], is_first: Array) -> Any:
        inverse, logdet = invert_positive(blocks[0])

        def complement() -> tuple[Array, Array]:
            solved = inverse @ blocks[1]
            return matrix[cut:, cut:] - matrix[cut:, :cut] @ solved, solved

        return lax.cond(is_first, complement, lambda: blocks), (inverse, logdet)

    (_, solved), ((first, last), logdets) = lax.scan(visit, (matrix[:cut, :cut], matrix[:cut, cut:]), jnp.arange(2) < 1)
    corner = solved @ last
    return jnp.block([[first + corner @ solved.T, -corner], [-corner.T, last]]), logdets.sum()


invert.defjvp(lambda *args: _inverse_rule(invert, *args))
invert_positive.defjvp(lambda *args: _inverse_rule(invert_positive, *args))


def block_diagonal(blocks: list[Array]) -> Array:
    """Matrices along the diagonal of one."""
    if len(blocks) == 1:
        return blocks[0]
    width, end, rows = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        rows.append(lax.pad(block, 0.0, [(0, 0, 0), (end, width - (end := end + block.shape[1]), 0)]))
    return jnp.concatenate(rows)

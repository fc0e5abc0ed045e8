"""Batches of small matrices, shaped (groups, k, k), and indexing by group."""

import operator
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

_UNROLLED = 4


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
    if k == 1:
        return lax.squeeze(a * b, (axis,))
    terms = (lax.index_in_dim(a, j, axis, False) * lax.index_in_dim(b, j, axis, False) for j in range(k))
    return reduce(operator.add, terms)


def matmul(a: Array, b: Array) -> Array:
    """The product of each pair of blocks."""
    k = a.shape[-1]
    if k > _UNROLLED:
        return a @ b
    rank = max(a.ndim, b.ndim)
    a, b = (lax.broadcast_to_rank(blocks, rank) for blocks in (a, b))
    if k == 1:
        return a * b
    terms = (lax.slice_in_dim(a, j, j + 1, axis=-1) * lax.slice_in_dim(b, j, j + 1, axis=-2) for j in range(k))
    return reduce(operator.add, terms)


def times_transposed(a: Array, b: Array) -> Array:
    """a b' for blocks shaped (groups, k, m). With few rows, one fused reduction is far quicker than a product."""
    n_groups, k, m = a.shape
    if k > _UNROLLED or m <= _UNROLLED:
        return matmul(a, b.mT)
    shape = (n_groups, k, k, m)
    return (lax.broadcast_in_dim(a, shape, (0, 1, 3)) * lax.broadcast_in_dim(b, shape, (0, 2, 3))).sum(3)


def block_diagonal(blocks: list[Array]) -> Array:
    """Matrices along the diagonal of one."""
    if len(blocks) == 1:
        return blocks[0]
    width, end, rows = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        rows.append(lax.pad(block, 0.0, [(0, 0, 0), (end, width - (end := end + block.shape[1]), 0)]))
    return jnp.concatenate(rows)


def weigh(weights: Array, values: Array) -> Array:
    """W v on each row, for one predictor or for weights shaped (m, m, rows)."""
    return weights * values if weights.ndim == 1 else contract(weights, values[None], 1)

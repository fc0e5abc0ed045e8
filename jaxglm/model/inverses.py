"""Inverses and log-determinants, whose derivatives of every order reuse the inverse."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxglm.model.blocks import block_diagonal, matmul
from jaxglm.runtime.devices import on_cpu

# On a CPU, a program that calls LAPACK makes JAX import SciPy's linear algebra, which takes longer than many a fit.
_SWEPT = 6  # up to here, the sweeps are unrolled
_LEAF = 31  # above about this, sweeping a block at a time is quicker
_HALVED = 256  # and above this, products of halves, which do a third less arithmetic
_ROTATED = 8
_PIVOTED = 12


def one_at_a_time(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For every LAPACK call on a CPU: loop under `vmap`. The result must not be differentiated.

    jaxlib spreads a batch over XLA's threads and waits for it on one of them, so that a few at once can deadlock.
    """
    looped = sequential_vmap(function)
    # Beside an accelerator, the caller's own `jit` may yet put the program on the CPU.
    return lambda matrix: looped(matrix) if on_cpu() else lax.platform_dependent(matrix, cpu=looped, default=function)


@one_at_a_time
def eigen(matrix: Array) -> tuple[Array, Array]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors."""
    return lax.linalg.eigh(matrix, symmetrize_input=False)[::-1]


def principal_axes(matrix: Array) -> tuple[Array, Array]:
    """`eigen` in any order, by Jacobi's rotations if the matrix is small. The result must not be differentiated."""
    k = len(matrix)
    if k > _ROTATED:
        return eigen(matrix)
    pairs = jnp.asarray(np.eye(k)[np.column_stack(np.triu_indices(k, 1))])

    def rotate(step: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (matrix, vectors), plane = state, pairs[step % len(pairs)]
        (first, between), (_, second) = matmul(plane, matmul(matrix, plane.T))
        angle = jnp.where(between == 0, 0, jnp.arctan(2 * between / (first - second)) / 2)
        change = (jnp.cos(angle) - 1) * jnp.eye(2) + jnp.sin(angle) * np.array([[0.0, -1], [1, 0]])
        turn = jnp.eye(k) + matmul(plane.T, matmul(change, plane))
        return matmul(turn.T, matmul(matrix, turn)), matmul(vectors, turn)

    # Convergence is quadratic, so that eight rounds of all pairs leave only rounding errors.
    matrix, vectors = lax.fori_loop(0, len(pairs) * (1 if k == 2 else 8), rotate, (matrix, jnp.eye(k)))
    return jnp.diagonal(matrix), vectors


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """The lower triangular factor of a positive definite matrix."""
    return one_at_a_time(partial(lax.linalg.cholesky, symmetrize_input=False))(matrix)


@cholesky.defjvp
def _cholesky_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # L^-1 dK L^-T is L^-1 dL plus its transpose, and L^-1 dL is lower triangular.
    root, (change,) = cholesky(*primals), tangents
    inverse = invert(root)[0]
    whitened = inverse @ change @ inverse.T
    return root, root @ (jnp.tril(whitened) - jnp.diag(jnp.diagonal(whitened)) / 2)


def _inverse_rule(invert: Any, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (inverse, logdet), (change,) = invert(*primals), tangents
    return (inverse, logdet), (-matmul(inverse, matmul(change, inverse)), (inverse.mT * change).sum((-2, -1)))


@jax.custom_jvp
def invert(blocks: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of general blocks; the latter are NaN where a determinant is negative."""
    k = blocks.shape[-1]
    if k == 1:
        return 1 / blocks, jnp.log(blocks[..., 0, 0])
    if k == 2:
        det = blocks[..., 0, 0] * blocks[..., 1, 1] - blocks[..., 0, 1] * blocks[..., 1, 0]
        adjugate = jnp.where(
            np.array(np.eye(2), bool, ndmin=blocks.ndim), lax.rev(blocks, (blocks.ndim - 2, blocks.ndim - 1)), -blocks
        )
        return adjugate / det[..., None, None], jnp.log(det)
    if blocks.ndim == 2 and k > _PIVOTED:
        return _by_lu(blocks)
    flat = blocks.reshape(-1, k, k)
    inverse, logdet = _by_pivoting(flat) if k <= _PIVOTED else jax.vmap(_by_lu)(flat)
    return inverse.reshape(blocks.shape), logdet.reshape(blocks.shape[:-2])


def _by_pivoting(blocks: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination with row exchanges, vectorised along the blocks."""
    k, position = blocks.shape[-1], jnp.arange(blocks.shape[-1])[:, None]

    def clear(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, logdet, negative = state
        best = jnp.argmax(jnp.where(position < j, -1, jnp.abs(rows[:, j])), axis=0)
        chosen = (position == best[None])[:, None]
        row = jnp.where(chosen, rows, 0).sum(0)
        rows, pivot = jnp.where(chosen, rows[j][None], rows), row[j]
        scaled = (row / pivot[None])[None]
        rows = jnp.where((position == j)[:, None], scaled, rows - rows[:, j, None] * scaled)
        return rows, logdet + jnp.log(jnp.abs(pivot)), negative ^ (pivot < 0) ^ (best != j)

    rows = jnp.concatenate([blocks, jnp.broadcast_to(jnp.eye(k), blocks.shape)], axis=2).transpose(1, 2, 0)
    rows, logdet, negative = lax.fori_loop(0, k, clear, (rows, jnp.zeros(len(blocks)), jnp.zeros(len(blocks), bool)))
    return rows[:, k:].transpose(2, 0, 1), jnp.where(negative, jnp.nan, logdet)


@one_at_a_time
def _by_lu(matrix: Array) -> tuple[Array, Array]:
    # LAPACK stores by columns, so working on the transpose saves a copy at each end.
    (factors, swaps, order), position = lax.linalg.lu(matrix.T), jnp.arange(len(matrix), dtype=np.int32)
    exchanges = (order[:, None] == position[None]).astype(matrix.dtype)
    half = lax.linalg.triangular_solve(factors, exchanges, left_side=True, lower=True, unit_diagonal=True)
    pivots = jnp.diagonal(factors)
    is_negative = ((pivots < 0) ^ (swaps != position)).sum() % 2 == 1
    logdet = jnp.where(is_negative | (pivots == 0).any(), jnp.nan, jnp.log(jnp.abs(pivots)).sum())
    return lax.linalg.triangular_solve(factors, half, left_side=True).T, logdet


@one_at_a_time
def _by_cholesky(matrix: Array) -> tuple[Array, Array]:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    half = lax.linalg.triangular_solve(root, jnp.eye(len(matrix)), left_side=True, lower=True)
    return half.T @ half, 2 * jnp.log(jnp.diagonal(root)).sum()


def _by_sweeping(matrix: Array) -> tuple[Array, Array]:
    size, entry = len(matrix), partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def both_ways(vector: Array) -> list[Array]:
        return [lax.broadcast_in_dim(vector, (size, size), (axis,)) for axis in (0, 1)]

    def sweep(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (matrix, logdet), is_pivot = state, j == np.arange(size)
        row = entry(matrix, j)
        pivot, (down, across) = entry(row, j), both_ways(lax.select(is_pivot, jnp.full_like(row, -1), row))
        cleared = lax.select(lax.bitwise_or(*both_ways(is_pivot)), jnp.zeros_like(matrix), matrix)
        return cleared - across * down / pivot, logdet + jnp.log(pivot)

    matrix, logdet = lax.fori_loop(0, size, sweep, (matrix, jnp.zeros(())), unroll=size <= _SWEPT)
    return jnp.where(jnp.isfinite(logdet), -matrix, jnp.nan), logdet


def _by_sweeping_blocks(matrix: Array) -> tuple[Array, Array]:
    """With R the pivot's rows, but for -I in place of the pivot P, each sweep clears those and subtracts R' P^-1 R."""
    n_blocks = -(-len(matrix) // _LEAF)
    width = -(-len(matrix) // n_blocks)
    block_of = np.arange(n_blocks * width) // width

    def sweep(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (swept, logdet), is_pivot = state, j == block_of
        rows = lax.dynamic_slice_in_dim(swept, j * width, width)
        inverse, own = _by_sweeping(lax.dynamic_slice_in_dim(rows, j * width, width, 1))
        rows = lax.dynamic_update_slice_in_dim(rows, -jnp.eye(width), j * width, 1)
        return jnp.where(is_pivot[:, None] | is_pivot[None], 0, swept) - rows.T @ (inverse @ rows), logdet + own

    spare = len(block_of) - len(matrix)
    padded = block_diagonal([matrix, jnp.eye(spare)]) if spare else matrix
    swept, logdet = lax.fori_loop(0, n_blocks, sweep, (padded, jnp.zeros(())))
    return -swept[: len(matrix), : len(matrix)], logdet


@jax.custom_jvp
def invert_positive(matrix: Array) -> tuple[Array, Array]:
    """Inverse and log-determinant of a positive definite matrix; NaN if it is not."""
    size, cut = len(matrix), len(matrix) // 2
    if size <= (_LEAF if on_cpu() else _SWEPT):
        return _by_sweeping(matrix)
    if not on_cpu():
        return _by_cholesky(matrix)
    if size <= _HALVED:
        return _by_sweeping_blocks(matrix)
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

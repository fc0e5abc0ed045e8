"""The dense block that crossed factors leave: what the chain subtracts from it, and its inverse.

The block A is held as any `half` with A = half + half', so that only one triangle needs computing.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxglm.model.blocks import add_at, contract, matmul, sum_by, take
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.inverses import invert, invert_positive, principal_axes
from jaxglm.model.layout import Level

_LEAST_VARIANCE = 1e-100  # stands in for 0, so that a factor can be divided out again


def split_rows(rows: Array, like: list[Any]) -> list[Array]:
    """The block's rows as (groups, k, columns) for each factor, sized by arrays shaped (groups, k, ...)."""
    parts, start = [], 0
    for n_groups, k in (blocks.shape[:2] for blocks in like):
        parts.append(rows[start : (start := start + n_groups * k)].reshape(n_groups, k, -1))
    return parts


def join_rows(parts: list[Array]) -> Array:
    return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


def _from_left(blocks: list[Array], matrix: Array) -> Array:
    """A block-diagonal matrix times `matrix`."""
    return join_rows([matmul(b, part) for b, part in zip(blocks, split_rows(matrix, blocks))])


def covariance_times(covariance: Any, values: Array) -> Array:
    """S v in one factor, for v shaped (groups, k, columns)."""
    return covariance.times(values) if isinstance(covariance, Kronecker) else matmul(covariance, values)


def _from_right(matrix: Array, blocks: list[Array]) -> Array:
    """`matrix` times a block-diagonal matrix."""
    parts, start = [], 0
    for b in blocks:
        columns = matrix[:, start : (start := start + b.shape[0] * b.shape[1])].reshape(len(matrix), len(b), 1, -1)
        parts.append(matmul(columns, b).reshape(len(matrix), -1))
    return jnp.concatenate(parts, axis=1)


def subtract_groups(half: Array, level: Level, cells: Array, posterior: Array) -> Array:
    """Take C'PC from the block, for couplings C shaped (cells, k) and each group's symmetric (k, k) matrix P."""
    size = len(half)
    if level.pairs is None:
        return half - _by_product(size, level.cell_column, level.cell_group, cells, posterior)
    i, j, target = level.pairs
    solved = -_within_group(posterior, level.cell_group, cells)
    flat = add_at(half.ravel(), level.cell_column * (size + 1), contract(cells, solved, 1) / 2)
    return add_at(flat, target, contract(take(cells, i), take(solved, j), 1)).reshape(size, size)


def _within_group(blocks: Array, group: Array, cells: Array) -> Array:
    return matmul(take(blocks, group), cells[:, :, None])[:, :, 0]


def _product(size: int, n_groups: int, column: Array, group: Array, *sides: Array) -> Array:
    left, right = (sum_by(cells, column * n_groups + group, size * n_groups).reshape(size, -1) for cells in sides)
    return left @ right.T


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_product(size: int, column: Array, group: Array, cells: Array, posterior: Array) -> Array:
    return _product(size, len(posterior), column, group, cells, _within_group(posterior, group, cells) / 2)


@partial(_by_product.defjvp, symbolic_zeros=True)
def _by_product_rule(size: int, primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # The derivative of C'PC is dC'PC + C'P dC + C'dP C. The first two are each other's transposes, and the block is
    # half + half', so the half needs only C'P dC + C'dP C / 2: one product.
    (column, group, cells, posterior), (_, _, d_cells, d_posterior) = primals, tangents
    terms = [] if isinstance(d_cells, SymbolicZero) else [_within_group(posterior, group, d_cells)]
    terms += [] if isinstance(d_posterior, SymbolicZero) else [_within_group(d_posterior, group, cells) / 2]
    return _by_product(size, *primals), _product(size, len(posterior), column, group, cells, sum(terms[1:], terms[0]))


def _axes(covariances: Array) -> tuple[Array, Array]:
    """By group, L and the transpose of its inverse, for the S = L L' that all groups have."""
    values, vectors = (
        (covariances[0, 0], jnp.ones((1, 1))) if covariances.shape[-1] == 1 else principal_axes(covariances[0])
    )
    sds, vectors = jnp.sqrt(jnp.maximum(values, _LEAST_VARIANCE)), jnp.broadcast_to(vectors, covariances.shape)
    return vectors * sds[None, None], vectors / sds[None, None]


def invert_block(half: Array, covariances: list[Any]) -> tuple[Array, Array]:
    """The inverse and log-determinant of I + A S. Each factor's covariance is by group, or a `Kronecker` pair."""
    if not any(isinstance(covariance, Kronecker) for covariance in covariances):
        return _invert_unrelated(half, covariances)
    # A factor of K would cost as much as the symmetry saves, and a singular K has no convenient one.
    parts = map(covariance_times, covariances, split_rows(half + half.T, covariances))
    return invert(jnp.eye(len(half)) + join_rows([*parts]).T)


@jax.custom_jvp
def _invert_unrelated(half: Array, covariances: list[Array]) -> tuple[Array, Array]:
    """I + A S is similar to the positive definite I + L'AL."""
    roots, undo = zip(*map(_axes, covariances))
    transposed = [root.mT for root in roots]
    inverse, logdet = invert_positive(jnp.eye(len(half)) + _from_right(_from_left(transposed, half + half.T), [*roots]))
    return _from_right(_from_left([*undo], inverse), transposed), logdet


@partial(_invert_unrelated.defjvp, symbolic_zeros=True)
def _invert_unrelated_rule(primals: tuple[Array, list[Array]], tangents: tuple[Any, list[Any]]) -> Any:
    (half, covariances), (d_half, d_covariances) = primals, tangents
    inverse, logdet = _invert_unrelated(half, covariances)
    d_inverse, d_logdet = [], []
    if not isinstance(d_half, SymbolicZero):
        posterior = _from_left(covariances, inverse)
        d_inverse.append((d_half + d_half.T) @ posterior)
        d_logdet.append(2 * (posterior * d_half).sum())
    if not all(isinstance(change, SymbolicZero) for change in d_covariances):
        changes = [jnp.zeros(d.shape) if isinstance(d, SymbolicZero) else d for d in d_covariances]
        block = half + half.T
        d_inverse.append(block @ _from_left(changes, inverse))
        for change, left, right in zip(changes, split_rows(inverse, changes), split_rows(block, changes)):
            d_logdet.append(((left[:, :, None] * right[:, None]).sum(3) * change).sum())
    return (inverse, logdet), (-inverse @ sum(d_inverse[1:], d_inverse[0]), sum(d_logdet[1:], d_logdet[0]))

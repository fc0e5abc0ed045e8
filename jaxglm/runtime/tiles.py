"""Padded sizes, and passes over the rows in cache-sized tiles. Rows are always the last axis."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.runtime.devices import on_cpu

TILE = 2048
_UNTILED_ROWS = 4 * TILE
_TANGENT_BUDGET = 200_000  # numbers per temporary; beyond the cache, one tangent at a time is quicker

Carry = TypeVar("Carry")


class Share(NamedTuple):
    """Some of the tiles: every `stride`-th, from the `first`."""

    first: Any = 0
    stride: Any = 1

    def split(self, n_parts: int) -> list["Share"]:
        return [Share(self.first + part * self.stride, self.stride * n_parts) for part in range(n_parts)]


EVERY_TILE = Share()


def bucket(size: int, coarse_below: int = 512) -> int:
    """Round up to one of a few sizes, so that similar models share a compiled program."""
    step = max(8, 1 << max(size.bit_length() - (2 if size < coarse_below else 6), 0))
    return -(-size // step) * step


def tiled(n_rows: int) -> int:
    """The least number of rows, from `n_rows` up, that `fold_rows` can walk."""
    return n_rows if n_rows <= _UNTILED_ROWS else -(-n_rows // TILE) * TILE


def pad_rows(rows: Any, n_padded: int) -> Any:
    """Repeat the last row: a real observation keeps the density finite, and a count of 0 removes it."""
    missing = n_padded - rows.shape[-1]
    if missing == 0:
        return rows
    xp = np if isinstance(rows, np.ndarray) else jnp
    return xp.concatenate([rows, rows[..., -1:].repeat(missing, axis=-1)], axis=-1)


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float64 buffer on a 64-byte boundary, which JAX on a CPU adopts without a copy."""
    size = math.prod(shape)
    raw = np.empty(size + 8)
    start = -raw.ctypes.data % 64 // 8
    return raw[start : start + size].reshape(shape)


def fold_rows(update: Callable[[Carry, Any], Carry], carry: Carry, rows: Any, share: Share = EVERY_TILE) -> Carry:
    """Apply `carry = update(carry, tile)` to a share of the tiles of the pytree `rows`.

    An accelerator takes all of the rows as one tile, whatever the share: each serial step would cost it as much.
    """
    n_rows = jax.tree.leaves(rows)[0].shape[-1]
    if n_rows <= _UNTILED_ROWS or not on_cpu():
        return update(carry, rows)

    def visit(index: Any, carry: Carry) -> Carry:
        return update(carry, _tile(rows, (share.first + index * share.stride) * TILE))

    return jax.lax.fori_loop(0, (n_rows // TILE - share.first + share.stride - 1) // share.stride, visit, carry)


def fold_weighted(update: Callable[[Carry, Any, Any], Carry], carry: Carry, rows: Any, weights: Any) -> Carry:
    """Like `fold_rows` with `update(carry, tile, weights)`, for a sum that is differentiated in the weights.

    As the loop's inputs, their gradient is written tile by tile, and no tile of `rows` is kept for the way back.
    """
    if weights.shape[-1] <= _UNTILED_ROWS or not on_cpu():
        return update(carry, rows, weights)

    @jax.checkpoint
    def visit(carry: Carry, inputs: tuple[Any, Any]) -> tuple[Carry, None]:
        return update(carry, _tile(rows, inputs[0] * TILE), inputs[1]), None

    tiles = jnp.moveaxis(weights.reshape(*weights.shape[:-1], -1, TILE), -2, 0)
    return jax.lax.scan(visit, carry, (jnp.arange(len(tiles)), tiles))[0]


def _tile(rows: Any, start: Any) -> Any:
    return jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, TILE, a.ndim - 1), rows)


def map_tangents(along: Callable[[jax.Array], Any], n_tangents: int, size: int, wanted: Any = None) -> Any:
    """Stack `along(e)` over the unit vectors e, each of which needs `size` numbers. Those not `wanted` may be 0."""
    units = jnp.eye(n_tangents)
    if n_tangents * size <= _TANGENT_BUDGET:
        return jax.vmap(along)(units)
    return jax.lax.map(along, units) if wanted is None else map_wanted(along, units, wanted)


def map_wanted(function: Callable[[Any], Any], inputs: Any, wanted: Any) -> Any:
    """`lax.map`, with zeros and no work where not `wanted`."""
    function = jax.jit(function, inline=True)  # traced once, and with no array sealed inside
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda a: a[0], inputs)))
    return jax.lax.map(lambda pair: jax.lax.cond(pair[0], function, lambda _: zeros, pair[1]), (wanted, inputs))

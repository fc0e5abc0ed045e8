"""A linear predictor's design matrix: dense columns, plus wide factors kept as codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import add_at, block_diagonal, sum_by, take
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.tiles import fold_weighted


@register_dataclass
@dataclass(frozen=True)
class Stored:
    """Columns as stored: `dense` is (columns, rows), followed by one indicator for each level of each of `codes`.

    `near` marks the rows on which a predictor's columns are orthonormal, if that is not all of them.
    """

    dense: Any
    codes: tuple[Any, ...] = ()
    n_levels: tuple[int, ...] = field(default=(), metadata={"static": True})
    near: Any = None

    @property
    def widths(self) -> tuple[int, ...]:
        return (len(self.dense), *self.n_levels)

    def times(self, coef: Array) -> Array:
        start = len(self.dense)
        total = coef[:start] @ self.dense
        for codes, n_levels in zip(self.codes, self.n_levels):
            total += take(coef[start : (start := start + n_levels)], codes)
        return total

    def totals(self, values: Array) -> Array:
        """The columns' inner products with `values`, shaped (rows,) or (rows, m)."""
        coded = [sum_by(values, codes, n_levels) for codes, n_levels in zip(self.codes, self.n_levels)]
        return jnp.concatenate([self.dense @ values, *coded])


class Gram(NamedTuple):
    """Weighted products of the columns of several designs, added to in place tile by tile.

    A design's *parts* are its dense columns and each wide factor. `blocks[a][b]` is for parts a >= b.
    """

    blocks: list[list[Array]]

    @staticmethod
    def zeros(designs: Sequence[Stored]) -> "Gram":
        widths = [width for design in designs for width in design.widths]
        return Gram([[jnp.zeros((width, other)) for other in widths[: a + 1]] for a, width in enumerate(widths)])

    def add(self, designs: Sequence[Stored], weights: Any) -> "Gram":
        """`weights[i][j]` holds the rows' weights between designs i and j."""
        parts = [(i, part) for i, design in enumerate(designs) for part in (design.dense, *design.codes)]
        return Gram(
            [
                [_add_product(block, left, right, weights[i][j]) for block, (j, right) in zip(row, parts)]
                for row, (i, left) in zip(self.blocks, parts)
            ]
        )

    def matrix(self) -> Array:
        return jnp.block([row + [below[a].T for below in self.blocks[a + 1 :]] for a, row in enumerate(self.blocks)])


def _add_product(total: Array, left: Array, right: Array, weights: Array) -> Array:
    """Each side is dense columns, shaped (columns, rows), or codes."""
    if left.ndim == 2:
        return (
            total + left @ (right * weights[None]).T
            if right.ndim == 2
            else _add_product(total.T, right, left, weights).T
        )
    if right.ndim == 2:
        return add_at(total, left, (right * weights).T)
    return total.at[left, right].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)


@register_dataclass
@dataclass(frozen=True)
class Predictor:
    """The design is `stored` times `basis`, with orthogonal columns of about the size `unit`, or all zero.

    Another basis makes a submodel out of the same stored rows, for the same compiled program.
    """

    stored: Stored
    basis: Any
    unit: Any

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def times(self, coef: Array) -> Array:
        return self.stored.times(self.basis @ coef)

    def times_on_host(self, part: np.ndarray, n_rows: int | None = None) -> np.ndarray:
        """`times` in NumPy, which compiles nothing, for the first `n_rows`. `part` may have leading axes."""
        stored, coef = self.stored, part @ np.asarray(self.basis).T
        total = coef[..., : (start := len(stored.dense))] @ np.asarray(stored.dense)[:, :n_rows]
        for codes, n_levels in zip(stored.codes, stored.n_levels):
            total += coef[..., start : (start := start + n_levels)].take(np.asarray(codes)[:n_rows], -1)
        return total

    def project(self, values: Array, counts: Array) -> Array:
        """The coefficients that fit the values by least squares."""
        shares = counts if self.stored.near is None else counts * self.stored.near
        return self.totals(shares * values) / (shares.sum() * self.unit**2)

    def project_on_host(self, values: np.ndarray) -> np.ndarray:
        """`project` in NumPy, over as many rows as there are values."""
        stored, n_rows = self.stored, len(values)
        near = np.ones(n_rows) if stored.near is None else np.asarray(stored.near)[:n_rows]
        values = values * near / (near.sum() * self.unit**2)
        by_level = [
            np.bincount(np.asarray(codes)[:n_rows], values, n) for codes, n in zip(stored.codes, stored.n_levels)
        ]
        return np.concatenate([np.asarray(stored.dense)[:, :n_rows] @ values, *by_level]) @ np.asarray(self.basis)

    def in_unit(self, unit: Any) -> "Predictor":
        return Predictor(self.stored, self.basis * (unit / self.unit), unit)

    def totals(self, values: Array) -> Array:
        return self.basis.T @ self.stored.totals(values)

    def gram(self, weights: Array) -> Array:
        """X'WX."""
        return joint_gram([self], weights[None, None])

    def by_group(self, random: RandomEffects, weights: Array) -> list[Array]:
        """Z'WX, shaped (groups, k, columns) in each factor. The weights link this predictor to `random.targets`."""

        def add(totals: list[Array], tile: tuple[Stored, Array, Array], weights: Array) -> list[Array]:
            stored, groups, z = tile
            weighted = (z * weights).T
            parts = [add_at(totals[0], groups, weighted[:, :, None] * stored.dense.T[:, None, :])]
            return parts + [total.at[groups, :, codes].add(weighted) for total, codes in zip(totals[1:], stored.codes)]

        products = []
        for factor in random.factors:
            zeros = [jnp.zeros((factor.n_groups, factor.width, width)) for width in self.stored.widths]
            parts = fold_weighted(add, zeros, (self.stored, factor.codes, factor.z), random.by_effect(factor, weights))
            products.append(jnp.concatenate(parts, axis=2) @ self.basis)
        return products


def joint_gram(predictors: Sequence[Predictor], weights: Array) -> Array:
    """X'WX over the columns of several predictors, for weights shaped (predictors, predictors, rows)."""
    stored, basis = [p.stored for p in predictors], block_diagonal([jnp.asarray(p.basis) for p in predictors])
    return basis.T @ fold_weighted(Gram.add, Gram.zeros(stored), stored, weights).matrix() @ basis

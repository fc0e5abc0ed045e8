"""A linear predictor's design matrix: dense columns, plus wide factors kept as codes."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import add_at, sum_by, take
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.tiles import fold_rows


@register_dataclass
@dataclass(frozen=True)
class Stored:
    """Columns as stored: `dense` is (columns, rows), followed by one indicator for each level of each of `codes`."""

    dense: Any
    codes: tuple[Any, ...] = ()
    n_levels: tuple[int, ...] = field(default=(), metadata={"static": True})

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

    def cross(self, other: "Stored", weights: Array) -> Array:
        """The weighted inner products of these columns with the other's."""
        blocks = [self.totals((other.dense * weights).T)]
        for codes, n_levels in zip(other.codes, other.n_levels):
            parts = [sum_by((self.dense * weights).T, codes, n_levels).T]
            for own, n_own in zip(self.codes, self.n_levels):
                parts.append(sum_by(weights, own * n_levels + codes, n_own * n_levels).reshape(n_own, n_levels))
            blocks.append(jnp.concatenate(parts))
        return jnp.concatenate(blocks, axis=1)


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

    def totals(self, values: Array) -> Array:
        return self.basis.T @ self.stored.totals(values)

    def gram(self, weights: Array) -> Array:
        """X'WX."""

        def add(total: Array, tile: tuple[Stored, Array]) -> Array:
            return total + tile[0].cross(*tile)

        total = fold_rows(add, jnp.zeros((len(self.basis),) * 2), (self.stored, weights))
        return self.basis.T @ total @ self.basis

    def by_group(self, random: RandomEffects, weights: Array) -> list[Array]:
        """Z'WX, shaped (groups, k, columns) in each factor."""

        def add(totals: list[Array], tile: tuple[Stored, Array, Array, Array]) -> list[Array]:
            stored, weights, groups, z = tile
            weighted = (z * weights).T
            parts = [add_at(totals[0], groups, weighted[:, :, None] * stored.dense.T[:, None, :])]
            return parts + [total.at[groups, :, codes].add(weighted) for total, codes in zip(totals[1:], stored.codes)]

        products = []
        for factor in random.factors:
            zeros = [jnp.zeros((factor.n_groups, factor.width, width)) for width in self.stored.widths]
            parts = fold_rows(add, zeros, (self.stored, weights, factor.codes, factor.z))
            products.append(jnp.concatenate(parts, axis=2) @ self.basis)
        return products

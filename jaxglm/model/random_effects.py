"""The random part of a model: terms merged by grouping factor, and products with their design matrix Z."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import block_diagonal, contract, sum_by, take
from jaxglm.model.covariance import Covariance, standardiser, turned_starts
from jaxglm.model.layout import Layout, plan


class Grouping(NamedTuple):
    """One grouping factor as the caller has it: row codes, and each term's (k, rows) columns and structure."""

    codes: np.ndarray
    n_groups: int
    terms: Sequence[tuple[np.ndarray, Covariance]]


@register_dataclass
@dataclass(frozen=True)
class GroupEffects:
    """The effects of one factor. `z` is `scaling.T @ columns`, so effects in the caller's units are `scaling @ b`."""

    codes: Any
    z: Any
    scaling: Any
    n_groups: int = field(metadata={"static": True})
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})

    @property
    def width(self) -> int:
        return sum(k for _, k in self.terms)


@register_dataclass
@dataclass(frozen=True)
class RandomEffects:
    """All grouping factors. Values by group are lists, with one (groups, k, ...) array for each factor."""

    factors: tuple[GroupEffects, ...]
    layout: Layout

    @staticmethod
    def build(groupings: Sequence[Grouping], unit: float = 1.0, pad: Callable[[int], int] = int) -> "RandomEffects":
        """Standardise the columns to `unit`, a typical change of the linear predictor, and plan the elimination."""
        factors = []
        for codes, n_groups, terms in groupings:
            width = sum(len(columns) for columns, _ in terms)
            scaling, z, start = np.zeros((width, width)), np.empty((width, len(codes))), 0
            for columns, structure in terms:
                block = slice(start, start := start + len(columns))
                scale = 1.0 if structure.invariant_to == "nothing" else unit
                scaling[block, block] = scale * standardiser(structure, columns)
                np.einsum("ij,ir->jr", scaling[block, block], columns, out=z[block])
            shapes = tuple((structure, len(columns)) for columns, structure in terms)
            factors.append(GroupEffects(np.asarray(codes, np.int32), z, scaling, pad(n_groups), shapes))
        return RandomEffects.arrange(factors, pad)

    @staticmethod
    def arrange(factors: Sequence[GroupEffects], pad: Callable[[int], int] = int) -> "RandomEffects":
        """Plan the elimination of factors whose columns are already standardised."""
        layout = plan([f.codes for f in factors], [f.n_groups for f in factors], [f.width for f in factors], pad)
        return RandomEffects(tuple(factors), layout)

    def map_rows(self, change: Callable[[Any], Any]) -> "RandomEffects":
        """Apply `change` to every array whose last axis is the rows."""
        factors = tuple(replace(f, codes=change(f.codes), z=change(f.z)) for f in self.factors)
        return RandomEffects(factors, replace(self.layout, row_cells=jax.tree.map(change, self.layout.row_cells)))

    @property
    def n_params(self) -> int:
        return sum(structure.size(k) for factor in self.factors for structure, k in factor.terms)

    @property
    def n_effects(self) -> int:
        return sum(f.n_groups * f.width for f in self.factors)

    @property
    def n_dense(self) -> int:
        """The order of the dense block."""
        return sum(self.factors[f].n_groups * self.factors[f].width for f in self.layout.dense)

    @property
    def work(self) -> int:
        """Roughly the numbers that one elimination touches."""
        indices = sum(a.size for level in self.layout.chain for a in jax.tree.leaves(level))
        return sum(f.n_groups * f.width**2 for f in self.factors) + self.n_dense**2 + indices

    def start(self) -> np.ndarray:
        return np.concatenate([np.ravel(s.start(k)) for factor in self.factors for s, k in factor.terms], dtype=float)

    def turned_starts(self) -> list[np.ndarray]:
        return turned_starts([term for factor in self.factors for term in factor.terms])

    def roots(self, theta: Array) -> list[Array]:
        """Each factor's L, with L L' the covariance of its standardised effects."""
        roots, start = [], 0
        for factor in self.factors:
            blocks = [s.factor(theta[start : (start := start + s.size(k))], k) for s, k in factor.terms]
            roots.append(block_diagonal(blocks))
        return roots

    def covariances(self, theta: Array) -> list[Array]:
        return [contract(root[:, None], root[None], 2) for root in self.roots(theta)]

    def times(self, effects: Sequence[Array]) -> Array:
        """Z b, for b shaped (groups, k) in each factor."""
        parts = [contract(f.z.T, take(b, f.codes), 1) for f, b in zip(self.factors, effects)]
        return sum(parts[1:], parts[0])

    def totals(self, values: Array) -> list[Array]:
        """Z' v, for one value a row."""
        return [sum_by((f.z * values).T, f.codes, f.n_groups) for f in self.factors]

    def draw(self, key: Array, theta: Array) -> list[Array]:
        """New standardised effects."""
        keys = [jax.random.fold_in(key, index) for index in range(len(self.factors))]
        normals = [jax.random.normal(k, (f.n_groups, f.width), jnp.float64) for k, f in zip(keys, self.factors)]
        return [u @ root.T for u, root in zip(normals, self.roots(theta))]

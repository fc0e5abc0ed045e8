"""Whitening by each group's Cholesky factor. Groups whose rows have the same positions share one factorisation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.errors import InputError
from jaxglm.model.blocks import take
from jaxglm.model.inverses import one_at_a_time
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Structure, Whitener
from jaxglm.runtime.tiles import bucket

MAX_GROUP_ROWS = 3_000
MAX_ENTRIES = 30_000_000  # of all groups' matrices together
_WAY_OUT = (
    "ar1, cs, and exp over one coordinate without a nugget have no such limit. Otherwise split the rows into smaller "
    "groups that can be taken as independent."
)


class Batch(NamedTuple):
    """Groups padded to one number of slots. A *pattern* is an arm, and the coordinates of the slots that are filled.

    Attributes:
        patterns: The pattern of each group.
        coordinates: Of each pattern's slots. A grid has one set of coordinates, which all patterns share.
        filled: Which of each pattern's slots hold a row.
        arms, counts: Each pattern's arm, and the number of groups that have it.
    """

    patterns: Any
    coordinates: Any
    filled: Any
    arms: Any
    counts: Any

    @staticmethod
    def of(rows: np.ndarray, positions: Positions, grid: np.ndarray | None = None) -> tuple["Batch", np.ndarray]:
        """The batch and the row at each place, from a (groups, slots) table of the rows of `positions`, or -1."""
        filled, arms = rows >= 0, positions.arms[rows.max(1)]
        coordinates = np.zeros((len(rows), 0, 1))
        if grid is None:  # only distances matter, so groups that differ by a shift have one pattern
            coordinates = (positions.coordinates[rows] - positions.coordinates[rows[:, :1]]) * filled[..., None]
        keys = np.column_stack([arms, filled, coordinates.reshape(len(rows), -1)])
        _, chosen, patterns = np.unique(keys.view(f"V{keys[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
        small = rows.shape[1] <= 32  # spare groups and patterns let similar tables share a program
        spare_groups, spare = ((0, (bucket(n) - n) * small) for n in (len(rows), len(chosen)))
        counts, chosen = np.pad(np.bincount(patterns) + 0.0, spare), np.pad(chosen, spare)
        batch = Batch(
            np.pad(patterns, spare_groups).astype(np.int32),
            coordinates[chosen] if grid is None else grid,
            filled[chosen],
            arms[chosen].astype(np.int32),
            counts,
        )
        return batch, np.pad(rows, [spare_groups, (0, 0)], constant_values=-1).ravel()

    def restricted(self, matrices: Array) -> Array:
        """A matrix for each pattern, with those of the identity in place of its empty slots' rows and columns."""
        return jnp.where(self.filled[:, None] & self.filled[..., None], matrices, jnp.eye(matrices.shape[-1])[None])

    def correlations(self, structure: Structure, thetas: Array) -> Array:
        """Each pattern's correlation matrix."""
        if self.coordinates.ndim == 2:
            return self.restricted(take(jax.vmap(structure.matrix, (0, None))(thetas, self.coordinates), self.arms))
        return self.restricted(jax.vmap(structure.matrix)(take(thetas, self.arms), self.coordinates))

    def times(self, matrices: Array, values: Array) -> Array:
        """Each group's (columns, places) values times its pattern's matrix."""
        by_group = values.reshape(len(values), len(self.patterns), -1)
        return jnp.einsum("gab,cgb->cga", take(matrices, self.patterns), by_group).reshape(values.shape)


class Blocks(NamedTuple):
    """Batches of groups, one after another. Within a batch the places run group by group."""

    batches: tuple[Batch, ...]

    @staticmethod
    def on_grid(positions: Positions) -> tuple["Blocks", np.ndarray]:
        """One batch, with a slot for each visit."""
        _check_entries(len(positions.sizes) * len(positions.grid) ** 2)
        rows = positions.by_visit(np.arange(len(positions.rows)) + 1).astype(int) - 1
        batch, places = Batch.of(rows, positions, positions.grid[:, None])
        return Blocks((batch,)), places

    @staticmethod
    def by_size(positions: Positions) -> tuple["Blocks", np.ndarray]:
        """Batches of groups of similar size, so that one large group does not make every group's matrix large."""
        sizes, starts = positions.sizes, np.flatnonzero(positions.first)
        if sizes.max() > MAX_GROUP_ROWS:
            raise InputError(
                f"The residual correlation has a group of {sizes.max():,} rows; the limit is {MAX_GROUP_ROWS:,}. "
                + _WAY_OUT
            )
        _check_entries(int(sizes @ sizes))
        left, found = np.ones(len(sizes), bool), []
        while left.any():
            width = int(sizes[left].max())
            members = left & ((3 * sizes > width) | (left.sum() * width**2 < 100_000))
            slots = np.arange(width if width <= 16 else bucket(width, 64))
            found.append(Batch.of(np.where(slots < sizes[members, None], starts[members, None] + slots, -1), positions))
            left &= ~members
        return Blocks(tuple(batch for batch, _ in found)), np.concatenate([places for _, places in found])

    @property
    def is_grid(self) -> bool:
        return self.batches[0].coordinates.ndim == 2

    @property
    def n_entries(self) -> int:
        return sum(len(batch.patterns) * batch.filled.shape[1] ** 2 for batch in self.batches)

    def whitener(self, structure: Structure, thetas: Array) -> Whitener:
        correlations = [batch.correlations(structure, thetas) for batch in self.batches]
        inverses, logdets = zip(*map(inverse_roots, correlations))
        ends = np.cumsum([len(batch.patterns) * batch.filled.shape[1] for batch in self.batches])

        def times(matrices: Callable[[int], Array], values: Array) -> Array:
            parts = zip(self.batches, jnp.split(values, ends[:-1], axis=1))
            return jnp.concatenate([batch.times(matrices(j), part) for j, (batch, part) in enumerate(parts)], axis=1)

        return Whitener(
            jnp.concatenate([batch.counts for batch in self.batches]) @ jnp.concatenate(logdets),
            lambda values: times(inverses.__getitem__, values),
            lambda values: times(lambda j: correlations[j] @ inverses[j].mT, values),  # L = C L^-T
        )


def _check_entries(n_entries: int) -> None:
    if n_entries > MAX_ENTRIES:
        raise InputError(
            f"The groups' correlation matrices have {n_entries:,} entries; the limit is {MAX_ENTRIES:,}. {_WAY_OUT}"
        )


@one_at_a_time
def _inverse_root(matrix: Array) -> Array:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lax.linalg.triangular_solve(root, jnp.eye(len(matrix)), left_side=True, lower=True)


@jax.custom_jvp
def inverse_roots(matrices: Array) -> tuple[Array, Array]:
    """For each matrix C, the inverse T of its lower Cholesky factor, and log det C. NaN unless C is positive."""
    inverses = jax.vmap(_inverse_root)(matrices)
    return inverses, -2 * jnp.log(jnp.diagonal(inverses, axis1=1, axis2=2)).sum(1)


@inverse_roots.defjvp
def _inverse_roots_rule(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    # T C T' = I gives B + B' = -T dC T' for the lower triangular B = dT T^-1, and d log det C = tr(T dC T').
    (inverses, logdets), (change,) = inverse_roots(*primals), tangents
    moved, identity = inverses @ change @ inverses.mT, jnp.eye(change.shape[-1])[None]
    return (inverses, logdets), ((moved * identity / 2 - jnp.tril(moved)) @ inverses, (moved * identity).sum((1, 2)))

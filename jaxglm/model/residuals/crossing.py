"""Grouping factors that cut across the residual groups, such as raters who each see some visits of a subject.

Whitening mixes the rows of a group, so a whitened row of Z has entries in several levels of such a factor. They are
held in a few *slots*, each with its own level on every place, and the factor is eliminated in the dense block.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.model.covariances import Covariance
from jaxglm.model.layout import MAX_DENSE_BLOCK, Layout, parents_of
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import MEAN_ONLY, RandomFactor
from jaxglm.runtime.tiles import bucket

MAX_LINKS = 50_000_000

_NO_EFFECT = Covariance(lambda theta, k: jnp.zeros((1, 1)), lambda k: [])


class Slots(NamedTuple):
    """`codes` holds the level of each slot at each place, and `own` says which is that of the place's own row."""

    codes: Any
    own: Any

    @staticmethod
    def of(levels: np.ndarray, groups: np.ndarray, is_series: bool) -> "Slots":
        """From each place's level of the factor and its residual group."""
        index = np.arange(len(levels), dtype=np.int32)
        if is_series:  # a whitened row has its own level and that of the row before, in alternate slots
            before = levels[index - np.append(False, groups[1:] == groups[:-1])]
            return Slots(np.where(index % 2 == [[0], [1]], levels, before), index % 2)
        # Otherwise a whitened row can have any level of its group, so each level that a group has gets a slot.
        size = int(levels.max()) + 1
        cells, cell = np.unique((groups + np.int64(1)) * size + levels, return_inverse=True)
        first, end = (np.searchsorted(cells // size, groups + 1, side) for side in ("left", "right"))
        _check_links(n_slots := int((end - first).max()), len(levels))
        codes = cells[np.minimum(first + np.arange(n_slots)[:, None], end - 1)] % size
        return Slots(codes.astype(np.int32), (cell - first).astype(np.int32))

    def spread(self, z: Array) -> Array:
        """A factor's (k, places) columns as (slots * k, places), with each row's values in its own slot."""
        is_own = self.own[None] == np.arange(len(self.codes), dtype=np.int32)[:, None]
        return jnp.where(is_own[:, None], z[None], 0).reshape(-1, z.shape[1])


class Crossing(NamedTuple):
    """Each factor's slots, or None if it is constant within the groups, and the elimination's plan.

    Attributes:
        layout: Its `row_cells` are for the places, with a row for each effect in each slot.
        row_cells: The same for the rows of the random effects as they were given, if they were asked for.
    """

    slots: tuple[Slots | None, ...]
    layout: Layout
    row_cells: Any = None

    @staticmethod
    def of(
        random: RandomEffects, rows: Any, groups: Any, is_series: bool, with_rows: bool = False
    ) -> "Crossing | None":
        """From the row and the group at each place. None if no factor cuts across a group."""
        rows, groups = np.asarray(rows), np.asarray(groups)
        levels, real = [np.asarray(factor.codes)[rows] for factor in random.factors], groups >= 0
        cuts = [parents_of(groups[real], own[real]) is None for own in levels]
        if not any(cuts):
            return None
        n_effects = sum((int(own.max()) + 1) * f.width for own, f, cut in zip(levels, random.factors, cuts) if cut)
        if n_effects > MAX_DENSE_BLOCK:
            raise InputError(
                f"Grouping factors that change within a group of correlated residuals have {n_effects:,} effects; the "
                f"limit is {MAX_DENSE_BLOCK:,}. Let the residuals be correlated only within their levels, as in "
                "ar1(time | id:period), or leave those terms out."
            )
        slots = [Slots.of(own, groups, is_series) if cut else None for own, cut in zip(levels, cuts)]
        factors, codes = list(random.factors), [s.codes if s else own[None] for s, own in zip(slots, levels)]
        _check_links(sum(len(s.codes) * f.width for s, f in zip(slots, factors) if s), len(rows))
        if all(cuts):
            factors, codes, cuts = [*factors, _idle(factors[0])], [*codes, 0 * rows[None]], [*cuts, False]

        # Plan on the places repeated once for each slot, so that every level that a place touches has its cell.
        n_slots, planned = max(map(len, codes)), []
        for factor, own in zip(factors, codes):
            repeated = own[np.arange(n_slots) % len(own)].ravel()
            planned.append(replace(factor, codes=np.append(repeated, factor.codes) if with_rows else repeated))
        first = max((f for f, cut in enumerate(cuts) if not cut), key=lambda f: factors[f].n_groups * factors[f].width)
        layout = random.with_factors(planned, bucket, first=first).layout
        by_place, by_row = np.split(layout.row_cells, [n_slots * len(rows)], axis=1)
        by_factor = np.split(by_place, np.cumsum([factors[f].width for f in layout.dense])[:-1])
        cells = [
            own.reshape(len(own), n_slots, -1).swapaxes(0, 1)[: len(codes[f])].reshape(-1, len(rows))
            for f, own in zip(layout.dense, by_factor)
        ]
        return Crossing(tuple(slots), replace(layout, row_cells=np.concatenate(cells)), by_row if with_rows else None)

    def planned(self, random: RandomEffects) -> RandomEffects:
        """The random effects under this plan. If every factor cuts, one without any effect heads the chain."""
        idle = [_idle(random.factors[0])] * all(self.slots)
        return replace(random, factors=(*random.factors, *idle), layout=self.layout)


def _idle(like: RandomFactor) -> RandomFactor:
    """A factor with one group and no effect, for the elimination needs a first factor outside the dense block."""
    n_rows = like.codes.shape[-1]
    return RandomFactor(np.zeros(n_rows, np.int32), np.zeros((1, n_rows)), np.eye(1), 1, ((_NO_EFFECT, 1),), MEAN_ONLY)


def _check_links(n_effects: int, n_places: int) -> None:
    if n_effects**2 * n_places > MAX_LINKS:
        raise InputError(
            f"A group of correlated residuals spans {n_effects:,} random effects, which links them in "
            f"{n_effects**2 * n_places:,} places; the limit is {MAX_LINKS:,}. Let the residuals be correlated only "
            "within the levels of that grouping factor, or use ar1 or exp over one coordinate."
        )

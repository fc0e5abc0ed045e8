"""`ad`: a correlation tanh(theta) between each visit and the next, and their product between visits further apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.residuals.blocks import Blocks
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Arrangement, Named, Structure
from jaxglm.model.residuals.unstructured import observed_correlations

MAX_VISITS = 100


@register_dataclass
@dataclass(frozen=True)
class Antedependent(Structure):
    """Over k visits. Its `matrix` is always that of all the visits."""

    k: int = field(default=2, metadata={"static": True})
    by_pair = needs_groups = True

    def on(self, positions: Positions) -> Self:
        if (k := len(positions.grid)) > MAX_VISITS:
            raise InputError(f"ad has a correlation for each of {k:,} positions; the limit is {MAX_VISITS}. Use ar1.")
        return type(self)(k)

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Blocks.on_grid(positions)

    @property
    def size(self) -> int:
        return self.k - 1

    def matrix(self, theta: Array, coordinates: Array | None = None) -> Array:
        is_later = ~np.tri(self.k, dtype=bool)
        products = jnp.cumprod(jnp.where(is_later, jnp.append(1.0, self.natural(theta))[None], 1.0), axis=1)
        return jnp.where(is_later, products, products.T)

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        return np.arctanh(np.diagonal(observed_correlations(positions, residuals), 1))

    def named(self, visits: Sequence[str]) -> list[Named]:
        return [Named(f"rho({a},{b})") for a, b in pairwise(visits)]

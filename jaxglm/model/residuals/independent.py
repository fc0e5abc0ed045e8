"""No correlation, for residuals that differ only in their variances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Arrangement, Named, Structure, Whitener


class _AsGiven(NamedTuple):
    def whitener(self, structure: Structure, thetas: Array) -> Whitener:
        return Whitener(jnp.zeros(()), lambda values: values, lambda values: values)


@register_dataclass
@dataclass(frozen=True)
class Uncorrelated(Structure):
    position = "none"

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return _AsGiven(), positions.in_order()

    @property
    def size(self) -> int:
        return 0

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        return jnp.eye(len(coordinates))

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    def named(self, visits: Sequence[str]) -> list[Named]:
        return []

"""`exp`: the correlation exp(-distance / range). Along one coordinate and without a nugget, it is a Markov series."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.residuals.distance import ByDistance
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.series import Series
from jaxglm.model.residuals.structure import LARGEST_START, Arrangement


@register_dataclass
@dataclass(frozen=True)
class Exponential(ByDistance):
    is_series: bool = field(default=False, metadata={"static": True})

    def decay(self, distance: Array, **shapes: Array) -> Array:
        return jnp.exp(-distance)

    def on(self, positions: Positions) -> Self:
        return replace(super().on(positions), is_series=positions.coordinates.shape[1] == 1 and not self.nugget)

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Series.of(positions) if self.is_series else super().arrange(positions)

    def transition(self, theta: Array, lags: Array) -> tuple[Array, Array]:
        """The c and v of a `Series` at these lags."""
        distance = lags / self.unit * jnp.exp(-theta)
        return self.decay(distance), -jnp.expm1(-2 * distance)

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        if not self.is_series:
            return super().guess(positions, residuals)
        return self._at_range(-1 / np.log(np.clip(positions.neighbours_correlation(residuals), 0.1, LARGEST_START)))

    def rival_starts(self) -> list[np.ndarray]:
        return super().rival_starts() if self.nugget else []

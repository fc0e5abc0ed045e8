"""Correlations that fall with the distance between rows, with a range and perhaps a nugget.

theta holds the log of the range in units of the distance between neighbours; then t, with nugget = t^2 / (1 + t^2), so
that a nugget of 0 is an ordinary point; then the logs of any other parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.structure import log_sech, log_t
from jaxglm.model.residuals.blocks import Blocks
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Arrangement, Named, Structure

_START_NUGGET = 0.6  # as t


@dataclass(frozen=True)
class ByDistance(Structure):
    """A subclass gives `decay`.

    Attributes:
        unit: The typical distance between neighbouring rows.
        shapes: The names of any parameters besides the range and the nugget, with their starts.
    """

    unit: Any = field(default=1.0, kw_only=True)
    nugget: bool = field(default=False, kw_only=True, metadata={"static": True})
    shapes: tuple[tuple[str, float], ...] = field(default=(), kw_only=True, metadata={"static": True})
    position = "coordinates"

    def decay(self, distance: Array, **shapes: Array) -> Array:
        """The correlation at a positive distance in units of the range."""
        raise NotImplementedError

    def on(self, positions: Positions) -> Self:
        coordinates, sizes = positions.coordinates, positions.sizes
        if coordinates.shape[1] == 1:
            return replace(self, unit=float(np.median(positions.lags[~positions.first])))
        # The side of a cell, if each group's rows lay on a regular grid with the same spread.
        centres = np.add.reduceat(coordinates, np.flatnonzero(positions.first)) / sizes[:, None]
        centred = coordinates - centres[positions.groups]
        sides = np.sqrt(12 * np.bincount(positions.groups, (centred**2).mean(1)) / sizes)
        return replace(self, unit=float(np.median((sides * sizes ** (-1 / coordinates.shape[1]))[sizes > 1])))

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Blocks.by_size(positions)

    @property
    def size(self) -> int:
        return 1 + self.nugget + len(self.shapes)

    def is_squared(self) -> np.ndarray:
        return (np.arange(self.size) == 1) & self.nugget

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        squares = sum((axis[None] - axis[:, None]) ** 2 for axis in coordinates.T)
        natural, apart = self.natural(theta), squares > 0
        shapes = {name: natural[1 + self.nugget + j] for j, (name, _) in enumerate(self.shapes)}
        correlations = self.decay(jnp.sqrt(jnp.where(apart, squares, self.unit**2)) / natural[0], **shapes)
        return jnp.where(apart, correlations * (1 - natural[1]) if self.nugget else correlations, 1.0)

    def _at_range(self, size: float) -> np.ndarray:
        return np.array([np.log(size), *[_START_NUGGET] * self.nugget, *(np.log(start) for _, start in self.shapes)])

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        return self.start()

    def start(self) -> np.ndarray:
        return self._at_range(2.0 if self.nugget else 0.7)

    def independence(self) -> np.ndarray:
        return self._at_range(1e-6)

    def rival_starts(self) -> list[np.ndarray]:
        return [self._at_range(size) for size in ((0.5, 8.0) if self.nugget else (0.2, 3.0))]

    def named(self, visits: Sequence[str]) -> list[Named]:
        others = (Named(name, 0.0, np.inf) for name, _ in self.shapes)
        return [Named("range", 0.0, np.inf), *[Named("nugget", 0.0)] * self.nugget, *others]

    def natural(self, theta: Array) -> Array:
        positive = jnp.exp(jnp.where(self.is_squared(), 0.0, theta)).at[0].multiply(self.unit)
        return jnp.where(self.is_squared(), theta**2 / (1 + theta**2), positive)

    def theta_of(self, natural: Array) -> Array:
        theta = jnp.log(natural.at[0].divide(self.unit))
        return theta.at[1].set(jnp.sqrt(natural[1] / (1 - natural[1]))) if self.nugget else theta

    def callers_theta(self, theta: Array) -> Array:
        return theta.at[0].add(jnp.log(self.unit))

    def standardised_theta(self, callers_theta: Array) -> Array:
        return callers_theta.at[0].add(-jnp.log(self.unit))

    def prior(self, u: Array) -> tuple[Array, Array]:
        """Uniform on the nugget, and Student's t on each logarithm."""
        density = log_t(u[~self.is_squared()]) + 2 * log_sech(u[self.is_squared()] / 2).sum()
        return jnp.where(self.is_squared(), jnp.exp(u / 2), u), density

    def prior_point(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self.is_squared(), np.log(theta**2 + 0.01), theta).clip(-3, 5)

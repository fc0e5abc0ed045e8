"""`toep`: a correlation for each lag.

tanh(theta) are the partial autocorrelations, which are free of each other's bounds. The Durbin-Levinson recursion
links them to the correlations. With a the coefficients of the best prediction from n - 1 steps and v its variance,

    rho_n = sum_j a_j rho_(n-j) + partial_n v,    a_j -= partial_n a_(n-j),    a_n = partial_n,    v *= 1 - partial_n^2.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.residuals.blocks import Blocks
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import LARGEST_START, Arrangement, Named, Structure

MAX_LAGS = 100


@register_dataclass
@dataclass(frozen=True)
class Toeplitz(Structure):
    """`steps` are the visits' distances from the first, in units of `stride`, which divides all of them.

    Its `matrix` is always that of all the visits.
    """

    steps: tuple[int, ...] = field(default=(0, 1), metadata={"static": True})
    stride: int = field(default=1, metadata={"static": True})
    by_pair = counts_gaps = needs_groups = True

    def on(self, positions: Positions) -> Self:
        steps = (positions.grid - positions.grid[0]) / positions.stride
        if steps[-1] > MAX_LAGS:
            raise InputError(
                f"toep has a correlation for each of {steps[-1]:,.0f} lags; the limit is {MAX_LAGS}. Use ar1, "
                "or count the positions from the start of each group."
            )
        return type(self)(tuple(map(round, steps.tolist())), positions.stride)

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Blocks.on_grid(positions)

    @property
    def size(self) -> int:
        return self.steps[-1]

    @property
    def _lags(self) -> np.ndarray:
        return np.abs(np.subtract.outer(self.steps, self.steps))

    def matrix(self, theta: Array, coordinates: Array | None = None) -> Array:
        return jnp.append(1.0, self.natural(theta))[self._lags]

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        """An AR(1) process, whose partial autocorrelations are 0 after the first."""
        first = positions.neighbours_correlation(residuals, positions.lags == self.stride)
        return np.arctanh(np.clip(first, -LARGEST_START, LARGEST_START)) * (np.arange(self.size) == 0)

    def named(self, visits: Sequence[str]) -> list[Named]:
        return [Named(f"rho({self.stride * lag})") for lag in range(1, self.size + 1)]

    def natural(self, theta: Array) -> Array:
        return _levinson(jnp.tanh(theta), from_partials=True)[0]

    def theta_of(self, natural: Array) -> Array:
        return jnp.arctanh(_levinson(natural, from_partials=False)[1])

    def determined(self, together: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(1, self.size + 1), self._lags[together])

    def known_entries(self, together: np.ndarray) -> np.ndarray:
        return np.isin(self._lags, self._lags[together])


def _levinson(given: Array, *, from_partials: bool) -> tuple[Array, Array]:
    """The correlations and the partial correlations, from either."""

    def advance(state: tuple[Array, Array, Array, Array], step: tuple[Array, Any]) -> Any:
        (forwards, backwards, latest, variance), (value, is_last) = state, step
        predicted = forwards @ latest
        rho = predicted + value * variance if from_partials else value
        partial = value if from_partials else (value - predicted) / variance
        # `backwards` is a in reverse, and `latest` holds the correlations from the longest lag down.
        moved = jnp.where(is_last, partial, forwards - partial * backwards)
        backwards = jnp.append(partial, (backwards - partial * forwards)[:-1])
        return (moved, backwards, jnp.append(rho, latest[:-1]), variance * (1 - partial**2)), (rho, partial)

    zeros = jnp.zeros(len(given))
    return lax.scan(advance, (zeros, zeros, zeros, jnp.ones(())), (given, np.eye(len(given), dtype=bool)))[1]

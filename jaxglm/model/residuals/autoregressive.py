"""`ar1`: the correlation rho^|s - t| between steps s and t, with rho = tanh(theta)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.series import Series
from jaxglm.model.residuals.structure import LARGEST_START, Arrangement, Named, Structure

_FADED = 1e-5  # a correlation of the nearest two rows
_LONG_STRIDE = 1_000
_LONGEST_LAG = 10**12  # in strides; over a longer one, rho is too near 1 for 64 bits to tell its values apart


@register_dataclass
@dataclass(frozen=True)
class Autoregressive(Structure):
    """rho is the correlation of two rows that are `stride` apart.

    As in nlme the stride is 1, even if the positions go up in sevens. But where all are multiples of a long step apart,
    as days are in seconds, the correlation over 1 could not be told from 1. That step is then the stride, and the
    parameter is named after it, as those of `toep` are.
    """

    stride: int = field(default=1, metadata={"static": True})
    counts_gaps = True

    def on(self, positions: Positions) -> Self:
        lag = _typical_lag(positions)
        stride = positions.stride if lag >= _LONG_STRIDE and positions.stride >= _LONG_STRIDE else 1
        if lag > _LONGEST_LAG * stride:
            raise InputError(
                f"ar1 counts whole steps, and successive rows are typically {lag / stride:.3g} of them apart, so rho "
                "could not be told from 1. Count the times in a longer unit, or use exp, which is ar1 in continuous "
                "time."
            )
        return type(self)(stride)

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Series.of(positions)

    def transition(self, theta: Array, lags: Array) -> tuple[Array, Array]:
        """The c and v of a `Series` at these lags."""
        rho, lags = jnp.tanh(theta), lax.stop_gradient(lags if self.stride == 1 else jnp.rint(lags / self.stride))
        # The low powers are written out, because the derivatives of `power` would be NaN for them at rho = 0.
        low = jnp.where(lags > 0, rho, 1.0) * jnp.where(lags > 1, rho, 1.0)
        carried = jnp.where(lags > 2, jnp.power(rho, jnp.maximum(lags, 3)), low)
        return carried, 1 - carried**2

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        return self.transition(theta[0], jnp.abs(coordinates - coordinates.T))[0]

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        steps = _typical_lag(positions) / self.stride
        if steps == 1:
            found = positions.neighbours_correlation(residuals, positions.lags == self.stride)
            return np.arctanh([np.clip(found, -LARGEST_START, LARGEST_START)])
        # With longer lags the likelihood is flat about rho = 0, so a search keeps the sign that it starts with.
        # Only odd lags show that sign.
        at_odd_lags = positions.neighbours_correlation(residuals, positions.lags / self.stride % 2 == 1)
        found = -at_odd_lags if at_odd_lags < 0 else positions.neighbours_correlation(residuals)
        size = np.clip(found, 0.05, LARGEST_START) ** (1 / steps)
        return np.arctanh([-size if at_odd_lags < 0 else size])

    def has_faded(self, theta: np.ndarray, positions: Positions) -> np.ndarray:
        """Even lags allow no negative correlation. The search then heads for 0, and stops once rho^lag is nothing."""
        steps = positions.lags[~positions.first].min(initial=np.inf) / self.stride
        return (np.abs(np.tanh(theta)) ** steps < _FADED) & (1 < steps < np.inf)

    def named(self, visits: Sequence[str]) -> list[Named]:
        return [Named("rho" if self.stride == 1 else f"rho({self.stride})")]


def _typical_lag(positions: Positions) -> float:
    """The median distance between successive rows of a group. The first rows are enough to find it."""
    lags = positions.lags[:10_000][~positions.first[:10_000]]
    return float(np.quantile(lags, 0.5, method="lower")) if len(lags) else 1.0

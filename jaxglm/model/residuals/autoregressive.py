"""`ar1`: the correlation rho^|s - t| between steps s and t, with rho = tanh(theta)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxglm.model.covariances.structure import log_sech
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.series import Series
from jaxglm.model.residuals.structure import LARGEST_START, Arrangement, Structure


@register_dataclass
@dataclass(frozen=True)
class Autoregressive(Structure):
    counts_gaps = True

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        return Series.of(positions)

    def transition(self, theta: Array, lags: Array) -> tuple[Array, Array]:
        """As `Series` takes it."""
        # The low powers are written out, because the derivatives of `power` would be NaN for them at rho = 0.
        rho, lags = jnp.tanh(theta), lax.stop_gradient(lags)
        low = jnp.where(lags > 0, rho, 1.0) * jnp.where(lags > 1, rho, 1.0)
        carried = jnp.where(lags > 2, jnp.power(rho, jnp.maximum(lags, 3)), low)
        return carried, 1 - carried**2

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        return self.transition(theta[0], jnp.abs(coordinates - coordinates.T))[0]

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        """From the median lag. If every lag is above 1, then rho = 0 is a stationary point and must be avoided."""
        lag = np.quantile(positions.lags[:10_000][~positions.first[:10_000]].tolist() or [1], 0.5, method="lower")
        found = positions.neighbours_correlation(residuals, lag)
        size = np.clip(abs(found), 0.05 * (lag > 1), LARGEST_START) ** (1 / lag)
        return np.arctanh([-size if found < 0 and lag % 2 else size])

    def natural(self, theta: Array) -> Array:
        return jnp.tanh(theta)

    def theta_of(self, natural: Array) -> Array:
        return jnp.arctanh(natural)

    def prior(self, u: Array) -> tuple[Array, Array]:
        """Uniform on rho."""
        return u, 2 * log_sech(u).sum()

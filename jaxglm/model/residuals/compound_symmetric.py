"""`cs`: one correlation rho between any two rows of a group.

With m rows in the largest group rho may be as low as -1 / (m - 1), and theta = log((1 + (m - 1) rho) / (1 - rho)).

Given the j rows before it, a row has the mean c_j = rho / (1 + (j - 1) rho) times their sum, and the variance
v_j = (1 - rho) (1 + j rho) / (1 + (j - 1) rho). So running sums whiten a group of any size in one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import take
from jaxglm.model.covariances.structure import log_sech
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Arrangement, Named, Structure, Whitener


class _Exchangeable(NamedTuple):
    """The rows in order, with each place's j and arm. A place of padding is a group of its own."""

    ranks: Any
    arms: Any

    def whitener(self, structure: Structure, thetas: Array) -> Whitener:
        rho, j = take(structure.natural(thetas[:, 0]), self.arms)[None], self.ranks.astype(float)[None]
        share = rho / (1 + (j - 1) * rho)
        variance = 1 - j * rho * share
        scale = lax.rsqrt(variance)
        loading = (1 - rho) * share * scale  # below its diagonal, each column of the Cholesky factor is constant
        return Whitener(
            jnp.log(variance).sum(),
            lambda values: scale * (values - share * self._earlier(values)),
            lambda values: values / scale + self._earlier(loading * values),
        )

    def _earlier(self, values: Array) -> Array:
        """The sum over the earlier places of each place's group."""
        running = (jnp.cumsum(values, axis=1) - values).T
        return (running - take(running, jnp.arange(len(self.ranks), dtype=np.int32) - self.ranks)).T


@register_dataclass
@dataclass(frozen=True)
class CompoundSymmetric(Structure):
    """`largest` is m, the number of rows in the largest group."""

    largest: Any = 2.0
    position = "none"
    needs_groups = True

    def on(self, positions: Positions) -> Self:
        return type(self)(float(positions.sizes.max()))

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        places = positions.in_order()
        padding = (0, len(places) - len(positions.rows))
        ranks, arms = (np.pad(values, padding).astype(np.int32) for values in (positions.ranks, positions.arms))
        return _Exchangeable(ranks, arms), places

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        return jnp.where(np.eye(len(coordinates), dtype=bool), 1.0, self.natural(theta[0]))

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        products = (np.bincount(positions.groups, residuals) ** 2).sum() - residuals @ residuals
        rho = np.clip(products / (positions.sizes @ (positions.sizes - 1)), -0.8 / (self.largest - 1), 0.9)
        return np.log([(1 + (self.largest - 1) * rho) / (1 - rho)])

    def named(self, visits: Sequence[str]) -> list[Named]:
        return [Named("rho", -1 / (float(self.largest) - 1))]

    def natural(self, theta: Array) -> Array:
        return jnp.expm1(theta) / (jnp.expm1(theta) + self.largest)

    def theta_of(self, natural: Array) -> Array:
        return jnp.log1p((self.largest - 1) * natural) - jnp.log1p(-natural)

    def callers_theta(self, theta: Array) -> Array:
        return jnp.arctanh(self.natural(theta))

    def standardised_theta(self, callers_theta: Array) -> Array:
        return self.theta_of(jnp.tanh(callers_theta))

    def prior(self, u: Array) -> tuple[Array, Array]:
        """Uniform on rho."""
        return u, 2 * log_sech((u - jnp.log(self.largest - 1)) / 2).sum()

"""The covariance of `s(x, g, bs="fs")`, whose effects are the coefficients of one level's curve.

They are uncorrelated. The first ones bend the curve and share an SD, and each of the last, which are polynomials, has
its own. theta holds those SDs, whose signs do not matter.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.diagonal import Diagonal
from jaxglm.model.covariances.structure import START_SD, Covariance, Entry


class FactorSmooth(Diagonal):
    invariant_to = "common scale"  # type: ignore[assignment]

    def __init__(self, n_polynomials: int) -> None:
        self.n_polynomials, self._identity = n_polynomials, (n_polynomials,)

    def _parameter_of_effect(self, k: int) -> np.ndarray:
        return np.maximum(np.arange(k) - (k - 1 - self.n_polynomials), 0)

    def _leaders(self, k: int) -> np.ndarray:
        """The first effect that has each SD."""
        return np.unique(self._parameter_of_effect(k), return_index=True)[1]

    def factor(self, theta: Array, k: int) -> Array:
        return theta[self._parameter_of_effect(k)][None] * np.eye(k)

    def start(self, k: int) -> np.ndarray:
        return np.full(self.n_polynomials + 1, START_SD)

    def for_one_effect(self) -> Covariance:
        return self

    def entries(self, k: int) -> list[Entry]:
        return [(effect, effect) for effect in self._leaders(k).tolist()]

    def hull(self, k: int) -> list[np.ndarray]:
        return [np.diag(1.0 * (self._parameter_of_effect(k) == own)) for own in range(self.n_polynomials + 1)]

    def theta_of(self, root: Array, near: Array) -> Array:
        return jnp.diagonal(root)[self._leaders(len(root))]


FACTOR_SMOOTHS: dict[str, Covariance] = {f"fs{n}": FactorSmooth(n) for n in range(1, 7)}
"""By the name that `design.smooths` gives the term's structure, which counts up to six polynomials."""

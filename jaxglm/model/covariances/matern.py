"""`matern`: a field whose correlation falls with the distance d between two places.

With u = sqrt(2 nu) d / range, the correlation is exp(-u), (1 + u) exp(-u) or (1 + u + u^2 / 3) exp(-u), for nu of 0.5,
1.5 or 2.5. The parameter is the logarithm of the range, relative to a distance that is typical of the places.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.covariances.relation import Relation
from jaxglm.model.covariances.structure import Covariance, Entry
from jaxglm.runtime.control import namespace

POLYNOMIALS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1 / 3, 1.0, 1.0)}
"""By nu, the coefficients of the polynomial in u, from the highest power down."""

_SAMPLED_PLACES = 256
_LONGEST_GROWTH = 8.0  # the most that the range can add to the log SD
_PRIOR_SD = 1.5  # of the log range


def distances(first: Any, second: Any) -> Any:
    """Between each of the `first` places and each of the `second`, which are shaped (places, coordinates)."""
    return namespace(first).sqrt(sum((a[:, None] - b[None]) ** 2 for a, b in zip(first.T, second.T)))


def correlation(apart: Any, reach: Any, nu: float) -> Any:
    """At these distances, for the range `reach`, in NumPy or JAX."""
    u, (polynomial, *lower) = apart * ((2 * nu) ** 0.5 / reach), POLYNOMIALS[nu]
    for coefficient in lower:
        polynomial = polynomial * u + coefficient
    return polynomial * namespace(u).exp(-u)


def _capped_range(log_range: Any, nu: float) -> Any:
    """The range over its unit.

    Under REML it often runs to infinity with the variance, until rounding errors swamp the likelihood. So far beyond
    any range that data could show, the logarithm bends over like a sine, whose top is an ordinary maximum.
    """
    xp, bend = namespace(log_range), _LONGEST_GROWTH / min(nu, 1) - 1
    return xp.exp(xp.where(log_range < bend, log_range, bend + xp.sin(log_range - bend)))


@register_dataclass
@dataclass(frozen=True)
class Matern(Relation):
    """A spare level repeats the last place. It has no rows, so it changes nothing.

    Attributes:
        places: Shaped (levels, coordinates), in the caller's units.
        unit: The range at a parameter of 0.
    """

    places: Any
    unit: Any
    nu: float = field(metadata={"static": True})

    names: ClassVar[tuple[str, ...]] = ("range",)

    @staticmethod
    def of(places: np.ndarray, nu: float) -> "Matern":
        """The data can show a range between the spacing of the places and their extent, so the unit lies midway."""
        apart = distances(places[:: len(places) // _SAMPLED_PLACES + 1], places)
        spacing, extent = np.median(np.where(apart > 0, apart, np.inf).min(1)), np.median(apart[apart > 0])
        return Matern(places, float(max(np.sqrt(spacing * extent), extent / 30)), nu)

    def matrix(self, theta: Array) -> Array:
        return correlation(distances(self.places, self.places), self.natural(theta)[0], self.nu)

    def resized(self, n_groups: int) -> Self:
        return replace(self, places=np.asarray(self.places).take(np.arange(n_groups), axis=0, mode="clip"))

    def without_levels(self) -> Self:
        return replace(self, places=np.zeros((0, 1)))

    @property
    def origin(self) -> Any:
        return namespace(self.unit).log(self.unit)[None]

    def at_origin(self, origin: Any) -> Self:
        return replace(self, unit=float(np.exp(origin[0])))

    def natural(self, theta: Array) -> Array:
        return self.unit * _capped_range(theta, self.nu)

    def extend(self, structure: Covariance) -> Covariance:
        return WithRange(structure, self.nu)


class WithRange(Covariance):
    """The structure `inner`, with one more parameter: the log range.

    Once the range is long, the data determine little but the ratio of the SD to the range to the power min(nu, 1).
    So theta holds SDs that are divided by such a growth, which straightens the ridge that a search must follow.
    """

    def __init__(self, inner: Covariance, nu: float) -> None:
        self.inner, self.nu, self.invariant_to = inner, nu, inner.invariant_to
        self._identity = (inner, nu)
        self.prior_text = f"normal with SD {_PRIOR_SD} on the log range, about a distance that is typical of the places"

    def _growth(self, log_range: Array) -> Array:
        return ((1 + _capped_range(log_range, self.nu)) / 2) ** min(self.nu, 1)

    def factor(self, theta: Array, k: int) -> Array:
        return self.inner.factor(theta[:-1], k) * self._growth(theta[-1])

    def start(self, k: int) -> np.ndarray:
        return np.append(self.inner.start(k), 0.0)

    def is_saturated(self, k: int) -> bool:
        return False

    def far_start(self, theta: Any, k: int) -> Any:
        """At a variance of 0 the range is arbitrary, and a field of a shorter one may yet fit."""
        return np.append(self.inner.start(k), -1.5)

    def rival_starts(self, k: int) -> list[np.ndarray]:
        """Variation at a short range and at a long one can each make a maximum."""
        return [np.append(self.inner.start(k), -1.5), np.append(self.inner.start(k) / 3, 2.0)]

    def entries(self, k: int) -> list[Entry]:
        return self.inner.entries(k)

    def hull(self, k: int) -> list[np.ndarray]:
        return self.inner.hull(k)

    def subspaces(self, k: int) -> list[list[np.ndarray]]:
        return self.inner.subspaces(k)

    def theta_of(self, root: Array, near: Array) -> Array:
        return jnp.append(self.inner.theta_of(root / self._growth(near[-1]), near[:-1]), near[-1])

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        theta, log_prior = self.inner.prior(u[:-1], k, unit / self._growth(u[-1]))
        return jnp.append(theta, u[-1]), log_prior - (u[-1] / _PRIOR_SD) ** 2 / 2

    def prior_point(self, theta: np.ndarray, log_sds: np.ndarray) -> np.ndarray:
        return np.append(self.inner.prior_point(theta[:-1], log_sds), theta[-1].clip(-_PRIOR_SD, _PRIOR_SD))

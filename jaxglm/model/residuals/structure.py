"""`Structure`: everything that the engine asks of a pattern of residual correlation."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.covariances.structure import log_sech
from jaxglm.model.residuals.positions import Positions

LARGEST_START = 0.98  # of a correlation


class Named(NamedTuple):
    """A parameter on its natural scale, with the ends of its range."""

    name: str
    low: float = -1.0
    high: float = 1.0


class Whitener(NamedTuple):
    """For a covariance L L': the log-determinant, and products of L^-1 and L with values shaped (columns, places)."""

    logdet: Array
    whiten: Callable[[Array], Array]
    colour: Callable[[Array], Array]


class Arrangement(Protocol):
    """The rows laid out in *places* so that they can be whitened quickly. Some places are padding, and hold 0."""

    def whitener(self, structure: "Structure", thetas: Array) -> Whitener:
        """For the correlations, with a row of `thetas` for each arm."""


class Structure:
    """A correlation between the rows of a group. It is a pytree, so that what it learns from a table is data.

    Every value of theta must give a correlation matrix. Unless a structure says otherwise, each of its parameters is
    a correlation, tanh(theta). An *arm* is a set of groups that has its own copy of the parameters.
    """

    position: ClassVar[Literal["none", "steps", "coordinates"]] = "steps"
    by_pair: ClassVar[bool] = False  # whether each pair of visits, or each lag, has a parameter of its own
    counts_gaps: ClassVar[bool] = False  # whether the number of steps between two rows sets their correlation
    needs_groups: ClassVar[bool] = False  # whether one group leaves it undetermined

    def on(self, positions: Positions) -> Self:
        """The structure with the sizes and units of these rows. It raises InputError past a limit."""
        return self

    def arrange(self, positions: Positions) -> tuple[Arrangement, np.ndarray]:
        """The arrangement, and for each of its places the row of `positions`, or -1."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The number of parameters."""
        return 1

    def matrix(self, theta: Array, coordinates: Array) -> Array:
        """The correlations of rows at these (rows, dimensions) coordinates."""
        raise NotImplementedError

    def guess(self, positions: Positions, residuals: np.ndarray) -> np.ndarray:
        """The first theta, from residuals of about unit variance in the order of `positions`."""
        raise NotImplementedError

    def start(self) -> np.ndarray:
        """A theta that suits any table."""
        return np.zeros(self.size)

    def independence(self) -> np.ndarray:
        """A theta with little or no correlation, at which the likelihood is sure to be finite."""
        return np.zeros(self.size)

    def is_squared(self) -> np.ndarray:
        """Marks the parameters that act through their squares, so that 0 is the end of their natural range."""
        return np.zeros(self.size, bool)

    def has_faded(self, theta: np.ndarray, positions: Positions) -> np.ndarray:
        """Marks the parameters that are as good as 0, because the rows are too far apart to feel them."""
        return np.zeros(self.size, bool)

    def rival_starts(self) -> list[np.ndarray]:
        """Starts that every search tries, for a structure whose likelihood often has several maxima."""
        return []

    def named(self, visits: Sequence[str]) -> list[Named]:
        """The parameters that are reported, given the labels of the visits."""
        return [Named("rho")]

    def natural(self, theta: Array) -> Array:
        """The values of the `named` parameters."""
        return jnp.tanh(theta)

    def theta_of(self, natural: Array) -> Array:
        """The inverse of `natural`. It is NaN for values that no correlation matrix has."""
        return jnp.arctanh(natural)

    def callers_theta(self, theta: Array) -> Array:
        """The unconstrained parameters of `jg.Params`, which keep their meaning on another table."""
        return theta

    def standardised_theta(self, callers_theta: Array) -> Array:
        """The inverse of `callers_theta`."""
        return callers_theta

    def determined(self, together: np.ndarray) -> np.ndarray:
        """Which of `named` the likelihood depends on, given which pairs of visits some group has."""
        return np.ones(self.size, bool)

    def known_entries(self, together: np.ndarray) -> np.ndarray:
        """Which entries of the matrix over all the visits the data determine, given the same pairs."""
        return np.ones(together.shape, bool)

    def prior(self, u: Array) -> tuple[Array, Array]:
        """theta and the default log prior, from the vector that a sampler moves. This one is uniform on tanh(theta)."""
        return u, 2 * log_sech(u).sum()

    def prior_point(self, theta: np.ndarray) -> np.ndarray:
        """Where a sampler starts: near `theta`."""
        return theta.clip(-3, 3)

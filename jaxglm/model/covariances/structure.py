"""`Covariance`: everything that the engine asks of a covariance structure, with answers that suit any structure."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError, check_choice
from jaxglm.model.inverses import invert_positive
from jaxglm.runtime.programs import program

Invariance = Literal["nothing", "common scale", "scales", "linear maps"]
Entry = tuple[int, int]
"""(i, i) is the SD of effect i, and (i, j) with i < j is a correlation."""

START_SD = 0.7
PRIOR_SCALE, PRIOR_DF = 2.5, 3


class Covariance:
    """A covariance structure for the k effects of one group.

    Pass your own as `functions={"name": Covariance(...)}` and write `name(0 + t | g)` in the formula. Let a variance
    of 0 be an ordinary point of `theta`, rather than the limit of a logarithm.

    Args:
        factor: `factor(theta, k)` gives a (k, k) matrix L in JAX; the covariance is `L @ L.T`. In a Gaussian
            model it is relative to the residual variance, so let `theta` include an overall scale.
        start: `start(k)` gives the first `theta`, and so its length.
        invariant_to: The changes to the term's columns that leave the set of covariances as it is. The fit
            standardises the columns that far.
    """

    invariant_to: Invariance
    prior_text = f"t({PRIOR_DF}) with scale {PRIOR_SCALE} on each parameter of your covariance structure"
    is_linear = False  # whether the covariances fill an open part of a linear space
    over_steps = False  # whether the effects are successive times
    _identity: tuple[Any, ...] = ()  # what tells two structures of one class apart: here the caller's two functions

    def __init__(
        self, factor: Callable[[Array, int], Array], start: Callable[[int], Any], invariant_to: Invariance = "nothing"
    ) -> None:
        if not (callable(factor) and callable(start)):
            raise InputError("Covariance needs two functions: factor(theta, k), and start(k) for the first theta.")
        check_choice("invariant_to", invariant_to, get_args(Invariance))
        self._identity, self.invariant_to = (factor, start), invariant_to

    def __eq__(self, other: Any) -> bool:
        same_kind = type(self) is type(other) and self.invariant_to == other.invariant_to
        return same_kind and self._identity == other._identity

    def __hash__(self) -> int:
        return hash((type(self), self._identity))

    def factor(self, theta: Array, k: int) -> Array:
        """L, with L L' the covariance."""
        root = self._identity[0](theta, k)
        if (shape := np.shape(root)) != (k, k):
            raise InputError(f"The factor of your Covariance must return a ({k}, {k}) matrix, but has shape {shape}.")
        return root

    def start(self, k: int) -> np.ndarray:
        """The first theta."""
        return np.ravel(np.asarray(self._identity[1](k), float))

    def size(self, k: int) -> int:
        """The number of parameters."""
        return _size(self, k)

    def for_one_effect(self) -> "Covariance":
        """The structure to use when k is 1, so that there is nothing to correlate."""
        return self

    def is_saturated(self, k: int) -> bool:
        """Whether every covariance matrix has this structure, even one that repeats the residuals'."""
        return self.is_linear and self.size(k) == k * (k + 1) // 2

    def far_start(self, theta: Any, k: int) -> Any:
        """Where to start again from a nearly singular `theta`, or each row of it, which can hide a higher maximum."""
        return 2 * self.start(k)

    def rival_starts(self, k: int) -> list[np.ndarray]:
        """Starts that every search tries, for a structure whose likelihood often has several maxima."""
        return []

    def entries(self, k: int) -> list[Entry]:
        """The SDs and correlations that are reported. One that is constant, or follows from earlier ones, is not."""
        return _independent_entries(self, k)

    def correlation_range(self, entry: Entry, k: int) -> tuple[float, list[int]]:
        """The least value of a reported correlation, and the effects that share it."""
        return -1.0, list(entry)

    def hull(self, k: int) -> list[np.ndarray]:
        """A basis of a linear space that holds all of the covariances. Tests of nesting use it."""
        return [np.outer(a, b) + np.outer(b, a) for j, a in enumerate(np.eye(k)) for b in np.eye(k)[j:]]

    def subspaces(self, k: int) -> list[list[np.ndarray]]:
        """Bases of linear spaces whose covariances all have this structure."""
        return [self.hull(k) if self.is_linear else []]

    def theta_of(self, root: Array, near: Array) -> Array:
        """The theta whose covariance is `root @ root.T`, by damped Gauss-Newton steps from `near`."""
        sds = jax.lax.stop_gradient(jnp.linalg.norm(root, axis=1))
        sizes = jnp.outer(sds, sds) + 1e-12 * sds.max() ** 2 + 1e-200

        def misses(theta: Array, root: Array) -> Array:
            own = self.factor(theta, len(root))
            return ((own @ own.T - root @ root.T) / sizes).ravel()

        def step(theta: Array, root: Array, damping: Any) -> Array:
            jacobian = jax.jacfwd(misses)(theta, root)
            gram = jacobian.T @ jacobian
            inverse, _ = invert_positive(gram + jnp.diag(damping * jnp.diagonal(gram) + 1e-200))
            return theta - inverse @ jacobian.T @ misses(theta, root)

        def attempt(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            theta, damping = state
            trial = step(theta, target, damping)
            closer = jnp.linalg.norm(misses(trial, target)) < jnp.linalg.norm(misses(theta, target))
            return jnp.where(closer, trial, theta), jnp.where(closer, damping / 10, damping * 10)

        target, near = jax.lax.stop_gradient((root, near))
        found, _ = jax.lax.fori_loop(0, 100, attempt, (near, jnp.full((), 1e-3)))
        return step(step(found, root, 1e-12), root, 1e-12)  # these two carry the first and second derivatives

    def prior(self, u: Array, k: int, unit: Array) -> tuple[Array, Array]:
        """theta and the default log prior, from the vector that a sampler moves. An SD of 1 is `unit` in theta."""
        return u, log_t(u)

    def prior_point(self, theta: np.ndarray, log_sds: np.ndarray) -> np.ndarray:
        """Where a sampler starts: near `theta`, whose effects have about these SDs."""
        return theta


class BuiltIn(Covariance):
    """A structure whose sampler's vector holds the log SDs and then the correlations, with 0 for independence."""

    prior_text = ""

    def __init__(self) -> None:
        pass

    def prior_point(self, theta: np.ndarray, log_sds: np.ndarray) -> np.ndarray:
        return np.array([log_sds[i] if i == j else 0.0 for i, j in self.entries(len(log_sds))])


def all_entries(k: int) -> list[Entry]:
    """The k SDs, and then every correlation."""
    return [*((i, i) for i in range(k)), *combinations(range(k), 2)]


def sds_and_correlations(root: Array) -> Array:
    """A (k, k) matrix with the SDs on its diagonal. A correlation with a variance of 0 is NaN."""
    sds = jnp.sqrt((root**2).sum(1))
    return jnp.where(np.eye(len(root), dtype=bool), jnp.diag(sds), root @ root.T / jnp.outer(sds, sds))


def log_t(values: Array) -> Array:
    """The log-density of the default prior, Student's t, summed over the values and without its constant."""
    return -(PRIOR_DF + 1) / 2 * jnp.log1p((values / PRIOR_SCALE) ** 2 / PRIOR_DF).sum()


def log_half_t(log_sds: Array) -> Array:
    """The density of log SDs whose SDs are half-t."""
    return log_t(jnp.exp(log_sds)) + log_sds.sum()


def log_sech(z: Array) -> Array:
    """log(1 / cosh z). Twice this is the log-density of a z whose tanh is uniform, but for a constant."""
    return jnp.log(2.0) - jnp.logaddexp(z, -z)


@lru_cache(maxsize=256)
def _size(structure: Covariance, k: int) -> int:
    return len(structure.start(k))


@lru_cache(maxsize=256)
def _independent_entries(structure: Covariance, k: int) -> list[Entry]:
    """Each entry whose gradient, at a random theta, is no combination of those of the entries chosen before it."""
    start = structure.start(k)
    jacobian = _jacobian(start + np.random.default_rng(0).uniform(0.05, 0.2, len(start)), structure=structure, k=k)
    chosen: list[Entry] = []
    for entry in all_entries(k):
        gradients = np.nan_to_num([jacobian[each] for each in (*chosen, entry)])
        if len(chosen) < len(start) and np.linalg.matrix_rank(gradients, 1e-9) > len(chosen):
            chosen.append(entry)
    return chosen


@program
def _jacobian(theta: Array, *, structure: Covariance, k: int) -> Array:
    return jax.jacfwd(lambda theta: sds_and_correlations(structure.factor(theta, k)))(theta)

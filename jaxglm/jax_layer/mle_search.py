"""Maximising a caller's log-likelihood, which may be undefined beyond an edge that nobody has declared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.runtime.devices import for_programs, is_cpu
from jaxglm.runtime.programs import COMPILER_OPTIONS, own_settings, snapshot
from jaxglm.runtime.trust_region import Local, local_minimum, on_edge
from jaxglm.solve.newton import Solution, minimise

_OVERFLOW = 1e60  # an edge out here is that of the arithmetic
_ROUNDS = 6
_TOLERANCE = 1e-14


class _Objective(NamedTuple):
    loglik: Callable[[Array], Array]

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        return (), ByProducts()

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        (value, gradient), along = jax.linearize(jax.value_and_grad(lambda x: -self.loglik(x)), x)
        return Evaluation(x, value, gradient, lambda: jax.vmap(along)(jnp.eye(len(x)))[1], (), ByProducts())


class Maximum(NamedTuple):
    """Where the search ended, and which entries of x lie on the edge of the domain."""

    at: Local
    step: np.ndarray
    converged: bool
    edge: np.ndarray


class Maximiser:
    """One compiled program for a log-likelihood of a vector. It holds the data, so it is not among the shared ones."""

    def __init__(self, loglik: Callable[[Array], Array], start: np.ndarray, max_iter: int) -> None:
        traced = jaxpr_as_fun(snapshot(loglik, start.copy()))
        objective = _Objective(lambda x: traced(x)[0])

        def run(x: Array, free: Array, budget: Array) -> Solution:
            return minimise(objective, x, x, free, "newton", budget, _TOLERANCE)

        self.device, self.start, self.max_iter = for_programs(), start, max_iter
        self.compiled = jax.jit(run, compiler_options=COMPILER_OPTIONS if is_cpu(self.device) else None)

    def _run(self, x: np.ndarray, free: np.ndarray, budget: int) -> Any:
        with own_settings(), jax.default_device(self.device):
            return jax.tree.map(np.asarray, self.compiled(x.copy(), free, np.int32(budget)))

    def surface(self, x: np.ndarray) -> Local:
        at = self._run(x, np.ones(len(x), bool), 0)
        return Local(x, float(at.value), at.gradient, at.curvature)

    def size(self, x: np.ndarray) -> np.ndarray:
        """The order of magnitude of each entry."""
        return np.maximum(np.abs(x), np.abs(self.start) + (self.start == 0))

    def _search(self, x: np.ndarray, free: np.ndarray) -> Any:
        end = self._run(x, free, self.max_iter)
        if end.converged or end.evaluations >= self.max_iter:
            return end
        # A line search has nothing to go on where the curvature vanishes; a trust region has.
        with np.errstate(all="ignore"):
            found = local_minimum(self.surface, self.surface(end.x), self.size(end.x) * free)
        return self._run(found.at.x, free, self.max_iter) if found else end

    def maximum(self, x: np.ndarray, free: np.ndarray) -> Maximum:
        """A search that runs into an edge holds the entries at fault while the others settle, then frees them."""
        value = np.inf
        for _ in range(_ROUNDS):
            end = self._search(x, free)
            sides = on_edge(self.surface, self.surface(end.x), self.size(end.x) * free)
            if sides.any():
                # Derivatives that are taken right at an edge are mostly rounding error.
                end = self._search(end.x - 1e-10 * sides * self.size(end.x), free & (sides == 0))
            x, gain, value = end.x, value - float(end.value), float(end.value)
            if not sides.any() or gain <= 1e-9:
                break
        settled = not sides.any() or (gain <= 1e-9 and np.abs(x).max() < _OVERFLOW and self._separate(x, sides))
        return Maximum(
            self.surface(self._signed_as_start(x, free)), end.step, bool(end.converged and settled), sides != 0
        )

    def _separate(self, x: np.ndarray, sides: np.ndarray) -> bool:
        """Whether each entry has an edge of its own. Along a shared one, as p + q <= 1, there may be more to gain."""
        outward = sides * self.size(x)
        moves = (outward * np.where(np.arange(len(x)) == j, 1e-7, -1e-4) for j in np.flatnonzero(sides))
        return not any(self.surface(x + move).finite for move in moves)

    def _signed_as_start(self, x: np.ndarray, free: np.ndarray) -> np.ndarray:
        """A long step can flip a sign that the likelihood ignores, as JAX's normal density does that of its scale."""
        value = self.surface(x).value
        for j in np.flatnonzero(free & (np.sign(x) * np.sign(self.start) < 0)):
            flipped = np.where(np.arange(len(x)) == j, -x, x)
            x = flipped if self.surface(flipped).value == value else x
        return x

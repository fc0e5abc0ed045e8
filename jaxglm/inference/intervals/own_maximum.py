"""Maximising a caller's log-likelihood, which may be undefined beyond an edge that nobody has declared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxglm.inference.intervals.trust_region import Local, descend, on_edge
from jaxglm.model.objective import Evaluation
from jaxglm.solve.newton import Solution, minimise
from jaxglm.solve.programs import COMPILER_OPTIONS

_OVERFLOW = 1e60  # an edge out here is that of the arithmetic
_ROUNDS = 6
_TOLERANCE = 1e-14


class _Objective(NamedTuple):
    loglik: Callable[[Array], Array]

    def cold(self, x: Array, exact: bool) -> tuple[Any, dict[str, Any]]:
        return (), {}

    def evaluate(self, x: Array, exact: bool, warm: Any = None, improve: Any = False) -> Evaluation:
        (value, gradient), along = jax.linearize(jax.value_and_grad(lambda x: -self.loglik(x)), x)
        return Evaluation(x, value, gradient, lambda: jax.vmap(along)(jnp.eye(len(x)))[1], (), {})


class Maximum(NamedTuple):
    """Where the search ended, and which entries of x lie on the edge of the domain."""

    at: Local
    step: np.ndarray
    converged: bool
    edge: np.ndarray


def _snapshot(function: Callable[[Array], Array], x: np.ndarray) -> Callable[[Array], Array]:
    """The function traced in 64 bits, with its own copy of the data that it closes over.

    While JAX holds a NumPy array in one precision, it cannot use that array in the other: without the copy, the
    caller's 32-bit code would fail on the same data.
    """
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(lambda x: function(x))(x.copy())  # a passing lambda, so that JAX keeps no trace
    copied = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, [np.array(constant) for constant in traced.consts]))
    return lambda x: copied(x)[0]


class Maximiser:
    """One compiled program for a log-likelihood of a vector. It holds the data, so it is not among the shared ones."""

    def __init__(self, loglik: Callable[[Array], Array], start: np.ndarray, max_iter: int) -> None:
        objective = _Objective(_snapshot(loglik, start))

        def run(x: Array, free: Array, budget: Array) -> Solution:
            return minimise(objective, x, x, free, "newton", budget, _TOLERANCE)

        self.compiled, self.start, self.max_iter = jax.jit(run, compiler_options=COMPILER_OPTIONS), start, max_iter

    def _run(self, x: np.ndarray, free: np.ndarray, budget: int) -> Any:
        with jax.enable_x64(True):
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
            found = descend(self.surface, self.surface(end.x), self.size(end.x) * free)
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

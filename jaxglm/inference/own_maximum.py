"""Maximising a caller's log-likelihood, which may be undefined beyond an edge that nobody has declared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.inference.trust_region import Local, on_edge
from jaxglm.model.objective import Evaluation
from jaxglm.solve.newton import Solution, minimise
from jaxglm.solve.programs import COMPILER_OPTIONS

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


class Maximiser:
    """One compiled program for a log-likelihood of a vector.

    It is not kept among the shared programs, since the data that the function closes over may change.
    """

    def __init__(self, loglik: Callable[[Array], Array], start: np.ndarray, max_iter: int) -> None:
        def run(x: Array, free: Array, budget: Array) -> Solution:
            return minimise(_Objective(loglik), x, x, free, "newton", budget, _TOLERANCE)

        self.compiled, self.start, self.max_iter = jax.jit(run, compiler_options=COMPILER_OPTIONS), start, max_iter

    def _run(self, x: np.ndarray, free: np.ndarray, budget: int) -> Solution:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, self.compiled(x.copy(), free, np.int32(budget)))

    def surface(self, x: np.ndarray) -> Local:
        at = self._run(x, np.ones(len(x), bool), 0)
        return Local(x, float(at.value), np.asarray(at.gradient), np.asarray(at.curvature))

    def size(self, x: np.ndarray) -> np.ndarray:
        """The order of magnitude of each entry."""
        return np.maximum(np.abs(x), np.abs(self.start) + (self.start == 0))

    def maximum(self, x: np.ndarray, free: np.ndarray) -> Maximum:
        """A search that runs into an edge holds the entries at fault while the others settle, then frees them."""
        value, edge = np.inf, np.zeros(len(x), bool)
        for _ in range(_ROUNDS):
            end = self._run(x, free, self.max_iter)
            edge = free & (False if end.converged else on_edge(self.surface, np.asarray(end.x), self.size(end.x)))
            if edge.any():
                end = self._run(np.asarray(end.x), free & ~edge, self.max_iter)
            x, gain, value = np.asarray(end.x), value - float(end.value), float(end.value)
            if not edge.any() or not gain > 1e-9:
                break
        converged = bool(end.converged) and (not edge.any() or (gain <= 1e-9 and self._separate(x, edge)))
        return Maximum(self.surface(x), np.asarray(end.step), converged, edge)

    def _separate(self, x: np.ndarray, edge: np.ndarray) -> bool:
        """Whether each entry has an edge of its own. Along a shared one, as p + q <= 1, there may be more to gain."""
        inward = np.sign(self.surface(x).gradient) * edge * self.size(x)
        moves = (
            1e-4 * inward * (np.arange(len(x)) != j) - 1e-7 * inward * (np.arange(len(x)) == j)
            for j in np.flatnonzero(edge)
        )
        return not any(self.surface(x + move).finite for move in moves)

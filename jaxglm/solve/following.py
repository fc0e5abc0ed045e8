"""Following a mixed model's maximum from one quadrature rule to a finer one, on the host.

The maximum moves little and its curvature is known, so secant steps find it, with no Hessian until the last.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.laplace import Laplace
from jaxglm.model.modes import Warm
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import UNOPTIMISED, program
from jaxglm.solve.host import differences, with_doubts
from jaxglm.solve.newton import Solution, minimise
from jaxglm.solve.stages import scaled_tolerance

_MAX_EVALUATIONS = 40
_FEW_ROWS = 1024


def _drift(problem: Problem, x: Array, effects: list[Array]) -> tuple[Array, Array]:
    return Laplace(problem).drift(x, effects)


_short_drift, _long_drift = program(_drift, UNOPTIMISED), program(_drift)


def drift_program(problem: Problem) -> Callable[..., Any]:
    """From the problem, x and the modes there, to what its rule adds to Laplace's approximation and to its gradient."""
    return _short_drift if problem.n_rows <= _FEW_ROWS else _long_drift


@program
def _evaluate(problem: Problem, x: Array, near: tuple[Array, list[Array]], adjacent: Any) -> tuple[Any, ...]:
    eta = problem.targeted(problem.with_effects(problem.linear_predictors(near[0]), near[1]))
    at = Laplace(problem).evaluate(x, False, Warm(eta, jnp.bool(True), adjacent=adjacent))
    return at.value, at.gradient, at.by_products


class _Follower:
    """The objective near a known solution. Its `warm` is a point and the modes there."""

    def __init__(self, problem: Problem, known: Solution) -> None:
        self.problem, self.known = problem, known

    def cold(self, x: Any, exact: bool) -> tuple[Any, ByProducts]:
        return (self.known.x, self.known.by_products.effects), self.known.by_products

    def evaluate(
        self, x: Any, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        value, gradient, by_products = _evaluate(self.problem, x, warm, False)
        near = (x, by_products.effects)

        def hessian() -> Any:
            return differences(self.problem, x, lambda moved: _evaluate(self.problem, moved, near, True)[1])

        return Evaluation(x, value, gradient, hessian, near, by_products)


def gradient_at(problem: Problem, known: Solution) -> np.ndarray:
    """The problem's gradient at the end of a search that was `followed` under another rule."""
    return _evaluate(problem, known.x, (known.x, known.by_products.effects), True)[1] * problem.searched


def followed(problem: Problem, known: Solution, gradient: np.ndarray, tolerance: float) -> Solution:
    """The maximum near `known`, at whose x the problem has this gradient. The result has no `curvature`."""
    step = -known.inverse @ gradient
    start = known.x + step / max(np.abs(step / np.maximum(np.abs(known.x), 1)).max() * 2, 1)
    settings = _MAX_EVALUATIONS, scaled_tolerance(problem, tolerance), known.inverse
    return minimise(_Follower(problem, known), start, known.x, problem.free, "secant", *settings)


def finished(problem: Problem, known: Solution) -> Solution:
    """With the Hessian and the doubts."""
    tolerance = scaled_tolerance(problem, 1e-8)
    end = minimise(_Follower(problem, known), known.x, known.x, problem.free, "newton", _MAX_EVALUATIONS, tolerance)
    return with_doubts(replace(problem, rule=None), end)

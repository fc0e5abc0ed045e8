"""What the optimiser asks of a likelihood. The objective is minus the log-likelihood."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array


class Evaluation(NamedTuple):
    """The objective at a point.

    Attributes:
        x: The point, which a Gaussian model may have improved in beta and sigma.
        curvature: Computes the exact Hessian if that was asked for, else a cheap positive approximation.
        warm: Speeds up the next evaluation nearby.
        by_products: "effects" holds the standardised conditional modes. A Gaussian model adds "precision", the
            inverse covariance of beta, and with the exact Hessian "precision_slopes", its derivatives in theta.
        rounding: The error in `value`, where cancellation can make it large.
    """

    x: Array
    value: Array
    gradient: Array
    curvature: Callable[[], Array]
    warm: Any
    by_products: dict[str, Any]
    rounding: Any = 0.0


class Objective(Protocol):
    def cold(self, x: Array, exact: bool) -> tuple[Any, dict[str, Any]]:
        """The `warm` that starts from nothing, and placeholders shaped like the by-products."""

    def evaluate(self, x: Array, exact: bool, warm: Any = None, improve: Any = False) -> Evaluation:
        """Without `warm` and `improve`, the result is differentiable to every order in x and in the problem."""

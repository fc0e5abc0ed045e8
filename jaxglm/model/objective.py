"""What the optimiser asks of a likelihood. The objective is minus the log-likelihood."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array


class ByProducts(NamedTuple):
    """What an evaluation finds on its way. An entry that does not apply to the model is None.

    Attributes:
        effects: The standardised conditional modes of each grouping factor.
        information: The mean curvature of a row's log-density in its predictor, in a mixed model that is not linear.
        precision: In a linear model, the inverse covariance of beta. With a border, the information about its
            coefficients that the random effects leave, before any penalty.
        precision_slopes: Its derivatives in theta, which come with a linear model's exact Hessian.
        covariance: Of a border's coefficients, given the other parameters.
        kriging: The related factors' `RandomEffects.kriging_weights`.
        penalty: The part of the value that is minus the caller's log prior, and `penalty_curvature` its Hessian.
    """

    effects: Any = None
    information: Any = None
    precision: Any = None
    precision_slopes: Any = None
    covariance: Any = None
    kriging: Any = None
    penalty: Any = None
    penalty_curvature: Any = None


class Evaluation(NamedTuple):
    """The objective at a point.

    Attributes:
        x: The point, in which a linear model may have replaced beta and sigma by their best values, and which has the
            modes of any border.
        curvature: Computes the exact Hessian if that was asked for, else a cheap positive approximation.
        warm: Speeds up the next evaluation nearby.
        rounding: The error in `value`, where cancellation can make it large.
    """

    x: Array
    value: Array
    gradient: Array
    curvature: Callable[[], Array]
    warm: Any
    by_products: ByProducts
    rounding: Any = 0.0


class Objective(Protocol):
    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        """The `warm` that starts from nothing, and placeholders shaped like the by-products."""

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        """With `profile`, the parameters that have closed forms take them.

        `wants_curvature` tells an objective that cannot put off its curvature whether it will be asked for.

        Without `warm` and `profile`, the result is differentiable to every order in x and in the problem.
        """

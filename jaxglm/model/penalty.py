"""A penalty is a function of x that is added to an objective: minus a log prior, be it Jeffreys' or the caller's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.objective import ByProducts, Evaluation, Objective


def with_derivatives(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and the Hessian."""

    def slope(at: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(at)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(at)
    return value, gradient, hessian


class Penalised:
    """Any objective plus a penalty. The closed forms of beta and sigma know nothing of it, so they are not used.

    A border's coefficients feel the penalty in the search for their modes (see `Latent.penalty`). It is then flat in
    them, as the rest of the objective is, so that only its value at the modes is added here.
    """

    def __init__(self, objective: Objective, penalty: Callable[[Array], Array], is_costly: bool = False) -> None:
        """The Hessian of a penalty that `is_costly` is computed only for an exact one, and is no by-product."""
        self.objective, self.penalty, self.is_costly = objective, penalty, is_costly

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        warm, by_products = self.objective.cold(x, exact)
        if self.is_costly:
            return warm, by_products
        return warm, by_products._replace(penalty=jnp.zeros(()), penalty_curvature=jnp.zeros((len(x), len(x))))

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        at = self.objective.evaluate(x, exact, warm, False, wants_curvature)
        hessian: Any = 0.0
        if self.is_costly and not exact:
            value, gradient = jax.value_and_grad(self.penalty)(at.x)
        else:
            value, gradient, hessian = with_derivatives(self.penalty, at.x)
        reported = {} if self.is_costly else {"penalty": value, "penalty_curvature": hessian}
        return at._replace(
            value=at.value + value,
            gradient=at.gradient + gradient,
            curvature=lambda: at.curvature() + hessian,
            by_products=at.by_products._replace(**reported),
        )

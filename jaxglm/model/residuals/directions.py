"""How V moves with the variance parameters: the products that average information and Kenward and Roger need.

Write U = V^-1, and G = dR + Z dS Z' for a move of V. For any column a, let b be the effects that it gives, so that
e = T (a - Z b) is its whitened residual and U a = T'e. Differentiating T R T' = I gives T dR T' = -(B + B'), where
B = dT T^-1. So G U a, whitened, is

    T G U a = T Z dS alpha - (B + B') e,

which takes only whitening, its inverse, and their derivatives.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.problem import Problem
from jaxglm.model.residuals.whitened import Placed, Reduced, reduce, whitener_at


class Directions:
    """The products T G U a at x, where the columns a are [X r] @ `contrasts`."""

    def __init__(self, problem: Problem, placed: Placed, x: Array, contrasts: Array) -> None:
        self.problem, self.x, self.theta = problem, x, problem.split(x).theta
        self.whitener = whitener_at(problem, x)
        self.whitened = placed.mapped(self.whitener.whiten)
        own = self.reduced(contrasts.T @ self.whitened.columns)
        self.alpha = own.alpha
        self.residuals = contrasts.T @ self.whitened.columns - self.whitened.times(own.effects)
        self.coloured = self.whitener.colour(self.residuals)

    def reduced(self, columns: Array) -> Reduced:
        """Eliminate the random effects from any whitened columns."""
        products = self.whitened._replace(columns=columns).cross_products()
        return reduce(self.problem, self.whitened.random, products, self.theta)

    def moved(self, direction: Array) -> Array:
        """T G U a for each column, along a direction in x."""
        problem, random = self.problem, self.whitened.random

        def change(x: Array) -> Array:
            whiten = whitener_at(problem, x).whiten
            _, transposed = jax.vjp(lambda values: whiten(self.whitener.colour(values)), jnp.zeros_like(self.residuals))
            total = -whiten(self.coloured) - transposed(self.residuals)[0]
            if random is None:
                return total
            covariances = random.covariances(problem.split(x).theta[: random.n_params])
            effects = jax.vmap(random.effects, (None, 2), 2)(covariances, self.alpha)
            return total + self.whitened.times(effects)

        return jax.jvp(change, (self.x,), (direction,))[1]

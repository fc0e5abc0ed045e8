"""Regularised incomplete gamma and beta functions, for distribution functions. They need no derivatives.

JAX's own lose their digits or run out of iterations at large shapes, where limiting forms take over here.
"""

import jax.numpy as jnp
from jax.scipy import special

from jaxglm.families.special import Real

_LARGE_SHAPE = 3e4  # from here on, cube roots of gamma variables are normal to within 2e-7


def _cube_root_moments(shape: Real) -> tuple[Real, Real]:
    """Wilson and Hilferty's mean and variance for the cube root of a gamma variable with mean 1."""
    variance = 1.0 / (9.0 * shape)
    return 1.0 - variance, variance


def gamma_cdf(shape: Real, x: Real) -> Real:
    """P(X <= x) for a gamma variable with unit scale."""
    large = shape > _LARGE_SHAPE
    mean, variance = _cube_root_moments(shape)
    normal = special.ndtr((jnp.cbrt(x / shape) - mean) / jnp.sqrt(variance))
    return jnp.where(large, normal, special.gammainc(jnp.where(large, 1.0, shape), jnp.maximum(x, 0.0)))


def beta_cdf(a: Real, b: Real, x: Real, complement: Real) -> Real:
    """P(X <= x) for a beta variable. `complement` is 1 - x, which the caller can often form without subtracting."""
    swap = a > b
    a, b = jnp.minimum(a, b), jnp.maximum(a, b)
    x, complement = jnp.where(swap, complement, x), jnp.where(swap, x, complement)
    both_large, lopsided = a > _LARGE_SHAPE, b > 1e3 * (a + 10.0)

    (mean_a, variance_a), (mean_b, variance_b) = _cube_root_moments(a), _cube_root_moments(b)
    root_a, root_b = jnp.cbrt(x * b), jnp.cbrt(complement * a)
    spread = jnp.sqrt(variance_b * root_a**2 + variance_a * root_b**2)
    normal = special.ndtr((mean_b * root_a - mean_a * root_b) / spread)

    gamma = gamma_cdf(a, (b + 0.5 * (a - 1.0)) * jnp.log1p(x / complement))
    limiting = both_large | lopsided
    exact = special.betainc(jnp.where(limiting, 1.0, a), jnp.where(limiting, 1.0, b), x)
    lower = jnp.where(both_large, normal, jnp.where(lopsided, gamma, exact))
    return jnp.where(swap, 1.0 - lower, lower)

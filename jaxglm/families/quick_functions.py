"""Stand-ins for JAX's power, log-gamma and log-beta, with the same values and derivatives that cost far less.

XLA calls the C library for each power, one row at a time, and each derivative of log-gamma past the first takes about
ten powers. These use the exponential, which vectorises, and share one logarithm between all orders.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from numpy.polynomial import Polynomial

from jaxglm.families.special import LOG_SQRT_2PI, Real, log_rising, stirling_derivative


def power_of_sign(base: Real, exponent: Real) -> Real:
    """sign(base) ** exponent."""
    parity = exponent - 2 * jnp.floor(exponent / 2)
    of_negative = jnp.where(parity == 0, 1.0, jnp.where(parity == 1, -1.0, jnp.nan))
    of_zero = jnp.where(exponent > 0, 0.0, jnp.where(exponent == 0, 1.0, jnp.inf))
    return jnp.where(base > 0, 1.0, jnp.where(base == 0, of_zero, of_negative))


@jax.custom_jvp
@jax.jit
def power(factor: Real, shift: Real, exponent: Real, log_size: Real) -> Real:
    """(factor * exp(shift)) ** exponent, given the log of that base's size, with 0 in its place if `factor` is 0."""
    return jnp.where(exponent == 0, 1.0, power_of_sign(factor, exponent) * jnp.exp(exponent * log_size))


@partial(power.defjvp, symbolic_zeros=True)
def _power_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Going through the logarithm's derivative would divide by the factor, which may be 0."""
    (factor, shift, exponent, log_size), value = primals, power(*primals)

    def in_factor() -> Real:
        lower = jnp.where((factor == 0) & (exponent == 0), 0, exponent - 1)
        return exponent * power(factor, shift, lower, log_size) * jnp.exp(shift)

    slopes = zip((in_factor, lambda: value * exponent, lambda: value * log_size), tangents)
    changes = (slope() * change for slope, change in slopes if not isinstance(change, SymbolicZero))
    return value, sum(changes, jnp.zeros_like(value))


def _log_sine(order: int, z: Real) -> Real:
    """A derivative of log |sin(pi z) / pi|. From the first on, each is a polynomial in the cotangent."""
    angle = math.pi * (z - jnp.round(z))
    if order == 0:
        return jnp.log(jnp.abs(jnp.sin(angle)) / math.pi)
    polynomial = Polynomial([0, math.pi])
    for _ in range(order - 1):
        polynomial = -math.pi * Polynomial([1, 0, 1]) * polynomial.deriv()
    return jnp.polyval(polynomial.coef[::-1], 1 / jnp.tan(angle))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def log_gamma(order: int, z: Real) -> Real:
    """A derivative of log |Gamma(z)|, by Stirling's series. Below 0, Gamma(z) Gamma(1 - z) = pi / sin(pi z)."""
    is_reflected, sign = z <= 0, (-1) ** order
    w = jnp.where(is_reflected, 1 - z, z)
    if order == 0:
        leading = jnp.where(jnp.isinf(w), w, (w - 0.5) * jnp.log(w) - w + LOG_SQRT_2PI)
    elif order == 1:
        leading = jnp.log(w) - 0.5 / w
    else:
        leading = sign * math.factorial(order - 2) * (1 + (order - 1) / (2 * w)) * (1 / w) ** (order - 1)
    value = leading + stirling_derivative(order, w)
    value += jnp.where(is_reflected, sign * _log_sine(order, jnp.where(is_reflected, z, 0.5)), 0)
    # XLA copies cheap operations into each kernel that reads their result, but computes a quotient once.
    return value / jnp.where(is_reflected, -sign, 1.0)


@log_gamma.defjvp
def _log_gamma_jvp(order: int, primals: tuple, tangents: tuple) -> tuple:
    return log_gamma(order, primals[0]), log_gamma(order + 1, primals[0]) * tangents[0]


def log_beta(a: Real, b: Real) -> Real:
    """log |B(a, b)|. The two large log-gamma terms cancel on paper wherever a + b is positive."""
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    is_positive = a + b > 0
    t, count = jnp.where(is_positive, large, 1.0), jnp.where(is_positive, small, 1.0)
    ratio = jnp.where(is_positive, log_rising(t, count) + count * jnp.log(t), log_gamma(0, a + b) - log_gamma(0, large))
    return log_gamma(0, small) - ratio

"""Special functions whose first four derivatives stay finite and accurate in the tails and at ties.

A Laplace approximation differentiates a density twice and its standard errors twice more, which is further than
JAX's own `log_ndtr`, `betaln` and differences of `gammaln` can be trusted.
"""

import math
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

Real: TypeAlias = Any
"""A float, a NumPy array or a JAX array (perhaps traced)."""

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def is_constant(x: Real, value: float) -> bool:
    """Whether `x` is known while tracing to equal `value`, so that terms can be left out of the program."""
    return isinstance(x, int | float) and x == value


@jax.custom_jvp
def logistic_pair(x: Real) -> tuple[Real, Real]:
    """The logistic function and its complement, from one exponential and with no subtraction."""
    small = lax.exp(-lax.abs(x))
    larger = 1.0 / (1.0 + small)
    smaller = small * larger
    positive = x > 0
    return lax.select(positive, larger, smaller), lax.select(positive, smaller, larger)


@logistic_pair.defjvp
def _logistic_pair_jvp(primals: tuple, tangents: tuple) -> tuple:
    p, q = logistic_pair(primals[0])
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@jax.jit
def _log1p_of_fraction(x: Real) -> Real:
    """log(1 + x) for x from 0 to 1, as a series for 2 atanh. It vectorises; XLA's own calls the C library each time."""
    upper = x > math.sqrt(2) - 1
    s = jnp.where(upper, x - 1.0, x) / (x + jnp.where(upper, 3.0, 2.0))
    square, series = s * s, 2 / 21
    for power in range(19, 0, -2):
        series = series * square + 2 / power
    return s * series + jnp.where(upper, math.log(2), 0.0)


@jax.custom_jvp
def softplus(x: Real) -> Real:
    """log(1 + exp(x)); the value and all its derivatives share one exponential."""
    return jnp.maximum(x, 0.0) + _log1p_of_fraction(lax.exp(-lax.abs(x)))


@softplus.defjvp
def _softplus_jvp(primals: tuple, tangents: tuple) -> tuple:
    return softplus(primals[0]), logistic_pair(primals[0])[0] * tangents[0]


@jax.custom_jvp
def _reciprocal_expm1(x: Real) -> Real:
    return 1.0 / jnp.expm1(x)


@_reciprocal_expm1.defjvp
def _reciprocal_expm1_jvp(primals: tuple, tangents: tuple) -> tuple:
    value = _reciprocal_expm1(primals[0])
    return value, -value * tangents[0] * (1.0 + value)


@jax.custom_jvp
def log1mexp(x: Real) -> Real:
    """log(1 - exp(-x)) for positive x, and NaN for negative x."""
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


@log1mexp.defjvp
def _log1mexp_jvp(primals: tuple, tangents: tuple) -> tuple:
    return log1mexp(primals[0]), _reciprocal_expm1(primals[0]) * tangents[0]


def log_or_zero(x: Real) -> Real:
    """log(x), but 0 at x = 0, so that x * log(x) and its derivatives are finite there."""
    return jnp.log(jnp.where(x == 0, 1.0, x))


_NORMAL_TAIL = -8.0


def _normal_tail(x: Real) -> Real:
    """The smaller of the normal's two tail areas at x."""
    return 0.5 * lax.erfc(jnp.abs(x) * math.sqrt(0.5))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _mills(order: int, x: Real) -> Real:
    """m_0 = pdf(x) / cdf(x) of the normal, m_1 = x + m_0, and then m_(k + 1) = x + k / m_k.

    Far left those sums cancel, so the same recurrence is run backwards, which is Laplace's continued fraction.
    """
    fraction = 0.0
    for depth in range(16, max(order, 1) - 1, -1):
        fraction = depth / (fraction - x)
    tail = _normal_tail(x)
    near = jnp.exp(-0.5 * x * x - LOG_SQRT_2PI) / jnp.where(x < 0, tail, 1.0 - tail)
    for depth in range(order):
        near = x + (depth / near if depth else near)
    return jnp.where(x < _NORMAL_TAIL, fraction if order else fraction - x, near)


@_mills.defjvp
def _mills_jvp(order: int, primals: tuple, tangents: tuple) -> tuple:
    value, following = _mills(order, primals[0]), _mills(order + 1, primals[0])
    return value, value * (following - value if order else -following) * tangents[0]


@jax.custom_jvp
def log_normal_cdf(x: Real) -> Real:
    """The log of the standard normal distribution function."""
    tail = _normal_tail(x)
    far = x < _NORMAL_TAIL
    left = jnp.log(jnp.where(far, 1.0 / _mills(0, x), tail)) - jnp.where(far, 0.5 * x * x + LOG_SQRT_2PI, 0.0)
    return jnp.where(x < 0, left, jnp.log1p(-tail))


@log_normal_cdf.defjvp
def _log_normal_cdf_jvp(primals: tuple, tangents: tuple) -> tuple:
    return log_normal_cdf(primals[0]), _mills(0, primals[0]) * tangents[0]


# B(2j) / (2j (2j - 1)), the coefficients of z^(1 - 2j) in Stirling's series: full precision from z = _SHIFT upwards.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_SHIFT = 8


@partial(jax.jit, static_argnums=0)
def stirling_derivative(order: int, z: Real) -> Real:
    """A derivative of `stirling_error`. A small z is moved up to w, where the series holds, by Gamma's recurrence."""
    small = z < _SHIFT
    w = lax.select(small, z + _SHIFT, z)
    inverse = 1.0 / w
    square = inverse * inverse
    sign = (-1) ** order
    series: Real = 0.0
    for j, coefficient in reversed(list(enumerate(_STIRLING))):
        series = series * square + sign * coefficient * math.perm(2 * j + order, order)
    if order == 0:
        pair = z * (z + 7.0)  # z (z + 1) ... (z + 7), with the factors taken from both ends
        rising = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)
        shift = (z - 0.5) * lax.log(w / z) + lax.log(w**_SHIFT / rising) - _SHIFT
    else:
        leading = lax.log(w / z)
        if order > 1:
            leading = sign * math.factorial(order - 2) * (inverse ** (order - 1) - z ** (1 - order))
        steps = sum((z + j) ** -order for j in range(1, _SHIFT)) + 0.5 * (inverse**order + z**-order)
        shift = leading + sign * math.factorial(order - 1) * steps
    return series * inverse ** (order + 1) + jnp.where(small, shift, 0.0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stirling(order: int, z: Real) -> Real:
    return stirling_derivative(order, z)


@_stirling.defjvp
def _stirling_jvp(order: int, primals: tuple, tangents: tuple) -> tuple:
    return _stirling(order, primals[0]), _stirling(order + 1, primals[0]) * tangents[0]


def stirling_error(z: Real) -> Real:
    """log Gamma(z) less Stirling's approximation (z - 1/2) log z - z + log(2 pi) / 2, for z > 0.

    With it the large parts of log-gamma terms cancel on paper rather than in floating point.
    """
    return _stirling(0, z)


def digamma(z: Real) -> Real:
    """JAX's own has derivatives that take far longer to compile."""
    return jnp.log(z) - 0.5 / z + _stirling(1, z)


def log_rising(t: Real, count: Real) -> Real:
    """log(Gamma(t + count) / (Gamma(t) t^count)), which tends to 0 as t grows."""
    if is_constant(count, 0):
        return 0.0
    t = jnp.minimum(t, 1e40)  # the powers of 1 / t in the derivatives would underflow
    return (t + count - 0.5) * jnp.log1p(count / t) - count + (stirling_error(t + count) - stirling_error(t))

"""The incomplete gamma and beta functions as the logs of both tails, differentiable to any order in every argument.

JAX's own have no second derivative in the shapes, underflow in the tails and lose their digits at large shapes.

The log of a gamma variable, and the logit of a beta variable, have a log-concave density f. At a point t, the tail
that lies away from the mode is

    f(t) * integral over s > 0 of exp(g(s)),    g(s) = log f(t +- s) - log f(t),

and the other tail is its complement. The first factor has a closed form. The second is a Gauss-Legendre sum whose
nodes are held fixed under differentiation, so that its derivatives are the same rule applied to g's derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.families.links import Link
from jaxglm.families.special import (
    LOG_SQRT_2PI,
    Real,
    digamma,
    log1mexp,
    log_rising,
    logistic_pair,
    softplus,
    stirling_error,
)

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_DEPTH = 44.0  # the integral ends where the integrand has fallen by this many powers of e
_TINY_SHAPE, _ORDERS = 1e-4, np.arange(1.0, 23.0)


def _log_integral(exponent: Callable[..., Real], *parameters: Real) -> Real:
    """log of the integral over s > 0 of exp(exponent(s, *parameters)), for a concave exponent that is 0 at 0."""
    parameters = tuple(jnp.broadcast_arrays(*parameters))
    fixed = lax.stop_gradient(parameters)

    def halve(_: int, state: tuple) -> tuple:
        log_end, step = state
        return jnp.where(exponent(jnp.exp(log_end - step), *fixed) > -_DEPTH, log_end, log_end - step), step / 2

    log_end, _ = lax.fori_loop(0, 13, halve, (jnp.full(fixed[0].shape, 56.0), 128.0))
    # A small shape gives a long integrand that also bends near 0, so the nodes are spread over log(1 + s).
    half = jnp.expand_dims(0.5 * softplus(log_end), -1)
    nodes, weights = (np.array(rule, ndmin=half.ndim) for rule in (_NODES, _WEIGHTS))
    s = jnp.expm1(half * (nodes + 1))
    widths = half * weights * (1.0 + s)
    return jnp.log((widths * jnp.exp(exponent(s, *(jnp.expand_dims(p, -1) for p in parameters)))).sum(-1))


def _both_tails(log_tail: Real, is_lower: Real) -> tuple[Real, Real]:
    """(log P(X <= x), log P(X > x)) from one of them."""
    log_tail = jnp.minimum(log_tail, -1e-60)  # at an extreme shape, rounding can take a tail past 1
    other = log1mexp(-log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


@jax.jit
def log_gamma_tails(log_shape: Real, log_ratio: Real) -> tuple[Real, Real]:
    """Of a gamma variable, at exp(`log_ratio`) times its mean."""
    shape, ratio = jnp.exp(log_shape), jnp.exp(jnp.minimum(log_ratio, 170.0))
    log_density = 0.5 * log_shape - LOG_SQRT_2PI - stirling_error(shape) - shape * (ratio - 1.0 - log_ratio)
    is_lower = shape * (ratio - 1.0) < 0.5

    def exponent(s: Real, shape: Real, x: Real, side: Real) -> Real:
        return shape * (side * s) - x * jnp.expm1(side * s)

    integral = _log_integral(exponent, shape, shape * ratio, jnp.where(is_lower, -1.0, 1.0))
    return _both_tails(log_density + integral, is_lower)


@jax.jit
def log_beta_tails(a: Real, b: Real, logit: Real) -> tuple[Real, Real]:
    """Of a beta variable, at the point with this logit."""
    total, log_b = a + b, jnp.log(b)
    centre = jnp.log(a) - log_b
    kernel = a * (softplus(-centre) - softplus(-logit)) + b * (softplus(centre) - softplus(logit))
    constant = stirling_error(total) - stirling_error(a) - stirling_error(b) - LOG_SQRT_2PI
    log_density = kernel + constant + 0.5 * (log_b - softplus(-centre))
    p, q = logistic_pair(logit)
    is_lower = p * (b + 0.5) < q * (a + 0.5)
    # g(s) = a u - (a + b) log(1 + p (e^u - 1)) with u = +-s. It is the same with b, q and -u for a, p and u, and the
    # form with the smaller share keeps its digits. Where neither is small, a negative u cannot overflow.
    as_it_is = jnp.where(is_lower, p < 0.9, p < 0.1)

    def exponent(s: Real, shape: Real, total: Real, share: Real, side: Real) -> Real:
        return shape * (side * s) - total * jnp.log1p(share * jnp.expm1(side * s))

    shape, share = jnp.where(as_it_is, a, b), jnp.where(as_it_is, p, q)
    integral = _log_integral(exponent, shape, total, share, jnp.where(is_lower == as_it_is, -1.0, 1.0))
    return _both_tails(log_density + integral, is_lower)


@jax.jit
def for_tiny_shapes(tails: tuple[Real, Real], a: Real, b: Real, log_x: Real) -> tuple[Real, Real]:
    """The `tails` of a beta variable at x / b, for a count b, kept exact as a goes to 0. A huge b gives a gamma's at x.

    The lower tail is then so near 1 that its complement loses every digit, and a truncated fit can run there. So it
    comes from the series

        x^a Gamma(a + b) / (b^a Gamma(b) Gamma(1 + a)) * (1 + a sum of (1 - b)_k (x / b)^k / (k! (a + k))),

    whose logarithm has only terms of the order of a.
    """
    a, b, log_x = jnp.broadcast_arrays(a, lax.stop_gradient(b), log_x)
    is_tiny = (a < _TINY_SHAPE) & (log_x < jnp.log(0.6 * b / (b + 1.0)))
    a, log_x = jnp.where(is_tiny, a, _TINY_SHAPE), jnp.where(is_tiny, log_x, -2.0)
    k, (shape, count, log_point) = np.array(_ORDERS, ndmin=a.ndim + 1), (v[..., None] for v in (a, b, log_x))
    terms = jnp.cumprod(1 / count - 1 / k, a.ndim) * jnp.exp(k * log_point) / (shape + k)
    gammas = digamma(b + a / 2) - jnp.log(b) + np.euler_gamma - np.pi**2 / 12 * a
    lower = a * (log_x + gammas) + jnp.log1p(a * terms.sum(-1))
    return jnp.where(is_tiny, lower, tails[0]), jnp.where(is_tiny, jnp.log(-jnp.expm1(lower)), tails[1])


@jax.jit
def log_student_tails(log_nu: Real, z: Real) -> tuple[Real, Real]:
    """Of Student's variable, in t = asinh(z / sqrt(nu)), whose density is proportional to cosh(t)^-nu.

    As a beta variable it would have two equal shapes, whose terms cancel as it nears the normal.
    """
    nu, sinh = jnp.exp(log_nu), z * jnp.exp(-0.5 * log_nu)
    log_cosh, is_lower = 0.5 * jnp.log1p(sinh**2), z < 0
    log_density = log_rising(0.5 * nu, 0.5) + 0.5 * log_nu - LOG_SQRT_2PI - nu * log_cosh

    def exponent(s: Real, nu: Real, tanh: Real) -> Real:
        near = jnp.minimum(s, 100.0)  # from there on, log cosh is a line
        rise = jnp.expm1(near)
        return -nu * (jnp.log1p(0.5 * rise * (rise + tanh * (rise + 2.0)) / (rise + 1.0)) + (s - near))

    integral = _log_integral(exponent, nu, jnp.where(is_lower, -sinh, sinh) * jnp.exp(-log_cosh))
    return _both_tails(log_density + integral, is_lower)


@dataclass(frozen=True)
class _Tail:
    both: Callable[..., tuple[Real, Real]]
    upper: bool

    def __call__(self, y: Real, eta: Real, raw: tuple[Real, ...], link: Link) -> Real:
        return self.both(y, eta, raw, link)[self.upper]


def from_both_tails(both: Callable[..., tuple[Real, Real]]) -> dict[str, Any]:
    """A family's `logcdf` and `logsf`, from a function of (y, eta, raw, link) that gives the pair."""
    return {"logcdf": _Tail(both, False), "logsf": _Tail(both, True)}


def unless_below(below: Real, tails: tuple[Real, Real]) -> tuple[Real, Real]:
    """The tails, except at points `below` the whole distribution."""
    return jnp.where(below, -jnp.inf, tails[0]), jnp.where(below, 0.0, tails[1])


def gamma_cdf(shape: Real, x: Real) -> Real:
    """P(X <= x) for a gamma variable with unit scale."""
    return jnp.where(x <= 0, 0.0, jnp.exp(log_gamma_tails(jnp.log(shape), jnp.log(x / shape))[0]))


def beta_cdf(a: Real, b: Real, x: Real, complement: Real) -> Real:
    """P(X <= x) for a beta variable. `complement` is 1 - x, which the caller can often form without subtracting."""
    inside = jnp.exp(log_beta_tails(a, b, jnp.log(x) - jnp.log(complement))[0])
    return jnp.where(x <= 0, 0.0, jnp.where(complement <= 0, 1.0, inside))

"""The one optimiser: a line search along Newton or quasi-Newton directions, as a single compiled loop.

The objective is evaluated in one place, because each call site would be compiled again. Shortening a step is
therefore a state of the loop.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model.inverses import eigen, invert_positive
from jaxglm.model.objective import ByProducts, Objective

Method = Literal["newton", "scoring", "secant"]
"""Where the curvature comes from: the exact Hessian; an information matrix, refined by BFGS near the optimum; or
BFGS alone from a given inverse Hessian, which factorises nothing and suits refits in a batch."""

_ROUNDING_FLOOR = 1e-5  # a search that can go no further has converged if the decrement is below this
_EIGEN_LIMIT = 48  # for more parameters than this, try Cholesky first


class Solution(NamedTuple):
    """Where the optimiser stopped. Failure is data, so that it survives `vmap`. The arrays are JAX's or NumPy's.

    Attributes:
        value: Minus the log-likelihood.
        curvature: The Hessian, or the method's stand-in for it.
        inverse: The inverse of the curvature over the free parameters, made positive definite.
        step: The next step, already added to `x` if converged. It stays long when an estimate runs to infinity.
        decrement: Twice the gain in log-likelihood that this step promises.
        evaluations: Of the objective, those of refused steps included.
        roots: Each grouping factor's L. `doubts.reviewed` adds this and the rest.
        least_sds: Of each grouping factor, about the SD along the direction in which its effects vary least.
        doubts: Which of `doubts.Doubt` apply.
        at_edge: Whether the maximum lies on an edge of the link's domain.
    """

    x: Any  # a NumPy array once it has left a program
    value: Any
    gradient: Any
    curvature: Any
    inverse: Any
    step: Any
    decrement: Any
    evaluations: Any
    converged: Any
    by_products: ByProducts
    roots: Any = ()
    least_sds: Any = None
    doubts: Any = None
    at_edge: Any = None


class _Search(NamedTuple):
    best: Solution
    warm: Any
    length: Array
    radius: Array
    stalls: Array


def _by_eigenvalues(scaled: Array) -> tuple[Array, Array]:
    values, vectors = eigen(scaled)
    inverse = (vectors / jnp.maximum(jnp.abs(values), 1e-13)) @ vectors.T
    return inverse, vectors[:, 0] * (values[0] < -1e-3)


def _positive_inverse(curvature: Array, free: Array, size: Array) -> tuple[Array, Array]:
    """The inverse with negative curvature mirrored, and a direction of clearly negative curvature or zeros."""
    scale = free * lax.rsqrt(jnp.abs(jnp.diagonal(curvature)) + 1e-12 / size**2)
    scaled = jnp.where(free & free[:, None], curvature * scale * scale[:, None], jnp.eye(len(free)))
    if len(free) <= _EIGEN_LIMIT:
        inverse, downhill = _by_eigenvalues(scaled)
    else:
        direct = invert_positive(scaled)[0]
        sound = jnp.abs(direct).max() < 1e12
        inverse, downhill = lax.cond(sound, lambda: (direct, jnp.zeros(len(free))), lambda: _by_eigenvalues(scaled))
    return inverse * scale * scale[:, None], downhill * scale


def _bfgs(inverse: Array, step: Array, change: Array) -> Array:
    """Update an inverse Hessian, unless the gradient's `change` over `step` shows no positive curvature."""
    agreement, mapped = (step * change).sum(), (inverse * change).sum(1)
    weight = jnp.where(agreement > 0, 1 / agreement, 0)
    half = weight * ((1 + weight * (change * mapped).sum()) / 2 * step - mapped)
    return inverse + half * step[:, None] + step * half[:, None]


def minimise(
    objective: Objective,
    start: Array,
    fallback: Array,
    free: Array,
    method: Method,
    max_evaluations: Any,
    tolerance: Any,
    inverse: Array | None = None,
) -> Solution:
    """Minimise over the `free` entries, until the Newton decrement is below `tolerance`.

    An infeasible `start` retreats towards `fallback`. With `max_evaluations` 0, evaluate at `start` and stay there.
    """
    exact = method == "newton"
    moving = jnp.asarray(max_evaluations > 0)

    def advance(search: _Search) -> _Search:
        best, length = search.best, search.length
        trial = objective.evaluate(best.x + length * best.step, exact, search.warm, moving)
        gradient = jnp.where(free, trial.gradient, 0)
        size = jnp.maximum(jnp.abs(trial.x), 1)
        first, promised = jnp.isinf(best.value), -(best.gradient * best.step).sum()

        def from_secant() -> tuple[Array, Array, Array]:
            updated = _bfgs(best.inverse, jnp.where(first, 0, trial.x - best.x), gradient - best.gradient)
            return best.curvature, updated, jnp.zeros_like(gradient)

        def from_curvature() -> tuple[Array, Array, Array]:
            curvature = trial.curvature()
            return curvature, *_positive_inverse(curvature, free, size)

        if method == "scoring":
            far = first | (jnp.abs(trial.x - best.x) / size > 0.15).any()
            curvature, inverse, downhill = lax.cond(far, from_curvature, from_secant)
        else:
            curvature, inverse, downhill = from_curvature() if exact else from_secant()
        step = -(inverse * gradient).sum(1)
        decrement = -(step * gradient).sum()
        saddle = jnp.bool(False)
        if exact:
            # At a zero variance the gradient vanishes whether or not it is a maximum; only curvature shows the way out.
            reach = jnp.abs(downhill / size).max()
            saddle = (reach > 0) & (reach < 1e3)
            step += saddle * jnp.where((downhill * gradient).sum() > 0, -0.5, 0.5) * downhill / jnp.maximum(reach, 1)

        # Gains too small for the value to show through rounding are judged by the slope.
        slack = 1e-4 + 1e-11 * jnp.abs(best.value) + trial.rounding
        flattened = (jnp.abs((gradient * best.step).sum()) < 0.9 * promised) & (promised < 10 * slack)
        fell = trial.value <= best.value - 1e-4 * length * promised
        accept = jnp.isfinite(trial.value + decrement) & (fell | flattened & (trial.value < best.value + slack))

        taken = jnp.abs(length * best.step / size).max()
        radius = jnp.where(first, search.radius, jnp.maximum(2 * taken, search.radius / 2))
        radius = jnp.maximum(radius, 1.0)
        stuck = (decrement < _ROUNDING_FLOOR) & (decrement > 0.7 * best.decrement) & (best.value - trial.value < 1e-9)
        converged = (decrement < tolerance + jnp.minimum(10 * trial.rounding, 1e-3)) & ~saddle
        count = best.evaluations + 1
        better = Solution(
            trial.x, trial.value, gradient, curvature, inverse, step, decrement, count, converged, trial.by_products
        )
        allowed = jnp.minimum(1, radius / jnp.abs(step / size).max())
        moved = _Search(better, trial.warm, allowed, radius, search.stalls + stuck)

        excess = trial.value - best.value + length * promised
        shrink = jnp.where(jnp.isfinite(excess), jnp.clip(length * promised / (2 * excess + 1e-300), 0.1, 0.5), 0.3)
        stalls = search.stalls + (best.decrement < _ROUNDING_FLOOR)
        shortened = search._replace(best=best._replace(evaluations=count), length=length * shrink, stalls=stalls)
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, shortened)

    def searching(search: _Search) -> Array:
        best = search.best
        budget = jnp.maximum(max_evaluations, 1)
        return ~best.converged & (best.evaluations < budget) & (search.length > 1e-18) & (search.stalls < 8)

    warm, by_products = objective.cold(start, exact)
    infinite, square = jnp.full((), jnp.inf), jnp.zeros((len(start), len(start)))
    nothing = Solution(
        x=fallback,
        value=infinite,
        gradient=jnp.zeros_like(start),
        curvature=jnp.zeros((0, 0)) if method == "secant" else square,
        inverse=square if inverse is None else inverse,
        step=start - fallback,
        decrement=infinite,
        evaluations=jnp.int32(0),
        converged=jnp.bool(False),
        by_products=by_products,
    )
    end = lax.while_loop(searching, advance, _Search(nothing, warm, jnp.ones(()), jnp.full((), 2.0), jnp.int32(0)))
    best = end.best
    exhausted = (end.stalls >= 8) | (end.length <= 1e-18)
    polish = best.converged & moving & (jnp.abs(best.step).max() < 1e-3)
    return best._replace(
        x=best.x + jnp.where(polish, best.step, 0),
        converged=best.converged | exhausted & (best.decrement < _ROUNDING_FLOOR),
    )

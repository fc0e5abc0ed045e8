"""The one optimiser: a line search along Newton or quasi-Newton directions, as a single loop.

A small problem compiles the loop with its objective. A large one runs it on the host, which has less to compile.

The objective is evaluated in one place, because each call site would be compiled again. Shortening a step is
therefore a state of the loop.
"""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.inverses import eigen, invert_positive
from jaxglm.model.objective import ByProducts, Objective
from jaxglm.runtime.control import cond, namespace, select, while_loop
from jaxglm.runtime.triangular import positive_inverse

Method = Literal["newton", "information", "scoring", "secant"]
"""Where the curvature comes from: the exact Hessian; an information matrix; that, refined by BFGS near the optimum;
or BFGS alone from a given inverse Hessian, which factorises nothing and suits refits in a batch."""

_ROUNDING_FLOOR = 1e-5  # a search that can go no further has converged if the decrement is below this
_FAR = 0.02  # after a longer relative step, a new information matrix is better than one carried along by BFGS
_LAST_STEP = 1e-5  # the longest that is added without an evaluation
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
    xp = namespace(scaled)
    values, vectors = eigen(scaled) if xp is jnp else np.linalg.eigh(np.nan_to_num(scaled))
    inverse = (vectors / xp.maximum(xp.abs(values), 1e-13)[None]) @ vectors.T
    return inverse, vectors[:, 0] * (values[0] < -1e-3).astype(float)


def _by_cholesky(scaled: Any) -> Any:
    if namespace(scaled) is jnp:
        return invert_positive(scaled)[0]
    try:
        return positive_inverse(scaled[None])[0]
    except np.linalg.LinAlgError:
        return scaled + np.nan


def _positive_inverse(curvature: Array, free: Array, size: Array) -> tuple[Array, Array]:
    """The inverse with negative curvature mirrored, and a direction of clearly negative curvature or zeros."""
    xp = namespace(curvature)
    scale = free.astype(float) / xp.sqrt(xp.abs(xp.diagonal(curvature)) + 1e-12 / size**2)
    scales = scale[None] * scale[:, None]
    scaled = xp.where(free[None] & free[:, None], curvature * scales, xp.eye(len(free)))
    if len(free) <= _EIGEN_LIMIT and xp is jnp:
        inverse, downhill = _by_eigenvalues(scaled)
    else:
        direct = _by_cholesky(scaled)
        sound = (xp.abs(direct) < 1e12).all()  # XLA's max of a large array can pass over NaN
        inverse, downhill = cond(sound, lambda: (direct, xp.zeros(len(free))), lambda: _by_eigenvalues(scaled))
    return inverse * scales, downhill * scale


def _bfgs(inverse: Array, step: Array, change: Array) -> Array:
    """Update an inverse Hessian, unless the gradient's `change` over `step` shows no positive curvature."""
    agreement, mapped = (step * change).sum(), (inverse * change[None]).sum(1)
    weight = namespace(step).where(agreement > 0, 1 / agreement, 0)
    half = weight * ((1 + weight * (change * mapped).sum()) / 2 * step - mapped)
    return inverse + half[None] * step[:, None] + step[None] * half[:, None]


def minimise(
    objective: Objective,
    start: Any,
    fallback: Any,
    free: Any,
    method: Method,
    max_evaluations: Any,
    tolerance: Any,
    inverse: Array | None = None,
) -> Solution:
    """Minimise over the `free` entries, until the Newton decrement is below `tolerance`.

    An infeasible `start` retreats towards `fallback`. With `max_evaluations` 0, evaluate at `start` and stay there.
    """
    xp, exact, curved = namespace(start), method == "newton", method in ("newton", "information")
    moving = xp.asarray(max_evaluations > 0)

    def advance(search: _Search) -> _Search:
        best, length = search.best, search.length
        first, promised, x = xp.isinf(best.value), -(best.gradient * best.step).sum(), best.x + length * best.step
        taken = xp.abs(length * best.step / xp.maximum(xp.abs(x), 1)).max()
        far = first | (taken > _FAR)
        trial = objective.evaluate(x, exact, search.warm, moving, curved or far)
        gradient = xp.where(free, trial.gradient, 0)
        size = xp.maximum(xp.abs(trial.x), 1)

        def from_secant() -> tuple[Array, Array, Array]:
            updated = _bfgs(best.inverse, xp.where(first | ~free, 0, trial.x - best.x), gradient - best.gradient)
            return best.curvature, updated, xp.zeros_like(gradient)

        def from_curvature() -> tuple[Array, Array, Array]:
            curvature = trial.curvature()
            return curvature, *_positive_inverse(curvature, free, size)

        if method == "scoring":
            curvature, inverse, downhill = cond(far, from_curvature, from_secant)
        else:
            curvature, inverse, downhill = from_curvature() if curved else from_secant()
        step = -(inverse * gradient[None]).sum(1)
        decrement = -(step * gradient).sum()
        saddle = xp.asarray(False)
        if curved:
            # At a zero variance the gradient vanishes whether or not it is a maximum; only curvature shows the way out.
            reach = xp.abs(downhill / size).max()
            saddle = (reach > 0) & (reach < 1e3)
            way_out = xp.where((downhill * gradient).sum() > 0, -0.5, 0.5) * downhill / xp.maximum(reach, 1)
            step += saddle.astype(float) * way_out

        # Gains too small for the value to show through rounding are judged by the slope.
        slack = 1e-4 + 1e-11 * xp.abs(best.value) + trial.rounding
        flattened = (xp.abs((gradient * best.step).sum()) < 0.9 * promised) & (promised < 10 * slack)
        fell = trial.value <= best.value - 1e-4 * length * promised
        accept = xp.isfinite(trial.value + decrement) & (fell | flattened & (trial.value < best.value + slack))

        count = best.evaluations + 1

        def moved() -> _Search:
            radius = xp.maximum(xp.where(first, search.radius, xp.maximum(2 * taken, search.radius / 2)), 1.0)
            stuck = (
                (decrement < _ROUNDING_FLOOR) & (decrement > 0.7 * best.decrement) & (best.value - trial.value < 1e-9)
            )
            wanted = tolerance
            if method == "scoring":  # it converges slowly, so it goes on until its last step is short enough to add
                wanted = xp.where(xp.abs(step).max() < _LAST_STEP, tolerance, tolerance / 100)
            converged = (decrement < wanted + xp.minimum(10 * trial.rounding, 1e-3)) & ~saddle
            found = (trial.x, trial.value, gradient, curvature, inverse, step, decrement, count, converged)
            allowed = xp.minimum(1, radius / xp.abs(step / size).max())
            return _Search(
                Solution(*found, trial.by_products), trial.warm, allowed, radius, search.stalls + stuck.astype(np.int32)
            )

        def shortened() -> _Search:
            excess = trial.value - best.value + length * promised
            fitted = xp.clip(length * promised / (2 * excess + 1e-300), 0.1, 0.5)
            # An infeasible start that is its own fallback has no step to shorten, and ends the search.
            shrink = xp.where(xp.isfinite(excess), fitted, 0.3 * xp.sign(taken))
            stalls = search.stalls + (best.decrement < _ROUNDING_FLOOR).astype(np.int32)
            return search._replace(best=best._replace(evaluations=count), length=length * shrink, stalls=stalls)

        return select(accept, moved, shortened)

    def searching(search: _Search) -> Array:
        best = search.best
        budget = xp.maximum(max_evaluations, 1).astype(np.int32)
        return ~best.converged & (best.evaluations < budget) & (search.length > 1e-18) & (search.stalls < 8)

    warm, by_products = objective.cold(start, exact)
    infinite, square = xp.full((), xp.inf), xp.zeros((len(start), len(start)))
    nothing = Solution(
        x=fallback,
        value=infinite,
        gradient=xp.zeros_like(start),
        curvature=xp.zeros((0, 0)) if method == "secant" else square,
        inverse=square if inverse is None else inverse,
        step=start - fallback,
        decrement=infinite,
        evaluations=xp.int32(0),
        converged=xp.asarray(False),
        by_products=by_products,
    )
    end = while_loop(xp, searching, advance, _Search(nothing, warm, xp.ones(()), xp.full((), 2.0), xp.int32(0)))
    best = end.best
    exhausted = (end.stalls >= 8) | (end.length <= 1e-18)
    # A longer last step lies along a flat direction. It is rounding error over nothing, which differs by processor,
    # and would take x away from where the by-products were computed.
    polish = best.converged & moving & (xp.abs(best.step).max() < _LAST_STEP)
    return best._replace(
        x=best.x + xp.where(polish, best.step, 0),
        converged=best.converged | exhausted & (best.decrement < _ROUNDING_FLOOR),
    )

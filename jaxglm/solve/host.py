"""Stepping a large problem from the host.

There an evaluation takes far longer than a call from Python, so only the objective is compiled. That is half the
program, and one program serves both stages of a generalised mixed model, whose Hessian comes from differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.modes import Warm
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.objectives import objective_of, precomputed
from jaxglm.model.problem import Problem
from jaxglm.runtime.devices import for_programs, is_cpu, side_by_side, thread_count
from jaxglm.runtime.programs import UNOPTIMISED, compiling_next, foreseeing, program, to_device
from jaxglm.runtime.tiles import EVERY_TILE, TILE, Share
from jaxglm.solve.doubts import reviewed
from jaxglm.solve.moments import with_moments
from jaxglm.solve.newton import Method, Solution, minimise
from jaxglm.solve.stages import is_large, scaled_tolerance
from jaxglm.solve.start import completed

_STEP = 1e-6  # of a standardised parameter; the Hessian's relative error is about the same
_NEAR = 2e-5  # a little more than the last step that the optimiser adds without an evaluation
_ALL_CORES = 3000  # a dense matrix of this order keeps every core busy, and two at once only take more memory
_LEAST_SHARED_ROWS = 16 * TILE
_INFLATED = 1e3  # of a variance, by the other parameters


class _Begun(NamedTuple):
    start: Any
    fallback: Any
    work: Any
    warm: Any
    by_products: ByProducts


@program
def _begin(problem: Problem, start: Array) -> _Begun:
    problem = problem.eased()
    work = precomputed(problem)
    return _Begun(*completed(problem, start), work, *objective_of(problem, work=work).cold(start, False))


@program
def _evaluate(
    problem: Problem, work: Any, share: Share, x: Array, warm: Any, profile: Any, wanted: Any, *, exact: bool
) -> Evaluation:
    at = objective_of(problem.eased(), share, work).evaluate(x, exact, warm, profile)
    curvature: Any = (
        at.curvature() if exact else jax.lax.cond(wanted, at.curvature, lambda: jnp.zeros((len(x), len(x))))
    )
    return at._replace(curvature=curvature)


_reviewed = program(reviewed, UNOPTIMISED)


class HostObjective:
    """A problem's objective in NumPy. With `by_differences`, its Hessian comes from the exact gradient."""

    def __init__(self, problem: Problem, start: np.ndarray, method: Method) -> None:
        """`method` is that of the first stage, whose program compiles side by side with the start's."""

        def compile_the_rest(begun: _Begun) -> None:
            exact = method == "newton"
            flags = _flagged(begun.warm, False), True, True
            compiling_next(_reviewed, problem, _essentials(start, True, begun.by_products))
            if problem.is_marginal:  # its last stage needs the exact Hessian
                compiling_next(_evaluate, problem, begun.work, EVERY_TILE, start, *flags, exact=True)
            compiling_next(_evaluate, problem, begun.work, EVERY_TILE, start, *flags, exact=exact)

        begun = foreseeing(compile_the_rest, _begin, problem, start)
        if np.isnan(start).all():
            begun = begun._replace(start=with_moments(problem, begun.work, begun.start))
        self.problem, self.begun = problem, to_device(begun)
        self.shares, self.by_differences, self.warm, self.last = [EVERY_TILE], False, self.begun.warm, np.nan
        self.begun = self.begun._replace(warm=None)  # it can hold a factorisation as large as any

    def cold(self, x: Any, exact: bool) -> tuple[Any, ByProducts]:
        return self.warm, self.begun.by_products

    def _at(self, x: Any, exact: bool, warm: Any, profile: Any, wanted: Any, adjacent: bool = False) -> Any:
        flags = (_flagged(warm, adjacent), bool(profile), bool(wanted))

        def of_share(share: Share) -> Evaluation:
            return _evaluate(self.problem, self.begun.work, share, x, *flags, exact=exact)

        if len(self.shares) == 1:
            return of_share(self.shares[0])
        parts = side_by_side(of_share, self.shares)
        sums = {name: sum(getattr(part, name) for part in parts) for name in ("value", "gradient", "curvature")}
        return parts[0]._replace(**sums)

    def evaluate(
        self, x: Any, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        differenced = exact and self.by_differences
        if differenced and warm is self.warm and np.abs(x - self.last).max() < _NEAR:
            # The previous stage ended next to x. Its last point needs no search for the modes, and is the base too.
            at = self._at(self.last, False, warm := to_device(warm), False, False, True)
            self.last = np.nan
            return at._replace(curvature=lambda: self._differences(at.x, warm, at.gradient))
        at = self._at(x, exact and not differenced, warm, profile, wants_curvature and not differenced)
        # A later stage goes on from these modes, unless the density could have others that a cold start would find.
        if self.problem.family.log_concave and np.isfinite(at.value):
            self.warm, self.last = at.warm, np.nan if differenced else at.x
        return at._replace(curvature=lambda: self._differences(at.x, at.warm) if differenced else at.curvature)

    def _differences(self, x: np.ndarray, warm: Any, base: np.ndarray | None = None) -> np.ndarray:
        warm = to_device(warm)
        return differences(self.problem, x, lambda x: self._at(x, False, warm, False, False, True).gradient, base)

    def descend(
        self, start: np.ndarray, max_evaluations: Any, tolerance: float, stride: int, *, method: Method
    ) -> Solution:
        """As `stages.descend`, for this problem. NaN entries of `start` take the values found at the beginning."""
        self.shares = Share(0, stride).split(_n_threads(self.problem))
        free, searched = np.asarray(self.problem.free), np.asarray(self.problem.searched)
        start = np.where(np.isnan(start), self.begun.start, start)
        fallback = np.where(np.isnan(self.begun.fallback) | ~free, start, self.begun.fallback)
        end = minimise(
            self, start, fallback, searched, method, max_evaluations, scaled_tolerance(self.problem, tolerance)
        )
        return with_doubts(self.problem, end)


def _n_threads(problem: Problem) -> int:
    """A sum over independent rows is shared out by tiles, unless each thread's own Hessian would cost more."""
    is_sum = not (problem.random or problem.border or problem.is_exact or problem.firth or problem.penalty)
    is_long = problem.n_rows >= max(_LEAST_SHARED_ROWS, len(problem.free) ** 3 / 100)
    return thread_count() if is_sum and is_long and is_cpu(for_programs()) else 1


def differences(problem: Problem, x: np.ndarray, gradient: Callable[[Any], Any], base: Any = None) -> np.ndarray:
    """The Hessian. `base` is `gradient(x)`, found in the same way as the others so that the modes' errors cancel."""
    free, hessian = np.flatnonzero(problem.searched), np.zeros((len(x),) * 2)
    steps = np.diag(_STEP * np.maximum(np.abs(x), 1))[free]
    in_turn = not is_large(problem) or (problem.random and problem.random.order > _ALL_CORES)
    found = list((map if in_turn else side_by_side)(gradient, [*(x + steps), *[x] * (base is None)]))
    base = found.pop() if base is None else base
    hessian[free] = (np.reshape(found, steps.shape) - base) * problem.searched / steps.sum(1, keepdims=True)
    return (hessian + hessian.T) / 2


def with_doubts(problem: Problem, end: Solution) -> Solution:
    """`doubts.reviewed`, on the host."""
    review = _reviewed(problem, _essentials(end.x, end.converged, end.by_products))
    return end._replace(roots=review.roots, least_sds=review.least_sds, doubts=review.doubts, at_edge=review.at_edge)


def is_well_conditioned(end: Solution) -> bool:
    """Differences cannot show a direction along which the likelihood is flat."""
    return bool((np.diagonal(end.inverse * end.curvature) < _INFLATED).all())


def _flagged(warm: Any, adjacent: bool) -> Any:
    return warm._replace(adjacent=adjacent) if isinstance(warm, Warm) else warm


def _essentials(x: np.ndarray, converged: Any, by_products: ByProducts) -> Solution:
    """What `reviewed` reads."""
    kept = ByProducts(information=by_products.information)
    if by_products.covariance is not None:
        kept = kept._replace(precision=by_products.precision, covariance=by_products.covariance)
    read = {"x": x, "converged": bool(converged), "by_products": kept}
    return Solution._make(read.get(name) for name in Solution._fields)

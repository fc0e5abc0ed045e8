"""From one start to a maximum: which methods solve a problem of its size, in which order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.objective import has_cheap_hessian, hessian_size
from jaxglm.runtime.control import namespace
from jaxglm.runtime.tiles import Share
from jaxglm.solve.doubts import reviewed
from jaxglm.solve.newton import Method, Solution, minimise
from jaxglm.solve.start import completed

MAX_EVALUATIONS = 300
_CHEAP_HESSIAN = 500_000  # below this many numbers, a Hessian at every step of a compiled loop is quickest
_NO_SLOPE = 1e-11  # relative to the value
_SETTLED = 1e-8  # of the decrement in one parameter
_SUBSAMPLE_ROWS = 40_000
_ROWS_A_COLUMN = 300


class Stage(NamedTuple):
    method: Method
    tolerance: float
    stride: int = 1


def descend(
    problem: Problem, start: Array, max_evaluations: Any, tolerance: Any, stride: Any, *, method: Method
) -> Solution:
    """One stage, from `start`. Its NaN entries get automatic values."""
    problem = problem.eased()
    start, fallback = completed(problem, start)
    tolerance = scaled_tolerance(problem, jnp.asarray(tolerance))  # under `estimate` only the weights are traced
    objective = objective_of(problem, Share(0, stride))
    return reviewed(problem, minimise(objective, start, fallback, problem.searched, method, max_evaluations, tolerance))


def scaled_tolerance(problem: Problem, tolerance: Any) -> Any:
    """Weights that multiply the log-density scale the whole likelihood, and small ones the gains with it."""
    weights = problem.observations.weights
    if weights is None or problem.family.uses_weights:
        return tolerance
    xp = namespace(tolerance)
    return tolerance * xp.minimum(xp.asarray(weights).mean(), 1)


def is_large(problem: Problem) -> bool:
    """Whether an evaluation is so slow that a search should save evaluations, and the host can afford to step it."""
    random, n_rows = problem.random, problem.n_rows
    if problem.residuals:
        return hessian_size(problem) >= _CHEAP_HESSIAN
    if problem.border and not problem.is_linear:
        return n_rows * problem.border.width**2 >= 40 * _CHEAP_HESSIAN or is_large(replace(problem, border=None))
    if random is None:
        cost = n_rows * len(problem.free) ** 2 / 10 if problem.firth else n_rows * len(problem.free)
        return not problem.is_linear and cost > _CHEAP_HESSIAN
    if problem.is_linear:
        return random.n_params * (random.work + random.n_effects * problem.predictors[0].width) >= _CHEAP_HESSIAN
    return len(problem.free) * (random.work + n_rows) >= _CHEAP_HESSIAN


def has_only_smoothing(problem: Problem) -> bool:
    """Whether `Border.curvature` is all of the Hessian, but for a part that falls as the columns over the rows."""
    border = problem.border
    if border is None or problem.is_linear or problem.penalty is not None:
        return False
    return border.width + border.n_params == len(problem.free) and problem.n_rows >= _ROWS_A_COLUMN * border.width


def stages(problem: Problem, has_start: bool = False) -> list[Stage]:
    """The last stage has the exact Hessian, which confirms a maximum and gives the standard errors."""
    random, n_rows = problem.random, problem.n_rows
    if problem.residuals and has_cheap_hessian(problem):
        return [Stage("newton", 1e-10)]
    if random is None and not problem.residuals and (problem.is_linear or not problem.border):
        # Standard errors come from the point before the last step, so the tolerance bounds their error too.
        final = Stage("newton", float(np.clip(1e-14 * n_rows, 1e-13, 1e-7)))
        if problem.firth and is_large(problem):
            return [Stage("scoring", final.tolerance), final]
        if n_rows >= 3 * _SUBSAMPLE_ROWS and not (problem.is_linear or has_start):
            return [Stage("newton", 1.0, n_rows // _SUBSAMPLE_ROWS), final]
        return [final]
    if has_only_smoothing(problem) and is_large(problem):
        return [Stage("information", max(1e-6, 1e-9 * n_rows))]
    return [Stage("scoring", 1e-7), Stage("newton", 1e-6)] if is_large(problem) else [Stage("newton", 1e-10)]


def climb(
    problem: Problem,
    start: Any,
    max_evaluations: Any,
    run: Callable[..., Solution] = descend,
    enough: Callable[[Solution], bool] = lambda solution: False,
    plan: list[Stage] | None = None,
) -> Solution:
    """Run the stages. `run` is `descend` or its compiled form, and `enough` may accept a scoring stage's end."""
    spent: Any = 0
    for method, tolerance, stride in plan or stages(problem):
        left = namespace(max_evaluations).maximum(max_evaluations - spent, 0).astype(np.int32)
        solution = run(problem, start, left, tolerance, stride, method=method)
        start, spent = solution.x, spent + solution.evaluations
        if method == "scoring" and enough(solution):
            break
    return _accepting_a_plateau(solution)._replace(evaluations=spent)


def _accepting_a_plateau(solution: Solution) -> Solution:
    """A search has also converged where the likelihood no longer feels some parameter, and the others have settled.

    The decrement and the step are then ratios of rounding errors, and may never be small.
    """
    xp = namespace(solution.gradient)
    slopes, bends = xp.abs(solution.gradient), xp.abs(xp.diagonal(solution.curvature))
    scale = xp.minimum(xp.abs(solution.value), 1e4)
    is_flat = (slopes < _NO_SLOPE * scale) & (bends < 100 * _NO_SLOPE * scale)
    accepted = (is_flat & (slopes > 0)).any() & (is_flat | (slopes < xp.sqrt(_SETTLED * bends))).all()
    step = xp.where(accepted & ~solution.converged & ~is_flat, 0, solution.step)
    return solution._replace(converged=solution.converged | accepted, step=step)

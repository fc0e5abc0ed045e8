"""Which methods solve a problem, in which order. `estimate` and the formula API both go through `optimum`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.likelihood import objective_of
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Method, Solution, minimise
from jaxglm.solve.start import start_values

MAX_EVALUATIONS = 300
_CHEAP_HESSIAN = 500_000  # below this many numbers, a Hessian at every step beats compiling a second program
_SUBSAMPLE_ROWS = 40_000


class Stage(NamedTuple):
    method: Method
    tolerance: float
    stride: int = 1


def descend(
    problem: Problem, start: Array, max_evaluations: Any, tolerance: Any, stride: Any, *, method: Method
) -> Solution:
    """One stage, from `start`. Its NaN entries get automatic values."""
    given = ~jnp.isnan(start)
    good, plain = jax.lax.cond(given.all(), lambda: (start, start), lambda: start_values(problem))
    start = jnp.where(given, start, good)
    if problem.observations.weights is not None and not problem.family.uses_weights:
        tolerance *= jnp.minimum(problem.observations.weights.mean(), 1)  # they scale the whole likelihood
    objective = objective_of(problem, stride)
    fallback = jnp.where(problem.free, plain, start)
    solution = minimise(objective, start, fallback, problem.free, method, max_evaluations, tolerance)
    if problem.random is not None:
        solution.by_products["roots"] = problem.random.roots(problem.split(solution.x).theta)
    return solution


def stages(problem: Problem) -> list[Stage]:
    """The last stage has the exact Hessian, which confirms a maximum and gives the standard errors."""
    random, n_rows = problem.random, problem.n_rows
    if random is None:
        # Standard errors come from the point before the last step, so the tolerance bounds their error too.
        final = Stage("newton", float(np.clip(1e-14 * n_rows, 1e-13, 1e-7)))
        if problem.firth and n_rows * len(problem.free) ** 2 > 10 * _CHEAP_HESSIAN:
            return [Stage("scoring", final.tolerance), final]
        if n_rows >= 3 * _SUBSAMPLE_ROWS and not problem.is_linear:
            return [Stage("newton", 1.0, n_rows // _SUBSAMPLE_ROWS), final]
        return [final]
    if problem.is_linear:
        cost = random.n_params * (random.work + random.n_effects * problem.predictors[0].width)
    else:
        cost = len(problem.free) * (random.work + n_rows * problem.nagq ** random.factors[0].width)
    if cost < _CHEAP_HESSIAN:
        return [Stage("newton", 1e-10)]
    return [Stage("scoring", 1e-7), Stage("newton", 1e-6)]


def optimum(
    problem: Problem,
    start: Any = None,
    max_evaluations: Any = MAX_EVALUATIONS,
    run: Callable[..., Solution] = descend,
    enough: Callable[[Solution], bool] = lambda solution: False,
) -> Solution:
    """Maximise the likelihood. `run` is `descend` or its compiled form; `enough` may accept a scoring stage's end."""
    plan = stages(problem)
    if start is None:
        start = np.full(len(problem.free), np.nan)
    elif plan[0].stride > 1:
        plan = plan[1:]
    spent: Any = 0
    for method, tolerance, stride in plan:
        left = max_evaluations - spent
        solution = run(problem, start, np.int32(0) + left * (left > 0), tolerance, stride, method=method)
        start, spent = solution.x, spent + solution.evaluations
        if method == "scoring" and enough(solution):
            break
    return solution._replace(evaluations=spent)

"""Running the solver on a setup, with the extra tries that only a single fit can afford."""

from typing import Any

import numpy as np

from jaxglm.fitting import continuation
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution
from jaxglm.solve.programs import compiling, program
from jaxglm.solve.stages import MAX_EVALUATIONS, descend, optimum, stages

SINGULAR_SD = 1e-4  # of a standardised effect, as in lme4
EXTREME_SD = 5  # on the logit scale; from here Laplace's approximation can have several maxima

_descend = program(descend)


def evaluate(problem: Problem, x: np.ndarray) -> Solution:
    """The objective, its gradient and its exact Hessian at x, from the program that fits the problem."""
    return _descend(problem, np.asarray(x, float), np.int32(0), 0.0, 1, method="newton")


def least_sd(root: np.ndarray) -> float:
    """The SD along the direction in which a group's effects vary least."""
    return float(np.linalg.svd(root, compute_uv=False)[-1])


def is_singular(solution: Solution) -> bool:
    roots = solution.by_products.get("roots", ())
    return any(np.isfinite(root).all() and least_sd(root) < SINGULAR_SD for root in roots)


def has_exact_hessian(problem: Problem, solution: Solution) -> bool:
    return problem.random is None or not problem.is_linear or "precision_slopes" in solution.by_products


def maximise(
    problem: Problem, start: np.ndarray | None = None, max_iter: int | None = None, hessian: bool = True
) -> Solution:
    """The maximum from `start`, whose NaN entries get automatic values.

    Without `hessian`, a large problem may end with only an approximate `curvature`. A large Gaussian model may do
    so in any case, since its standard errors do not need the Hessian.
    """
    budget = min(max_iter or MAX_EVALUATIONS, 10**9)

    def enough(solution: Solution) -> bool:
        if not solution.converged:
            return False
        clear = all(least_sd(root) > 0.02 for root in solution.by_products.get("roots", ()))
        return problem.firth or (clear and (not hessian or (problem.is_linear and not _may_repeat(problem))))

    def stage(*args: Any, method: str) -> Solution:
        if method == "newton" or problem.is_linear or problem.firth or not hessian:
            return _descend(*args, method=method)
        with compiling(descend, *args, method="newton"):  # the next stage
            return _descend(*args, method=method)

    def run(start: np.ndarray | None) -> Solution:
        return optimum(problem, start, budget, stage, enough)

    best = run(start)
    if max_iter is not None:
        return best
    held = None if start is None or problem.free.all() else np.where(problem.free, np.nan, start)
    if not best.converged and start is not None:
        best = _better(best, run(held))
    if (followed := continuation.retry(problem, best, held, _descend)) is not None:
        best = _better(best, followed)
    if problem.random is None or len(stages(problem)) > 1:
        return best
    if not problem.family.classical and best.converged:
        # Where the density is not log-concave, warm starts can follow other modes than a cold start finds.
        best = _prefer_converged(run(best.x), best)
    if not best.converged or is_singular(best) or _is_extreme(problem, best) or problem.random.turned_starts():
        for other in _other_starts(problem, best.x):
            best = _better(best, run(other))
    return best


def _is_extreme(problem: Problem, solution: Solution) -> bool:
    roots = solution.by_products["roots"] if problem.family.uses_trials or problem.family.ordinal else ()
    return any(np.abs(root).max() > EXTREME_SD for root in roots)


def _may_repeat(problem: Problem) -> bool:
    """Whether a grouping factor could repeat another or a fixed term, which only the exact Hessian would show."""
    sizes = [factor.n_groups for factor in problem.random.factors] if problem.random else []
    return len(set(sizes)) < len(sizes) or any(size <= 1.5 * problem.predictors[0].width for size in sizes)


def _other_starts(problem: Problem, x: np.ndarray) -> list[np.ndarray]:
    """With few groups, a maximum on the boundary can hide a higher one elsewhere."""
    assert problem.random is not None
    theta = problem.random.start()
    tilt = np.where(theta == 0, 1.0, 0.0)
    thetas = [4 * theta, theta / 4, *([theta + tilt, theta - tilt] if tilt.any() else [])]
    thetas += problem.random.turned_starts()
    rest = np.full(len(x) - len(theta), np.nan)
    return [np.where(problem.free, np.concatenate([rest, other]), x) for other in thetas]


def _prefer_converged(first: Solution, second: Solution) -> Solution:
    chosen = first if first.converged or not second.converged else second
    return chosen._replace(evaluations=first.evaluations + second.evaluations)


def _better(old: Solution, new: Solution) -> Solution:
    gained = new.value < old.value - 1e-7 or (new.converged and not old.converged and new.value < old.value + 1e-4)
    return (new if gained else old)._replace(evaluations=old.evaluations + new.evaluations)

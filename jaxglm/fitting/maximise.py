"""Running the search on the host, through compiled programs."""

from typing import Any

import numpy as np

from jaxglm.model.problem import Problem
from jaxglm.runtime.blas import one_blas_thread
from jaxglm.runtime.programs import program
from jaxglm.solve.doubts import Doubt
from jaxglm.solve.host import HostObjective, is_well_conditioned
from jaxglm.solve.newton import Method, Solution
from jaxglm.solve.search import Origin, attempts, search
from jaxglm.solve.stages import MAX_EVALUATIONS, climb, descend, is_large, stages
from jaxglm.solve.working import is_worth_working, working_start

_descend = program(descend)


def evaluate(problem: Problem, x: np.ndarray, exact: bool = True) -> Solution:
    """The objective, its gradient and its Hessian at x. Unless that is `exact`, no new program is needed."""
    x = np.asarray(x, float)
    if not is_large(problem):
        return _descend(problem, x, np.int32(0), 0.0, 1, method="newton")
    method: Method = "newton" if exact else stages(problem, True)[0].method
    return HostObjective(problem, x, method).descend(x, 0, 0.0, 1, method=method)


def has_exact_hessian(problem: Problem, solution: Solution) -> bool:
    return problem.random is None or not problem.is_linear or solution.by_products.precision_slopes is not None


def maximise(
    problem: Problem,
    start: np.ndarray | None = None,
    max_iter: int | None = None,
    *,
    hessian: bool = True,
    refining: bool = False,
) -> Solution:
    """The maximum from `start`, whose NaN entries get automatic values.

    Args:
        problem: The problem.
        start: The solver's x.
        max_iter: The most evaluations. It allows one climb only.
        hessian: If false, a large problem may end with only an approximate `curvature`. A large linear model may do
            so in any case, since its standard errors do not need the Hessian.
        refining: Whether `start` ended a whole search of nearly this problem, so that only doubts call for others.
    """
    plan, table = stages(problem, start is not None), attempts(problem, start is not None)
    on_host = is_large(problem)
    by_differences = bool(problem.random or problem.border) and not (problem.is_exact or problem.is_marginal)
    needs_hessian = not problem.firth and hessian and (not problem.is_linear or _may_repeat(problem))

    def from_start(problem: Problem, start: np.ndarray, budget: Any, rival: float) -> Solution:
        def enough(solution: Solution) -> bool:
            sound = solution.converged and not solution.doubts[Doubt.VARIANCE]
            return bool((sound and not needs_hessian) or (solution.converged and solution.value > rival - 1e-7))

        if not on_host:
            return climb(problem, start, int(budget), _descend, enough, plan)
        objective = HostObjective(problem, start, plan[0].method)

        def stage(problem: Problem, *arguments: Any, method: Method) -> Solution:
            objective.by_differences = method == "newton" and by_differences
            end = objective.descend(*arguments, method=method)
            if objective.by_differences and not is_well_conditioned(end):
                objective.by_differences = False
                return objective.descend(end.x, *arguments[1:], method=method)
            return end

        return climb(problem, start, int(budget), stage, enough, plan)

    if max_iter is not None or refining:
        table = [row for row in table if row.origin == Origin.GIVEN or (max_iter is None and row.doubt != Doubt.ALWAYS)]
    start = np.full(len(problem.free), np.nan) if start is None else np.asarray(start, float)
    related_order = problem.random.order if problem.random and problem.random.is_related else 0
    with one_blas_thread(max(len(start), related_order), problem.n_rows):
        if np.isnan(start).all() and is_worth_working(problem):
            start = working_start(problem, start)
        return search(problem, start, min(max_iter or MAX_EVALUATIONS, 10**9), from_start, table)


def _may_repeat(problem: Problem) -> bool:
    """Whether a grouping factor could repeat another or a fixed term, which only the exact Hessian would show."""
    sizes = [factor.n_groups for factor in problem.random.factors] if problem.random else []
    return len(set(sizes)) < len(sizes) or any(size <= 1.5 * problem.predictors[0].width for size in sizes)

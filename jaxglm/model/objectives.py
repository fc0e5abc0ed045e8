"""The one place that says which algebra computes a problem's likelihood."""

from typing import Any

from jaxglm.model.independent import Independent
from jaxglm.model.laplace import Laplace
from jaxglm.model.linear import Linear
from jaxglm.model.objective import Objective
from jaxglm.model.problem import Problem


def objective_of(problem: Problem, stride: Any = 1) -> Objective:
    """Do the work that does not depend on the parameters. Call it inside the compiled program, outside its loops."""
    if problem.is_linear:
        return Linear(problem)
    return Independent(problem, stride) if problem.random is None else Laplace(problem)

"""The one place that says which algebra computes a problem's likelihood."""

from functools import partial
from typing import Any

from jaxglm.model.density import Rows, prepare_rows
from jaxglm.model.independent import Independent, firth_penalty
from jaxglm.model.laplace import Laplace
from jaxglm.model.linear import Linear, Sums
from jaxglm.model.marginal import Marginal
from jaxglm.model.objective import Objective
from jaxglm.model.penalty import Penalised
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.objective import Correlated, Work
from jaxglm.model.rotated import Rotated
from jaxglm.runtime.tiles import EVERY_TILE, Share


def precomputed(problem: Problem) -> Any:
    """The work that does not depend on the parameters."""
    if problem.random and problem.random.spectrum:
        return Rotated.sums(problem)
    if problem.residuals:
        return Work.of(problem)
    return Sums.of(problem) if problem.is_linear else prepare_rows(problem.family, problem.observations).constants


def objective_of(problem: Problem, share: Share = EVERY_TILE, work: Any = None) -> Objective:
    """Unless the `precomputed` work is given, call it inside the compiled program but outside its loops."""
    objective = _likelihood(problem, share, precomputed(problem) if work is None else work)
    if problem.firth:
        objective = Penalised(objective, partial(firth_penalty, problem), is_costly=True)
    return objective if problem.penalty is None else Penalised(objective, partial(problem.penalty, problem))


def _likelihood(problem: Problem, share: Share, work: Any) -> Objective:
    if problem.residuals:
        return Correlated(problem, work)
    if problem.is_linear:
        return Rotated(problem, work) if problem.random and problem.random.spectrum else Linear(problem, work)
    rows = Rows(problem.observations, work)
    if problem.is_marginal:
        return Marginal(problem, rows)
    return Independent(problem, rows, share) if not (problem.random or problem.border) else Laplace(problem, rows)

"""How far a border's coefficients lie from the maximum of the likelihood, in a model with random effects.

They are found at their joint mode with the effects, as in mgcv and in glmmTMB's REML. That leaves out the slope of
A = -log det(I + Z'WZ S) / 2, which adds up over the levels. One Newton step along it moves them by V X' dA/deta,
where V is their covariance and X has the effects eliminated.
"""

import jax
import numpy as np
from jax import Array

from jaxglm.fitting.setup import Setup
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.latent import Latent
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program
from jaxglm.solve.newton import Solution

_MISLEADING = 1.0  # in standard errors


def doubts_of_the_joint_mode(setup: Setup, solution: Solution) -> list[str]:
    """A warning if some coefficient is misplaced. That takes many levels, each with few binary rows or small counts."""
    if not (setup.problem.border and setup.groups and _has_many_levels(setup, solution)):
        return []
    moves = misplacements(setup, solution)
    name = max(moves, key=lambda name: abs(moves[name]), default="")
    if not abs(moves.get(name, 0)) > _MISLEADING:
        return []
    if setup.specification.kind == "gam":
        peer, way = "mgcv", "jg.glmer has no such error, and takes ns(x, df=4) for a curve"
    else:
        peer, way = "glmmTMB's REML", "Leave out reml=True, which matters little with so many levels"
    return [
        f"As in {peer}, the coefficients are at their joint mode with the random effects. With many levels that each "
        f"hold little information, that misplaces them: {name} is about {abs(moves[name]):.1f} standard errors too "
        f"{'low' if moves[name] > 0 else 'high'}. {way}. Pass nagq=1 to accept this fit."
    ]


def _has_many_levels(setup: Setup, solution: Solution) -> bool:
    """If a level's rows have the curvature w, the squared move is at most the sum of 1 / 4w over the effects."""
    n_effects = sum(len(group.fitted_levels) * len(group.columns) for group in setup.groups)
    return bool(n_effects**2 > solution.by_products.information * setup.design.n_rows / 2)


def misplacements(setup: Setup, solution: Solution) -> dict[str, float]:
    """The step of each parametric coefficient of the mean, in its standard errors."""
    mean, found = setup.columns[0], solution.by_products
    own = slice(mean.predictor.width)
    steps = mean.to_coef @ _step(setup.problem, solution.x, found.effects)[own]
    errors = np.sqrt(np.einsum("ij,jk,ik->i", mean.to_coef, found.covariance[own, own], mean.to_coef, optimize=True))
    shown = mean.kept < setup.model.X.n_parametric
    return {mean.names[j]: float(move) for j, move in zip(mean.kept[shown], steps[shown] / errors[shown])}


@program
def _step(problem: Problem, x: Array, effects: list[Array]) -> Array:
    latent, rows = Latent(problem), prepare_rows(problem.family, problem.observations)
    _, shared, theta = problem.split(x)

    def adjustment(etas: tuple[Array, ...]) -> tuple[Array, object]:
        system = latent.factorise(expansion(problem, rows, etas, shared)[2], latent.priors(theta))
        return -system.random.logdet / 2, system

    slopes, system = jax.grad(adjustment, has_aux=True)(problem.with_effects(problem.linear_predictors(x), effects))
    return latent.solve(system, latent.totals(problem.targeted(slopes)))[1][-1]

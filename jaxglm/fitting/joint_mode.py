"""How far a border's coefficients lie from the maximum of the likelihood, in a model with random effects.

Without quadrature they are at their joint mode with the effects, as in mgcv and in glmmTMB's REML. That leaves out the
slope of A = -log det(I + Z'WZ S) / 2, which adds up over the levels. One Newton step along it moves them by V g, where
V is their covariance and g = X' dA/deta, with the effects eliminated from X. No combination of them moves by more than
sqrt(g'V g) of its standard errors.
"""

import jax
from jax import Array

from jaxglm.fitting.setup import Setup
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.latent import Latent
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program
from jaxglm.solve.newton import Solution

_MISLEADING = 1.0  # in standard errors


def doubts_of_the_joint_mode(setup: Setup, solution: Solution) -> list[str]:
    """A warning if the coefficients are misplaced, in a fit that quadrature could not correct."""
    if not setup.problem.border or setup.problem.is_marginal:
        return []
    if not (distance := misplacement(setup, solution)) > _MISLEADING:
        return []
    if setup.specification.kind == "gam":
        peer, way = "mgcv", "jg.glmer has no such error, and takes ns(x, df=4) for a curve"
    else:
        peer, way = "glmmTMB's REML", "Leave out reml=True, which matters little with so many levels"
    return [
        f"As in {peer}, the coefficients are at their joint mode with the random effects. With many levels that each "
        f"hold little information, that misplaces them, here by up to {distance:.1f} standard errors, and quadrature "
        f"cannot correct this fit. {way}. Pass nagq=1 to accept this fit."
    ]


def misplacement(setup: Setup, solution: Solution) -> float:
    """The largest move in standard errors, or 0 if there are too few levels for it to matter."""
    if not _has_many_levels(setup, solution):
        return 0.0
    return abs(float(_decrement(setup.problem, solution.x, solution.by_products.effects))) ** 0.5


def _has_many_levels(setup: Setup, solution: Solution) -> bool:
    """If a level's rows have the curvature w, the squared move is at most the sum of 1 / 4w over the effects.

    A row holds about one unit of information about a submodel's parameter, however much it holds about the mean.
    """
    n_effects = sum(len(group.fitted_levels) * len(group.columns) for group in setup.groups)
    information = solution.by_products.information
    information = min(information, 1) if setup.model.integrated > 1 else information
    return bool(n_effects**2 > information * setup.design.n_rows / 4)


@program
def _decrement(problem: Problem, x: Array, effects: list[Array]) -> Array:
    latent, rows = Latent(problem), prepare_rows(problem.family, problem.observations)
    _, shared, theta = problem.split(x)

    def adjustment(etas: tuple[Array, ...]) -> tuple[Array, object]:
        system = latent.factorise(expansion(problem, rows, etas, shared)[2], latent.priors(theta))
        return -system.random.logdet / 2, system

    slopes, system = jax.grad(adjustment, has_aux=True)(problem.with_effects(problem.linear_predictors(x), effects))
    slope = latent.left_to_border(system, latent.totals(problem.targeted(slopes)))
    return slope @ system.border.posterior @ slope

"""How far Laplace's approximation misplaces the variance of a related factor, which quadrature cannot show.

With t and f the rows' third and fourth derivatives at the modes, C the conditional covariance of their predictors and v
its diagonal, the next term of the approximation is (Shun and McCullagh, 1995)

    sum(f v^2) / 8 + (t v)' C (t v) / 8 + sum(t_i t_j C_ij^3) / 12.

The cubes are small unless two rows share a level, so only such pairs are counted, as if perfectly correlated.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.setup import Setup
from jaxglm.model.blocks import sum_by
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.latent import Latent, inner
from jaxglm.model.modes import Warm, find_modes
from jaxglm.model.problem import Problem
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.runtime.programs import program
from jaxglm.solve.newton import Solution

_STEP = 0.05  # in standard errors
_MISLEADING = 0.5  # in standard errors
_LITTLE = 3  # the curvature of a level's rows, which is 1/4 at most for each binary one


def doubts_of_laplace(setup: Setup, solution: Solution) -> list[str]:
    """A warning for each related factor whose variance is misplaced. That takes levels with few binary rows."""
    family, n_rows = setup.problem.family, setup.design.n_rows
    if setup.problem.targets != MEAN_ONLY or not (family.uses_trials or family.ordinal):
        return []
    return [
        f"The levels of {group.name} hold so little information that Laplace's approximation misplaces their SD by "
        f"about {shift:.1f} standard errors, usually downwards, and quadrature cannot correct related levels. The "
        "coefficients are less affected. Judge the bias with fit.bootstrap(), or pass nagq=1 to accept it."
        for index, group in enumerate(setup.groups)
        if group.is_related
        and solution.by_products.information * n_rows < _LITTLE * len(group.fitted_levels)
        and (shift := misplacement(setup, solution, index)) > _MISLEADING
    ]


def misplacement(setup: Setup, solution: Solution, index: int) -> float:
    """The move of this factor's first SD in a Newton step on the next term, in standard errors."""
    problem, random = setup.problem, setup.problem.random
    assert random is not None
    position = problem.positions.theta[next(term for term in random.terms() if term.factor == index).theta.start]
    direction = solution.inverse[position] / np.sqrt(solution.inverse[position, position])
    here, there = (
        _next_term(problem, solution.x + step * direction, solution.by_products.effects, index=index)
        for step in (0, _STEP)
    )
    return float(abs(there - here) / _STEP)


@program
def _next_term(problem: Problem, x: Array, effects: list[Array], *, index: int) -> Array:
    """`effects` are modes nearby."""
    assert problem.random is not None
    latent, rows, (_, shared, theta) = (
        Latent(problem),
        prepare_rows(problem.family, problem.observations),
        problem.split(x),
    )
    near = problem.with_effects(problem.linear_predictors(x), effects)[0]
    priors, alpha = latent.priors(theta), find_modes(latent, rows, x, Warm(near, jnp.bool(True)))
    eta, *others = problem.shifted(
        problem.linear_predictors(latent.origin(x)), latent.times(latent.effects(priors, alpha))
    )

    def with_slope(function: Callable[[Array], Any], eta: Array) -> Any:
        return jax.jvp(function, (eta,), (jnp.ones_like(eta),))

    def curvature(eta: Array) -> Array:
        return expansion(problem, rows, (eta, *others), shared)[2]

    def logdet(weights: Array) -> tuple[Array, Any]:
        system = latent.factorise(weights, priors)
        return system.logdet, system

    # These are minus t and minus f.
    (weights, third), (_, fourth) = with_slope(partial(with_slope, curvature), eta)
    variances, system = jax.grad(logdet, has_aux=True)(weights)
    pulls, factor = latent.totals(third * variances), problem.random.factors[index]
    cubes = sum_by(third * jnp.abs(variances) ** 1.5, factor.codes, factor.n_groups)
    return (inner(pulls, latent.solve(system, pulls)[1]) - fourth @ variances**2) / 8 + cubes @ cubes / 12

"""The signs that a search may not have ended at the highest maximum."""

from enum import IntEnum

import jax.numpy as jnp
from jax import Array

from jaxglm.model.inverses import invert
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution

# These are SDs of standardised effects.
SINGULAR_SD = 1e-4  # below it a variance is reported as 0, as in lme4
NEAR_BOUNDARY = 0.03  # below it the gradient is too weak to trust, and the search tries other starts
EXTREME_SD = 5.0  # on the logit scale; above it Laplace's approximation can have several maxima


class Doubt(IntEnum):
    """Positions in `Solution.doubts`."""

    ALWAYS = 0
    UNFINISHED = 1
    VARIANCE = 2  # a covariance is nearly singular, or extreme
    POLE = 3  # the fitted predictors lie on both sides of the link's pole
    SMOOTHNESS = 4  # a smooth may have another maximum where it is far rougher


def reviewed(problem: Problem, solution: Solution) -> Solution:
    """The solution with its covariances' factors and its doubts."""
    coefs, shared, theta = problem.split(solution.x)
    roots = problem.random.roots(theta) if problem.random else []
    least_sds, unfinished = jnp.zeros(0), ~solution.converged
    variance = pole = smoothness = jnp.bool(False)
    if roots:
        least_sds = jnp.stack([_least_sd(root) for root in roots])
        if solution.by_products.information is not None:
            # Very precise rows, such as huge counts, can show a variance that would otherwise pass for 0.
            least_sds *= jnp.sqrt(jnp.maximum(solution.by_products.information, 1.0))
        variance = unfinished | (least_sds < NEAR_BOUNDARY).any()
        for root in roots if problem.family.uses_trials or problem.family.ordinal else ():
            variance |= jnp.abs(root).max() > EXTREME_SD
    if problem.family.link.has_pole:
        eta = problem.predictors[0].times(coefs[0]) + problem.offset
        pole = (eta.min() < 0) & (eta.max() > 0)
    if (border := problem.border) and border.n_params:
        modes = solution.x[: border.width], solution.by_products.precision, solution.by_products.covariance
        scale, nobs = jnp.exp(2 * shared[0]) if problem.is_linear else 1.0, problem.observations.counts.sum()
        smoothness = border.may_be_rougher(theta[problem.smoothing_part], *modes, scale, nobs)
    doubts = jnp.stack([jnp.bool(True), unfinished, variance, pole, smoothness])
    return solution._replace(roots=roots, least_sds=least_sds, doubts=doubts, at_edge=jnp.bool(False))


def _least_sd(root: Array) -> Array:
    """Within a factor of sqrt(k) of the least singular value, and far cheaper to compile."""
    if len(root) == 1:
        return jnp.abs(root[0, 0])
    inverse_size = jnp.linalg.norm(invert(root)[0])
    return jnp.where(inverse_size > 0, 1 / inverse_size, 0.0)

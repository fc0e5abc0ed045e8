"""Draws of a fit's random effects from their distribution given the data."""

import jax
import numpy as np
from jax import Array

from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record
from jaxglm.model import elimination
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.programs import program

_STEPS = (1.0, 0.5, 0.25) * 3


def conditional_effects(fit: Record, random: np.random.Generator) -> list[np.ndarray] | None:
    """Standardised effects for each factor's groups, without padding."""
    problem = fit.likelihood.problem
    if problem.random is None:
        return None
    normals = [random.standard_normal((f.n_groups, f.width)) for f in problem.random.factors]
    noise, theta = random.standard_normal(problem.n_rows), problem.split(fit.likelihood.solution.x).theta
    errors = _estimation_errors(problem.random, fit.likelihood.row_weights.clip(0), theta, normals, noise)
    pieces = zip(fit.likelihood.solution.by_products.effects, errors, fit.likelihood.groups)
    effects = [(mode + fit.likelihood.effects_scale * error)[: group.n_levels] for mode, error, group in pieces]
    if not fit.is_linear:
        _correct(fit, effects, random)
    return effects


def _correct(fit: Record, effects: list[np.ndarray], random: np.random.Generator) -> None:
    """Move a draw from the normal approximation, whose error in small groups a large table would show as misfit.

    These are Metropolis steps for all groups of a factor at once. The proposals keep the effects' own distribution,
    so the likelihood alone accepts them.
    """
    setup = fit.likelihood.setup
    assert setup.random is not None
    eta, raw = fit.likelihood.predictors_at(fit.likelihood.solution.x, effects)

    def log_densities(eta: np.ndarray) -> np.ndarray:
        return np.nan_to_num(pointwise(fit.family, ("log_density",), eta, raw, *setup.observed[1:4])[0], nan=-1e100)

    current = log_densities(eta)
    for step in _STEPS:
        for b, factor, root in zip(effects, setup.random.factors, fit.likelihood.solution.roots):
            move = step * random.standard_normal(b.shape) @ root.T - (1 - (1 - step**2) ** 0.5) * b
            moved = eta + np.einsum("kr,rk->r", factor.z, move[factor.codes])
            proposed = log_densities(moved)
            accepted = np.bincount(factor.codes, proposed - current, len(b)) > -random.exponential(size=len(b))
            b[accepted] += move[accepted]
            eta, current = np.where(accepted[factor.codes], [moved, proposed], [eta, current])


@program
def _estimation_errors(
    random: RandomEffects, weights: Array, theta: Array, normals: list[Array], noise: Array
) -> list[Array]:
    """Simulated effects less their own conditional modes, which has the conditional covariance."""
    effects = [u @ root.T for u, root in zip(normals, random.roots(theta))]
    scores = random.totals(weights * random.times(effects) + weights**0.5 * noise)
    system = elimination.factorise(random, weights, random.covariances(theta))
    return jax.tree.map(lambda b, mode: b - mode, effects, elimination.solve(random, system, scores)[1])

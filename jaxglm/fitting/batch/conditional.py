"""Draws of a fit's random effects, and of its censored values, from their distribution given the data."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.families.between import draw_between
from jaxglm.families.censored import is_censored
from jaxglm.fitting.correlation.estimates import normalized
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record
from jaxglm.model import elimination
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.residuals.whitened import whitened_at
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_STEPS = (1.0, 0.5, 0.25) * 3  # of the Metropolis proposals; at 1 a proposal is a new draw of the effects


def conditional_effects(fit: Record, random: np.random.Generator) -> tuple[list[np.ndarray] | None, Any]:
    """A draw of the effects, if there are any, and the values that a residual check should compare with simulations.

    The values are None where they are the response itself. A censored response has its ranges filled in, and under a
    residual structure they are the normalized residuals.
    """
    likelihood, effects = fit.likelihood, _effects(fit, random)
    if is_censored(fit.family):
        return effects, _completed_response(fit, effects, random)
    if likelihood.problem.residuals is None:
        return effects, None
    eta, _ = likelihood.predictors_at(likelihood.solution.x, effects)
    return effects, normalized(likelihood.problem, likelihood.solution.x, likelihood.observed.y - eta)


def _effects(fit: Record, random: np.random.Generator) -> list[np.ndarray] | None:
    """Standardised effects for each factor's groups, without padding."""
    likelihood, problem = fit.likelihood, fit.likelihood.problem
    if problem.random is None:
        return None
    if problem.residuals is None:
        normals = [random.standard_normal((f.n_groups, f.width)) for f in problem.random.factors]
        weights, theta = likelihood.row_weights, problem.split(likelihood.solution.x).theta
        errors = _estimation_errors(problem.random, *_with_noise(weights, random), theta, normals)
    else:
        errors = _whitened_errors(problem, likelihood.solution.x, random.integers(2**32))
    pieces = zip(likelihood.solution.by_products.effects, errors, likelihood.groups)
    effects = [(mode + likelihood.effects_scale * error)[: len(group.fitted_levels)] for mode, error, group in pieces]
    if not problem.is_exact:
        _correct(fit, effects, random)
    return effects


def _with_noise(weights: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights without any negative part, and normal noise that has them as its variance."""
    if weights.ndim == 1:
        return weights.clip(0), weights.clip(0) ** 0.5 * random.standard_normal(len(weights))
    values, vectors = np.linalg.eigh(weights.T)
    roots = vectors * values.clip(0)[:, None] ** 0.5
    return (roots @ roots.mT).T, np.einsum("rij,rj->ir", roots, random.standard_normal(values.shape))


def _correct(fit: Record, effects: list[np.ndarray], random: np.random.Generator) -> None:
    """Move `effects`, in place, from the normal approximation towards their exact distribution given the data.

    In small groups the approximation is poor enough for a large table to show it as misfit. The moves are Metropolis
    steps for all groups of a factor at once. The proposals leave the effects' prior unchanged, so the likelihood ratio
    alone decides whether to accept one. Related groups cannot be accepted one by one, and are left as they are.
    """
    likelihood, setup = fit.likelihood, fit.likelihood.setup
    assert setup.random is not None

    def log_densities(effects: list[np.ndarray]) -> np.ndarray:
        predictors = likelihood.predictors_at(likelihood.solution.x, effects)
        return np.nan_to_num(pointwise(fit.family, ("log_density",), *predictors, *setup.observed[1:4])[0], nan=-1e100)

    current = log_densities(effects)
    for step in _STEPS:
        for b, factor, root in zip(effects, setup.random.factors, likelihood.solution.roots):
            if factor.relation is not None:
                continue
            moved = step * random.standard_normal(b.shape) @ root.T + (1 - step**2) ** 0.5 * b
            proposed = log_densities([moved if own is b else own for own in effects])
            accepted = np.bincount(factor.codes, proposed - current, len(b)) > -random.exponential(size=len(b))
            b[accepted], current = moved[accepted], np.where(accepted[factor.codes], proposed, current)


@program
def _estimation_errors(
    random: RandomEffects, weights: Array, noise: Array, theta: Array, normals: list[Array]
) -> list[Array]:
    """Simulated effects less their own conditional modes, which has the conditional covariance."""
    effects = random.from_normals(theta, normals)
    shifts = random.times(effects)
    scores = random.totals((weights * shifts if weights.ndim == 1 else (weights * shifts[None]).sum(1)) + noise)
    system = elimination.factorise(random, weights, random.covariances(theta))
    return jax.tree.map(lambda b, mode: b - mode, effects, elimination.solve(random, system, scores)[1])


@program
def _whitened_errors(problem: Problem, x: Array, seed: Array) -> list[Array]:
    """`_estimation_errors` for correlated residuals, whose whitened rows are independent with a weight of 1."""
    whitened, theta = whitened_at(problem, x), problem.split(x).theta
    random, (effects_key, noise_key) = whitened.random, jax.random.split(jax.random.key(seed))
    assert random is not None
    effects = random.draw(effects_key, theta)
    values = whitened.times([b[..., None] for b in effects])
    system, scores = whitened._replace(columns=values + jax.random.normal(noise_key, values.shape)).factorise(theta)
    return [b - mode[..., 0] for b, mode in zip(effects, elimination.solve(random, system, scores)[1])]


def _completed_response(fit: Record, effects: list[np.ndarray] | None, random: np.random.Generator) -> np.ndarray:
    """A censored response with a draw from the fit, at these effects, within each censored row's range."""
    family, (low, high, _), trials, *_ = fit.likelihood.observed
    eta, raw = fit.likelihood.predictors_at(fit.likelihood.solution.x, effects)
    values, ranged = low.copy(), np.flatnonzero(low != high)
    if len(ranged):
        padded = pad_rows(ranged, bucket(len(ranged)))
        rows = jax.tree.map(lambda a: a[padded] if np.ndim(a) else a, (low, high, eta, raw, trials))
        values[ranged] = _draw_between(random.integers(2**32), *rows, family=family.uncensored)[: len(ranged)]
    return values


@program
def _draw_between(seed: Array, *rows: Any, family: Family) -> Array:
    return draw_between(family, jax.random.key(seed), *rows)

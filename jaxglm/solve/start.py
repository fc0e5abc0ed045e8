"""Start values for any family, from its link and its density alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.density import log_densities, prepare_rows
from jaxglm.model.predictor import Predictor
from jaxglm.model.problem import Problem
from jaxglm.model.units import without_outliers

_GRID = np.concatenate([-np.geomspace(60, 0.5, 24), [0.0], np.geomspace(0.5, 60, 24)])
_SAMPLE_ROWS = 512


def start_values(problem: Problem) -> tuple[Array, Array]:
    """A good start, and a plainer one with a constant mean for when the first is outside the parameter space."""
    theta = np.zeros(0) if problem.random is None else problem.random.start()
    design = problem.predictors[0]
    if problem.is_linear:
        start = jnp.asarray(np.concatenate([np.zeros(design.width + 1), theta]))
        return start, start
    y, trials, _, counts = problem.observations
    share = counts / counts.sum()

    def project(predictor: Predictor, values: Array) -> Array:
        return predictor.totals(share * values) / predictor.unit**2

    if problem.family.ordinal:
        good = plain = jnp.zeros(design.width)
        raw = jnp.zeros(len(problem.family.extra_names)).at[0].set((1 - len(problem.family.extra_names)) / 2)
    else:
        response = without_outliers(problem.family, y) if trials is None else y / jnp.maximum(trials, 1e-300)
        mean = (share * response).sum()
        # Shrinking towards the mean keeps zeros and ones inside the link's domain.
        shrunk = jnp.append((1 - _shrinkage(problem)) * response + _shrinkage(problem) * mean, mean)
        has_pole = problem.family.link.name == "inverse"
        working = problem.family.link.forward(jnp.maximum(shrunk / mean, 0.1) * mean if has_pole else shrunk)
        centre = jnp.where(jnp.isfinite(working[-1]), working[-1], 0)
        good = project(design, jnp.where(jnp.isfinite(working[:-1]), working[:-1], centre) - problem.offset)
        plain = project(design, centre - problem.offset)
        if has_pole:  # a density may be finite beyond it, with maxima that mean nothing
            good = jnp.where(((design.times(good) + problem.offset) * centre > 0).all(), good, plain)
        raw = _search_extras(problem, design.times(good) + problem.offset, centre)
    modelled = [project(p, raw[j]) for p, j in zip(problem.predictors[1:], problem.modelled)]
    shared = [raw[j : j + 1] for j in range(len(raw)) if j not in problem.modelled]
    return jnp.concatenate([good, *modelled, *shared, theta]), jnp.concatenate([plain, *modelled, *shared, theta])


def _shrinkage(problem: Problem) -> float:
    return 0.5 if problem.family.discrete or problem.family.uses_trials or problem.family.quasi else 0.1


def _search_extras(problem: Problem, eta: Array, centre: Array) -> Array:
    """Set the extra parameters one at a time from a wide grid: a scale may be anywhere, in the user's units."""
    n_extras = len(problem.family.extra_names)
    if n_extras == 0:
        return jnp.zeros(0)
    observations, eta = jax.tree.map(lambda a: a[:: problem.n_rows // _SAMPLE_ROWS + 1], (problem.observations, eta))
    rows = prepare_rows(problem.family, observations)
    eta = jnp.where(problem.family.link.unitless | (eta * centre > 0), eta, centre)
    if problem.family.link.name == "identity" and not problem.family.discrete:
        eta = (eta + centre) / 2
    unmodelled = np.array([j for j in range(n_extras) if j not in problem.modelled], int)

    def score(raw: Array) -> Array:
        etas = (eta, *(raw[j] for j in problem.modelled))
        values = log_densities(problem, rows, etas, raw[unmodelled])
        usable = jnp.isfinite(values)
        mean = jnp.where(usable, values, -1e6).sum() / observations.counts.sum()
        # The penalty keeps a weakly determined parameter off the plateaus at either end of its range.
        return mean - 0.03 * jnp.abs(raw).sum()

    def improve(index: Array, raw: Array) -> Array:
        candidates = jnp.where(jnp.arange(n_extras) == index, _GRID[:, None], raw)
        return candidates[jnp.argmax(jax.vmap(score)(candidates))]

    return jax.lax.fori_loop(0, n_extras, improve, jnp.zeros(n_extras))

"""Start values for any family, from its link and its density alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.model.density import log_densities, prepare_rows, rounding_errors
from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.objective import starts
from jaxglm.model.units import is_location, unexplained, without_outliers

_GRID = np.concatenate([-np.geomspace(60, 0.5, 24), [0.0], np.geomspace(0.5, 60, 24)])
_SAMPLE_ROWS = 512


def start_values(problem: Problem, given: Array | None = None) -> tuple[Array, Array]:
    """A good start, and a plainer one with a constant mean for when the first is outside the parameter space.

    The extra parameters are chosen to suit any mean's coefficients that are `given`, in an x with NaN for the rest.
    """
    family, theta, design = problem.family, problem.theta_start(), problem.predictors[0]
    if problem.residuals:
        return starts(problem)
    if problem.is_linear:
        start = jnp.asarray(np.concatenate([np.zeros(design.width + 1), theta]))
        if problem.penalty is not None:  # the search will not take beta and sigma from their closed forms
            start = objective_of(replace(problem, penalty=None)).evaluate(start, False, None, True).x
        return start, start
    counts, n_extras = problem.observations.counts, len(family.extra_names)
    if family.has_levels:
        good = plain = jnp.zeros(design.width)
        raw = jnp.zeros(n_extras)
        if family.ordinal:  # thresholds one apart, about 0
            raw = jnp.arange(n_extras) + (1 - n_extras) / 2 if family.nominal else raw.at[0].set((1 - n_extras) / 2)
    elif problem.guesses is not None:
        good = plain = _project(problem, 0, problem.guesses[0] - problem.offset)
        raw = _search_extras(problem, design.times(good) + problem.offset, problem.guesses[0])
    else:
        good, plain, centre = _from_the_response(problem, given)
        raw = _search_extras(problem, design.times(good) + problem.offset, centre)
    modelled = [_project(problem, index, raw[j] * jnp.ones_like(counts)) for index, j in enumerate(problem.modelled, 1)]
    shared = [raw[j : j + 1] for j in range(n_extras) if j not in problem.modelled]
    return jnp.concatenate([good, *modelled, *shared, theta]), jnp.concatenate([plain, *modelled, *shared, theta])


def _project(problem: Problem, index: int, values: Array) -> Array:
    """Least squares on the columns of one predictor, but for any that are penalised."""
    coefs = problem.predictors[index].project(values, problem.observations.counts)
    if problem.border and index < problem.border.n_predictors:
        return jnp.where(problem.split(problem.border.penalised).coefs[index], 0, coefs)
    return coefs


def _from_the_response(problem: Problem, given: Array | None) -> tuple[Array, Array, Array]:
    """The mean's good and plain coefficients, and the link of the average response."""
    family, link, design = problem.family, problem.family.link, problem.predictors[0]
    y, trials, _, counts, _ = problem.observations
    y, share = family.typical(y), counts / counts.sum()
    response = y if trials is None else y / jnp.maximum(trials, 1e-300)
    mean = share @ (response if trials is not None else without_outliers(family, y))
    # Shrinking towards the mean keeps zeros and ones inside the link's domain.
    shrunk = jnp.append(response + _shrinkage(family) * (mean - response), mean)
    working = link.forward(jnp.maximum(shrunk / mean, 0.1) * mean if link.has_pole else shrunk)
    centre = jnp.where(jnp.isfinite(working[-1]), working[-1], 0)
    target = jnp.where(jnp.isfinite(working[:-1]), working[:-1], centre) - problem.offset
    if family.may_have_outliers:
        target -= unexplained(family, target, lambda values: design.times(_project(problem, 0, values)))
    good, plain = _project(problem, 0, target), _project(problem, 0, centre - problem.offset)
    if link.has_pole:  # a density may be finite beyond it, with maxima that mean nothing
        good = jnp.where(((design.times(good) + problem.offset) * centre > 0).all(), good, plain)
    if given is not None and family.may_have_outliers:
        good = jnp.where(jnp.isnan(given[: design.width]), good, given[: design.width])
    return good, plain, centre


def _shrinkage(family: Family) -> float:
    if family.discrete or family.uses_trials or family.quasi:
        return 0.5
    return 0.0 if is_location(family) else 0.1


def _search_extras(problem: Problem, eta: Array, centre: Array) -> Array:
    """Set the extra parameters from a wide grid, one direction at a time, since a scale may be of any size."""
    family, n_extras = problem.family, len(problem.family.extra_names)
    y, unmodelled = problem.observations.y, np.array([j for j in range(n_extras) if j not in problem.modelled], int)
    given = family.raw_start(y)
    given |= {} if problem.guesses is None else dict(enumerate(problem.guesses[1:]))
    start = jnp.array([given.get(j, 0.0) for j in range(n_extras)], float)
    directions = np.eye(n_extras)[[j for j in range(n_extras) if j not in given]]
    if not len(directions):
        return start
    if family.is_own and len(directions) > 1:
        # A user's density may have several scales, which must arrive at the response's size together.
        together = directions.sum(0) * [family.params[name].name == "log" for name in family.extra_names]
        directions = np.vstack([together, directions])
    observations, eta = jax.tree.map(
        lambda a: a[..., :: problem.n_rows // _SAMPLE_ROWS + 1], (problem.observations, eta)
    )
    rows = prepare_rows(family, observations)
    if not (family.link.unitless or is_location(family) or family.means):
        eta = jnp.where(eta * centre > 0, eta, centre)

    def score(raw: Array) -> Array:
        if problem.held is not None:
            raw = raw.at[unmodelled].set(jnp.where(jnp.isnan(problem.held), raw[unmodelled], problem.held))
        values = log_densities(problem, rows, (eta, *(raw[j] for j in problem.modelled)), raw[unmodelled])
        if family.is_own:
            values -= rounding_errors(family, rows, eta, raw) * observations.counts
        mean = jnp.where(jnp.isfinite(values), values, -1e6).sum() / observations.counts.sum()
        # The penalty keeps a weakly determined parameter off the plateaus at either end of its range.
        return mean - 0.03 * jnp.abs(raw - start).sum()

    def best_along(index: Array, raw: Array) -> Array:
        candidates = raw[None] + jnp.outer(_GRID, jnp.asarray(directions)[index])
        return candidates[jnp.argmax(jax.vmap(score)(candidates))]

    return jax.lax.fori_loop(0, len(directions), best_along, start)


def completed(problem: Problem, start: Array) -> tuple[Array, Array]:
    """`start` with automatic values for its NaN entries, and the point to retreat to if it is infeasible."""
    if problem.held is not None:
        shared = problem.positions.shared
        start = jnp.asarray(start).at[shared].set(jnp.where(jnp.isnan(problem.held), start[shared], problem.held))
    given = ~jnp.isnan(start)
    good, plain = jax.lax.cond(given.all(), lambda: (start, start), lambda: start_values(problem, start))
    start = jnp.where(given, start, good)
    return start, jnp.where(problem.free, plain, start)

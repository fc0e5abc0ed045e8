"""Covariance entries and standard errors that the data do not determine, found as ridges of the likelihood."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution

_FLAT = 1e-4  # the standard error of a standardised parameter is then over 100 times its size
_SHORT, _LONG = 1e-3, 0.5  # steps along a ridge, relative to the parameters' size
_MOVED = 1 / 60  # the relative change of a variance, for each unit of such a step
_SWAMPING = 100.0  # a contrast has no standard error if a hundredth of it lies along an arbitrary direction


class _Probe(NamedTuple):
    """Two points on a ridge."""

    ahead: Solution
    behind: Solution
    distance: float


def _probes(problem: Problem, solution: Solution) -> Iterator[_Probe]:
    """One for each direction in which the variance parameters move at no cost in likelihood."""
    x, (_, shared, theta) = solution.x, problem.positions
    if not solution.converged or solution.inverse.diagonal().max() < 0.01 / _FLAT:
        return
    own = theta[: problem.residual_part.start]
    moving = np.append(shared, own) if problem.is_linear else own
    moving = np.arange(problem.predictors[0].width, len(x)) if problem.residuals else moving
    moving = moving[problem.free[moving]]
    size = np.where(np.isin(moving, theta), np.maximum(np.abs(x[moving]), 1), 1)
    values, vectors = np.linalg.eigh(solution.curvature[moving[:, None], moving] * size * size[:, None])
    for direction in vectors.T[np.abs(values) < _FLAT]:
        step = np.zeros(len(x))
        step[moving] = size * direction * np.copysign(1, direction @ x[moving])
        # At a variance of 0 a short step changes nothing. A long one stays on the ridge only if that is straight.
        far = evaluate(problem, x + _LONG * step)
        if abs(far.value - solution.value) < 1e-6:
            yield _Probe(far, evaluate(problem, x), _LONG)
        else:
            yield _Probe(evaluate(problem, x + _SHORT * step), evaluate(problem, x - _SHORT * step), 2 * _SHORT)


def undetermined_entries(setup: Setup, solution: Solution) -> tuple[dict[str, list[int]], bool]:
    """What can change at no cost in likelihood: flat positions in each factor's covariance matrix, and sigma."""
    problem, moves_sigma = setup.problem, False
    if problem.random is None:
        return {}, False
    found: dict[str, set[int]] = {}
    for ahead, behind, distance in _probes(problem, solution):
        # In a linear model, theta is relative to sigma.
        of_log_sigma = problem.split(ahead.x - behind.x).shared[0] if problem.is_linear else 0.0
        moves_sigma |= abs(of_log_sigma) > 0.03 * distance
        # A singular factor can also turn without changing its covariance; that ridge is harmless.
        for group, factor, high, low in zip(setup.groups, problem.random.factors, ahead.roots, behind.roots):
            high, low = np.exp(2 * of_log_sigma) * high @ high.T, low @ low.T
            change = np.abs(factor.scaling @ (high - low) @ factor.scaling.T)
            typical = np.linalg.norm(factor.scaling, axis=1) * np.sqrt(max(np.trace(high), 0.01))
            moved = np.flatnonzero(change > _MOVED * distance * np.outer(typical, typical))
            found.setdefault(group.name, set()).update(moved)
    by_group = {name: sorted(map(int, entries)) for name, entries in found.items() if entries}
    return by_group, bool(by_group and moves_sigma)


def arbitrary_directions(problem: Problem, solution: Solution, root: np.ndarray) -> np.ndarray | None:
    """The `deficit` of a linear model whose coefficients' covariance changes along a ridge, for the mean's part of x.

    That happens where fixed terms absorb a random one, as with one cage for each treatment. Comparisons between the
    cages then have no standard error. `root` is that of the covariance where the search stopped.
    """
    directions = [root[:, :0]]
    for ahead, behind, distance in _probes(problem, solution):
        changes, axes = np.linalg.eigh(root.T @ (ahead.by_products.precision - behind.by_products.precision) @ root)
        directions.append(root @ axes[:, np.abs(changes) > _MOVED * distance])
    return _SWAMPING * found if (found := np.hstack(directions)).size else None

"""Covariance entries that the data do not determine, found as ridges of the likelihood."""

import numpy as np

from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.setup import Setup
from jaxglm.solve.newton import Solution

_FLAT = 1e-4  # the standard error of a standardised parameter is then over 100 times its size
_PROBE = 1e-3


def undetermined_entries(setup: Setup, solution: Solution) -> tuple[dict[str, list[int]], bool]:
    """What can change at no cost in likelihood: flat positions in each factor's covariance matrix, and sigma."""
    problem, x = setup.problem, solution.x
    if problem.random is None or not solution.converged or solution.inverse.diagonal().max() < 0.01 / _FLAT:
        return {}, False
    _, shared, theta = problem.positions
    theta = theta[: problem.random.n_params]
    moving = np.append(shared, theta) if problem.is_linear else theta
    moving = np.arange(problem.predictors[0].width, len(x)) if problem.residuals else moving
    moving = moving[problem.free[moving]]
    size = np.where(moving >= theta[0], np.maximum(np.abs(x[moving]), 1), 1)
    values, vectors = np.linalg.eigh(solution.curvature[moving[:, None], moving] * size * size[:, None])
    found: dict[str, set[int]] = {}
    flat = vectors.T[np.abs(values) < _FLAT]
    for direction in flat:
        step = np.zeros(len(x))
        step[moving] = _PROBE * size * direction
        # A singular factor can also turn without changing its covariance; that ridge is harmless.
        above, below = (evaluate(problem, x + sign * step).roots for sign in (1, -1))
        stretch = np.exp(4 * step[shared[0]]) if problem.is_linear else 1.0  # theta is relative to sigma
        for group, factor, high, low in zip(setup.groups, problem.random.factors, above, below):
            high, low = stretch * high @ high.T, low @ low.T
            change = np.abs(factor.scaling @ (high - low) @ factor.scaling.T)
            typical = np.linalg.norm(factor.scaling, axis=1) * np.sqrt(max(np.trace(high), 0.01))
            found.setdefault(group.name, set()).update(
                np.flatnonzero(change > _PROBE / 30 * np.outer(typical, typical))
            )
    by_group = {name: sorted(map(int, entries)) for name, entries in found.items() if entries}
    return by_group, bool(by_group and problem.is_linear and problem.held is None and np.abs(flat[:, 0]).max() > 0.03)

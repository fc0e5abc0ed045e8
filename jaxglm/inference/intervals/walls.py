"""A barrier for links that can take a mean out of its range, as the log link does a probability.

A profile can run along the edge where a row's mean reaches its limit. The likelihood does not bend there, it only
stops, so a search needs this to feel the edge and follow it.
"""

from functools import cache

import numpy as np

from jaxglm.fitting.setup import Setup
from jaxglm.inference.intervals.trust_region import Local, Surface

_HEIGHT = 1e-6
_REACH = 1e-3  # further from the edge than this, in units of the predictor, the barrier is exactly 0


def _edges(setup: Setup) -> list[tuple[float, float]]:
    """Each limit of the predictor, and the side of it that is allowed."""
    family = setup.problem.family
    probability = family.mean_is_probability
    count = family.discrete or family.traits.variance_function == "mu"
    if not family.link.built_in or setup.random is not None:
        return []
    if family.link.name == "log":
        return [(0.0, -1.0)] * probability
    return [(0.0, 1.0)] * (probability or count) + [(1.0, -1.0)] * probability if family.link.name == "identity" else []


def with_walls(surface: Surface, setup: Setup) -> Surface:
    edges, mean, n_rows = _edges(setup), setup.columns[0], setup.design.n_rows
    width, reach = mean.predictor.width, _REACH * mean.predictor.unit

    @cache
    def distinct_rows() -> tuple[np.ndarray, np.ndarray]:
        rows = np.stack([mean.times(direction, n_rows) for direction in np.eye(width)], axis=1)
        return np.unique(rows, axis=0, return_index=True) if setup.design.offset is None else (rows, np.arange(n_rows))

    def walled(x: np.ndarray) -> Local:
        at, eta = surface(x), setup.predictors_at(x)[0]
        value, gradient, hessian = at.value, at.gradient.copy(), at.hessian.copy()
        for limit, side in edges:
            gaps = side * (eta - limit) / reach
            if gaps.min() <= 0:
                return at._replace(value=np.inf)
            if gaps.min() < 1:
                rows, positions = distinct_rows()
                near = gaps[positions] < 1
                t, rows = gaps[positions][near], side * rows[near] / reach
                value += _HEIGHT * (2 * t - t**2 / 2 - 1.5 - np.log(t)).sum()
                gradient[:width] += _HEIGHT * (2 - t - 1 / t) @ rows
                hessian[:width, :width] += _HEIGHT * (1 / t**2 - 1) * rows.T @ rows
        return Local(x, value, gradient, hessian)

    return walled if edges else surface

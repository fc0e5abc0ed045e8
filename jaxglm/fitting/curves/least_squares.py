"""Nonlinear least squares from rough starts, in NumPy, on a small number of rows.

Levenberg and Marquardt's method needs no full rank on its way, which is where Gauss-Newton stops with a singular
gradient. Variable projection solves exactly for the parameters that enter linearly, so their starts do not matter and
the long curved valleys between them and the others vanish.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From parameters to the weighted residuals, and the slopes of the weighted curve, shaped (rows, parameters)."""

SINGULAR = 1e-8
"""The least ratio of singular values, with each column of slopes scaled to length 1, that counts as full rank."""

_MAX_STEPS = 150
_PATIENCE = 5  # the steps over which a descent's pace is judged


class Point(NamedTuple):
    """`rss` is infinite where the curve is not defined. `sound` marks a minimum that determines every parameter."""

    values: np.ndarray
    rss: float
    residuals: np.ndarray
    slopes: np.ndarray
    sound: bool = False


def linear_parameters(residuals: Residuals, near: np.ndarray) -> np.ndarray:
    """Marks a set of parameters in which the curve is jointly linear: their slopes do not depend on any of them."""
    values = np.where(near == 0, 0.37, near)  # a factor of 0 would make other parameters look linear
    slopes, linear = residuals(values)[1], np.zeros(len(values), bool)
    for index in np.flatnonzero(np.isfinite(slopes).all(0) & slopes.any(0)):
        trial = linear | (np.arange(len(values)) == index)
        moved = (residuals(np.where(trial, factor * values, values))[1] for factor in (1.7, -0.6))
        if all(np.allclose(other[:, trial], slopes[:, trial], rtol=1e-9, atol=0) for other in moved):
            linear = trial
    return linear


def point_at(residuals: Residuals, values: np.ndarray, linear: np.ndarray) -> Point:
    """The point with the `linear` parameters at their best, given the others."""
    if linear.any():
        left, slopes = residuals(values := np.where(linear, 0.0, values))
        if np.isfinite(left @ left) and np.isfinite(lengths := _lengths(slopes[:, linear])).all():
            values[linear] = np.linalg.lstsq(slopes[:, linear] / lengths, left, rcond=1e-12)[0] / lengths
    left, slopes = residuals(values)
    return Point(values, float(left @ left) if np.isfinite(left @ left + (slopes**2).sum()) else np.inf, left, slopes)


def descend(residuals: Residuals, point: Point, linear: np.ndarray, exact_fit: float, rival: float = np.inf) -> Point:
    """Levenberg-Marquardt steps in the parameters that are not `linear`, from a point where those are at their best.

    With J the slopes less their projection on the linear parameters' (Kaufman's form) and D the greatest lengths that
    its columns have had, a step solves (J'J + damping D²) step = J'r. An `rss` below `exact_fit` is rounding error.
    The descent gives up once it has no prospect of reaching the sum of squares `rival`.
    """
    if not np.isfinite(point.rss):
        return point
    damping, scales = 1e-2, np.zeros((~linear).sum())
    history = []
    for step in range(0 if linear.all() else _MAX_STEPS):
        history.append(point.rss)
        span = orthonormal(point.slopes[:, linear])
        slopes = point.slopes[:, ~linear] - span @ (span.T @ point.slopes[:, ~linear])
        scales = np.maximum(scales / 2, _lengths(slopes))
        axes, sizes, directions = np.linalg.svd(slopes / scales, full_matrices=False)
        along = axes.T @ point.residuals
        if along @ along <= 1e-15 * point.rss or point.rss <= exact_fit:
            break
        gap = point.rss - rival * (1 + 1e-6)
        if step >= _PATIENCE and (history[-1 - _PATIENCE] - point.rss) * (_MAX_STEPS - step) < _PATIENCE * gap:
            break
        for growth in 2.0 ** np.arange(1, 12):
            values = point.values.copy()
            values[~linear] += (sizes * along / (sizes**2 + damping)) @ directions / scales
            if (trial := point_at(residuals, values, linear)).rss < point.rss:
                break
            damping *= growth
        else:
            break
        promised = along**2 @ (1 - (damping / (sizes**2 + damping)) ** 2)
        damping = max(damping * max(0.1, 1 - (2 * (point.rss - trial.rss) / promised - 1) ** 3), 1e-24)
        point = trial
    span = orthonormal(point.slopes)
    is_stationary = np.sum((span.T @ point.residuals) ** 2) <= 1e-8 * point.rss + exact_fit
    return point._replace(sound=bool(is_stationary and span.shape[1] == len(linear)))


def best_of(points: Iterable[Point], near: np.ndarray, exact_fit: float) -> Point:
    """The least sum of squares. Among equals, such as mirror images, a sound one and then the nearest to `near`."""
    points = list(points)
    least = min(point.rss for point in points)

    def rank(point: Point) -> tuple[bool, float]:
        return not point.sound, np.nansum(np.abs(point.values - near) / (np.abs(point.values) + np.abs(near)))

    return min((point for point in points if point.rss <= least * (1 + 1e-7) + exact_fit), key=rank)


def _lengths(columns: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(columns, axis=0), 1e-150)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the columns' span."""
    axes, sizes, _ = np.linalg.svd(columns / _lengths(columns), full_matrices=False)
    return axes[:, sizes > SINGULAR]

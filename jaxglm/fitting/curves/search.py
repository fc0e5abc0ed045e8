"""The least of the minima of a curve's sum of squares, with one value of each parameter."""

import numpy as np

from jaxglm.errors import InputError
from jaxglm.fitting.curves.components import Components, probes
from jaxglm.fitting.curves.least_squares import Point, best_of, descend, linear_parameters, point_at
from jaxglm.fitting.curves.sample import Sample
from jaxglm.fitting.curves.waves import n_radians, retuned, slowest

_MOST_EFFORT = 6  # The number of other starts grows with that of the nonlinear parameters, up to this many of them.
_MANY_STARTS = 120
_SEVERAL = 3  # From this many nonlinear parameters on, random starts alone often miss the best minimum.
_BEYOND_DOUBT, _PROGRESS = 5.0, 0.1  # gains in log-likelihood
_FASTER = 2  # A descent that makes a wave this many times as fast has jumped to a minimum that is not the start's.


def least_minimum(sample: Sample, given: np.ndarray) -> Point:
    """The minimum that `given` leads to, unless another is far better. It is NaN where the curve starts itself."""
    residuals, exact_fit, none = sample.residuals(), sample.exact_fit, np.zeros(len(given), bool)
    proposed, ends = _proposals(sample, given), []
    linear = _linear(sample, proposed[len(proposed) // 2])

    def explore(starts: np.ndarray, n_descents: int, rival: float = np.inf) -> list[Point]:
        points = sorted((point_at(residuals, values, linear) for values in starts), key=lambda point: point.rss)
        found = []
        for point in points[:n_descents]:
            found.append(descend(residuals, point, linear, exact_fit, rival))
            rival = min(rival, found[-1].rss)
        return found

    def challenged(point: Point, starts: np.ndarray, n_descents: int) -> Point:
        """A sound point yields to no equal, which could be a faster wave through the same rows."""
        other = best_of([point, *explore(starts, n_descents, point.rss)], given, exact_fit)
        return other if not point.sound or _is_better(other, point, sample, 1e-3) else point

    if not np.isnan(given).any():
        ways = (none, linear)[: 1 + linear.any()]
        ends += [descend(residuals, point_at(residuals, given, which), which, exact_fit) for which in ways]
    if sample.curve.self_starting:
        ends += explore(proposed, 3)
    nearest = best_of(ends, given, exact_fit)
    if nearest.sound and (linear.all() or _is_one_call(sample)):
        return nearest
    centre = np.where(np.isnan(given), nearest.values, given)
    components = Components(sample, centre, linear)

    def rearranged(point: Point) -> Point:
        """Move one peak or wave at a time to where the residuals call for it, for as long as that helps."""
        for _ in range(2 * (~linear).sum()):
            before = point
            point = challenged(point, components.replacements(point), 5)
            for wave in range(len(sample.curve.phases)):
                point = slowest(sample, [point, *explore(retuned(sample, point, linear, wave), 2, point.rss)])
            if not _is_better(point, before, sample, _PROGRESS):
                break
        return point

    best = rearranged(nearest)
    for sign in (1, -1):
        if components.are_several and np.isfinite(best.rss) and (not best.sound or sample.has_pattern(best.residuals)):
            afresh = rearranged(explore(components.rebuilt(best, sign)[None], 1)[0])
            best = afresh if _is_better(afresh, best, sample, _PROGRESS) else best
    effort = min((~linear).sum(), _MOST_EFFORT) if best.sound else _MOST_EFFORT
    other = challenged(best, _scattered(sample, centre, 20 * effort), 2 * effort - 1)
    if not np.isfinite(other.rss):
        raise InputError(
            f"The curve {sample.curve.text[:200]} is not finite on every row, at start or at any other values "
            "tried. Look for rows on which it takes the log or a power of a negative number, divides by 0, or "
            "reads an infinite value."
        )
    for _ in range(_MOST_EFFORT):
        best = rearranged(other) if _is_better(other, best, sample, _PROGRESS) else other
        other = challenged(best, _moved_singly(sample, best.values, linear), 4) if (~linear).sum() >= _SEVERAL else best
        if not _is_better(other, best, sample, _PROGRESS):
            break
    # The minimum that `start` leads to is the one that the user means, unless another is better beyond all doubt.
    is_meant = nearest.sound and n_radians(sample, nearest.values) <= _FASTER * n_radians(sample, centre)
    if is_meant and not _is_better(other, nearest, sample, _BEYOND_DOUBT):
        return nearest
    return components.nearest_image(other)


def _linear(sample: Sample, start: np.ndarray) -> np.ndarray:
    """Marks the linear parameters. That of a term which is 0 on every row at `start` shows only at another point."""
    residuals = sample.residuals()
    for values in (start, *probes(sample, start)):
        if np.isfinite(slopes := residuals(values)[1]).all() and slopes.any(0).all():
            return linear_parameters(residuals, values)
    return linear_parameters(residuals, start)


def _is_one_call(sample: Sample) -> bool:
    """Whether one self-starting call has a grid for the whole curve."""
    return len(sample.curve.self_starting) == 1 and not sample.curve.phases


def _is_better(point: Point, rival: Point, sample: Sample, gain: float) -> bool:
    """Whether the Gaussian log-likelihood at `point` is higher by at least `gain`."""
    return bool(point.rss + sample.exact_fit < rival.rss * np.exp(-2 * gain / len(sample.y)))


def _moved_singly(sample: Sample, values: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Starts that differ from `values` in one nonlinear parameter, which is put at each of many places on a column.

    A peak that lies far from the rows that it should fit feels no pull towards them, and random starts seldom place
    several peaks well at once. These starts move one peak, and leave those that already fit where they are.
    """
    places = np.unique([np.quantile(column, np.linspace(0.02, 0.98, 20)) for column in sample.columns])
    places = places[:: len(places) // 40 + 1]
    masks = np.eye(len(values), dtype=bool)[~linear]
    return np.array([np.where(mask, place, values) for mask in masks for place in places])


def _proposals(sample: Sample, given: np.ndarray) -> np.ndarray:
    """A start in each row, from the grids of the self-starting calls. Other parameters are as `given`, or else 1."""
    curve, base = sample.curve, np.nan_to_num(given, nan=1.0)
    if not curve.self_starting:
        return base[None]
    inputs = (np.unique(x[np.isfinite(x)]) for x in sample.at(base).inputs)
    grids = [call.curve.grid(x if len(x) else np.zeros(1)) for call, x in zip(curve.self_starting, inputs)]
    if len(grids) > 1:
        random = np.random.default_rng(0)
        grids = [[grid[j] for j in random.integers(len(grid), size=_MANY_STARTS)] for grid in grids]
    proposed = np.tile(base, (len(grids[0]), 1))
    for call, grid in zip(curve.self_starting, grids):
        for role in call.parameters.keys() & grid[0].keys():
            proposed[:, curve.parameters.index(call.parameters[role])] = [values[role] for values in grid]
    return proposed


def _scattered(sample: Sample, centre: np.ndarray, n_starts: int = _MANY_STARTS) -> np.ndarray:
    """Other starts: `centre` times factors near and far, with some entries on the scale of a column instead."""
    random, shape = np.random.default_rng(0), (n_starts, len(centre))
    reach = np.geomspace(0.1, 5, n_starts)[:, None]
    starts = np.where(centre == 0, 1.0, centre) * np.exp(reach * random.standard_normal(shape))
    if columns := sample.varying:
        drawn = np.array(columns)[random.integers(len(columns), size=shape), random.integers(len(sample.y), size=shape)]
        spans = np.ptp(columns, axis=1)[random.integers(len(columns), size=shape)]
        lengths = spans * 10 ** random.uniform(-2, 0, shape)
        natural = np.choose(random.integers(3, size=shape), [drawn, lengths, 1 / lengths])
        starts = np.where(random.random(shape) < reach / 6, natural, starts)
    return starts * np.where(random.random(shape) < reach / 15, -1, 1)


def within_limits(sample: Sample, best: Point, given: np.ndarray) -> Point:
    """`best`, or if its curve gives a mean that the family cannot have, the best found that does not."""
    if sample.is_within_limits(sample.at(best.values).values):
        return best
    residuals, none = sample.residuals(limited=True), np.zeros(len(given), bool)
    starts = [given, *_scattered(sample, best.values), *_scattered(sample, np.abs(best.values))]
    nearest = min((point_at(residuals, values, none) for values in starts), key=lambda point: point.rss)
    return descend(residuals, nearest, none, sample.exact_fit) if np.isfinite(nearest.rss) else best

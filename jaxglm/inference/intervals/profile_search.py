"""Where a profile likelihood falls by a given amount, for any smooth function g of the parameters.

With f minus the log-likelihood, a minimum of f - pull (g - aim) + stiffness (g - aim)^2 / 2 is an exact point of g's
profile, near `aim`, and gives the profile's slope and curvature there. No constraint has to be met, so the ends of
g's range, where its gradient vanishes, are ordinary minima.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jaxglm.runtime.trust_region import Landscape, Local, Surface, curvature_axes, local_minimum

_MAX_POINTS = 80
_MAX_FAILURES = 6
_distance = attrgetter("distance")


class Point(NamedTuple):
    """A point of a profile, measured from the estimate. One that is `pinned` to an end of the range has no slope."""

    distance: float
    height: float
    slope: float
    curvature: float
    pinned: bool
    f: Local
    g: Local

    def move_to(self, height: float) -> float:
        """The move that reaches `height` along this point's parabola, or else its tangent."""
        gap = height - self.height
        square = self.slope**2 + 2 * self.curvature * gap
        mean_slope = (self.slope + math.sqrt(square)) / 2 if square > 0 else self.slope
        return gap / mean_slope if mean_slope > 0 else math.copysign(math.inf, gap)


class Branch:
    """One side of the profile of `quantity`, towards `bound`. A change of 1 in the quantity should be a large one."""

    def __init__(self, likelihood: Landscape, quantity: Surface, side: int, bound: float) -> None:
        self.likelihood, self.quantity, self.side, self.bound = likelihood, quantity, side, bound
        start = quantity(likelihood.best.x)
        self.origin, self.room = float(start.value), side * (bound - float(start.value))
        _, axes, curvatures = curvature_axes(likelihood.best.hessian, likelihood.size)
        self.points = [_point(0.0, 0.0, 0.0, axes / np.sqrt(curvatures), 0.0, likelihood.best, start)]

    def value_at(self, distance: float) -> float:
        return self.bound if distance >= self.room else self.origin + self.side * distance

    def end(self, zeta: float) -> float:
        """The quantity at which the root of the deviance is `zeta`: `bound` if it never is, NaN if it is not found.

        Each round takes the furthest point below the level and the nearest one above it. It aims at the level along a
        parabola, or bisects if that makes poor progress. The `firmness` of the penalty grows when a probe falls short.
        """
        level, firmness, failures, longest, last_gap = zeta**2 / 2, 10.0, 0, math.inf, math.inf
        for _ in range(_MAX_POINTS):
            inside = max((p for p in self.points if p.height <= level), key=_distance)
            outside = min((p for p in self.points if p.distance > inside.distance), key=_distance, default=None)
            near = inside
            if outside and not outside.pinned and outside.height - level < level - inside.height:
                near = outside
            move, gap = near.move_to(level), abs(near.height - level)
            if gap < 4e-3 * level and abs(move) < 0.05 * near.distance:
                return self.value_at(near.distance + move)
            if outside is None:
                if self._stays_below(inside, level):
                    return self.bound
                if firmness > 1e9:  # the model allows nothing further
                    return self.value_at(inside.distance)
                move = min(move, max(0.3 if inside.pinned else 1.0, 2 * inside.distance))
            elif outside.distance - inside.distance < 1e-7 * outside.distance:
                self.points = [p for p in self.points if p is not outside]  # it was a worse local optimum
                continue
            elif gap > 0.7 * last_gap or not inside.distance < near.distance + move < outside.distance:
                near, move = inside, (outside.distance - inside.distance) / 2
            last_gap = gap if outside else math.inf
            move = math.copysign(min(abs(move), longest), move)
            point = self._probe(near, move, level, firmness)
            if point is None:
                failures, longest = failures + 1, abs(move) / 4
                if failures > _MAX_FAILURES:
                    break
                continue
            self.points.append(point)
            longest *= 2
            progress = (point.distance - near.distance) / move
            if progress < 1e-3 or (outside and point.distance >= outside.distance):
                firmness *= 10
            elif outside is None:
                firmness = max(10.0, firmness / 10)
        return math.nan

    def _stays_below(self, last: Point, level: float) -> bool:
        """Whether the profile has reached the end of the range, or a plateau."""
        left = self.room - last.distance
        if left < 1e-9 or (left < 1e-3 * self.room and last.height + 3 * abs(last.slope) * left < level):
            return True
        far = last.height > 1e-3 or self.side * self.value_at(last.distance) > 2 * abs(self.origin) + 3
        return far and not last.pinned and abs(last.slope) * last.distance < 1e-5

    def _probe(self, near: Point, move: float, level: float, firmness: float) -> Point | None:
        """A point of the profile about `move` from `near`."""
        gap, side = abs(level - near.height), self.side
        stiffness = firmness * max(abs(near.curvature), min(gap**2 / level, gap) / move**2)
        pull = side * min(max(near.slope + near.curvature * move, 0), abs(near.slope) + 2 * gap / abs(move))
        aim = self.origin + side * (near.distance + move)

        def penalised(f: Local, g: Local) -> Local:
            miss = g.value - aim
            force = stiffness * miss - pull
            hessian = f.hessian + force * g.hessian + stiffness * g.gradient * g.gradient[:, None]
            return Local(f.x, f.value + miss * (force - pull) / 2, f.gradient + force * g.gradient, hessian, (f, g))

        def surface(x: np.ndarray) -> Local:
            return penalised(self.likelihood.surface(x), self.quantity(x))

        with np.errstate(invalid="ignore", over="ignore"):
            found = local_minimum(surface, penalised(near.f, near.g), self.likelihood.size, max(1.0, abs(move)))
        if found is None:
            return None
        f, g = found.at.parts
        value, height = g.after(found.step), f.after(found.step) - float(self.likelihood.best.value)
        if side * (aim - value) > 0 and g.gradient.any() and not (g.gradient @ found.spread).any():
            self.bound, self.room = value, side * (value - self.origin)  # held at an edge of the domain
        slope = side * (pull - stiffness * (value - aim))
        return _point(side * (value - self.origin), height, slope, found.spread, stiffness, f, g)


def _point(distance: float, height: float, slope: float, spread: np.ndarray, added: float, f: Local, g: Local) -> Point:
    """A probe's point. `spread` is a root of its inverse Hessian, to which the penalty `added` curvature along g."""
    variance = float(((g.gradient @ spread) ** 2).sum())
    at_rest = np.abs(g.gradient).max() < 1e-4 * np.abs(g.hessian).max()
    if variance > 0 and not at_rest:
        return Point(distance, height, slope, 1 / variance - added, False, f, g)
    return Point(distance, height, 0.0, 0.0, True, f, g)

"""A curve that is a sum of components, such as peaks or decays, each with an amplitude and a shape of its own.

A peak that lies far from the rows that it should fit feels no pull towards them. It ends as a spike on one row or as
part of the baseline, so its place and its width must change together. Many shapes are therefore evaluated once, and
each is scored against what the other components leave of the response.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from jaxglm.fitting.curves.least_squares import Point, orthonormal, point_at
from jaxglm.fitting.curves.sample import Sample

_N_PLACES, _MOST_ROLES = 48, 3
_WIDTHS = (0.015, 0.06)  # as shares of a column's range
_N_SINGLES, _N_PAIRS = 3, 2
_DISTINCT = 1e-6  # the least share of a trial column that the other components must leave
_MERGED = 0.9  # the squared correlation of two columns


class Component(NamedTuple):
    """The positions of its linear parameters and of the others that it alone has, each in the order of the formula."""

    amplitudes: np.ndarray
    shape: np.ndarray


def probes(sample: Sample, start: np.ndarray) -> list[np.ndarray]:
    """`start`, and points at which every peak or corner is likely to lie among the rows. No two entries are equal."""
    sizes = [start, *(np.quantile(column, 0.7) for column in sample.varying)]
    return [np.where(size == 0, 0.37, size) * np.linspace(0.999, 1, len(start)) for size in sizes]


class Components:
    """The components of a curve that starts from `start`. A curve that is no such sum has at most one."""

    def __init__(self, sample: Sample, start: np.ndarray, linear: np.ndarray) -> None:
        self.sample, self.start, self.linear, self.residuals = sample, start, linear, sample.residuals()

    @cached_property
    def parts(self) -> list[Component]:
        """A parameter belongs to the amplitudes whose slopes it moves, unless another moves only some of those."""
        curve, linear = self.sample.curve, self.linear
        order = np.array([curve.parameters.index(name) for name in curve.node.names if name in curve.parameters])
        moves = np.zeros((len(linear), len(linear)), bool)
        # A peak that starts far from every row has slopes of 0, so other points are tried too.
        for values in probes(self.sample, self.start):
            slopes = self.residuals(values)[1]
            for index in np.flatnonzero(~linear):
                moved = self.residuals(values * np.where(np.arange(len(linear)) == index, 1.0001, 1))[1]
                moves[index] |= linear & (np.abs(moved - slopes) > 0).any(0)
        sets = np.unique(moves[moves.any(1)], axis=0)
        least = [own for own in sets if (sets <= own).all(1).sum() == 1]
        return [Component(order[own[order]], order[(moves == own).all(1)[order]]) for own in least]

    @cached_property
    def _shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """Parameters that give every component a trial shape, and the columns there, as (amplitudes, trials, rows).

        Any parameter of a shape may be its place, while the others are as they started, smaller, or a short distance.
        A shape's only parameter may be a rate.
        """
        trials, columns, positions = [], self.sample.varying, np.arange(len(self.start))
        is_own = np.isin(positions, np.concatenate([part.shape for part in self.parts]))
        n_roles, n_places = max(len(part.shape) for part in self.parts), _N_PLACES // len(columns) + 1
        for column, role in product(columns, range(min(n_roles, _MOST_ROLES))):
            places = np.unique(np.quantile(column, (np.arange(n_places) + 0.5) / n_places))
            is_place = np.isin(positions, [part.shape[role % len(part.shape)] for part in self.parts])
            rests = [self.start, self.start / 5, *np.multiply(_WIDTHS, np.ptp(column))]
            if n_roles == 1:
                places, rests = np.append(places, 1 / places[places != 0]), rests[:1]
            for place, rest in product(places, rests):
                trials.append(np.where(is_place, place, np.where(is_own, rest, self.start)))
        slopes = np.stack([self.sample.at(values).slopes[self.linear] for values in trials], axis=1) * self.sample.roots
        lengths = np.linalg.norm(slopes, axis=2, keepdims=True)
        # A shape that the rows barely reach would need a huge amplitude, and leads nowhere.
        is_felt = np.isfinite(lengths) & (lengths > _DISTINCT * np.nanquantile(lengths, 0.75, axis=1, keepdims=True))
        return np.array(trials), np.where(is_felt, slopes / lengths, 0)

    def replacements(self, point: Point) -> np.ndarray:
        """The most promising starts that differ from `point` in the shape of one component, or of two alike."""
        if not self._may_be_misplaced(point):
            return np.zeros((0, len(self.start)))
        singles = sorted((each for part in self.parts for each in self._singly(point, part)), key=lambda each: each[0])

        def likeness(pair: tuple[Component, ...]) -> float:
            one, other = (point.slopes[:, part.amplitudes[0]] for part in pair)
            return np.nan_to_num(abs(one @ other) / np.linalg.norm(one) / np.linalg.norm(other))

        pairs = sorted(combinations(self.parts, 2), key=likeness)[-_N_PAIRS:]
        return np.array([*(values for _, values in singles[:_N_SINGLES]), *(self._jointly(point, p) for p in pairs)])

    def rebuilt(self, point: Point, sign: float) -> np.ndarray:
        """A start that keeps no shape of `point`: each component in turn takes the best for what the earlier ones left.

        It is the way out where the baseline has risen to the peaks, and components fit the dips between them. So every
        amplitude must have this `sign`.
        """
        (trials, columns), values = self._shapes, point.values.copy()
        is_fitted = self.linear & ~np.isin(np.arange(len(values)), np.concatenate([p.amplitudes for p in self.parts]))
        fitted, response = point.slopes[:, is_fitted], point.residuals + point.slopes @ (point.values * self.linear)
        for part in self.parts:
            span, own = orthonormal(fitted), columns[self.linear[: part.amplitudes[0]].sum()]
            left = response - span @ (span.T @ response)
            best = np.argmax(sign * own @ left / np.sqrt(np.maximum(1 - np.sum((own @ span) ** 2, axis=1), _DISTINCT)))
            values[part.shape], fitted = trials[best, part.shape], np.column_stack([fitted, own[best]])
        return values

    @cached_property
    def _are_movable(self) -> bool:
        """Whether trial shapes can help. They cannot if every component is a wave, which `waves` sees to."""
        curve = self.sample.curve
        in_waves = np.isin(curve.parameters, [name for phase in curve.phases for name in phase.names])
        return bool(self.sample.varying) and any(not in_waves[part.shape].any() for part in self.parts)

    @property
    def are_several(self) -> bool:
        """Whether the curve is as hard as two peaks."""
        return bool(self._are_movable and len(self.parts) > 1 and (~self.linear).sum() > 3)

    def _may_be_misplaced(self, point: Point) -> bool:
        """Several peaks always may be. A simpler curve is spared the trial shapes if its residuals look like noise."""
        if not (np.isfinite(point.rss) and self._are_movable):
            return False
        return self.are_several or not point.sound or self.sample.has_pattern(point.residuals)

    def _left_by_others(self, point: Point, parts: Sequence[Component]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The residuals without these components, and each of their amplitudes' trial columns, scaled to length 1.

        Both lose their projections on the slopes in every other parameter, since those will be fitted again.
        """
        amplitudes = np.concatenate([part.amplitudes for part in parts])
        span = orthonormal(np.delete(point.slopes, np.concatenate([amplitudes, *(p.shape for p in parts)]), axis=1))
        left = point.residuals + point.slopes[:, amplitudes] @ point.values[amplitudes]
        units: list[np.ndarray] = []
        for part in parts:
            first = len(units)
            for whole in self._shapes[1][np.cumsum(self.linear)[part.amplitudes] - 1]:
                columns = whole - whole @ span @ span.T
                for unit in units[first:]:
                    columns -= unit * (unit * columns).sum(1, keepdims=True)
                lengths = np.linalg.norm(columns, axis=1, keepdims=True)
                units.append(np.where(lengths > _DISTINCT, columns / lengths, 0))
        return left - span @ (span.T @ left), units

    def _singly(self, point: Point, part: Component) -> Iterator[tuple[float, np.ndarray]]:
        """The best shape for one component and the best that is unlike it, each with the sum of squares it promises."""
        left, units = self._left_by_others(point, [part])
        gains = np.sum([(unit @ left) ** 2 for unit in units], axis=0)
        for _ in range(2):
            best, values = gains.argmax(), point.values.copy()
            values[part.shape] = self._shapes[0][best, part.shape]
            yield left @ left - gains[best], values
            gains[np.abs(units[0] @ units[0][best]) > 0.5] = 0

    def _jointly(self, point: Point, pair: Sequence[Component]) -> np.ndarray:
        """The best two shapes. Two components can merge, with huge amplitudes that cancel, and neither leaves alone.

        Columns of length 1 with the product c, whose products with the residuals are u and v, lower the sum of squares
        by (u² + v² - 2 c u v) / (1 - c²).
        """
        left, units = self._left_by_others(point, pair)
        one, other, values = units[0], units[len(pair[0].amplitudes)], point.values.copy()
        u, v, c = (one @ left)[:, None], other @ left, one @ other.T
        gains = np.where(c**2 < _MERGED, (u**2 + v**2 - 2 * c * u * v) / (1 - c**2), 0)
        for part, best in zip(pair, np.unravel_index(gains.argmax(), gains.shape)):
            values[part.shape] = self._shapes[0][best, part.shape]
        return values

    def nearest_image(self, point: Point) -> Point:
        """The same curve with the signs of `start`, like components in its order, and phases near its own."""

        def if_same(values: np.ndarray) -> Point:
            other = point_at(self.residuals, values, self.linear)
            is_same = np.sum((other.residuals - point.residuals) ** 2) <= 1e-8 * point.rss + self.sample.exact_fit
            return other._replace(sound=point.sound) if is_same else point

        positions = np.arange(len(self.start))
        for chosen in (*positions[~self.linear, None], *(part.shape for part in self.parts if len(part.shape) > 1)):
            if point.values[chosen[0]] * self.start[chosen[0]] < 0:
                point = if_same(np.where(np.isin(positions, chosen), -point.values, point.values))
        for one, other in [*combinations((part.shape for part in self.parts), 2)] * len(self.parts):
            if len(one) == len(other):
                ahead, wanted = point.values[one] - point.values[other], self.start[one] - self.start[other]
                if ahead @ wanted < 0:  # Then the swap lowers the squared distance from `start`.
                    values = point.values.copy()
                    values[one], values[other] = values[other], values[one]
                    point = if_same(values)
        for index in positions[~self.linear] if self.sample.curve.phases else ():
            if turns := np.round((point.values[index] - self.start[index]) / np.pi):
                point = if_same(point.values - (positions == index) * turns * np.pi)
        return point

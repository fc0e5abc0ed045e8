"""Where the solver starts a curve, and in what units: a least-squares fit to a sample of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxglm.design import Design, Matrix
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.expression import Expression
from jaxglm.fitting.curves.least_squares import Point, Residuals, best_of, descend, linear_parameters, point_at
from jaxglm.fitting.curves.rows import CurveRows, curve_rows, sampled_rows
from jaxglm.fitting.response import FamilyResponse
from jaxglm.runtime.tiles import TILE

_MOST_EFFORT = 6  # The number of other starts grows with that of the nonlinear parameters, up to this many of them.
_MANY_STARTS = 120
_SEVERAL = 3  # From this many nonlinear parameters on, random starts alone often miss the best minimum.
_MOST_COEFFICIENTS = 100


@dataclass(frozen=True)
class Sample:
    """Some rows of a model with a curve.

    Attributes:
        y: On the scale of the curve: a proportion where there are trials.
        roots: The square roots of the rows' weights, which allow roughly for the family's variance.
        limits: The least and the greatest mean that the family can have.
    """

    curve: Expression
    rows: np.ndarray
    columns: list[np.ndarray]
    y: np.ndarray
    roots: np.ndarray
    limits: tuple[float, float]

    @classmethod
    def of(cls, design: Design, observed: FamilyResponse) -> Self:
        family, rows = observed.family, sampled_rows(design.n_rows)
        trials, weights = (np.ones(len(rows)) if a is None else a[rows] for a in (observed.trials, observed.weights))
        y = family.typical(observed.y[..., rows]) / np.where(trials > 0, trials, 1)
        base, curve = family.base, curve_of(family)
        low, high = (0, 1) if base.mean_is_probability else (base.support.low, base.support.high)
        limits = (-np.inf, np.inf) if base.is_own else (low, high)  # in a user's density, mu need not be the mean
        if limits == (0, np.inf) and (y > 0).any():  # the variance grows with the mean, for which y stands here
            weights = weights / (np.abs(y) + y[y > 0].min()) ** (1 if base.is_count else 2)
        columns = [design.columns[name][rows] for name in curve.columns]
        return cls(curve, rows, columns, y, np.sqrt(trials * weights), limits)

    @property
    def exact_fit(self) -> float:
        """A sum of squares that is only rounding error."""
        return 1e-28 * float(np.sum((self.roots * self.y) ** 2))

    def at(self, parameters: Any) -> CurveRows:
        return curve_rows(self.curve, parameters, self.columns, len(self.y))

    def residuals(self, matrices: Sequence[np.ndarray] | None = None, *, limited: bool = False) -> Residuals:
        """As a function of one value for each parameter, or of the coefficients of each one's matrix.

        If `limited`, a curve that leaves the family's range counts as not defined.
        """
        ends = np.cumsum([matrix.shape[1] for matrix in matrices or ()])

        def function(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = self.at(values if matrices is None else list(map(np.dot, matrices, np.split(values, ends[:-1]))))
            slopes = (found.slopes * self.roots).T
            if matrices is not None:
                slopes = np.hstack([matrix * slope[:, None] for matrix, slope in zip(matrices, slopes.T)])
            outside = limited and not self.is_within_limits(found.values)
            return self.roots * (self.y - found.values) + (np.nan if outside else 0), slopes

        return function

    def is_within_limits(self, means: np.ndarray) -> bool:
        low, high = self.limits
        return bool((((means > low) & (means < high)) | (means == self.y)).all())


@np.errstate(all="ignore")
def guesses(design: Design, observed: FamilyResponse, start: Mapping[str, Any] | None) -> np.ndarray:
    """Each parameter's value if all rows shared it, and its unit, shaped (2, parameters).

    The unit is the change that moves the curve by about one residual SD.
    """
    sample = Sample.of(design, observed)
    matrices = _matrices(design, sample.curve)
    given = np.array([np.mean(_given(name, start or {}, matrix, sample.rows)) for name, matrix in matrices.items()])
    best = _within_limits(sample, _pooled(sample, given), given)
    # A mirror image swaps the parameters' roles, which would no longer suit a `start` that goes with their formulas.
    has_formulas = design.random or any(matrix.terms for matrix in matrices.values())
    if np.isnan(given).all() or not has_formulas:
        best = point_at(sample.residuals(), _conventional(sample.curve, best.values), np.zeros(len(given), bool))
    spread = np.sqrt(max(best.rss, 1e20 * sample.exact_fit))
    units, sizes = spread / np.linalg.norm(best.slopes, axis=0), np.maximum(np.abs(best.values), 1)
    return np.stack([best.values, np.where((units > 0) & (units < 1e6 * sizes), units, sizes)])


@np.errstate(all="ignore")
def coefficient_starts(
    design: Design, observed: FamilyResponse, start: Mapping[str, Any] | None, pooled: np.ndarray
) -> list[np.ndarray] | None:
    """Each parameter's coefficients by least squares, from the `pooled` values or `start`, whichever ends better.

    None if the pooled values are the answer already, or the coefficients are too many for a sample to tell apart.
    """
    by_name = _matrices(design, curve_of(observed.family))
    if all(m.intercept and not m.terms for m in by_name.values()):
        return None
    if not 0 < sum(matrix.n_columns for matrix in by_name.values()) <= _MOST_COEFFICIENTS:
        return None
    sample = Sample.of(design, observed)
    matrices = [_dense(matrix, sample.rows) for matrix in by_name.values()]
    given = [_given(name, start or {}, matrix, sample.rows) for name, matrix in by_name.items()]
    residuals, ends = sample.residuals(matrices, limited=True), []
    for targets in (pooled, [np.where(np.isnan(own), other, own) for own, other in zip(given, pooled)]):
        values = np.concatenate([np.linalg.lstsq(m, t + np.zeros(len(m)))[0] for m, t in zip(matrices, targets)])
        ends.append(_descent(residuals, values, np.zeros(len(values), bool), sample))
    best = best_of(ends, ends[0].values, sample.exact_fit)
    # A sample may leave a coefficient free to wander, where all the rows would not.
    if not np.isfinite(best.rss) or (len(sample.rows) < design.n_rows and not best.sound):
        return None
    return np.split(best.values, np.cumsum([matrix.shape[1] for matrix in matrices])[:-1])


def misfit(design: Design, observed: FamilyResponse, start: Mapping[str, Any] | None, means: np.ndarray) -> float:
    """How far the model's nearest curve is from these `means`, as a share of their own sum of squared residuals."""
    y = means if observed.trials is None else means * observed.trials
    exact = observed._replace(family=observed.family.uncensored, y=y)
    values, sample = guesses(design, exact, start)[0], Sample.of(design, exact)
    if (coefs := coefficient_starts(design, exact, start, values)) is not None:
        values = [_dense(m, sample.rows) @ coef for m, coef in zip(_matrices(design, sample.curve).values(), coefs)]
    missed, own = sample.y - sample.at(values).values, sample.y - Sample.of(design, observed).y
    return float(missed @ missed / (own @ own + 1e-20 * (sample.y @ sample.y)))


def _matrices(design: Design, curve: Expression) -> dict[str, Matrix]:
    first, *others = curve.parameters
    return {first: design.fixed, **{name: design.submodels[name] for name in others}}


def _dense(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    spans = [slice(first, first + 16 * TILE) for first in range(0, matrix.n_rows, 16 * TILE)]
    return np.vstack([matrix.take(s).dense()[rows[(rows >= s.start) & (rows < s.stop)] - s.start] for s in spans])


def _given(name: str, start: Mapping[str, Any], matrix: Matrix, rows: np.ndarray) -> Any:
    """A parameter's start: a number, NaN if there is none, or a value for each of the rows."""
    value = start.get(name, np.nan)
    if named := {key.removeprefix(f"{name}:"): v for key, v in start.items() if key.startswith(f"{name}:")}:
        if unknown := [column for column in named if column not in matrix.names]:
            raise InputError(f"start names {name}:{unknown[0]}, but {name} has only {', '.join(matrix.names)}.")
        value = ({"Intercept": value} if name in start and np.isscalar(value) else {}) | named
    if isinstance(value, Mapping):
        if value.keys().isdisjoint(matrix.names):  # from a fit in which the parameter had another formula
            return value.get("Intercept", np.mean([*value.values()] or np.nan))
        value = [value.get(column, 0.0) for column in matrix.names]
    if np.size(value) not in (1, matrix.n_columns):
        raise InputError(f"start has {np.size(value)} values for {name}, with the terms {', '.join(matrix.names)}.")
    if np.ndim(value) == 0:
        return value
    return _dense(matrix, rows) @ value if len(value) == matrix.n_columns else value[0]


def _descent(residuals: Residuals, values: np.ndarray, linear: np.ndarray, sample: Sample) -> Point:
    return descend(residuals, point_at(residuals, values, linear), linear, sample.exact_fit)


def _pooled(sample: Sample, given: np.ndarray) -> Point:
    """The least-squares fit with one value of each parameter. `given` is NaN where the curve starts itself."""
    residuals, exact_fit, none = sample.residuals(), sample.exact_fit, np.zeros(len(given), bool)
    proposed, ends = _proposals(sample, given), []
    linear = linear_parameters(residuals, proposed[len(proposed) // 2])

    def explore(starts: np.ndarray, n_descents: int) -> list[Point]:
        points = sorted((point_at(residuals, values, linear) for values in starts), key=lambda point: point.rss)
        return [descend(residuals, point, linear, exact_fit) for point in points[:n_descents]]

    if not np.isnan(given).any():
        ends += [_descent(residuals, given, which, sample) for which in (none, linear)[: 1 + linear.any()]]
    if sample.curve.self_starting:
        ends += explore(proposed, 3)
    best = best_of(ends, given, exact_fit)
    if best.sound and (sample.curve.self_starting or linear.all()):
        return best
    effort = min((~linear).sum(), _MOST_EFFORT) if best.sound else _MOST_EFFORT
    centre = np.where(np.isnan(given), best.values, given)
    other = best_of([best, *explore(_scattered(sample, centre, 20 * effort), 2 * effort - 1)], given, exact_fit)
    if not np.isfinite(other.rss):
        raise InputError(
            f"The curve {sample.curve.text[:200]} is not finite on every row, at start or at any other values "
            "tried. Look for rows on which it takes the log or a power of a negative number, divides by 0, or "
            "reads an infinite value."
        )
    if (~linear).sum() >= _SEVERAL:
        for _ in range(_MOST_EFFORT):
            moved = best_of([other, *explore(_moved_singly(sample, other.values, linear), 4)], given, exact_fit)
            if not _is_far_better(moved, other, sample):
                break
            other = moved
    # The minimum that `start` leads to is the one that the user means, unless another is better beyond all doubt.
    return other if not best.sound or _is_far_better(other, best, sample) else best


def _is_far_better(point: Point, rival: Point, sample: Sample) -> bool:
    """Whether the Gaussian log-likelihood at `point` is higher by at least 5."""
    return bool(point.rss + sample.exact_fit < rival.rss * np.exp(-10 / len(sample.y)))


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
    """Other starts: `centre` times factors near and far, with some entries on the scale of a column instead.

    A parameter of a curve is often a place on a column, a distance along it, or a rate.
    """
    random, shape = np.random.default_rng(0), (n_starts, len(centre))
    reach = np.geomspace(0.1, 5, n_starts)[:, None]
    starts = np.where(centre == 0, 1.0, centre) * np.exp(reach * random.standard_normal(shape))
    if columns := [column for column in sample.columns if 0 < np.ptp(column) < np.inf]:
        drawn = np.array(columns)[random.integers(len(columns), size=shape), random.integers(len(sample.y), size=shape)]
        spans = np.ptp(columns, axis=1)[random.integers(len(columns), size=shape)]
        lengths = spans * 10 ** random.uniform(-2, 0, shape)
        natural = np.choose(random.integers(3, size=shape), [drawn, lengths, 1 / lengths])
        starts = np.where(random.random(shape) < reach / 6, natural, starts)
    return starts * np.where(random.random(shape) < reach / 15, -1, 1)


def _within_limits(sample: Sample, best: Point, given: np.ndarray) -> Point:
    """`best`, or if its curve gives a mean that the family cannot have, the best found that does not."""
    if sample.is_within_limits(sample.at(best.values).values):
        return best
    residuals, none = sample.residuals(limited=True), np.zeros(len(given), bool)
    starts = [given, *_scattered(sample, best.values), *_scattered(sample, np.abs(best.values))]
    nearest = min((point_at(residuals, values, none) for values in starts), key=lambda point: point.rss)
    return descend(residuals, nearest, none, sample.exact_fit) if np.isfinite(nearest.rss) else best


def _conventional(curve: Expression, values: np.ndarray) -> np.ndarray:
    """Of two mirror images, the one that R's self-starting curves return."""
    named = dict(zip(curve.parameters, values))
    uses = [node.value for node in curve.node.walk() if node.kind == "name"]
    for call in curve.self_starting:
        if call.curve.mirror and call.is_complete and all(uses.count(name) == 1 for name in call.parameters.values()):
            mirrored = call.curve.mirror({role: named[name] for role, name in call.parameters.items()})
            named |= {call.parameters[role]: value for role, value in mirrored.items()}
    return np.array(list(named.values()))

"""Where the solver starts a curve, and in what units: a least-squares fit to a sample of the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.design import Design, Matrix
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.expression import Expression
from jaxglm.fitting.curves.least_squares import Point, Residuals, best_of, descend, point_at
from jaxglm.fitting.curves.sample import Sample
from jaxglm.fitting.curves.search import least_minimum, within_limits
from jaxglm.fitting.response import FamilyResponse
from jaxglm.runtime.tiles import TILE

_MOST_COEFFICIENTS = 100


@np.errstate(all="ignore")
def guesses(design: Design, observed: FamilyResponse, start: Mapping[str, Any] | None) -> np.ndarray:
    """Each parameter's value if all rows shared it, and its unit, shaped (2, parameters).

    The unit is the change that moves the curve by about one residual SD.
    """
    sample = Sample.of(design, observed)
    matrices = _matrices(design, sample.curve)
    given = np.array([np.mean(_given(name, start or {}, matrix, sample.rows)) for name, matrix in matrices.items()])
    best = within_limits(sample, least_minimum(sample, given), given)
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


def _conventional(curve: Expression, values: np.ndarray) -> np.ndarray:
    """Of two mirror images, the one that R's self-starting curves return."""
    named = dict(zip(curve.parameters, values))
    uses = [node.value for node in curve.node.walk() if node.kind == "name"]
    for call in curve.self_starting:
        if call.curve.mirror and call.is_complete and all(uses.count(name) == 1 for name in call.parameters.values()):
            mirrored = call.curve.mirror({role: named[name] for role, name in call.parameters.items()})
            named |= {call.parameters[role]: value for role, value in mirrored.items()}
    return np.array(list(named.values()))

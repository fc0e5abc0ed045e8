"""Transforms that learn constants from the data: `scale`, `poly`, `bs`, `ns` and `cut`.

Each is a pair. `learn_*` takes R's arguments and returns plain numbers, which a recipe stores; `apply_*` takes
values and those numbers. Learning sees only the values that are present, and a missing value stays missing.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.factor import Factor, Levels, label_of
from jaxglm.design.limits import MAX_BASIS_COLUMNS, MAX_COLUMNS, MAX_DEGREE, check_cells

Constants = dict[str, Any]


def whole_number(value: Any, name: str, lowest: int, highest: int) -> int:
    if not isinstance(value, int | float) or not lowest <= value <= highest or value % 1:
        given = f", not {label_of(value)}" if isinstance(value, int | float) else ""
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest:,}{given}")
    return int(value)


def _sorted_numbers(values: Any, name: str, limit: int = MAX_BASIS_COLUMNS) -> np.ndarray:
    if not isinstance(values, float | list) or np.size(values) > limit:
        raise ValueError(f"{name} must be at most {limit:,} numbers, as in c(1, 5)")
    return np.sort(np.array(values, dtype=np.float64, ndmin=1))


def learn_scale(x: np.ndarray, center: bool | float = True, scale: bool | float = True) -> Constants:
    middle = float(x.mean() if center is True else center)
    spread = np.sqrt(np.square(x - middle).sum() / max(len(x) - 1, 1)) if scale is True else scale
    if scale is True and center is True and x.min() == x.max() or spread is not False and spread == 0:
        raise ValueError("the values are all the same, so they cannot be scaled")
    return {"center": middle, "scale": float(spread or 1)}


def apply_scale(x: np.ndarray, center: float, scale: float) -> np.ndarray:
    return (x - center) / scale


def learn_poly(x: np.ndarray, degree: float = 1, raw: bool = False) -> Constants:
    """The three-term recurrence of the polynomials that are orthonormal over x."""
    degree = whole_number(degree, "degree", 1, MAX_DEGREE)
    check_cells("The polynomial basis", len(x), degree)
    if raw:
        return {"degree": degree}
    if len(pd.unique(x[:1000])) <= degree and (distinct := len(pd.unique(x))) <= degree:
        raise ValueError(f"the degree must be less than the number of distinct values, {distinct}")
    center = float(x.mean())
    x = x - center
    shifts, norms = [], [float(np.sqrt(len(x)))]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        shifts.append(float((x * current) @ current))
        following = (x - shifts[-1]) * current - norms[-1] * previous
        norms.append(float(np.linalg.norm(following)))
        previous, current = current, following / norms[-1]
    return {"degree": degree, "center": center, "shifts": shifts, "norms": norms}


def apply_poly(x: np.ndarray, degree: int, center: float = 0, shifts: Any = None, norms: Any = None) -> np.ndarray:
    degree = whole_number(degree, "degree", 1, MAX_DEGREE)
    if shifts is None:
        return np.array([x**power for power in range(1, degree + 1)]).T
    x = x - center
    basis = np.empty((degree, len(x)))
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for k in range(degree):
        basis[k] = ((x - shifts[k]) * current - norms[k] * previous) / norms[k + 1]
        previous, current = current, basis[k]
    return basis.T


def _learn_knots(x: np.ndarray, df: Any, knots: Any, boundary: Any, free_columns: int) -> Constants:
    """`free_columns` is the width of the basis with no interior knot."""
    ends = np.array([x.min(), x.max()]) if boundary is None else _sorted_numbers(boundary, "Boundary.knots")
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError("a spline needs two different boundary knots, which by default are the range of the values")
    if knots is not None:
        inner = _sorted_numbers(knots, "knots")
    else:
        count = 0 if df is None else whole_number(df, "df", free_columns, MAX_BASIS_COLUMNS) - free_columns
        inner = np.quantile(x[(x >= ends[0]) & (x <= ends[1])], np.linspace(0, 1, count + 2)[1:-1])
        # Ties can put a quantile on the boundary. As in R, it moves an eighth of the way to the next knot.
        for end in ends:
            if len(others := inner[inner != end]):
                inner[inner == end] += (others[np.abs(others - end).argmin()] - end) / 8
    if not np.all((inner > ends[0]) & (inner < ends[1])):
        raise ValueError(f"the knots must lie strictly between {ends[0]:g} and {ends[1]:g}; lower df or give knots=")
    check_cells("The spline basis", len(x), len(inner) + free_columns)
    return {"knots": inner.tolist(), "ends": ends.tolist()}


def _splines(knots: list[float], ends: list[float], degree: int, intercept: bool) -> Any:
    """The B-splines on these knots, as one vector-valued SciPy spline."""
    from scipy.interpolate import BSpline

    inner = _sorted_numbers(knots, "knots")
    padded = np.concatenate([[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)])
    return BSpline(padded, np.eye(len(inner) + degree + 1)[:, 0 if intercept else 1 :], degree)


def learn_bs(
    x: np.ndarray,
    df: Any = None,
    knots: Any = None,
    degree: float = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Constants:
    degree = whole_number(degree, "degree", 1, MAX_DEGREE)
    placed = _learn_knots(x, df, knots, boundary_knots, degree + bool(intercept))
    return {**placed, "degree": degree, "intercept": bool(intercept)}


def apply_bs(x: np.ndarray, knots: list[float], ends: list[float], degree: int, intercept: bool) -> np.ndarray:
    return _splines(knots, ends, whole_number(degree, "degree", 1, MAX_DEGREE), intercept)(x)


def learn_ns(
    x: np.ndarray, df: Any = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None
) -> Constants:
    return {**_learn_knots(x, df, knots, boundary_knots, 1 + bool(intercept)), "intercept": bool(intercept)}


def apply_ns(x: np.ndarray, knots: list[float], ends: list[float], intercept: bool) -> np.ndarray:
    """Cubic splines with no curvature at the boundary knots, continued beyond them as straight lines."""
    cubic = _splines(knots, ends, 3, intercept)
    # Householder QR picks the same basis of the constraints' null space as R does.
    null_space = np.linalg.qr(cubic(ends, nu=2).T + 0.0, mode="complete").Q[:, 2:]
    natural = type(cubic)(cubic.t, cubic.c @ null_space, 3)
    inside = np.clip(x, ends[0], ends[1])
    basis = natural(inside)
    outside = x != inside
    basis[outside] += (x - inside)[outside, None] * natural(inside[outside], nu=1)
    return basis


def learn_cut(
    x: np.ndarray, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True
) -> Constants:
    if isinstance(breaks, float):
        edges = np.linspace(x.min(), x.max(), whole_number(breaks, "breaks", 2, MAX_COLUMNS) + 1)
        edges[[0, -1]] += np.ptp(x) / 1000 * np.array([-1, 1])
    else:
        edges = _sorted_numbers(breaks, "breaks", MAX_COLUMNS)
    if len(edges) < 2 or not np.all(np.diff(edges) > 0):
        raise ValueError("the breaks must all differ")
    if labels is None:
        labels = _interval_labels(edges, bool(include_lowest), bool(right))
    elif not isinstance(labels, list) or len(set(labels)) != len(labels) or len(labels) != len(edges) - 1:
        raise ValueError(f"labels must be {len(edges) - 1} different names, one for each interval")
    # As text, because an edge may be infinite and JSON has no such number.
    stored = [repr(edge) for edge in edges.tolist()]
    return {
        "edges": stored,
        "labels": list(map(label_of, labels)),
        "closed": bool(include_lowest),
        "right": bool(right),
    }


def _interval_labels(edges: np.ndarray, closed: bool, right: bool) -> list[str]:
    for digits in range(3, 18):
        texts = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in zip(texts, texts[1:])]
    if closed:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels


def apply_cut(x: np.ndarray, edges: list[str], labels: list[str], closed: bool, right: bool) -> Factor:
    bounds = np.array(edges, dtype=np.float64)
    codes = np.searchsorted(bounds, x, side="left" if right else "right") - 1
    if closed:
        codes[x == bounds[0 if right else -1]] = 0 if right else len(labels) - 1
    return Factor(np.where(codes < len(labels), codes, -1), Levels(labels))

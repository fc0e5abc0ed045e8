"""The bases in one variable that have knots: `cr`, `cc` and `ps`. A misuse raises `ValueError` with the reason."""

from __future__ import annotations

import numpy as np

from jaxglm.design.smooths.functions import Margin, Piecewise
from jaxglm.design.smooths.knots import check_enough

_WIDENING = 0.001


def cubic(x: np.ndarray, k: int, knots: np.ndarray | None, name: str, *, cyclic: bool) -> Margin:
    """Natural or periodic cubic splines, in terms of their values at k knots, with the integral of f''^2 as penalty."""
    from scipy.interpolate import CubicSpline

    sets_period = cyclic and knots is not None and len(knots) == 2
    distinct = distinct_values(np.append(x, knots) if knots is not None and sets_period else x)
    check_enough(len(distinct), k, name)
    if knots is None or sets_period:
        below, share = np.divmod(np.linspace(0, len(distinct) - 1, k), 1)
        low, high = (distinct.take(below.astype(int) + step, mode="clip") for step in (0, 1))
        knots = low + share * (high - low)
    elif len(knots) != k:
        period = ", or give the two ends of the period" if cyclic else ""
        raise ValueError(f"k is {k}, but knots= has {len(knots)} values for {name}; write k={len(knots)}{period}")
    knots = _increasing(knots, name)
    values = np.eye(k - 1)[np.arange(k) % (k - 1)] if cyclic else np.eye(k)
    # SciPy's own wrapping rounds x, which can move a knot into the piece before it.
    spline = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural", extrapolate=True)
    # f'' is linear between knots, so two-point Gaussian quadrature integrates its square exactly.
    steps = np.diff(knots)[:, None]
    nodes = (0.5 + sign * 0.5 / np.sqrt(3) for sign in (-1, 1))
    root = np.concatenate([np.sqrt(steps / 2) * (2 * spline.c[1] + 6 * spline.c[0] * steps * node) for node in nodes])
    return Margin(Piecewise.from_spline(spline, knots, 3, cyclic), root, 1 if cyclic else 2)


def p_spline(x: np.ndarray, k: int, knots: np.ndarray | None, name: str, orders: tuple[int, ...]) -> Margin:
    """k B-splines of degree `orders[0] + 1` on even steps, whose differences of order `orders[1]` are penalised."""
    from scipy.interpolate import BSpline

    degree, differences = orders[0] + 1, orders[1]
    if x.min() == x.max():
        raise ValueError(f"{name} has only one value")
    if knots is None or len(knots) == 2:
        low, high = (x.min(), x.max()) if knots is None else _increasing(knots, name)
        step = (high - low) * (1 + 2 * _WIDENING) / (k - degree)
        knots = low - (high - low) * _WIDENING + step * np.arange(-degree, k + 1)
    elif len(knots) != k + degree + 1:
        raise ValueError(f"knots= must give the two ends for {name}, or all {k + degree + 1} knots, not {len(knots)}")
    knots = _increasing(knots, name)
    if x.min() < knots[degree] or x.max() > knots[k]:
        raise ValueError(f"{name} runs from {x.min():g} to {x.max():g}, which knots= does not cover; widen them")
    functions = Piecewise.from_spline(BSpline(knots, np.eye(k), degree), knots[degree : k + 1], degree)
    return Margin(functions, np.diff(np.eye(k), differences, axis=0), differences)


def distinct_values(x: np.ndarray) -> np.ndarray:
    """In increasing order. One vectorised sort is several times quicker than hashing."""
    ordered = np.sort(x)
    is_new = ordered[1:] != ordered[:-1]
    return ordered if is_new.all() else ordered[np.append(True, is_new)]


def _increasing(knots: np.ndarray, name: str) -> np.ndarray:
    knots = np.sort(knots)
    if not (np.diff(knots) > 0).all():
        raise ValueError(f"the knots of {name} must all differ")
    return knots

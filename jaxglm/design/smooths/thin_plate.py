"""`tp`: thin plate regression splines (Wood 2003), the best approximation of rank k to a full thin plate spline.

The full spline is sum_i d_i kernel(x, x_i) + T(x) a, with T'd = 0 and the penalty d'E d, where E holds the kernel
between the points and T their monomials. Keeping the k leading eigenvectors U of E, d = U Z c, where Z spans the null
space of T'U. So c has the penalty Z' diag(eigenvalues) Z, and a has none.
"""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from jaxglm.design.matrix import runs
from jaxglm.design.smooths.functions import Margin, Piecewise, Points, Radial, kernel, monomials
from jaxglm.design.smooths.knots import MAX_KNOTS, check_enough
from jaxglm.design.smooths.splines import distinct_values

_KNOTS_ON_A_LINE = 500  # Evenly spaced ranks follow one variable's distribution more closely than mgcv's random 2,000.


def default_order(n_variables: int) -> int:
    """The least m with 2m > d + 1."""
    return (n_variables + 3) // 2


def count_monomials(n_variables: int, order: int) -> int:
    return math.comb(order + n_variables - 1, n_variables)


def thin_plate(points: Points, k: int, knots: np.ndarray | None, name: str, order: int) -> Margin:
    """`knots` is (knots, variables). The first columns are penalised, and the monomials follow by rising degree."""
    distinct = _distinct_points(points)
    check_enough(len(distinct), k, name)
    if knots is None:
        knots = _thinned(distinct, k)
    elif len(knots := np.unique(knots, axis=0)) < k:
        raise ValueError(f"k is {k}, but knots= has only {len(knots)} distinct points for {name}; lower k")
    centre = np.array([x.mean() for x in points])
    knots = knots - centre
    exponents = np.array(sorted((e for e in product(range(order), repeat=len(points)) if sum(e) < order), key=sum))
    sizes = _root_mean_squares(exponents, points, centre)
    at_knots = monomials(exponents, list(knots.T)) / np.where(sizes > 0, sizes, 1)[:, None]
    if np.linalg.matrix_rank(at_knots, 1e-9 * np.sqrt(len(knots))) < len(exponents):
        raise ValueError(f"{name} do not vary separately, since one is constant or follows from the others")

    values, vectors = _leading_eigenvectors(kernel(knots, list(knots.T), order), k)
    allowed = np.linalg.qr(vectors.T @ at_knots.T, mode="complete").Q[:, len(exponents) :]  # Z
    allowed /= np.linalg.norm(values[:, None] * allowed, axis=0) / np.sqrt(len(knots))  # mean square 1 on the knots
    penalty = allowed.T * values @ allowed
    # The root R has R'R = penalty, whose sign the kernel leaves open. Scaling it first keeps small eigenvalues exact.
    scales = np.sqrt(np.abs(np.diagonal(penalty)))
    roughness, axes = np.linalg.eigh(np.sign(np.trace(penalty)) * penalty / scales / scales[:, None])
    root = np.sqrt(np.abs(roughness))[:, None] * axes.T * scales

    weights = np.zeros((len(knots) + len(exponents), k))
    weights[: len(knots), : len(root)], weights[len(knots) :, len(root) :] = vectors @ allowed, np.diag(1 / sizes)
    radial = Radial(centre, knots, exponents, weights, order)
    functions = _as_piecewise(radial) if len(points) == 1 else radial
    return Margin(functions, np.pad(root, ((0, 0), (0, len(exponents)))), len(exponents))


def _distinct_points(points: Points) -> np.ndarray:
    """(points, variables), sorted, so that nothing depends on the order of the rows."""
    if len(points) == 1:
        return distinct_values(points[0])[:, None]
    ordered = np.column_stack(points)[np.lexsort(points)]
    return ordered[np.append(True, (ordered[1:] != ordered[:-1]).any(1))]


def _thinned(distinct: np.ndarray, k: int) -> np.ndarray:
    if len(distinct) <= MAX_KNOTS:
        return distinct
    if distinct.shape[1] > 1:
        return distinct[np.sort(np.random.default_rng(0).choice(len(distinct), MAX_KNOTS, replace=False))]
    count = min(max(_KNOTS_ON_A_LINE, 10 * k), MAX_KNOTS)
    return distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]


def _root_mean_squares(exponents: np.ndarray, points: Points, centre: np.ndarray) -> np.ndarray:
    shifted = ([x[span] - middle for x, middle in zip(points, centre)] for span in runs(len(points[0])))
    return np.sqrt(sum(np.square(monomials(exponents, run)).sum(1) for run in shifted) / len(points[0]))


def _leading_eigenvectors(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k eigenvalues of largest size, with their vectors."""
    if len(matrix) < max(300, 8 * k):
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(matrix, k, v0=np.random.default_rng(0).normal(size=len(matrix)))
    leading = np.argsort(-np.abs(values))[:k]
    return values[leading], vectors[:, leading]


def _as_piecewise(radial: Radial) -> Piecewise:
    """In one variable the kernel |x - knot|^(2m - 1) is a polynomial between knots, so a row costs no sum over them."""
    knots, degree = radial.knots[:, 0], 2 * radial.order - 1
    of_kernel, of_monomials = np.split(radial.weights, [len(knots)])
    anchors = np.append(knots[0], knots)
    gaps = anchors[:, None] - knots
    signed_powers = np.where(np.tri(len(anchors), len(knots), -1, dtype=bool), 1.0, -1.0)
    coefficients = np.empty((radial.width, degree + 1, len(anchors)))
    for power in range(degree, -1, -1):
        coefficients[:, power] = math.comb(degree, power) * (signed_powers @ of_kernel).T
        signed_powers *= gaps
        for exponent in range(power, radial.order):
            coefficients[:, power] += np.outer(
                of_monomials[exponent], math.comb(exponent, power) * anchors ** (exponent - power)
            )
    coefficients[:, radial.order :, [0, -1]] = 0  # Beyond the knots T'd = 0 cancels these, but for rounding.
    return Piecewise(knots + radial.centre[0], coefficients)

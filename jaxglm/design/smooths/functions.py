"""Sets of functions that can be evaluated anywhere: piecewise polynomials in one variable, and radial functions.

Points come as one array for each variable, and values have the shape (functions, rows).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design.matrix import runs

Points = Sequence[np.ndarray]

_FEW_BREAKS = 64  # up to here, comparing with every break is quicker than a binary search


def take(points: Points, rows: Any) -> Points:
    return [x[rows] for x in points]


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Polynomials between `breaks`, with one more piece beyond each end.

    `coefficients[function, power, piece]` multiplies a power of x less the piece's left break. The first piece has no
    left break, and is measured from its right one. If `cyclic`, x wraps round from the last break to the first.
    """

    breaks: np.ndarray
    coefficients: np.ndarray
    cyclic: bool = False

    n_variables = 1

    @staticmethod
    def from_spline(spline: Any, breaks: np.ndarray, degree: int, cyclic: bool = False) -> Piecewise:
        """A vector-valued SciPy spline, continued beyond its ends as straight lines."""
        anchors = np.append(breaks[0], breaks)
        coefficients = np.stack([spline(anchors, nu=p).T / math.factorial(p) for p in range(degree + 1)], axis=1)
        coefficients[:, 2:, [0, -1]] = 0
        return Piecewise(breaks, coefficients, cyclic)

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def mixed(self, mixing: np.ndarray) -> Piecewise:
        """The functions that the columns of `mixing` make of these."""
        return replace(self, coefficients=np.tensordot(mixing, self.coefficients, (0, 0)))

    def write(self, points: Points, out: np.ndarray) -> None:
        """By Horner's rule, on all the functions at once: threads would queue for the GIL between shorter calls."""
        highest, *lower = np.ascontiguousarray(self.coefficients.swapaxes(0, 1)[::-1])
        for span in runs(len(points[0]), self.width):
            piece, offset = self._locate(points[0][span])
            values = highest.take(piece, axis=1)
            term = np.empty_like(values)
            for coefficients in lower:
                values *= offset
                values += coefficients.take(piece, axis=1, out=term, mode="wrap")  # the default mode would buffer `out`
            out[:, span] = values

    def totals(self, points: Points) -> np.ndarray:
        """Each function's sum over the rows, from the sums of the powers in each piece."""
        moments = np.zeros(self.coefficients.shape[1:])
        for span in runs(len(points[0])):
            (piece, offset), power = self._locate(points[0][span]), None
            for moment in moments:
                moment += np.bincount(piece, power, len(moment))
                power = offset if power is None else power * offset
        return np.tensordot(self.coefficients, moments, 2)

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's piece, and its distance from the break that the piece is measured from."""
        first, last = self.breaks[[0, -1]]
        if self.cyclic and (x.min() < first or x.max() > last):
            x = first + (x - first) % (last - first)
        if len(self.breaks) <= _FEW_BREAKS:
            piece = (x >= self.breaks[:, None]).sum(0, dtype=np.uint8).astype(np.intp)
        else:
            piece = np.searchsorted(self.breaks, x, side="right")
        return piece, x - np.append(first, self.breaks).take(piece)


@dataclass(frozen=True, eq=False)
class Radial:
    """Thin plate splines of an `order`: combinations of a kernel at each of the `knots`, and of monomials.

    `knots` is (knots, variables), measured from `centre`. `exponents` is (monomials, variables), and `weights` is
    (knots + monomials, functions).
    """

    centre: np.ndarray
    knots: np.ndarray
    exponents: np.ndarray
    weights: np.ndarray
    order: int

    @property
    def n_variables(self) -> int:
        return len(self.centre)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def mixed(self, mixing: np.ndarray) -> Radial:
        return replace(self, weights=self.weights @ mixing)

    def write(self, points: Points, out: np.ndarray) -> None:
        of_kernel, of_monomials = np.split(self.weights.T, [len(self.knots)], axis=1)
        for span, shifted in self._runs(points):
            out[:, span] = of_kernel @ kernel(self.knots, shifted, self.order)
            out[:, span] += of_monomials @ monomials(self.exponents, shifted)

    def totals(self, points: Points) -> np.ndarray:
        total = np.zeros(len(self.weights))
        for _, shifted in self._runs(points):
            total += np.append(
                kernel(self.knots, shifted, self.order).sum(1), monomials(self.exponents, shifted).sum(1)
            )
        return total @ self.weights

    def _runs(self, points: Points) -> Iterator[tuple[slice, Points]]:
        for span in runs(len(points[0]), len(self.knots), least=64):
            yield span, [x[span] - middle for x, middle in zip(points, self.centre)]


def kernel(knots: np.ndarray, points: Points, order: int) -> np.ndarray:
    """r^(2m - d) for order m in d variables, times log r if d is even, up to a constant. It is (knots, rows)."""
    squares = sum(np.square(x - own[:, None]) for x, own in zip(points, knots.T))
    half_power, is_odd = divmod(2 * order - len(points), 2)
    values = np.sqrt(squares) if is_odd else np.log(squares + 1e-300)
    for _ in range(half_power):
        values *= squares
    return values


def monomials(exponents: np.ndarray, points: Points) -> np.ndarray:
    values = np.ones((len(exponents), len(points[0])))
    for row, powers in zip(values, exponents):
        for x, power in zip(points, powers):
            for _ in range(power):
                row *= x
    return values


Functions = Piecewise | Radial


def evaluate(functions: Functions, points: Points) -> np.ndarray:
    out = np.empty((functions.width, len(points[0])))
    functions.write(points, out)
    return out


class Margin(NamedTuple):
    """Functions with one penalty, the squared length of `root @ coefficients`, which has `n_null` null directions."""

    functions: Functions
    root: np.ndarray
    n_null: int

    def mixed(self, mixing: np.ndarray) -> Margin:
        """In other coefficients. If they are fewer, it is the null space that has lost directions."""
        return Margin(self.functions.mixed(mixing), self.root @ mixing, self.n_null + mixing.shape[1] - len(mixing))

"""A smooth's columns, in coefficients that make all of its penalties diagonal.

Each margin is turned to the eigenvectors of its penalty. That is an orthogonal change, so a tensor's penalties
S1 (x) I and I (x) S2 keep their form, and become diagonal together. Penalised columns come first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from jaxglm.design.matrix import runs
from jaxglm.design.smooths.functions import Functions, Margin, Points, evaluate, take


@dataclass(frozen=True, eq=False)
class Basis:
    """The columns are the row-wise Kronecker product of the `margins`, times `mixing`.

    `penalties` is (smoothing parameters, columns), and holds the diagonal of each penalty.
    """

    margins: tuple[Functions, ...]
    mixing: np.ndarray
    penalties: np.ndarray

    @property
    def width(self) -> int:
        return self.mixing.shape[1]

    @property
    def n_penalised(self) -> int:
        return int(self.penalties.any(0).sum())

    def mixed(self, mixing: np.ndarray) -> Basis:
        """Combinations of the columns, to evaluate. They have no penalties."""
        return Basis(self.margins, self.mixing @ mixing, np.zeros((0, mixing.shape[1])))

    def null_part(self) -> Basis:
        return self.mixed(np.eye(self.width)[:, self.n_penalised :])

    def with_null_part(self, directions: np.ndarray) -> Basis:
        """With only these combinations of the unpenalised columns."""
        penalised, null = np.split(self.mixing, [self.n_penalised], axis=1)
        penalties = np.pad(self.penalties[:, : self.n_penalised], ((0, 0), (0, directions.shape[1])))
        return Basis(self.margins, np.hstack([penalised, null @ directions]), penalties)

    def with_null_penalty(self) -> Basis:
        """With one more penalty, on the unpenalised columns, as for `select=True`.

        It equals mgcv's, because in mgcv's coefficients those columns are orthonormal and orthogonal to the others.
        """
        is_null = ~self.penalties.any(0)
        return Basis(self.margins, self.mixing, np.vstack([self.penalties, is_null])) if is_null.any() else self

    @cached_property
    def _only_margin(self) -> Functions:
        return self.margins[0].mixed(self.mixing)

    def write(self, points: Points, out: np.ndarray) -> None:
        """Fill `out`, which is (columns, rows)."""
        if len(self.margins) == 1:
            self._only_margin.write(points, out)
        else:
            for span, values in self._margins_by_run(points):
                out[:, span] = self.mixing.T @ reduce(_row_products, values)

    def at(self, points: Points) -> np.ndarray:
        out = np.empty((self.width, len(points[0])))
        self.write(points, out)
        return out

    def totals(self, points: Points) -> np.ndarray:
        """The sum of each column."""
        if len(self.margins) == 1:
            return self.margins[0].totals(points) @ self.mixing
        products = (reduce(_row_products, values[:-1]) @ values[-1].T for _, values in self._margins_by_run(points))
        return np.ravel(sum(products)) @ self.mixing

    def _margins_by_run(self, points: Points) -> Iterator[tuple[slice, list[np.ndarray]]]:
        # A margin is narrow, so it is evaluated on long runs, and the wide product on parts of those.
        shares = split_points(points, [margin.n_variables for margin in self.margins])
        for span in runs(len(points[0])):
            values = [evaluate(margin, take(own, span)) for margin, own in zip(self.margins, shares)]
            for part in runs(span.stop - span.start, len(self.mixing)):
                yield slice(span.start + part.start, span.start + part.stop), [each[:, part] for each in values]


def split_points(points: Sequence, counts: Sequence[int]) -> list[Sequence]:
    """The variables of each margin."""
    ends = np.cumsum(counts)
    return [points[end - count : end] for count, end in zip(counts, ends)]


def _row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, None] * right).reshape(-1, left.shape[1])


def product_basis(margins: Sequence[Margin]) -> Basis:
    """The unconstrained tensor product, with a penalty for each margin. One margin is a plain smooth."""
    turned, spectra = zip(*map(_diagonalised, margins))
    penalties = np.array([grid.ravel() for grid in np.meshgrid(*spectra, indexing="ij")])
    order = np.argsort(~penalties.any(0), kind="stable")
    return Basis(turned, np.eye(len(order))[:, order], penalties[:, order])


def _diagonalised(margin: Margin) -> tuple[Functions, np.ndarray]:
    """The functions along the penalty's eigenvectors, and its eigenvalues, scaled to a geometric mean of 1."""
    _, singular, axes = np.linalg.svd(margin.root)
    logs = 2 * np.log(singular[: len(axes) - margin.n_null])
    return margin.functions.mixed(axes.T), np.append(np.exp(logs - logs.mean()), np.zeros(margin.n_null))


def centred(basis: Basis, points: Points) -> Basis:
    """The functions that sum to 0 over the rows.

    Split the coefficients into penalised u and null n, and the column sums into c_u and c_n. The constraint is
    c_u'u + c_n'n = 0, and the constant function is null, so c_n is not 0. The new null space is u = 0 with c_n'n = 0.
    The range of the constrained penalty is the rest, n = -c_n (c_u'u) / |c_n|^2, where the penalty on u is unchanged.
    """
    of_penalised, of_null = np.split(basis.totals(points), [basis.n_penalised])
    mixing = basis.mixing.copy()
    penalised, null = np.split(mixing, [basis.n_penalised], axis=1)
    penalised -= np.outer(null @ of_null, of_penalised) / (of_null @ of_null)
    return Basis(basis.margins, mixing, basis.penalties).with_null_part(_orthogonal_to(of_null))


def centred_margin(margin: Margin, points: Points) -> Margin:
    """A margin of `ti`, whose functions sum to 0 over the rows.

    The change of coefficients must be orthonormal, because the other margins' penalties act on them too.
    """
    return margin.mixed(_orthogonal_to(margin.functions.totals(points)))


def _orthogonal_to(vector: np.ndarray) -> np.ndarray:
    return np.linalg.qr(vector[:, None], mode="complete").Q[:, 1:]


def in_own_values(margin: Margin, x: np.ndarray) -> Margin:
    """In terms of the function's values at evenly spaced points, as mgcv takes a `tp` or `ps` margin of a tensor."""
    values = evaluate(margin.functions, [np.linspace(x.min(), x.max(), margin.functions.width)]).T
    return margin.mixed(np.linalg.inv(values)) if np.linalg.cond(values) < 1e10 else margin


def by_level_basis(margin: Margin, points: Points) -> Basis:
    """For `fs`: a `tp` basis whose coefficients are independent random effects, the penalised ones with one variance.

    The null columns are polynomials that are orthonormal over the rows, and the others are orthogonal to them. So a
    null coefficient belongs to the curve's least-squares projection on those polynomials.
    """
    k, n_null, n_rows = margin.functions.width, margin.n_null, len(points[0])
    functions, n_penalised = margin.functions, k - n_null
    _, singular, axes = np.linalg.svd(margin.root[:, :n_penalised])
    penalised, null = np.eye(k)[:, :n_penalised] @ axes.T / singular, np.eye(k)[:, n_penalised:]
    gram = sum((values := evaluate(functions, take(points, span))) @ values.T for span in runs(n_rows)) / n_rows
    null = null @ np.linalg.inv(np.linalg.cholesky(null.T @ gram @ null)).T
    penalised = penalised - null @ null.T @ gram @ penalised
    penalised /= np.sqrt(np.trace(penalised.T @ gram @ penalised))
    is_penalised = np.arange(k) < n_penalised
    return Basis((functions,), np.hstack([penalised, null]), np.vstack([is_penalised, np.eye(k)[~is_penalised]]))

"""`relmat=`: known covariances between the levels of a grouping factor, read and checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Levels
from jaxglm.design.labels import tidy_label
from jaxglm.errors import InputError
from jaxglm.model.covariances.relation import LEAST_RIDGE
from jaxglm.runtime.tiles import aligned_empty

MAX_LISTED_LEVELS = 20_000
# A matrix that was stored with five or six digits is this far from the true one, relative to its diagonal.
_ROUNDING = 1e-5
_BLOCK = 512


@dataclass(frozen=True, eq=False)
class Relmat:
    """A symmetric matrix for the grouping factor `name`. `levels` are the labels of its rows and columns."""

    name: str
    levels: Levels
    values: np.ndarray = field(repr=False)

    @cached_property
    def ridge(self) -> float:
        """With this added to its diagonal, the matrix has a Cholesky factor, which is the cheapest check of it."""
        from scipy.linalg import lapack

        diagonal = np.diagonal(self.values)
        size, failed = diagonal.mean(), int(diagonal.argmin()) + 1
        # Errors of rounding in the entries move the eigenvalues by about their size times the root of the order.
        for ridge in (LEAST_RIDGE * size, _ROUNDING * size * len(diagonal) ** 0.5) if size > 0 else ():
            shifted = self.values.copy()
            np.fill_diagonal(shifted, diagonal + ridge)
            if not (failed := lapack.dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)[1]):
                return float(ridge)
        raise InputError(
            f"relmat[{self.name!r}] is no covariance matrix: it is 0, or not positive semi-definite, which first shows "
            f"at {self.levels[failed - 1]!r}. Check that row, and pass covariances rather than distances. If the "
            "matrix was rounded, or estimated pair by pair, set its negative eigenvalues to 0."
        )


def read_relmats(given: Any) -> dict[str, Relmat] | None:
    """Copies of the caller's matrices, by grouping factor."""
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise InputError('relmat must be a dict from grouping factors to matrices, as in relmat={"animal": A}.')
    return {name: _read(matrix, name) for name, matrix in given.items()} if given else None


def _read(matrix: Any, name: str) -> Relmat:
    if isinstance(matrix, Relmat):
        return matrix if matrix.name == name else replace(matrix, name=name)
    title = f"relmat[{name!r}]"
    if matrix is None:
        raise InputError(f"{title} is missing; a fit that is saved without its data loses it. Pass relmat= again.")
    if not isinstance(matrix, pd.DataFrame):
        kind = f"{type(matrix).__module__.partition('.')[0]}.{type(matrix).__name__}".removeprefix("builtins.")
        raise InputError(
            f"{title} is matched to the levels by label, so it must be a pandas DataFrame, not a {kind}. "
            "For an array, pass pd.DataFrame(A, index=labels, columns=labels)."
        )
    if matrix.empty or matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"{title} must be square, but it has {len(matrix):,} rows and {matrix.shape[1]:,} columns. If a column "
            "holds the labels, make it the index with set_index."
        )
    if len(matrix) > MAX_LISTED_LEVELS:
        raise InputError(
            f"{title} has {len(matrix):,} levels; the limit is {MAX_LISTED_LEVELS:,}. Leaving out levels without rows "
            "does not change the fit, so pass A.loc[kept, kept]."
        )
    levels = _labels(matrix.index, title)
    order = _labels(matrix.columns, title).find(levels)
    if order.min() < 0:
        raise InputError(
            f"{title} has no column for its rows {levels.take(np.flatnonzero(order < 0)).preview(3)}. Give its rows "
            "and its columns the same labels."
        )
    try:
        given = matrix.to_numpy(float)
    except (TypeError, ValueError):
        raise InputError(f"{title} must hold only numbers, with none missing.") from None
    values = aligned_empty(given.shape)
    for top in range(0, len(values), _BLOCK):
        # pandas may hold either the matrix or its transpose by rows, and a symmetric matrix is both.
        rows = slice(top, top + _BLOCK)
        values[rows] = given[rows].take(order, axis=1) if given.flags.c_contiguous else given.T[order[rows]]
    _symmetrise(values, levels, title)
    values.flags.writeable = False
    return Relmat(name, levels, values)


def _labels(index: pd.Index, title: str) -> Levels:
    """The labels as a grouping factor spells them. Several levels of an index are those of `a:b`."""
    parts = [Levels(index.get_level_values(j).tolist()) for j in range(index.nlevels)]
    labels = pd.Index([":".join(map(tidy_label, pieces)) for pieces in zip(*parts)], dtype=object)
    if labels.has_duplicates:
        raise InputError(f"{title} has the label {labels[labels.duplicated()][0]!r} twice. Keep one of them.")
    return Levels(labels.tolist())


def _symmetrise(values: np.ndarray, levels: Levels, title: str) -> None:
    """In place, and block by block, since a transposed copy of a large matrix is slow to make."""
    tolerance = _ROUNDING * np.abs(np.nan_to_num(np.diagonal(values), posinf=0, neginf=0)).max()
    for top in range(0, len(values), _BLOCK):
        for left in range(0, top + 1, _BLOCK):
            rows, columns = slice(top, top + _BLOCK), slice(left, left + _BLOCK)
            lower, upper = values[rows, columns], values[columns, rows].T
            with np.errstate(invalid="ignore"):
                agree = np.abs(lower - upper) <= tolerance
            if not agree.all():
                i, j = np.argwhere(~agree)[0]
                raise InputError(
                    f"{title} must be finite and symmetric, but for {levels[top + i]!r} and {levels[left + j]!r} it "
                    f"has {lower[i, j]:g} and {upper[i, j]:g}. Fill in both triangles."
                )
            lower[:] = upper[:] = (lower + upper) / 2

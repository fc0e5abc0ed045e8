"""A model matrix that keeps its variables and makes columns only on request."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxglm.design.contrasts import Coding
from jaxglm.design.limits import check_cells, check_columns
from jaxglm.design.terms import Term

if TYPE_CHECKING:
    from jaxglm.design.smooths import Smooth

_CELLS = 1 << 17  # numbers in one run, which then stays in the cache


class Coded(NamedTuple):
    """A block of columns that depends on the row only through a cell: `dense()[:, columns] == coding[codes]`."""

    columns: slice
    codes: np.ndarray
    coding: np.ndarray


class NumericPart(NamedTuple):
    """A numeric variable. It spans the whole table, so that dropping rows copies nothing."""

    values: np.ndarray  # (table rows,) or (table rows, width)
    rows: np.ndarray | None

    @property
    def width(self) -> int:
        return 1 if self.values.ndim == 1 else self.values.shape[1]

    @property
    def suffixes(self) -> list[str]:
        return [""] if self.values.ndim == 1 else [f"[{column + 1}]" for column in range(self.width)]

    def take(self, span: slice) -> NumericPart:
        return NumericPart(self.values[span], None) if self.rows is None else NumericPart(self.values, self.rows[span])

    def write(self, out: np.ndarray, column: int) -> None:
        values = self.values if self.values.ndim == 1 else self.values[:, column]
        if self.rows is None:
            out[...] = values
        else:
            values.take(self.rows, out=out, mode="clip")  # the default mode would buffer `out`


class FactorPart(NamedTuple):
    codes: np.ndarray  # of the kept rows
    coding: Coding

    @property
    def width(self) -> int:
        return self.coding.width

    @property
    def suffixes(self) -> list[str]:
        return self.coding.suffixes

    def take(self, span: slice) -> FactorPart:
        return FactorPart(self.codes[span], self.coding)

    def write(self, out: np.ndarray, column: int) -> None:
        self.coding.write(out, self.codes, column)


Part = NumericPart | FactorPart


class Matrix:
    """R's model matrix for some terms. Within a term the first variable varies fastest.

    The terms give the first `n_parametric` columns, and the `smooths` give the rest.
    """

    smooths: tuple[Smooth, ...] = ()

    def __init__(self, terms: tuple[Term, ...], intercept: bool, variables: Mapping[str, Part], n_rows: int) -> None:
        self.terms, self.intercept, self.variables, self.n_rows = terms, intercept, variables, n_rows
        self.is_factor = {label: isinstance(variables[label], FactorPart) for t in terms for label in t.variables}
        self._parts = [[variables[label] for label in term.variables] for term in terms]
        if any(self.is_factor.values()):
            self._fill_missing_margins()
        widths = [math.prod([part.width for part in parts]) for parts in self._parts]
        self._starts = list(accumulate(widths, initial=int(intercept)))
        self.n_parametric = self.n_columns = self._starts[-1]
        if terms:
            widest = max(widths)
            check_columns(self.n_columns, f"{widest:,} of them from {terms[widths.index(widest)].label}")

    def __repr__(self) -> str:
        return f"Matrix({self.n_rows:,} rows, {self.n_columns:,} columns)"

    def with_smooths(self, smooths: tuple[Smooth, ...]) -> Matrix:
        """The same terms followed by these smooths, whose columns must start at `n_parametric`."""
        whole = Matrix(self.terms, self.intercept, self.variables, self.n_rows)
        whole.smooths, whole.n_columns = smooths, self.n_parametric + sum(smooth.width for smooth in smooths)
        check_columns(whole.n_columns, f"{whole.n_columns - self.n_parametric:,} of them from smooths")
        return whole

    def _fill_missing_margins(self) -> None:
        """R's rule: a factor in a term gets contrasts if an earlier term covers the rest of that term.

        Otherwise it gets a column for every level. With no intercept, the first factor met gets them too.
        """
        earlier: defaultdict[str, set[int]] = defaultdict(set)  # the terms so far that hold each variable
        lacks_intercept = not self.intercept
        for position, (term, parts) in enumerate(zip(self.terms, self._parts)):
            for k, (label, part) in enumerate(zip(term.variables, parts)):
                if isinstance(part, FactorPart):
                    holders = sorted((earlier[other] for other in term.variables if other != label), key=len)
                    if lacks_intercept or holders and not set.intersection(*holders):
                        parts[k] = FactorPart(part.codes, Coding(part.coding.levels, "full"))
                    lacks_intercept = False
            for label in term.variables:
                earlier[label].add(position)

    @cached_property
    def names(self) -> tuple[str, ...]:
        names = ["Intercept"] if self.intercept else []
        for term, parts in zip(self.terms, self._parts):
            pieces = [[label + suffix for suffix in part.suffixes] for label, part in zip(term.variables, parts)]
            if self.intercept and pieces == [["Intercept"]]:  # a column of the table with that name
                pieces = [["`Intercept`"]]
            names += [":".join(combination[::-1]) for combination in product(*pieces[::-1])]
        return (*names, *(name for smooth in self.smooths for name in smooth.names))

    @cached_property
    def assign(self) -> np.ndarray:
        """For each column, 0 if it is the intercept and i + 1 if it belongs to `terms[i]`. The smooths follow them."""
        starts = [*self._starts, *(smooth.columns.stop for smooth in self.smooths)]
        return np.searchsorted(starts, np.arange(self.n_columns), side="right")

    def take(self, span: slice) -> Matrix:
        """A run of rows, with nothing copied."""
        taken = copy.copy(self)
        taken.n_rows = len(range(self.n_rows)[span])
        taken._parts = [[part.take(span) for part in parts] for parts in self._parts]
        taken.smooths = tuple(smooth.take(span) for smooth in self.smooths)
        return taken

    def dense(self) -> np.ndarray:
        """The whole matrix, of shape (rows, columns)."""
        check_cells("The model matrix", self.n_rows, self.n_columns)
        out = np.empty((self.n_columns, self.n_rows))
        self.write(out, range(self.n_columns))
        return out.T

    def write(self, out: np.ndarray, columns: Iterable[int]) -> None:
        """Write column `columns[i]` into `out[i, :n_rows]`, and touch nothing else."""
        scratch = np.empty(self.n_rows)  # its pages are only touched if there is an interaction
        columns = np.fromiter(columns, dtype=np.intp)
        for i, column in enumerate(columns.tolist()):
            if not 0 <= column < self.n_columns:
                raise IndexError(f"column {column} is outside a matrix of {self.n_columns} columns")
            term = bisect_right(self._starts, column) - 1
            if term < 0:
                out[i, : self.n_rows] = 1.0
            elif column < self.n_parametric:
                _write_product(out[i, : self.n_rows], self._parts[term], column - self._starts[term], scratch)
        for smooth in self.smooths:
            self._write_smooth(out, smooth, columns - smooth.columns.start)

    def _write_smooth(self, out: np.ndarray, smooth: Smooth, columns: np.ndarray) -> None:
        """A smooth computes all of its columns at once, so a choice of them is copied out of runs of rows."""
        places = np.flatnonzero((columns >= 0) & (columns < smooth.width))
        if not len(places):
            return
        if np.array_equal(columns[places[0] : places[-1] + 1], np.arange(smooth.width)):
            smooth.write(out[places[0] : places[-1] + 1])
            return
        for span in runs(self.n_rows, smooth.width):
            smooth.take(span).write(scratch := np.empty((smooth.width, span.stop - span.start)))
            out[places, span] = scratch[columns[places]]

    def wide_blocks(self, min_columns: int) -> list[Coded]:
        """The terms made only of factors that have at least `min_columns` columns."""
        blocks = []
        for parts, start, stop in zip(self._parts, self._starts, self._starts[1:]):
            factors = [part for part in parts if isinstance(part, FactorPart)]
            if stop - start >= min_columns and len(factors) == len(parts):
                coding = reduce(np.kron, [factor.coding.matrix() for factor in reversed(factors)])
                blocks.append(Coded(slice(start, stop), _cells(factors), coding))
        return blocks

    def times(self, coef: Any) -> np.ndarray:
        """The matrix times `coef`, of shape (columns,) or (columns, m). A factor costs one look-up for each row."""
        coef = np.asarray(coef, dtype=np.float64)
        if coef.shape[:1] != (self.n_columns,) or coef.ndim > 2:
            raise ValueError(f"coef has shape {coef.shape}, but the matrix has {self.n_columns} columns")
        by_column = coef if coef.ndim == 2 else coef[:, None]
        total = np.zeros((self.n_rows, by_column.shape[1]))
        if self.intercept:
            total += by_column[0]
        values, scratch = np.empty(self.n_rows), np.empty(self.n_rows)
        for parts, start, stop in zip(self._parts, self._starts, self._starts[1:]):
            factors = [part for part in parts if isinstance(part, FactorPart)]
            numeric = [part for part in parts if isinstance(part, NumericPart)]
            cells = _cells(factors) if factors else 0
            for column, by_cell in enumerate(_coef_by_cell(parts, by_column[start:stop])):
                if numeric:
                    _write_product(values, numeric, column, scratch)
                    total += values[:, None] * by_cell[cells]
                else:
                    total += by_cell[cells]
        for smooth in self.smooths:
            total += smooth.times(by_column[smooth.columns])
        return total if coef.ndim == 2 else total[:, 0]


class JoinedMatrix(Matrix):
    """Several matrices side by side, for a random term that spans formulas. A prefix goes before a matrix's names."""

    def __init__(self, matrices: Sequence[Matrix], prefixes: Sequence[str | None]) -> None:
        super().__init__((), False, {}, matrices[0].n_rows)
        ones: list[Part] = [NumericPart(np.broadcast_to(1.0, self.n_rows), None)]
        self._parts = [parts for matrix in matrices for parts in [ones] * matrix.intercept + matrix._parts]
        self._starts = list(accumulate((math.prod(part.width for part in parts) for parts in self._parts), initial=0))
        self.smooths = matrices[-1].smooths  # a term with a smooth is never joined to another
        self.n_parametric, self.n_columns = self._starts[-1], sum(matrix.n_columns for matrix in matrices)
        self.names = tuple(
            name if prefix is None else f"{prefix}:{name}"
            for matrix, prefix in zip(matrices, prefixes)
            for name in matrix.names
        )


def runs(n_rows: int, width: int = 16, *, least: int = 256) -> Iterator[slice]:
    """Runs of at `least` this many rows, which are otherwise short enough for temporaries of this width."""
    length = max(_CELLS // max(width, 1), least)
    return (slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length))


def _write_product(out: np.ndarray, parts: Iterable[Part], column: int, scratch: np.ndarray) -> None:
    for k, part in enumerate(parts):
        column, own = divmod(column, part.width)
        part.write(scratch if k else out, own)
        if k:
            out *= scratch


def _cells(factors: list[FactorPart]) -> np.ndarray:
    """Each row's combination of levels, the first factor varying fastest."""
    cells = factors[-1].codes
    for factor in factors[-2::-1]:
        cells = cells * len(factor.coding.levels) + factor.codes
    return cells


def _coef_by_cell(parts: list[Part], coef: np.ndarray) -> np.ndarray:
    """A term's coefficients with the contrasts multiplied out, as (numeric columns, cells, m)."""
    slowest_first = parts[::-1]
    m = coef.shape[1]
    tensor = coef.reshape(*(part.width for part in slowest_first), m)
    numeric_axes = []
    for axis, part in enumerate(slowest_first):
        if isinstance(part, NumericPart):
            numeric_axes.append(axis)
        else:
            front = np.moveaxis(tensor, axis, 0)
            by_level = part.coding.times(front.reshape(part.width, -1))
            tensor = np.moveaxis(by_level.reshape(len(by_level), *front.shape[1:]), 0, axis)
    count = len(numeric_axes)
    tensor = np.moveaxis(tensor, numeric_axes, range(count))
    return tensor.reshape(math.prod(tensor.shape[:count]), math.prod(tensor.shape[count:-1]), m)

"""A model matrix as a solver's predictor: stored once, made orthonormal, with aliased columns found by R's rule."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.design import Coded, Matrix
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.runtime.devices import side_by_side
from jaxglm.runtime.programs import program, to_device
from jaxglm.runtime.tiles import aligned_empty, pad_rows
from jaxglm.runtime.triangular import sparse_times, upper_inverse, upper_times

_ALIASED = 1e-7  # R's tolerance, but relative to the centred column, so that a shift changes nothing
_WIDE_FACTOR = 16
_LONG_TABLE = 8192
_LARGE_BUFFER = 2_000_000  # numbers; threads then share the cost of touching new memory
_CHUNK = 16_384
_PANEL = 64
_UNTHREADED = 200_000

_weighted_gram = program(Predictor.gram)


@dataclass(frozen=True, eq=False)
class Columns:
    """The model matrix is `stored` times `frame` times `coordinates`, where the first two give orthonormal columns.

    Attributes:
        kept: The positions of the columns that are estimated.
        root: Upper triangular; `root @ beta[kept]` are the predictor's coefficients, before padding.
    """

    names: tuple[str, ...]
    intercept: bool
    frame: np.ndarray
    coordinates: np.ndarray
    predictor: Predictor
    kept: np.ndarray
    root: np.ndarray

    @staticmethod
    def build(matrix: Matrix, n_padded: int, near: np.ndarray | None = None) -> "Columns":
        """Orthonormal over the rows that are `near`, by default all."""
        n_rows, width = matrix.n_rows, len(matrix.names)
        wide = matrix.wide_blocks(_WIDE_FACTOR) if n_rows > _LONG_TABLE else []
        in_dense = np.ones(width, bool)
        for block in wide:
            in_dense[block.columns] = False
        n_dense = int(in_dense.sum())
        buffer = aligned_empty((_padded_width(n_dense, n_rows), n_padded))
        written = np.flatnonzero(in_dense)
        if buffer.size < _LARGE_BUFFER:
            matrix.write(buffer, written)
        else:
            side_by_side(lambda first: matrix.write(buffer[first::4], written[first::4]), range(4))
        buffer[n_dense:] = 0
        dense = buffer[:n_dense, :n_rows]
        loading = np.zeros((n_dense + sum(len(block.coding) for block in wide), width))
        loading[:n_dense, in_dense], start = np.eye(n_dense), n_dense
        for block in wide:
            loading[start : (start := start + len(block.coding)), block.columns] = block.coding

        direct = _by_cholesky(_gram(dense, wide), loading) if near is None else None
        frame, coordinates = direct or _by_qr(
            dense, wide, loading, matrix.intercept, slice(None) if near is None else near
        )
        buffer[:, n_rows:] = buffer[:, n_rows - 1 : n_rows]
        frame = np.concatenate([frame[:n_dense], np.zeros((len(buffer) - n_dense, frame.shape[1])), frame[n_dense:]])
        codes = tuple(pad_rows(np.asarray(block.codes, np.int32), n_padded) for block in wide)
        marks = None if near is None else pad_rows(near.astype(float), n_padded)
        stored = to_device(Stored(buffer, codes, tuple(len(block.coding) for block in wide), marks))
        predictor = Predictor(stored, np.zeros((len(frame), _padded_width(width, n_rows))), 1.0)
        columns = Columns(matrix.names, matrix.intercept, frame, coordinates, predictor, np.arange(width), coordinates)
        return columns._with(columns.kept, frame, coordinates) if direct else columns.select(np.arange(width))

    def in_unit(self, predictor: Predictor) -> "Columns":
        """With this predictor, which differs only in its unit."""
        predictor = replace(predictor, basis=np.asarray(predictor.basis))  # Products with JAX's would be in 32 bits.
        return replace(self, predictor=predictor, root=self.root * (self.predictor.unit / predictor.unit))

    def _with(self, kept: np.ndarray, directions: np.ndarray, root: np.ndarray) -> "Columns":
        basis = np.zeros(self.predictor.basis.shape)
        basis[:, : len(kept)] = directions * self.predictor.unit
        predictor = Predictor(self.predictor.stored, basis, self.predictor.unit)
        return replace(self, predictor=predictor, kept=kept, root=root / self.predictor.unit)

    def select(self, columns: np.ndarray) -> "Columns":
        """Only these columns, less any that depends on earlier ones. The stored rows and all shapes stay."""
        columns = np.asarray(columns, int)
        chosen = self.coordinates[:, columns]
        centred = self.intercept and len(columns) > 0 and columns[0] == 0
        independent, directions, root = _gram_schmidt(chosen, _least_lengths(chosen, centred))
        return self._with(columns[independent], self.frame @ directions, root)

    @cached_property
    def to_coef(self) -> np.ndarray:
        """The matrix that maps the predictor's padded coefficients to those of the kept columns."""
        mapping = np.zeros((len(self.kept), self.predictor.width))
        mapping[:, : len(self.kept)] = upper_inverse(self.root)
        return mapping

    @cached_property
    def directions(self) -> np.ndarray:
        """The predictor's columns in the frame."""
        return self.coordinates[:, self.kept] @ self.to_coef

    def beyond(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What further columns, shaped (columns, rows), add to these.

        Returns new columns like the predictor's and orthogonal to them, and the `root` of those that are not aliased.
        """
        n_rows, size = columns.shape[1], np.linalg.norm(columns, axis=1)
        left = columns - self.intercept * columns.mean(1, keepdims=True)
        least = np.maximum(_ALIASED * np.linalg.norm(left, axis=1), 1e-13 * size)
        for column in (*left, *left):  # The second round removes what rounding left.
            column -= self.times(self.predictor.project_on_host(column), n_rows)
        _, directions, root = _gram_schmidt(left.T, least)
        scale = np.sqrt(n_rows) * self.predictor.unit
        return directions.T * scale, root / scale

    @property
    def free(self) -> np.ndarray:
        return np.arange(self.predictor.width) < len(self.kept)

    def coef(self, part: np.ndarray) -> np.ndarray:
        """All coefficients in the caller's units, NaN where not estimated, from the predictor's part of x."""
        coef = np.full(len(self.names), np.nan)
        coef[self.kept] = self.to_coef @ part
        return coef

    def part(self, coef: np.ndarray) -> np.ndarray:
        """The predictor's part of x that comes closest to the fit of these coefficients, with NaN as 0."""
        part, chosen = np.zeros(self.predictor.width), self.coordinates[:, self.kept]
        products = self.coordinates @ np.nan_to_num(coef) @ chosen / self.predictor.unit**2
        part[: len(self.kept)] = products @ self.to_coef[:, : len(self.kept)]
        return part

    def times(self, part: np.ndarray, n_rows: int) -> np.ndarray:
        """The first `n_rows` values of the predictor at its part of x."""
        return self.predictor.times_on_host(part, n_rows)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X'WX for the predictor's part of x, with one weight for each of the caller's rows."""
        padded = np.pad(np.asarray(weights, float), (0, self.predictor.stored.dense.shape[1] - len(weights)))
        return _weighted_gram(self.predictor, padded)

    def coordinates_of(self, values: np.ndarray) -> np.ndarray | None:
        """The part of x at which the predictor takes these values on the rows; None if there is none."""
        part = self.predictor.project_on_host(values)
        return part if np.linalg.norm(values - self.times(part, len(values))) <= 1e-6 * np.linalg.norm(values) else None

    def aliases(self) -> np.ndarray:
        """Each column as a combination of the estimated ones, shaped (estimated, all)."""
        null, combinations = self.null_space(self.kept), np.eye(len(self.names))[self.kept]
        aliased = np.setdiff1d(np.arange(len(self.names)), self.kept)
        involved = np.abs(null) * np.linalg.norm(self.coordinates, axis=0)[:, None] > 1e-4
        combinations[:, aliased] = -(null * involved)[self.kept] / np.diagonal(null[aliased])
        return combinations

    def in_callers_units(self, rows: np.ndarray) -> np.ndarray:
        """A matrix with a row for each entry of the predictor's part of x, as one for each column: 0 where aliased."""
        converted = np.zeros((len(self.names), rows.shape[1]))
        converted[self.kept] = upper_times(self.to_coef[:, : len(self.kept)], rows[: len(self.kept)])
        return converted

    def null_space(self, spanning: np.ndarray) -> np.ndarray:
        """A direction that changes no fitted row for each column outside `spanning`, in units of rounding error."""
        aliased = np.setdiff1d(np.arange(len(self.names)), spanning)
        directions, dependent = np.zeros((len(self.names), len(aliased))), self.coordinates[:, aliased]
        if not len(aliased):
            return directions
        own, constant = self.coordinates[:, spanning], self.coordinates[:, : int(self.intercept)]
        inverse = self.to_coef[:, : len(self.kept)] / self.predictor.unit
        if not np.array_equal(spanning, self.kept):
            inverse = upper_inverse(np.linalg.qr(own).R)
        directions[aliased], constant = np.eye(len(aliased)), constant / np.linalg.norm(constant, axis=0)
        for _ in range(3):  # The normal equations lose digits, which the later rounds win back.
            directions[spanning] -= inverse @ (inverse.T @ (own.T @ (dependent + own @ directions[spanning])))
        spread = np.linalg.norm(dependent - constant @ (constant.T @ dependent), axis=0)
        return directions / (100 * _ALIASED * spread + 1e-11 * np.linalg.norm(dependent, axis=0) + 1e-13)


def _padded_width(width: int, n_rows: int) -> int:
    """Spare columns let a changed formula reuse the program, but on a long table they cost time."""
    step = 12 if n_rows <= 2048 else 8 if n_rows <= _LONG_TABLE else 4
    return -(-max(width, 1) // step) * step


def _gram(dense: np.ndarray, wide: list[Coded]) -> np.ndarray:
    """Mean products of the stored columns."""
    # Small products stay on one thread. BLAS's threads would go on spinning, and take a core from the fit.
    step = _UNTHREADED // max(len(dense), 1) ** 2 if len(dense) <= 16 else dense.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        gram = sum((part := dense[:, start : start + step]) @ part.T for start in range(0, dense.shape[1], step))
    cells = [(block.codes.astype(np.intp), len(block.coding)) for block in wide]
    for index, (codes, size) in enumerate(cells):
        links = [np.bincount(codes, row, size)[None] for row in dense]
        links += [np.bincount(other * size + codes, minlength=n * size).reshape(n, size) for other, n in cells[:index]]
        border = np.concatenate([np.zeros((0, size)), *links])
        gram = np.block([[gram, border], [border.T, np.diag(np.bincount(codes, minlength=size))]])
    return gram / dense.shape[1]


def _by_cholesky(gram: np.ndarray, loading: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The frame and the coordinates, unless the columns are too near dependence for their cross-products."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = sparse_times(loading.T, sparse_times(loading.T, gram).T)
    try:
        root = np.linalg.cholesky(products).T
        inverse = upper_inverse(root)
    except np.linalg.LinAlgError:
        return None
    inflation = (inverse**2).sum(1) * np.diagonal(products)
    return (sparse_times(loading, inverse), root) if (inflation < 1e5).all() else None


def _by_qr(
    dense: np.ndarray, wide: list[Coded], loading: np.ndarray, intercept: bool, near: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The frame and the coordinates, after making the dense columns orthonormal on the `near` rows, in place."""
    wide = [block._replace(codes=block.codes[near]) for block in wide]
    n_dense, n_rows = dense[:, near].shape
    # An empty cell's column must stay exactly 0, since rounding error would pass for a direction of its own.
    occurs = np.concatenate([dense[:, near].any(1), *(np.bincount(b.codes, minlength=len(b.coding)) > 0 for b in wide)])
    nonzero = loading[occurs].any(0)
    undo = np.eye(n_dense)
    if intercept:
        undo[0, 1:] = dense[1:, near].mean(1)
        dense[1:] -= undo[0, 1:, None]
    if n_dense:
        root = np.linalg.qr(
            np.concatenate([np.linalg.qr(chunk.T, mode="r") for chunk in _chunks(dense[:, near])]), mode="r"
        )
        sizes = np.abs(root).max(0) / np.sqrt(n_rows)
        sizes[sizes == 0] = 1
        _, singular, axes = np.linalg.svd(root / sizes / np.sqrt(n_rows), full_matrices=False)
        rank = int((singular > 1e-13 * singular[0]).sum())
        for chunk in _chunks(dense):
            chunk[:rank], chunk[rank:] = axes[:rank] / singular[:rank, None] / sizes @ chunk, 0
        loading[:rank], loading[rank:n_dense] = (
            singular[:rank, None] * axes[:rank] * sizes @ undo @ loading[:n_dense],
            0,
        )
    gram = _gram(dense[:, near], wide)
    sizes = np.sqrt(np.diagonal(gram) + (np.diagonal(gram) == 0))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    vectors, values = vectors[:, values > 1e-11], np.sqrt(values[values > 1e-11])
    return vectors / values / sizes[:, None], sparse_times(loading.T, vectors * values * sizes[:, None]).T * nonzero


def _chunks(dense: np.ndarray) -> list[np.ndarray]:
    return [dense[:, start : start + _CHUNK] for start in range(0, dense.shape[1], _CHUNK)]


def _least_lengths(columns: np.ndarray, centred: bool) -> np.ndarray:
    """How much of each column must be left beside those before it, for it not to be aliased."""
    size = np.linalg.norm(columns, axis=0)
    least = _ALIASED * size
    if centred and columns.shape[1] > 1:
        constant = columns[:, 0] / size[0]
        spread = np.linalg.norm(columns[:, 1:] - np.outer(constant, constant @ columns[:, 1:]), axis=0)
        least[1:] = np.maximum(_ALIASED * spread, 1e-13 * size[1:])
    return least


def _gram_schmidt(columns: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which columns add a direction to those before them, and the QR factors of those columns."""
    directions, root = np.linalg.qr(columns)
    if len(root) == columns.shape[1] and (np.abs(np.diagonal(root)) > least).all():
        return np.ones(len(root), bool), directions, root
    independent, found, rank = np.zeros(columns.shape[1], bool), np.zeros(directions.T.shape), 0
    for start in range(0, columns.shape[1], _PANEL):
        # One product of matrices serves a whole panel, and is many times quicker than one for each column.
        panel, before = _without(found[:rank], columns.T[start : start + _PANEL]), rank
        for index, column in enumerate(panel, start):
            column = _without(found[before:rank], column)
            if rank < len(columns) and (length := np.linalg.norm(column)) > least[index]:
                independent[index], found[rank], rank = True, column / length, rank + 1
        found[before:rank] -= found[before:rank] @ found[:before].T @ found[:before]
    return independent, *np.linalg.qr(columns[:, independent])


def _without(directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What is left of the rows beside these orthonormal directions."""
    for _ in range(2):  # The second round removes what rounding left.
        rows = rows - rows @ directions.T @ directions
    return rows

"""A model matrix as a solver's predictor: stored once, made orthonormal, with aliased columns found by R's rule."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxglm.design import Matrix
from jaxglm.fitting.frames import (
    ALIASED,
    LARGE_BUFFER,
    frame_by_cholesky,
    frame_by_qr,
    gram_schmidt,
    least_lengths,
    mean_products,
)
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.runtime.devices import side_by_side
from jaxglm.runtime.programs import program, to_device
from jaxglm.runtime.tiles import aligned_empty, pad_rows
from jaxglm.runtime.triangular import upper_inverse, upper_times

_WIDE_FACTOR = 16
_LONG_TABLE = 8192

_weighted_gram = program(Predictor.gram)


@dataclass(frozen=True, eq=False)
class Columns:
    """The model matrix is `stored` times `frame` times `coordinates`, where the first two give orthonormal columns.

    A smooth's penalised columns are only scaled, so that their penalties stay diagonal. They count as orthogonal to
    all others, and are never aliased: the penalty determines them.

    Attributes:
        names: As the parameters are known, with any predictor's name in front.
        penalties: The diagonal of each penalty in the caller's coefficients, one a row.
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
    penalties: np.ndarray

    @staticmethod
    def build(matrix: Matrix, n_padded: int, near: np.ndarray | None = None) -> "Columns":
        """Orthonormal over the rows that are `near`, by default all."""
        n_rows, width, penalties = matrix.n_rows, len(matrix.names), _penalties(matrix)
        wide, penalised = matrix.wide_blocks(_WIDE_FACTOR) if n_rows > _LONG_TABLE else [], penalties.any(0)
        in_dense = np.array(~penalised)
        for block in wide:
            in_dense[block.columns] = False
        written, n_dense = np.append(np.flatnonzero(in_dense), np.flatnonzero(penalised)), int(in_dense.sum())
        buffer = aligned_empty((_padded_width(len(written), n_rows), n_padded))
        _write(matrix, buffer, written)
        dense = buffer[:n_dense, :n_rows]
        loading = np.zeros((n_dense + sum(len(block.coding) for block in wide), width))
        loading[:n_dense, in_dense], start = np.eye(n_dense), n_dense
        for block in wide:
            loading[start : (start := start + len(block.coding)), block.columns] = block.coding
        loading = loading[:, ~penalised] if len(penalties) else loading

        direct = frame_by_cholesky(mean_products(dense, wide), loading) if near is None else None
        frame, coordinates = direct or frame_by_qr(
            dense, wide, loading, matrix.intercept, slice(None) if near is None else near
        )
        buffer[:, n_rows:] = buffer[:, n_rows - 1 : n_rows]
        frame = np.concatenate([frame[:n_dense], np.zeros((len(buffer) - n_dense, frame.shape[1])), frame[n_dense:]])
        if len(penalties):
            sample = buffer[n_dense : len(written), : n_rows : n_rows // _LONG_TABLE + 1]
            sizes, direct = np.sqrt((sample**2).mean(1)), None
            sizes[sizes == 0] = 1
            frame = np.hstack([frame, np.eye(len(frame), len(sizes), -n_dense) / sizes])
            coordinates = np.vstack(
                [coordinates @ np.eye(width)[~penalised], np.eye(width)[penalised] * sizes[:, None]]
            )
        codes = tuple(pad_rows(np.asarray(block.codes, np.int32), n_padded) for block in wide)
        marks = None if near is None else pad_rows(near.astype(float), n_padded)
        stored = to_device(Stored(buffer, codes, tuple(len(block.coding) for block in wide), marks))
        predictor, every = (
            Predictor(stored, np.zeros((len(frame), _padded_width(width, n_rows))), 1.0),
            np.arange(width),
        )
        columns = Columns(matrix.names, matrix.intercept, frame, coordinates, predictor, every, coordinates, penalties)
        return columns._with(every, frame, coordinates) if direct else columns.select(every)

    @property
    def solvers_penalties(self) -> np.ndarray:
        """The `penalties` on the predictor's part of x."""
        scaled = self.penalties[:, self.kept] / np.diagonal(self.root) ** 2
        return np.pad(scaled, [(0, 0), (0, self.predictor.width - len(self.kept))])

    def unpenalised(self) -> "Columns":
        return self.select(self.kept[~self.penalties[:, self.kept].any(0)]) if len(self.penalties) else self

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
        independent, directions, root = gram_schmidt(chosen, least_lengths(chosen, centred))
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
        least = np.maximum(ALIASED * np.linalg.norm(left, axis=1), 1e-13 * size)
        for column in (*left, *left):  # The second round removes what rounding left.
            column -= self.times(self.predictor.project_on_host(column), n_rows)
        _, directions, root = gram_schmidt(left.T, least)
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
        if len(spanning) == len(self.names):
            return np.zeros((len(self.names), 0))
        aliased = np.setdiff1d(np.arange(len(self.names)), spanning)
        directions, dependent = np.zeros((len(self.names), len(aliased))), self.coordinates[:, aliased]
        own, constant = self.coordinates[:, spanning], self.coordinates[:, : int(self.intercept)]
        inverse = self.to_coef[:, : len(self.kept)] / self.predictor.unit
        if not np.array_equal(spanning, self.kept):
            inverse = upper_inverse(np.linalg.qr(own).R)
        directions[aliased], constant = np.eye(len(aliased)), constant / np.linalg.norm(constant, axis=0)
        for _ in range(3):  # The normal equations lose digits, which the later rounds win back.
            directions[spanning] -= inverse @ (inverse.T @ (own.T @ (dependent + own @ directions[spanning])))
        spread = np.linalg.norm(dependent - constant @ (constant.T @ dependent), axis=0)
        return directions / (100 * ALIASED * spread + 1e-11 * np.linalg.norm(dependent, axis=0) + 1e-13)


def _penalties(matrix: Matrix) -> np.ndarray:
    rows = [np.zeros((0, matrix.n_columns))]
    for smooth in matrix.smooths:
        rows.append(np.zeros((len(smooth.penalties), matrix.n_columns)))
        rows[-1][:, smooth.columns] = smooth.penalties
    return np.concatenate(rows)


def _write(matrix: Matrix, buffer: np.ndarray, written: np.ndarray) -> None:
    if buffer.size < LARGE_BUFFER:
        matrix.write(buffer, written)
    else:
        ends = np.linspace(0, matrix.n_rows, 5).astype(int)
        spans = [slice(first, last) for first, last in zip(ends, ends[1:])]
        side_by_side(lambda span: matrix.take(span).write(buffer[:, span], written), spans)
    buffer[len(written) :] = 0


def _padded_width(width: int, n_rows: int) -> int:
    """Spare columns let a changed formula reuse the program, but on a long table they cost time."""
    step = 12 if n_rows <= 2048 else 8 if n_rows <= _LONG_TABLE else 4
    return -(-max(width, 1) // step) * step

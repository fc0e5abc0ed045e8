"""Where the rows lie within their groups, in NumPy: what a structure is sized and started from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.runtime.tiles import bucket


@dataclass(frozen=True, eq=False)
class Positions:
    """The rows sorted by group, and within a group by position if that is one number.

    Attributes:
        rows: Where each is among the model's rows.
        first: Marks the first row of each group.
        coordinates: Shaped (rows, dimensions). Where the structure has no position, a row's rank in its group.
        arms: Which set of parameters applies to each row. It is the same throughout a group.
    """

    rows: np.ndarray
    first: np.ndarray
    coordinates: np.ndarray
    arms: np.ndarray

    @staticmethod
    def of(groups: np.ndarray, coordinates: np.ndarray | None = None, arms: np.ndarray | None = None) -> "Positions":
        """From each row's codes and its (rows, dimensions) coordinates."""
        times = coordinates[:, 0] if coordinates is not None and coordinates.shape[1] == 1 else np.zeros(len(groups))
        change = np.diff(groups)
        in_order = ((change > 0) | (change == 0) & (np.diff(times) >= 0)).all()
        rows = np.arange(len(groups)) if in_order else np.lexsort((times, groups))
        first = np.append(True, (change if in_order else np.diff(groups[rows])) != 0)
        arms = np.zeros(len(rows), np.int32) if arms is None else arms[rows]
        return Positions(rows, first, _ranks(first)[:, None] + 0.0 if coordinates is None else coordinates[rows], arms)

    @cached_property
    def groups(self) -> np.ndarray:
        return np.cumsum(self.first) - 1

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(np.flatnonzero(self.first), append=len(self.first))

    @cached_property
    def ranks(self) -> np.ndarray:
        """How many rows of its group come before each row."""
        return _ranks(self.first)

    @cached_property
    def n_arms(self) -> int:
        return int(self.arms.max()) + 1

    @cached_property
    def lags(self) -> np.ndarray:
        """The distance along the first coordinate from the row before, and 0 at the start of a group."""
        return np.diff(self.coordinates[:, 0], prepend=0.0) * ~self.first

    @cached_property
    def grid(self) -> np.ndarray:
        """The distinct values of the first coordinate, which are called visits."""
        return np.unique(self.coordinates[:, 0])

    @cached_property
    def visits(self) -> np.ndarray:
        """Each row's place in `grid`."""
        return np.searchsorted(self.grid, self.coordinates[:, 0])

    @cached_property
    def stride(self) -> int:
        """For positions that are whole numbers, the longest step that divides the distance between any two."""
        return math.gcd(*map(int, np.unique(np.diff(self.grid)))) or 1

    def in_order(self) -> np.ndarray:
        """The places of an arrangement that keeps the rows in their order: each row's index, then -1 for padding."""
        n_rows = len(self.rows)
        return np.pad(np.arange(n_rows), (0, bucket(n_rows) - n_rows), constant_values=-1)

    def by_visit(self, values: np.ndarray) -> np.ndarray:
        """One value a row as a table of groups by visits, with 0 for a missed visit."""
        table = np.zeros((len(self.sizes), len(self.grid)))
        table[self.groups, self.visits] = values
        return table

    def neighbours_correlation(self, residuals: np.ndarray, chosen: np.ndarray | None = None) -> float:
        """The correlation of each row, or each `chosen` one, with the row before it in its group."""
        paired = (~self.first if chosen is None else chosen & ~self.first)[1:]
        earlier, later = residuals[:-1] * paired, residuals[1:] * paired
        return float(earlier @ later / (np.sqrt((earlier @ earlier) * (later @ later)) + 1e-300))


def _ranks(first: np.ndarray) -> np.ndarray:
    index = np.arange(len(first))
    return index - np.maximum.accumulate(index * first)

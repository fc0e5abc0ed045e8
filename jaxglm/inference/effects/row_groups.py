"""`RowGroups`: weighted averages over a design's rows within the levels of some columns, with their gradients."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor
from jaxglm.design.factor import cross
from jaxglm.design.row_products import runs
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.effects.new_rows import row_argument
from jaxglm.inference.effects.reference_grid import find_variable
from jaxglm.inference.effects.row_predictors import RowPredictors


class RowGroups(NamedTuple):
    """The groups of rows that `by=` makes. Without `by`, all the rows are one group.

    Attributes:
        codes: Each row's group.
        shares: Each row's part of its group's weight. A row that lacks a level or a weight has none.
        levels: For each column, its label in each group.
    """

    codes: np.ndarray
    shares: np.ndarray
    levels: list[pd.Index]

    @classmethod
    def of(cls, fit: Record, design: Design, by: Any, weights: Any) -> Self:
        sizes = np.ones(design.n_rows) if weights is None else np.nan_to_num(row_argument(design, "weights", weights))
        if not sizes.any():
            raise InputError("weights is 0 or missing in every row.")
        names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        if not all(isinstance(name, str) for name in names):
            raise InputError("by must be the name of a column, or a list of such names.")
        if not names:
            return cls(np.zeros(design.n_rows, int), sizes / sizes.sum(), [])
        factors = dict(_factor(fit, design, name) for name in names)
        codes = cross(list(factors.values())).codes
        if not len(counted := np.flatnonzero((codes >= 0) & (sizes > 0))):
            raise InputError(f"No row has a value of {', '.join(factors)} to average within.")
        _, first, found = np.unique(codes[counted], return_index=True, return_inverse=True)
        codes, shares = np.zeros(design.n_rows, int), np.zeros(design.n_rows)
        codes[counted], shares[counted] = found, sizes[counted] / np.bincount(found, sizes[counted])[found]
        levels = [pd.Index(own.take(counted[first]).to_pandas(), name=name) for name, own in factors.items()]
        return cls(codes, shares, levels)

    @property
    def n_groups(self) -> int:
        return len(self.levels[0]) if self.levels else 1

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of each column of `values` in each group."""
        return np.column_stack([np.bincount(self.codes, column, self.n_groups) for column in values.T])

    def any(self, rows: np.ndarray) -> np.ndarray:
        """Whether a condition holds on some row of each group that has a share in it."""
        return np.bincount(self.codes[rows & (self.shares > 0)], minlength=self.n_groups) > 0

    def gradients(self, rows: RowPredictors, derivatives: list[np.ndarray]) -> np.ndarray:
        """The gradient of each group's sum in the stacked parameters, from the derivatives in each row's inputs."""
        from scipy.sparse import coo_array

        total = rows.total_gradient(derivatives)
        if self.n_groups == 1:
            return total[None]
        found = np.zeros((self.n_groups, len(total)))
        for span in runs(rows.n_rows, len(total)):
            blocks = [
                np.ones((span.stop - span.start, 1)) if m is None else m.take(span).dense() for m in rows.matrices
            ]
            blocks = [own[span, None] * block for own, block in zip(derivatives, blocks)]
            blocks += [rows.theta_gradients(derivatives, span)] if rows.reads_theta else []
            present, codes = np.unique(self.codes[span], return_inverse=True)
            summing = coo_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
            found[present] += summing @ np.hstack(blocks)
        return found


def _factor(fit: Record, design: Design, given: str) -> tuple[str, Factor]:
    """A column's name and its levels. A variable of the model may be written as the formula has it."""
    is_term = given not in design.table and "(" in given
    name = find_variable(fit, given, fit.recipe.predictors(everything=True)) if is_term else given
    return name, design.labels("by", name)

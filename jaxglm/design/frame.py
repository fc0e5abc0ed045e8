"""R's model frame: every variable of a model on the whole table, and the choice of the rows to keep."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.alignment import match_rows
from jaxglm.design.columns import Column, refuse_numbers_as_text, to_column
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor, label_of
from jaxglm.design.limits import check_cells, check_columns
from jaxglm.design.sources import for_pandas
from jaxglm.design.syntax import Node
from jaxglm.design.table import Table
from jaxglm.design.terms import Places, Term
from jaxglm.design.values import is_labelled, numbers
from jaxglm.errors import InputError
from jaxglm.habits import model_advice

_NO_ROWS = np.empty(0, dtype=np.intp)


class Frame:
    """Collects variables, noting their gaps; `select` then settles `rows`, `missing_rows` and `n_rows`."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.table = evaluator, evaluator.table
        self.nodes: dict[str, Node] = {}  # the variables of terms, by label
        self.variables: dict[str, Column] = {}
        self.groupings: dict[str, Factor] = {}
        self.numbers: dict[str, np.ndarray] = {}  # what `number` has read, by label
        self.rows: np.ndarray | None = None
        self.missing_rows = _NO_ROWS
        self.n_rows = self.table.n_rows
        self._basis_columns = 0
        self._gaps: dict[str, np.ndarray] = {}
        self._faults: list[tuple[str, np.ndarray, Node | None]] = []  # errors only if they are in a row that is kept

    def add_terms(self, terms: Iterable[Term]) -> None:
        for term in terms:
            for node in term.nodes:
                if node.text not in self.variables:
                    self.nodes[node.text], self.variables[node.text] = node, self.evaluate(node)

    def add_grouping(self, term: Term) -> None:
        for node in term.nodes:
            if isinstance(term, Places):
                self.number(node)
            elif node.text not in self.groupings:
                self.groupings[node.text] = self.evaluator.grouping(node)
                self._inspect(node.title, self.groupings[node.text], node)

    def evaluate(self, node: Node, *, constant: bool = False) -> Column:
        value = self.evaluator.variable(node, constant=constant)
        if isinstance(value, np.ndarray) and value.ndim == 2:  # stop before many bases fill the memory
            self._basis_columns += value.shape[1]
            check_columns(self._basis_columns, f"counting as far as {node.text}")
            check_cells("The formula's bases", len(value), self._basis_columns)
        self._inspect(node.title, value, node)
        return value

    def number(self, node: Node, *, infinite: bool = False, required: bool = True) -> np.ndarray:
        """One numeric column, which may hold infinities if `infinite` and gaps unless `required`."""
        value = self.evaluator.variable(node, constant=True)
        if isinstance(value, Factor) and is_labelled(value):
            raise InputError(f"{node.title} must be numeric, but it holds {value.levels.preview()}.")
        if (values := numbers(value)).ndim != 1:
            raise InputError(f"{node.text} must be a single numeric column.")
        self._inspect(node.title, values, node, infinite=infinite, required=required)
        self.numbers[node.text] = values
        return values

    def drop(self, title: str, rows: np.ndarray) -> None:
        """Count the rows of this mask as missing."""
        self._gaps[title] = rows

    def refuse(self, problem: str, rows: np.ndarray, node: Node | None) -> None:
        """Raise in `select` if a row of this mask is kept. The message shows the columns that `node` reads."""
        if rows.any():
            self._faults.append((problem, rows, node))

    def offset(self, nodes: Iterable[Node], given: Any) -> np.ndarray | None:
        """The sum of the formula's offsets and the `offset=` argument."""
        total = None if given is None else self.argument("offset", given)
        for node in nodes:
            value = self.evaluate(node, constant=True)
            if isinstance(value, Factor) or value.ndim != 1:
                raise InputError(f"{node.text} must be a single numeric column.")
            total = value if total is None else total + value
        return total

    def weights(self, given: Any, *, required: bool = True) -> np.ndarray | None:
        if given is None:
            return None
        weights = self.argument("weights", given, required=required)
        self.refuse(f"{_argument_title('weights', given)} is negative", weights < 0, None)
        return weights

    def argument(self, role: str, given: Any, *, required: bool = True) -> np.ndarray:
        """`weights=` or `offset=`: the name of a column, or a number for each row of the table."""
        title = _argument_title(role, given)
        if isinstance(given, str) and given not in self.table and not set(given).isdisjoint("(/*^"):
            way = f"Write offset({given}) in the formula" if role == "offset" else "Compute it and pass the array"
            if given.startswith("var"):  # one of nlme's variance functions
                way = model_advice(given.partition("(")[0]).strip(" .") or way
            raise InputError(f"{role}= takes a column's name, and the table has no column {given!r}. {way}.")
        if isinstance(given, str):
            column = self.evaluator.column(given)
        else:
            column = to_column(row_values(role, given, self.table, "number"), role)
        if isinstance(column, Factor) and is_labelled(column):
            refuse_numbers_as_text(column, given if isinstance(given, str) else role)
            raise InputError(f"{title} must be numeric, but it holds {column.levels.preview()}.")
        self._inspect(title, values := numbers(column), None, required=required)
        return values

    def _inspect(
        self, title: str, value: Column, node: Node | None, *, infinite: bool = False, required: bool = True
    ) -> None:
        """Note missing and infinite values. A complete column costs one pass and no mask."""
        if isinstance(value, Factor):
            if value.codes.min(initial=0) < 0:
                self._gaps[title] = value.codes < 0
            return
        if math.isfinite(_sum(value)):
            return
        gaps = _any_in_row(np.isnan(value))
        if not infinite:
            self.refuse(f"{title} is infinite", _any_in_row(np.isinf(value)), node)
        if node is not None and self.evaluator.may_be_undefined(node):
            undefined = gaps & ~self._source_gaps(node)
            self.refuse(f"{title} is not defined", undefined, node)
            gaps = gaps & ~undefined
        if required:
            self.drop(title, gaps)

    def _source_gaps(self, node: Node) -> np.ndarray:
        gaps = np.zeros(self.table.n_rows, dtype=bool)
        for name in node.names:
            if name in self.table:
                column = self.table.column(name)
                gaps |= column.codes < 0 if isinstance(column, Factor) else np.isnan(column)
        return gaps

    def select(self, subset: Any = None, weights: np.ndarray | None = None, missing: str = "drop") -> None:
        """Keep the rows of `subset` that are complete and whose weight is not 0."""
        zero_weights = weights is not None and not weights.all()
        if subset is None and not (self._gaps or self._faults or zero_weights):
            return
        keep = np.full(self.table.n_rows, subset is None)
        if subset is not None:
            keep[subset] = True
        if weights is not None:
            keep &= weights != 0
        incomplete = np.zeros_like(keep)
        for title, gaps in self._gaps.items():
            incomplete |= (found := gaps & keep)
            if missing == "raise" and found.any():
                raise InputError(f"{title} is missing in {self._describe(found, None)}, and missing='raise'.")
        keep &= ~incomplete
        for problem, rows, node in self._faults:
            if (found := rows & keep).any():
                raise InputError(f"{problem} in {self._describe(found, node)}. Correct or remove those rows.")
        self.missing_rows = np.flatnonzero(incomplete)
        self.n_rows = int(np.count_nonzero(keep))
        self.rows = None if self.n_rows == len(keep) else np.flatnonzero(keep)

    def _describe(self, found: np.ndarray, node: Node | None) -> str:
        """Which rows these are, and what a computed variable was given in the first."""
        positions = np.flatnonzero(found)
        labels = ", ".join(map(str, self.table.index[positions[:5]])) + (", ..." if len(positions) > 5 else "")
        text = f"{len(positions):,} row{'s' * (len(positions) > 1)} (index {labels})"
        if node is None or node.kind == "name":
            return text
        columns = {name: self.table.column(name) for name in node.names if name in self.table}
        inputs = [f"{name} = {label_of(c[positions[0]])}" for name, c in columns.items() if isinstance(c, np.ndarray)]
        return f"{text}, first where {', '.join(inputs[:5])}" if inputs else text

    def no_rows_error(self) -> InputError:
        counts = sorted(((int(gaps.sum()), title) for title, gaps in self._gaps.items()), reverse=True)
        if not len(self.missing_rows):
            return InputError("No rows are left to fit: every row has a weight of 0 or lies outside the subset.")
        worst = "; ".join(f"{title} in {count:,}" for count, title in counts[:5])
        return InputError(f"No rows are left to fit, because every row has a missing value ({worst}).")

    def kept(self, values: Column | None) -> Any:
        """Of a value for each row of the table, those of the kept rows."""
        if values is None or self.rows is None:
            return values
        return values.take(self.rows) if isinstance(values, Factor) else values[self.rows]


def row_values(role: str, given: Any, table: Table, noun: str, rows: np.ndarray | None = None) -> pd.Series:
    """A copy of the values for the table's rows, or for those at `rows`. A single value serves for all."""
    given = for_pandas(given)
    try:
        shape = (len(given),) if isinstance(given, pd.Series | pd.api.extensions.ExtensionArray) else np.shape(given)
    except ValueError as error:
        raise InputError(f"{role} must hold one {noun} for each row of the table.") from error
    if not shape:
        if np.asarray(given).dtype == object:
            raise InputError(f"{role} must be a column's name or an array, not {type(given).__name__}.")
        given = np.full(table.n_rows, given)
    elif len(shape) > 1:
        raise InputError(f"{role} has shape {shape}, but needs one {noun} for each of the {table.n_rows:,} rows.")
    positions = match_rows(role, given, table.rows_to_match, rows)
    is_known = isinstance(given, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | np.ndarray | list)
    return pd.Series(given if is_known else np.asarray(given), copy=True).iloc[positions]


def _any_in_row(mask: Any) -> np.ndarray:
    return mask if mask.ndim == 1 else mask.any(axis=1)


def _sum(values: np.ndarray) -> float:
    """Quicker than NumPy's `sum`, whose accuracy is not needed to see whether it is finite, and with no warnings."""
    return np.einsum("i->" if values.ndim == 1 else "ij->", values)


def _argument_title(role: str, given: Any) -> str:
    return f"The {role} column {given!r}" if isinstance(given, str) else role

"""A design, and the recipe that makes the same design from new data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.columns import Column, to_factor
from jaxglm.design.contrasts import Coding
from jaxglm.design.evaluate import Evaluator, Memory, recode_seen
from jaxglm.design.factor import Factor, Levels, cross
from jaxglm.design.formula import Formula, parse
from jaxglm.design.frame import Frame, row_values
from jaxglm.design.labels import tidy, warn_of_doubtful_labels
from jaxglm.design.matrix import FactorPart, Matrix, NumericPart, Part
from jaxglm.design.sources import as_table
from jaxglm.design.steps import sorted_text
from jaxglm.design.syntax import Node
from jaxglm.design.table import Table
from jaxglm.design.terms import Bar, Term
from jaxglm.design.values import numbers
from jaxglm.errors import InputError


@dataclass(frozen=True, eq=False)
class Response:
    """`values` is (n,), or (n, 2) for `cbind`. For a factor or text it holds positions in `levels`.

    `sorted_text` names the column if it is text, so that the levels have no order but the alphabet's.
    """

    label: str
    values: np.ndarray
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    sorted_text: str | None = None


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """The columns of `matrix` vary by level of `factor`, with a covariance of the named `structure`."""

    group: str
    factor: Factor
    matrix: Matrix
    structure: str
    label: str


@dataclass(frozen=True, eq=False)
class Design:
    """A model's data. Arrays cover the kept rows only, and may be read-only views of the table."""

    recipe: Recipe
    table: Table
    n_rows: int
    rows: np.ndarray | None  # the kept positions in the table; None when all are kept
    missing_rows: np.ndarray  # the positions dropped for a missing value
    response: Response | None
    fixed: Matrix
    offset: np.ndarray | None
    weights: np.ndarray | None
    random: tuple[RandomTerm, ...]
    submodels: dict[str, Matrix]

    def kept(self, values: Any) -> Any:
        """Of one value for each row of the table, those of the kept rows."""
        return values if self.rows is None else values[self.rows]

    @property
    def row_labels(self) -> Any:
        """The table's index on the kept rows."""
        return self.kept(self.table.index)

    def argument(self, role: str, given: Any) -> np.ndarray:
        """A column's name, a number or an array, as one number for each row of the table."""
        return Frame(Evaluator(self.table, {})).argument(role, given)

    def labels(self, role: str, given: Any) -> Factor:
        """The name of a grouping factor or a column, or a label for each row, as a factor on the kept rows.

        It has only the levels that occur there, and the code -1 where a label is missing.
        """
        table = self.table
        if isinstance(given, str):
            if groups := [term.factor for term in self.random if term.group == given]:
                return groups[0].drop_unused()
            table.vet(given, self.rows, is_term=False)
            return table.factor(given).take(self.rows).drop_unused()
        factor = to_factor(row_values(role, given, table, "label", self.rows), role).drop_unused()
        if not table.old_rules and (factor := tidy(factor)).kind == "text":
            warn_of_doubtful_labels(factor.levels, role, is_term=False)
        return factor

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The reverse of `kept`: one entry for each row of the table, NaN where the row was left out."""
        if self.rows is None:
            return values
        full = np.full((self.table.n_rows, *values.shape[1:]), np.nan)
        full[self.rows] = values
        return full

    def on_index(self, values: np.ndarray, name: str | None = None) -> pd.Series:
        return pd.Series(self.spread(values), self.table.index, name=name, copy=True)


@dataclass(frozen=True, eq=False)
class Recipe:
    """The formulas of a design, and everything that it learnt from its data. It holds no rows."""

    formula: Formula
    submodels: dict[str, str]
    functions: dict[str, Any] = field(repr=False)
    weights_column: str | None
    offset_column: str | None
    has_array_offset: bool
    memory: Memory = field(repr=False)
    codings: dict[str, Coding] = field(repr=False)  # by the label of a factor variable
    widths: dict[str, int] = field(repr=False)  # by the label of a numeric variable
    steps: dict[str, Levels] = field(repr=False)  # by the label of a term such as `ar1` that has times without rows
    groups: dict[str, Levels] = field(repr=False)
    column_levels: dict[str, Levels] = field(repr=False)  # by the name of a column that some term reads as labels
    response_levels: Levels | None = field(repr=False)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of the table that the model reads."""
        return tuple(self.memory.kinds)

    def predictors(self, *, everything: bool = False) -> dict[str, tuple[str, ...] | None]:
        """The columns in the fixed terms and `offset()`s, each with its levels, or None if it is numeric.

        `everything` adds those of the submodels and `offset=`, which is all that `apply(random=False)` needs.
        """
        terms = [*self.formula.terms]
        if everything:
            terms += [term for text in self.submodels.values() for term in parse(text).terms]
        nodes = [*(node for term in terms for node in term.nodes), *self.formula.offset_nodes]
        labelled = set(self.memory.label_columns(nodes))
        names = [name for node in nodes for name in node.names if name in self.memory.kinds]
        if everything and self.offset_column is not None:
            names.append(self.offset_column)
        return {name: self.column_levels[name].labels if name in labelled else None for name in names}

    def apply(
        self,
        newdata: Any,
        *,
        random: bool = True,
        new_levels: bool = False,
        grouped: bool = True,
        response: bool = False,
        offset: Any = None,
    ) -> Design:
        """The same columns, levels, contrasts and constants on another table. Incomplete rows are left out.

        A group that the fit never saw gets code -1 if `new_levels`. Unless `grouped`, every row gets that code and
        the grouping columns are not read. `offset` replaces the fit's `offset=`.
        A weight that is 0 or missing only removes its row along with `response`, as it is no bar to a prediction.
        """
        if offset is None and self.has_array_offset:
            raise InputError(
                "The offset of this fit was an array, so it is unknown for new data. Put it in a column of both "
                "tables and refit with offset='that_column', or with offset(that_column) in the formula."
            )
        frame = Frame(Evaluator(as_table(newdata, old_rules=self.memory.old_rules), self.functions, self.memory))
        bars = self.formula.random if random else ()
        observed = frame.evaluate(self.formula.left) if response and self.formula.left else None
        add_predictors(frame, self.formula, bars if grouped else (), map(parse, self.submodels.values()))
        frame.add_terms(term for bar in bars for term in bar.terms)
        offsets = frame.offset(self.formula.offset_nodes, self.offset_column if offset is None else offset)
        has_weights = self.weights_column is not None and self.weights_column in frame.table
        weights = frame.weights(self.weights_column if has_weights else None, required=response)
        frame.select(weights=weights if response else None)

        coded: list[Formula | Bar] = [self.formula, *map(parse, self.submodels.values())]
        coded += [bar for bar in bars if bar.label not in self.steps]
        nodes = {node.text: node for source in coded for term in source.terms for node in term.nodes}
        parts = {label: self._part(node, frame) for label, node in nodes.items()}
        groups = {}
        for grouping, name in group_names(bars).items():
            if not grouped:
                groups[name] = Factor(np.full(frame.n_rows, -1), self.groups[name])
                continue
            factor = cross([frame.groupings[label].take(frame.rows) for label in grouping.variables])
            advice = " Pass new_levels=True to take their random effects as 0, or random=False to ignore all groups."
            levels = self.groups[name]
            groups[name] = factor.recode(levels) if new_levels else recode_seen(factor, levels, name, advice)
        if isinstance(observed, Factor) and self.response_levels is not None:
            observed = recode_seen(observed.take(frame.rows), self.response_levels, str(self.formula.response))
        elif observed is not None:
            observed = frame.kept(numbers(observed))
        return self.assemble(frame, parts, bars, groups, observed, offsets, weights)

    def _part(self, node: Node, frame: Frame, steps: Levels | None = None) -> Part:
        value = frame.variables[node.text]
        if isinstance(value, Factor) and node.text in self.codings:
            coding = self.codings[node.text] if steps is None else Coding(steps, "full")
            return FactorPart(recode_seen(value.take(frame.rows), coding.levels, node.title).codes, coding)
        if isinstance(value, Factor) or (part := NumericPart(value, frame.rows)).width != self.widths.get(node.text):
            raise InputError(f"{node.text} gives another kind or number of columns on the new data than in the fit.")
        return part

    def assemble(
        self,
        frame: Frame,
        parts: Mapping[str, Part],
        bars: tuple[Bar, ...],
        groups: Mapping[str, Factor],
        observed: Column | None,
        offset: np.ndarray | None,
        weights: np.ndarray | None,
    ) -> Design:
        """The last step of both `build` and `apply`. Only `offset` and `weights` still span the whole table."""

        def matrix(source: Formula | Bar) -> Matrix:
            own = parts
            if isinstance(source, Bar) and source.label in self.steps:
                time = source.terms[0].nodes[0]
                own = {time.text: self._part(time, frame, self.steps[source.label])}
            return Matrix(source.terms, source.intercept, own, frame.n_rows)

        label, response = str(self.formula.response), None
        if isinstance(observed, Factor):
            text = self.formula.left and sorted_text(self.formula.left, frame)
            response = Response(label, observed.codes.astype(float), observed.levels.labels, observed.ordered, text)
        elif observed is not None:
            response = Response(label, observed)
        names = group_names(bars)
        return Design(
            recipe=self,
            table=frame.table,
            n_rows=frame.n_rows,
            rows=frame.rows,
            missing_rows=frame.missing_rows,
            response=response,
            fixed=matrix(self.formula),
            offset=frame.kept(offset),
            weights=frame.kept(weights),
            random=tuple(
                RandomTerm(names[bar.grouping], groups[names[bar.grouping]], matrix(bar), bar.structure, bar.label)
                for bar in bars
            ),
            submodels={name: matrix(parse(text)) for name, text in self.submodels.items()},
        )


def add_predictors(frame: Frame, formula: Formula, bars: Iterable[Bar], submodels: Iterable[Formula]) -> None:
    frame.add_terms(formula.terms)
    for bar in bars:
        frame.add_terms(bar.terms)
        frame.add_grouping(bar.grouping)
    for submodel in submodels:
        frame.add_terms(submodel.terms)


def group_names(bars: Iterable[Bar]) -> dict[Term, str]:
    """One name for each grouping factor; `a:b` and `b:a` go by whichever comes first."""
    names: dict[Term, str] = {}
    for bar in bars:
        names.setdefault(bar.grouping, bar.group)
    return names

"""A design, and the recipe that makes the same design from new data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.columns import Column, to_factor
from jaxglm.design.contrasts import Coding
from jaxglm.design.evaluate import Evaluator, Memory, recode_seen
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.formula import Formula, parse
from jaxglm.design.frame import Frame, row_values
from jaxglm.design.gathering import TableValues, add_predictors, evaluate_further, fixed_terms
from jaxglm.design.labels import tidy, warn_of_doubtful_labels
from jaxglm.design.matrix import FactorPart, Matrix, NumericPart, Part
from jaxglm.design.parser import parse_expression
from jaxglm.design.places import grouping_factor, row_coordinates
from jaxglm.design.random_terms import RandomTerm, bars_of, group_names, random_terms
from jaxglm.design.response import Response, evaluate_response, kept_response
from jaxglm.design.smooths import Smooths
from jaxglm.design.sources import as_table
from jaxglm.design.syntax import Node
from jaxglm.design.table import Table, unknown_column
from jaxglm.design.terms import Bar, Places, Term
from jaxglm.errors import InputError


@dataclass(frozen=True, eq=False)
class Design:
    """A model's data. Arrays cover the kept rows only, and may be read-only views of the table.

    Attributes:
        random: The random terms of all formulas.
        columns: What the family reads, by its name for each.
        variables: What the fit needs and a prediction does not, such as a correlation's positions, by expression.
    """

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
    columns: dict[str, np.ndarray]
    variables: dict[str, Column]

    @property
    def matrices(self) -> dict[str, Matrix]:
        """The model matrix of each predictor: the mean's under "", and then each submodel's under its name."""
        return {"": self.fixed, **self.submodels}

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
    submodels: dict[str, str]  # with the copies
    first: str | None  # the prefix of the main formula's random effects
    copies: tuple[str, ...]  # the submodels that repeat the main formula's right side
    columns: dict[str, str]  # the expression for each of `Design.columns`
    expressions: tuple[str, ...]  # those of `Design.variables`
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
    smooths: dict[str, Smooths] = field(repr=False)  # by the key in `formulas` of each formula that has any

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of the table that the model reads."""
        return tuple(self.memory.kinds)

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        """The main formula under "", and then the submodels."""
        return {"": self.formula, **{name: parse(text).given(self.functions) for name, text in self.submodels.items()}}

    @cached_property
    def bars(self) -> tuple[Bar, ...]:
        """The random terms of all formulas, as written. The `target` of each is its key in `formulas`."""
        return bars_of(self.formulas, self.smooths)

    @property
    def own_submodels(self) -> dict[str, str]:
        """Without the copies, as `build` takes them."""
        return {name: text for name, text in self.submodels.items() if name not in self.copies}

    def fixed_terms(self, targets: Iterable[str]) -> list[Term]:
        """The terms of these `formulas`, and one for each variable of their smooths."""
        return [term for name in targets for term in fixed_terms(name, self.formulas, self.smooths)]

    def predictors(self, *, everything: bool = False) -> dict[str, tuple[str, ...] | None]:
        """The columns in the fixed terms and `offset()`s, each with its levels, or None if it is numeric.

        `everything` adds those of the submodels, of `columns` and of `offset=`, which is all that
        `apply(random=False)` needs.
        """
        nodes = [node for term in self.fixed_terms(self.formulas if everything else [""]) for node in term.nodes]
        nodes += [*self.formula.offset_nodes, *map(parse_expression, self.columns.values() if everything else ())]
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
        more_levels: bool = False,
        grouped: bool = True,
        response: bool = False,
        variables: bool | None = None,
        offset: Any = None,
    ) -> Design:
        """The same columns, levels, contrasts and constants on another table. Incomplete rows are left out.

        Args:
            random: Whether to build the random terms.
            new_levels: Whether a group that the fit never saw gets the code -1, and is not an error. A new place of
                a `matern` term always gets that code, along with its coordinates.
            more_levels: Whether new groups get levels of their own instead, after those of the fit.
            grouped: If false, the grouping columns are not read and every row gets the code -1.
            response: Whether to read the response. Only then does a weight that is 0 or missing remove its row.
            variables: Whether to read `Design.variables`. By default they come with the response.
            offset: Replaces the fit's `offset=`.
        """
        if offset is None and self.has_array_offset:
            raise InputError(
                "The offset of this fit was an array, so it is unknown for new data. Put it in a column of both "
                "tables and refit with offset='that_column', or with offset(that_column) in the formula."
            )
        frame = Frame(Evaluator(as_table(newdata, old_rules=self.memory.old_rules), self.functions, self.memory))
        bars, left = self.bars if random else (), self.formula.left
        observed = evaluate_response(left, frame) if response and left else None
        expressions = self.expressions if (response if variables is None else variables) else ()
        if grouped and not (response or new_levels or more_levels):
            for node in (node for bar in bars for node in bar.grouping.nodes):
                is_wrapped = node.kind == "call" and node.value == "factor" and node.children
                node = node.children[0] if is_wrapped else node
                if node.kind == "name" and node.value not in frame.table:
                    raise unknown_column(node.value, frame.table.names, " Pass random=False to ignore the groups.")
        add_predictors(frame, self.formulas, self.smooths, bars, grouped=grouped)
        columns, further = evaluate_further(frame, self.columns, expressions)
        offsets = frame.offset(self.formula.offset_nodes, self.offset_column if offset is None else offset)
        has_weights = self.weights_column is not None and self.weights_column in frame.table
        weights = frame.weights(self.weights_column if has_weights else None, required=response)
        frame.select(weights=weights if response else None)

        coded = self.fixed_terms(self.formulas) + [t for bar in bars if bar.label not in self.steps for t in bar.terms]
        nodes = {node.text: node for term in coded for node in term.nodes}
        parts = {label: self._part(node, frame) for label, node in nodes.items()}
        advice = " Pass new_levels=True to take their random effects as 0, or random=False to ignore all groups."
        groups = {}
        for grouping, name in group_names(bars).items():
            levels = self.groups[name]
            if not grouped:
                groups[name] = Factor(np.full(frame.n_rows, -1), levels)
            elif more_levels:
                groups[name] = grouping_factor(grouping, frame).extending(levels)
            elif new_levels or isinstance(grouping, Places):
                groups[name] = grouping_factor(grouping, frame).recode(levels)
            else:
                groups[name] = recode_seen(grouping_factor(grouping, frame), levels, name, advice)
        values = TableValues(observed, offsets, weights, columns, further)
        return self.assemble(frame, parts, bars, groups, values, grouped=grouped)

    def _part(self, node: Node, frame: Frame, steps: Levels | None = None) -> Part:
        value = frame.variables[node.text]
        if isinstance(value, Factor) and node.text in self.codings:
            coding = self.codings[node.text] if steps is None else Coding(steps, "full")
            return FactorPart(recode_seen(value.take(frame.rows), coding.levels, node.title).codes, coding)
        if isinstance(value, Factor) or (part := NumericPart(value, frame.rows)).width != self.widths.get(node.text):
            raise InputError(f"{node.text} gives another kind or number of columns on the new data than in the fit.")
        return part

    def _fixed_matrix(self, target: str, parts: Mapping[str, Part], n_rows: int) -> Matrix:
        matrix = Matrix(self.formulas[target].terms, self.formulas[target].intercept, parts, n_rows)
        smooths = self.smooths.get(target)
        return matrix.with_smooths(smooths.columns(parts, matrix.n_parametric)) if smooths else matrix

    def _bar_matrix(self, parts: Mapping[str, Part], frame: Frame, bar: Bar) -> Matrix:
        if (smooths := self.smooths.get(bar.target)) and (curve := smooths.bar_columns(bar, parts)):
            return Matrix((), False, parts, frame.n_rows).with_smooths(curve)
        if bar.label in self.steps:
            time = bar.terms[0].nodes[0]
            parts = {time.text: self._part(time, frame, self.steps[bar.label])}
        return Matrix(bar.terms, bar.intercept, parts, frame.n_rows)

    def assemble(
        self,
        frame: Frame,
        parts: Mapping[str, Part],
        bars: tuple[Bar, ...],
        groups: Mapping[str, Factor],
        values: TableValues,
        *,
        grouped: bool = True,
    ) -> Design:
        """The last step of both `build` and `apply`."""
        response = None
        if self.formula.left is not None and values.response is not None:
            response = kept_response(self.formula.left, values.response, frame, self.response_levels)
        places = {
            name: row_coordinates(grouping, frame)
            for grouping, name in group_names(bars).items()
            if grouped and isinstance(grouping, Places)
        }
        return Design(
            recipe=self,
            table=frame.table,
            n_rows=frame.n_rows,
            rows=frame.rows,
            missing_rows=frame.missing_rows,
            response=response,
            fixed=self._fixed_matrix("", parts, frame.n_rows),
            offset=frame.kept(values.offset),
            weights=frame.kept(values.weights),
            random=random_terms(bars, partial(self._bar_matrix, parts, frame), groups, places, self.first, self.copies),
            submodels={name: self._fixed_matrix(name, parts, frame.n_rows) for name in self.submodels},
            columns={name: frame.kept(column) for name, column in values.columns.items()},
            variables={text: frame.kept(value) for text, value in values.variables.items()},
        )

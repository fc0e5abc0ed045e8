"""The reference grid of marginal means: the values of each variable, and weighted averages over them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Factor, Levels, Table, parse_expression
from jaxglm.design.columns import Column, to_column
from jaxglm.design.factor import label_of
from jaxglm.design.labels import find_typed
from jaxglm.design.limits import check_cells
from jaxglm.design.parser import parse_sides
from jaxglm.design.syntax import Node
from jaxglm.design.table import suggest
from jaxglm.design.terms import Term
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.effects.dates import example_date, read_date
from jaxglm.inference.effects.nested_factors import WEIGHT, Nests

WEIGHTS = ("equal", "proportional", "cells")
_RUN = 1 << 21  # numbers that are computed at once
_MOST_POINTS = 20_000_000


def terms_of(fit: Record, predictor: str | None = None) -> list[Term]:
    """The fixed terms, and the smooths' variables, of the mean or of a submodel; by default, of them all."""
    return fit.recipe.fixed_terms(fit.recipe.formulas if predictor is None else [predictor])


def read_by(fit: Record, predictor: str | None = None) -> set[str]:
    """The columns that those terms read. The family's own columns belong to the whole mean."""
    texts = fit.recipe.columns.values() if predictor is None else ()
    own = {name for text in texts for name in parse_expression(text).names}
    return own.union(*(term.columns for term in terms_of(fit, predictor)))


def read_by_offsets(fit: Record) -> set[str]:
    """The columns that `offset=` and the formula's offsets read."""
    in_formula = {name for node in fit.formula.offset_nodes for name in node.names}
    return in_formula if fit.recipe.offset_column is None else in_formula | {fit.recipe.offset_column}


def find_variable(fit: Record, given: Any, known: Mapping[str, Any]) -> str:
    """The column that `given` names, by itself or as the formula writes it, as in `factor(z)`."""
    if isinstance(given, str):
        nodes = (node for term in terms_of(fit) for node in term.nodes if node.text == given.strip())
        names = [given] if given in known else [name for node in nodes for name in node.names if name in known]
        if len(set(names)) == 1:
            return names[0]
    hint = suggest(str(given), list(known)) or f" They are {Levels(list(known)).preview(20) or 'none'}."
    raise InputError(f"{given!r} is not one of the variables of the model's fixed terms.{hint}")


def read_specs(fit: Record, specs: Any, by: Any, known: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The variables that are compared, and those within whose levels they are."""
    right = _formula(specs, known)
    if right is not None and right.kind == "chain" and right.value == ("|",):
        if by is not None:
            raise InputError(f"{specs!r} has a | and by= is given too. Use one of them.")
        specs, by = right.children
    compared, within = (
        list(dict.fromkeys(find_variable(fit, name, known) for name in _names(given, known))) for given in (specs, by)
    )
    compared = [name for name in compared if name not in within]
    if within and not compared:
        raise InputError("Every variable of specs is also in by, so there is nothing to compare.")
    return compared, within


def _formula(given: Any, known: Mapping[str, Any]) -> Node | None:
    """The right side of a text such as `~ a * b | c`, in which the `~` may be left out."""
    if not isinstance(given, str) or given in known or not (given == "1" or set(given) & set("~*:+|(")):
        return None
    left, right = parse_sides(given if "~" in given else f"~ {given}")
    if left is not None:
        method = left.text if left.kind == "name" else "pairwise"
        raise InputError(
            f"The means and their contrasts are two calls here. In place of {given!r}, pass {'~ ' + right.text!r} and "
            f"call .contrast({method!r}) on the result."
        )
    return right


def _names(given: Any, known: Mapping[str, Any]) -> list[Any]:
    node = given if isinstance(given, Node) else _formula(given, known)
    if node is None:
        return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]
    if node.kind == "brackets" or (node.kind == "chain" and set(node.value) <= set("*:+/")):
        return [name for child in node.children for name in _names(child, known)]
    return [] if node.text == "1" else [node.title]


def variable_values(table: Table, name: str, levels: tuple[str, ...] | None, given: Any) -> Column:
    """The caller's value or values for a variable, which has these `levels` or is numeric."""
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if any(map(pd.api.types.is_list_like, values)):
        raise InputError(f"The values of {name} must be one value or a flat list of them, not {given!r}.")
    values = list(dict.fromkeys(values))
    if levels is None:
        is_plain = all(isinstance(value, Real) for value in values)
        if not is_plain and (example := example_date(table, name)) is not None:
            values = list(dict.fromkeys(read_date(value, name, example) for value in values))
        column = to_column(pd.Series(values, dtype=None if values else float), name)
        if isinstance(column, Factor) or not len(column) or not np.isfinite(column).all():
            raise InputError(f"{name} is numeric, so its values must be finite numbers, not {given!r}.")
        return column
    codes = find_typed(Levels(levels), Levels([label_of(value) for value in values]))
    if not len(codes) or (codes < 0).any():
        raise InputError(f"The values of {name} must be among its levels {Levels(levels).preview()}, not {given!r}.")
    return Factor(codes, Levels(levels))


def grid_values(fit: Record, at: Any, shown: list[str]) -> dict[str, Column]:
    """Every level of each factor and the mean of each covariate, unless `at` gives other values.

    A covariate that is to be `shown` and has only two values, such as 0 and 1, keeps both.
    """
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must be a dict of values by variable, such as {{'x': [1, 2]}}, not {at!r}.")
    known, design = fit.recipe.predictors(everything=True), fit.design
    chosen = {find_variable(fit, name, known): values for name, values in (at or {}).items()}
    grid = {}
    for name, levels in known.items():
        if name not in chosen and levels is None:
            column = design.kept(np.asarray(design.table.column(name)))
            if not (finite := np.isfinite(column)).any():  # as a limit of truncation may be
                grid[name] = column[:1]
                continue
            column = column[finite]
            both = name in shown and np.isin(column, ends := (column.min(), column.max())).all()
            chosen[name] = ends if both else column.mean()
        grid[name] = variable_values(design.table, name, levels, chosen.get(name, levels))
    return grid


@dataclass(frozen=True, eq=False)
class Grid:
    """Every combination of some `values`. A *cell* is a combination of the `kept` variables, the first varying fastest.

    Attributes:
        weights: How the combinations within a cell are averaged; one of `WEIGHTS`.
        nests: A nested factor takes only the levels that occur in each nest. If it is kept, so are its outer variables.
    """

    fit: Record
    values: dict[str, Column]
    kept: list[str]
    weights: str = "equal"
    nests: Nests = field(default_factory=Nests)

    @property
    def n_cells(self) -> int:
        return len(self._kept_nests) * math.prod(self._sizes([n for n in self.kept if n not in self._kept_nests]))

    def cells(self) -> pd.DataFrame:
        """The values of the kept variables in each cell."""
        return self._frame(self._crossed(self.kept, self._places), self.n_cells)[self.kept]

    def varying(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those among `names` that are averaged over."""
        names = set(names).difference(self.kept)
        return tuple(name for name, values in self.values.items() if name in names and len(values) > 1)

    def average(self, function: Callable[[pd.DataFrame], np.ndarray], names: tuple[str, ...], width: int) -> np.ndarray:
        """For each cell, the average of a function that gives `width` numbers for each row of a table.

        Beside the kept variables it may depend only on `names`, so the others need not be crossed with them.
        A cell whose weights are all 0 gets NaN.
        """
        from scipy.sparse import coo_array

        check_cells("The table of means", self.n_cells, width)
        combinations = self._combinations(names)
        observed = {name: combinations[name].to_numpy() for name in combinations.columns.drop(WEIGHT)}
        counts = combinations[WEIGHT].to_numpy()
        free = [name for name in (*self.kept, *names) if name not in observed]
        n_points = len(counts) * math.prod(self._sizes(free))
        if n_points > _MOST_POINTS:
            raise InputError(
                f"The reference grid would have {n_points:,} points; the limit is {_MOST_POINTS:,}. Choose fewer "
                "values with at=, or use weights='cells', which visits only the combinations in the data."
            )
        sums, totals = np.zeros((self.n_cells, width)), np.zeros(self.n_cells)
        length = max(_RUN // max(width, 1), 256)
        for start in range(0, n_points, length):
            others, rows = np.divmod(np.arange(start, min(start + length, n_points)), len(counts))
            positions = self._crossed(free, others) | {name: codes[rows] for name, codes in observed.items()}
            places, cells = np.unique(self._place(positions, len(rows)), return_inverse=True)
            present = np.searchsorted(self._places, places)
            summing = coo_array((counts[rows], (cells, np.arange(len(rows)))))
            sums[present] += summing @ function(self._frame(positions, len(rows)))
            totals[present] += summing.sum(1)
        sums /= np.where(totals > 0, totals, np.nan)[:, None]
        return sums

    def _sizes(self, names: list[str]) -> list[int]:
        return [len(self.values[name]) for name in names]

    def _crossed(self, names: list[str], places: np.ndarray) -> dict[str, np.ndarray]:
        """The position among each variable's values, at some places in the list of all their combinations."""
        return dict(zip(names, np.unravel_index(places, self._sizes(names), order="F"))) if names else {}

    def _place(self, positions: Mapping[str, np.ndarray], n_rows: int) -> np.ndarray:
        """Where each row lies in the list of all the combinations of the kept variables."""
        places = np.zeros(n_rows, int)
        for name in reversed(self.kept):
            places = places * len(self.values[name]) + positions[name]
        return places

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each cell lies in that list."""
        nested = self._kept_nests
        others, rows = np.divmod(np.arange(self.n_cells), len(nested))
        positions = self._crossed([name for name in self.kept if name not in nested], others)
        positions |= {name: nested[name].to_numpy()[rows] for name in nested.columns}
        return np.sort(self._place(positions, self.n_cells))

    @cached_property
    def _nest_points(self) -> pd.DataFrame:
        return self.nests.points(self.values, self.kept)

    @cached_property
    def _kept_nests(self) -> pd.DataFrame:
        """The combinations of those kept variables that are in nests. If none is, it has one row and no columns."""
        return _summed(self._nest_points, self.kept).drop(columns=WEIGHT)

    def _frame(self, positions: Mapping[str, np.ndarray], n_rows: int) -> pd.DataFrame:
        """A table in which the variables without `positions` have their first value."""
        first = np.zeros(n_rows, int)
        columns = {name: values.take(positions.get(name, first)) for name, values in self.values.items()}
        return pd.DataFrame(
            {name: c.to_pandas() if isinstance(c, Factor) else c for name, c in columns.items()}, range(n_rows)
        )

    def _combinations(self, names: tuple[str, ...]) -> pd.DataFrame:
        """Positions of those among `names` and the kept variables that are not simply crossed, with a `WEIGHT`."""
        if self.weights == "equal":
            return _summed(self._nest_points, (*self.kept, *names))
        # As in R, a mean over a nested factor takes its proportions from the rows of its own nest.
        outer = (name for inner, own in self.nests.outer.items() if inner not in self.kept for name in own)
        given = self.kept if self.weights == "cells" else [name for name in outer if name in self.kept]
        counts, nested = _summed(self._counts, (*given, *names)), self._kept_nests
        shared = [name for name in nested.columns if name in counts]
        return counts.merge(nested, on=shared) if shared else counts.merge(nested, how="cross")

    @cached_property
    def _counts(self) -> pd.DataFrame:
        """The data's total weight in each combination on the grid, as in R: a row counts as its weight or its trials.

        Only factors count, and covariates whose every value is on the grid.
        """
        design, (_, _, trials, weights, *_) = self.fit.design, self.fit.observed
        positions = {}
        for name, values in self.values.items():
            if isinstance(values, Factor):
                codes = design.table.factor(name).recode(values.levels.take(values.codes)).codes
                positions[name] = design.kept(codes)
            elif len(values) > 1:
                codes = pd.Index(values).get_indexer(design.kept(np.asarray(design.table.column(name))))
                positions |= {name: codes} if codes.min() >= 0 else {}
        if not positions:
            return pd.DataFrame({WEIGHT: [1.0]})
        rows = pd.DataFrame(positions)
        sizes = math.prod((part for part in (trials, weights) if part is not None), start=1.0)
        return _summed(rows.assign(**{WEIGHT: sizes})[(rows >= 0).all(axis=1)], positions)


def _summed(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The total `WEIGHT` of each combination of those `names` that the table has."""
    if not (present := [name for name in dict.fromkeys(names) if name in table]):
        return pd.DataFrame({WEIGHT: [1.0]})
    return table.groupby(present)[WEIGHT].sum().reset_index()

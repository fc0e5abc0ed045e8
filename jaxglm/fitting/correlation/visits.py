"""A residual structure on a table's rows: their positions and groups, checked and labelled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, Levels
from jaxglm.design.dates import is_time, months_of
from jaxglm.design.factor import cross, label_of
from jaxglm.design.steps import check_order, sorted_text
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.correlation.term import CorrelationTerm, as_labels
from jaxglm.model.arrays import ModelArrays
from jaxglm.model.residuals import Named, Positions, Residuals, Uncorrelated

MAX_MATRIX = 200_000_000  # entries of the model matrix, which whitening needs written out


@dataclass(frozen=True, eq=False)
class Visits:
    """Where a design's rows lie under a term.

    Attributes:
        groups: Each row's group, which is a combination of the grouping variables. None if all rows are one group.
        arms: The labels of the arms, if the term has any.
        levels: The levels of a categorical position, whose codes are then the coordinates.
    """

    term: CorrelationTerm
    positions: Positions
    groups: Factor | None
    arms: tuple[str, ...]
    levels: Levels | None
    design: Design

    @staticmethod
    def of(term: CorrelationTerm, design: Design) -> "Visits":
        def factor(node: Node) -> Any:
            return design.variables[as_labels(node)].drop_unused()  # type: ignore[union-attr]

        groups = cross([factor(node) for node in term.groups]) if term.groups else None
        arms = term.arm and factor(term.arm)
        read = [_position(term, node, design) for node in term.positions]
        codes = np.zeros(design.n_rows, np.int32) if groups is None else groups.codes
        coordinates = np.column_stack([values for values, _ in read]) if read else None
        positions = Positions.of(codes, coordinates, None if arms is None else arms.codes)
        return Visits(term, positions, groups, tuple(arms.levels) if arms else (), read[0][1] if read else None, design)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct positions, and which one each row has. Times are sorted, and places come as they first occur."""
        positions = self.positions
        if positions.coordinates.shape[1] == 1:
            return positions.grid[:, None], positions.visits
        codes, found = pd.MultiIndex.from_arrays(positions.coordinates[np.argsort(positions.rows)].T).factorize()
        return np.array(found.tolist()), codes[positions.rows]

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the distinct positions. Without a position they count the rows of a group from 1."""
        names, grid = [node.title for node in self.term.positions], self.distinct[0]
        if len(names) > 1:
            return pd.MultiIndex.from_arrays(grid.T, names=names)
        if self.levels is not None:
            return pd.Index(self.levels.take(grid[:, 0].astype(int)).labels, object, name=names[0])
        if names and (node := self.term.positions[0]).kind == "name" and is_time(node.value, self.design):
            rows = np.empty(len(grid), int)
            rows[self.positions.visits] = self.design.kept(np.arange(self.design.table.n_rows))[self.positions.rows]
            times = self.design.table.factor(node.value)
            return pd.Index(times.levels.take(times.codes[rows]).labels, object, name=names[0])
        are_whole = (grid % 1 == 0).all() and np.abs(grid).max() < 2**53
        return pd.Index(grid[:, 0].astype(int if are_whole else float) + (not names), name=names[0] if names else None)

    @property
    def labels(self) -> list[str]:
        """The visits' labels as text, if parameters are named after them."""
        is_named = self.term.by_visit or self.term.structure.by_pair
        return [label_of(value) for value in self.index.tolist()] if is_named else []

    def together(self) -> np.ndarray:
        """For each arm, which pairs of visits some group has both of."""
        positions = self.positions
        seen, arms = positions.by_visit(np.ones(len(positions.rows))), positions.arms[positions.first]
        return np.stack([seen[arms == arm].T @ seen[arms == arm] > 0 for arm in range(positions.n_arms)])

    def check(self) -> None:
        """Refuse rows from which the structure cannot be estimated."""
        term, positions = self.term, self.positions
        group = ":".join(node.title for node in term.groups)
        if positions.first.all():
            raise InputError(
                f"{term.label} needs several rows in a group, but {f'each level of {group}' if group else 'the table'} "
                "has one. With one row a visit, the table must be in long form."
            )
        if len(positions.sizes) == 1 and (term.structure.needs_groups or term.by_visit):
            raise InputError(f"{term.label} cannot be estimated from one group. Name the groups after a |, or use ar1.")
        order = np.arange(len(positions.rows))
        repeats = (positions.lags == 0) & ~positions.first
        if positions.coordinates.shape[1] > 1:
            order = np.lexsort((*positions.coordinates.T, positions.groups))
            repeats = np.append(False, ~np.diff(positions.coordinates[order], axis=0).any(1)) & ~positions.first
        if repeats.any():
            place = order[repeats.argmax()]
            where, value = " and ".join(node.title for node in term.positions), self.index[self.distinct[1][place]]
            value = ", ".join(map(label_of, value if isinstance(value, tuple) else [value]))
            within = self.groups and f" in {group} {self.groups.levels[self.groups.codes[positions.rows[place]]]!r}"
            way_out = "name the groups more finely, as in `| id:period`" if group else "name the groups after a |"
            if term.structure.position == "coordinates" and not group:
                field = " + ".join(node.text for node in term.positions)
                way_out += f". In jg.lmer, the term matern(1 | {field}) allows several rows at a place"
            raise InputError(
                f"{term.label} needs each position once in a group, but several rows{within or ''} have {where} at "
                f"{value}. Average or remove the repeats, or {way_out}."
            )


def visits_of(setup: Any) -> Visits:
    """Those of a `Setup`, whose class cannot be imported here because it uses this file while it is being built."""
    return Visits.of(setup.specification.term, setup.design)


def named_parameters(setup: Any) -> list[Named]:
    """The names and ranges of `residuals.natural`. One whose name is taken becomes `residual:range`."""
    if setup.specification.term is None:
        return []
    visits = visits_of(setup)
    taken = {*setup.columns[0].names, *("range" for bar in setup.design.recipe.bars if bar.nu)}
    named = setup.problem.residuals.named(visits.labels, visits.arms)
    return [each._replace(name="residual:" * (each.name in taken) + each.name) for each in named]


def _position(term: CorrelationTerm, node: Node, design: Design) -> tuple[np.ndarray, Levels | None]:
    """One coordinate of each row, and its levels if it is categorical."""
    values, over_steps = design.variables[node.text], term.structure.position != "coordinates"
    if isinstance(values, Factor):
        if not over_steps:
            raise InputError(f"{term.label} needs distances, but {node.title} is not numeric. For visits, use ar1.")
        if (name := sorted_text(node, design)) is not None:  # type: ignore[arg-type]
            check_order(design.table, name, term.label, as_it_stands=node.kind == "name", strict=True)
        elif values.kind == "text":
            raise InputError(f"{term.label} needs levels in order, but {node.text} is text. Use factor() of the times.")
        values = values.drop_unused() if term.in_mmrm else values  # as mmrm does by default
        return values.codes.astype(float), values.levels
    if values.ndim > 1 or not np.isfinite(values).all():
        raise InputError(f"{term.label} needs one finite number a row, which {node.title} is not.")
    column = node.value if node.kind == "name" else None
    if over_steps and (fractional := values != np.rint(values)).any():
        found = "parts of a day" if is_time(column, design) else f"{values[fractional][0]:.12g}"
        raise InputError(
            f"{term.label} needs whole numbers or a categorical, but {node.title} has {found}. Use "
            f"factor({node.text}) to count its values as steps, or {'sp_' * term.in_mmrm}exp for times at any distance."
        )
    if term.structure.counts_gaps and is_time(column, design) and months_of(values) is not None:
        raise InputError(
            f"{term.label} counts dates in days, but {node.title} goes by months or years, whose lengths differ. Use "
            f"factor({node.text}) if every step has rows, or a column that numbers them, such as 12 * year + month."
        )
    return np.asarray(values, float), None


def residuals_of(term: CorrelationTerm | None, design: Design, model: ModelArrays, mean: Columns) -> Residuals:
    """The model's residual covariance. Without a term the residuals are uncorrelated."""
    n_rows, rank, y, weights = design.n_rows, len(mean.kept), model.y, model.weights
    if n_rows * rank > MAX_MATRIX:
        raise InputError(
            f"With correlated or unequal residuals the model matrix may have {MAX_MATRIX:,} entries, but it has "
            f"{n_rows:,} rows by {rank:,} columns. Write a factor f with many levels as (1 | f)."
        )
    target = y if design.offset is None else y - design.offset
    left = target - mean.times(mean.predictor.project_on_host(target), n_rows)
    if n_rows <= rank or left @ left <= 1e-26 * (target @ target):
        raise InputError("The fixed effects fit every row exactly, so the residuals have no covariance. Use jg.lm.")
    left = left if weights is None else left * np.sqrt(weights)
    if term is None:
        return Residuals.build(Uncorrelated(), Positions.of(np.arange(n_rows)), left)
    visits = Visits.of(term, design)
    visits.check()
    return Residuals.build(term.structure, visits.positions, left, term.by_visit).beside(model.random)

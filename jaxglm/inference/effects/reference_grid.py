"""The reference grid of marginal means: the values of each variable, and the model matrix averaged over them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, Levels
from jaxglm.design.columns import Column, to_column
from jaxglm.design.factor import label_of
from jaxglm.design.limits import check_cells
from jaxglm.design.row_products import dense_columns
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.fitting import Record


def find_variable(fit: Record, given: Any, known: Mapping[str, Any]) -> str:
    """The column that `given` names, by itself or as the formula writes it, as in `factor(z)`."""
    if isinstance(given, str):
        nodes = (node for term in fit.formula.terms for node in term.nodes if node.text == given.strip())
        names = [given] if given in known else [name for node in nodes for name in node.names if name in known]
        if len(set(names)) == 1:
            return names[0]
    hint = suggest(str(given), list(known)) or f" They are {Levels(list(known)).preview(20) or 'none'}."
    raise InputError(f"{given!r} is not one of the variables of the model's fixed terms.{hint}")


def variable_values(name: str, levels: tuple[str, ...] | None, given: Any) -> Column:
    """The caller's value or values for a variable, which has these `levels` or is numeric."""
    values = list(dict.fromkeys(given)) if pd.api.types.is_list_like(given) else [given]
    if levels is None:
        column = to_column(pd.Series(values, dtype=None if values else float), name)
        if isinstance(column, Factor) or not len(column) or not np.isfinite(column).all():
            raise InputError(f"{name} is numeric, so its values must be finite numbers, not {given!r}.")
        return column
    codes = Levels(levels).find(Levels([label_of(value) for value in values]))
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
            column = np.asarray(design.table.column(name))
            column = design.kept(column)
            both = name in shown and np.isin(column, ends := (column.min(), column.max())).all()
            chosen[name] = ends if both else np.nanmean(column)
        grid[name] = variable_values(name, levels, chosen.get(name, levels))
    return grid


def crossed(grid: Mapping[str, Column], varied: list[str]) -> pd.DataFrame:
    """All combinations of the `varied` variables, the first varying fastest, with the others at their first value."""
    sizes = [len(grid[name]) for name in varied]
    n_rows = math.prod(sizes)
    check_cells("The reference grid", n_rows, len(grid))
    positions = dict(zip(varied, np.unravel_index(np.arange(n_rows), sizes, order="F"))) if varied else {}
    columns = {name: values.take(positions.get(name, np.zeros(n_rows, int))) for name, values in grid.items()}
    return pd.DataFrame({n: c.to_pandas() if isinstance(c, Factor) else c for n, c in columns.items()}, range(n_rows))


def averaged_matrix(
    fit: Record, grid: Mapping[str, Column], kept: list[str], offset: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The model matrix and the offset for each row of `crossed(grid, kept)`, averaged over the other variables.

    Each term is averaged over the variables that it reads, so the whole grid is never formed.
    """
    n_cells = math.prod(len(grid[name]) for name in kept)
    check_cells("The table of means", n_cells, len(fit.beta))

    def varying(names: Any) -> tuple[str, ...]:
        return tuple(name for name in grid if name in names and name not in kept and len(grid[name]) > 1)

    def design_over(names: tuple[str, ...]) -> Design:
        design = fit.recipe.apply(crossed(grid, [*kept, *names]), random=False, offset=offset)
        if design.rows is not None:
            raise InputError("Some terms have no value on the reference grid. Choose other values with at=.")
        return design

    terms: dict[tuple[str, ...], list[int]] = defaultdict(list, {(): [0]})
    for position, term in enumerate(fit.formula.terms, 1):
        terms[varying(term.columns)].append(position)
    matrix = np.empty((n_cells, len(fit.beta)))
    for names, positions in terms.items():
        fixed = design_over(names).fixed
        columns = np.flatnonzero(np.isin(fixed.assign, positions))
        check_cells("The reference grid", fixed.n_rows, len(columns))
        values = dense_columns(fixed, columns)
        matrix[:, columns] = values.reshape(fixed.n_rows // n_cells, n_cells, len(columns)).mean(0)
    read = [fit.recipe.offset_column, *(name for node in fit.formula.offset_nodes for name in node.names)]
    offsets = design_over(varying(read)).offset
    return matrix, np.zeros(n_cells) if offsets is None else offsets.reshape(-1, n_cells).mean(0)

"""A fitted model carried over to another design, which has no response yet."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from jaxglm.design import Design, as_table, build
from jaxglm.errors import InputError
from jaxglm.families.truncated import limits_on_rows
from jaxglm.fitting.batch.replicates import as_response
from jaxglm.fitting.correlation.visits import named_parameters
from jaxglm.fitting.setup import Setup
from jaxglm.model.residuals import Residuals
from jaxglm.runtime.programs import program


def on_design(setup: Setup, data: Any) -> Setup:
    """The same columns and contrasts on other rows and groups, where theta means what it does in `setup`."""
    new = Setup.from_design(setup.specification, _design(setup, data))
    if setup.random is None:
        return new
    assert new.problem.random is not None
    problem = replace(new.problem, random=new.problem.random.in_units_of(setup.random))
    return replace(new, problem=problem).with_nodes(int(setup.problem.nagq))


def with_same_correlation(setup: Setup, x: np.ndarray, new: Setup) -> np.ndarray:
    """`x` with its residual structure's parameters converted from the setup's units to those of `new`."""
    old, residuals, part = setup.problem.residuals, new.problem.residuals, new.problem.residual_part
    if old is None or setup.design is new.design:
        return x
    if [each.name for each in named_parameters(setup)] != [each.name for each in named_parameters(new)]:
        raise InputError("The residual covariance is that of the fit's visits and arms, so data= needs the same.")
    x = x.copy()
    theta = new.problem.split(x).theta
    theta[part] = _converted(old.without_rows(), residuals.without_rows(), theta[part])
    return x


@program
def _converted(old: Residuals, new: Residuals, theta: Array) -> Array:
    return new.theta_of(old.natural(theta))


def _design(setup: Setup, data: Any) -> Design:
    """The setup's recipe on the table, with the table's own groups and a stand-in for the response."""
    recipe, observed, table = setup.design.recipe, setup.observed, as_table(data)
    if recipe.weights_column is not None:
        weights = table.column(recipe.weights_column)
        table = table.take(np.flatnonzero(weights > 0)) if isinstance(weights, np.ndarray) else table
    elif setup.specification.weights is not None:
        raise InputError("The weights of this fit were an array, so they are unknown for data=. Put them in a column.")
    counted = observed.trials is not None and not observed.weights_are_trials
    design = recipe.apply(table, new_levels=True, response=counted, variables=True)
    if not design.n_rows:
        raise InputError("data= has no complete rows.")
    if recipe.bars:
        terms = " + ".join(dict.fromkeys(bar.label if bar.nu else f"(1 | {bar.group})" for bar in recipe.bars))
        levels = {name: matrix.levels for name, matrix in (setup.specification.relmat or {}).items()}
        groups = build(f"~ {terms}", table, functions=recipe.functions, subset=design.rows, levels=levels)
        design = replace(recipe, groups=groups.recipe.groups).apply(table, response=counted, variables=True)
    if counted:
        return design
    # Any valid response will do, as every replicate brings its own.
    if observed.weights_are_trials:
        return replace(design, response=as_response(setup, np.zeros(design.n_rows), design.weights), weights=None)
    family, values = observed.family, np.unique(observed.y) if observed.family.has_levels else observed.y
    values = values[..., np.arange(design.n_rows) % values.shape[-1]]
    lower, upper = limits_on_rows(family, [design.columns[name] for name in family.columns])
    values = np.where(np.isinf(values), values, values.clip(lower, upper))
    return replace(design, response=as_response(setup, values, None))

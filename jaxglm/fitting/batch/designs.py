"""A fitted model carried over to another design, which has no response yet."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.design import Design, as_table, build
from jaxglm.errors import InputError
from jaxglm.fitting.batch.replicates import as_response
from jaxglm.fitting.setup import Setup
from jaxglm.model.random_effects import RandomEffects


def on_design(setup: Setup, data: Any) -> Setup:
    """The same columns and contrasts on other rows and groups, where theta means what it does in `setup`."""
    new = Setup.from_design(setup.specification, _design(setup, data))
    if setup.random is None:
        return new

    def rescaled(random: RandomEffects | None) -> RandomEffects:
        assert random is not None and setup.random is not None
        factors = tuple(
            replace(own, z=np.linalg.solve(own.scaling, old.scaling).T @ np.asarray(own.z), scaling=old.scaling)
            for own, old in zip(random.factors, setup.random.factors)
        )
        return replace(random, factors=factors, unit=setup.random.unit)

    return replace(new, problem=replace(new.problem, random=rescaled(new.problem.random))).with_nodes(
        int(setup.problem.nagq)
    )


def _design(setup: Setup, data: Any) -> Design:
    recipe, observed, table = setup.design.recipe, setup.observed, as_table(data)
    if recipe.weights_column is not None:
        weights = table.column(recipe.weights_column)
        table = table.take(np.flatnonzero(weights > 0)) if isinstance(weights, np.ndarray) else table
    elif setup.specification.weights is not None:
        raise InputError("The weights of this fit were an array, so they are unknown for data=. Put them in a column.")
    counted = observed.trials is not None and not observed.weights_are_trials
    design = recipe.apply(table, new_levels=True, response=counted)
    if not design.n_rows:
        raise InputError("data= has no complete rows.")
    if bars := recipe.formula.random:
        groups = build(
            "~ " + " + ".join(bar.label for bar in bars), table, functions=recipe.functions, subset=design.rows
        )
        design = replace(recipe, groups=groups.recipe.groups).apply(table, response=counted)
    if counted:
        return design
    # Any valid response will do, as every replicate brings its own.
    if observed.weights_are_trials:
        return replace(design, response=as_response(setup, np.zeros(design.n_rows), design.weights), weights=None)
    values = np.unique(observed.y) if observed.family.ordinal else observed.y
    return replace(design, response=as_response(setup, np.resize(values, design.n_rows), None))

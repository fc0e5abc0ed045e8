"""A model's arrays on other rows: some of its own, or those of another table."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.design import Design, Recipe, as_table
from jaxglm.errors import InputError
from jaxglm.fitting.correlation.term import CorrelationTerm
from jaxglm.fitting.correlation.visits import Visits
from jaxglm.fitting.groups import groups_of
from jaxglm.fitting.response import FamilyResponse, read_response
from jaxglm.fitting.setup import Setup
from jaxglm.jax_layer.checks import is_concrete
from jaxglm.model.arrays import ModelArrays
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.residuals import Positions, Residuals, Uncorrelated


class Source(NamedTuple):
    """How a model's arrays came from its table. It holds no rows.

    Attributes:
        kept: The columns of each predictor's matrix that are not aliased, under "" or the submodel's name.
        levels: Of a response of labels.
        related: For each factor with a `relmat` or a field, the model's code for each level, or -1 if it had no rows.
        term: The residual correlation.
        layout: The arms and visits that its parameters belong to, which another table must share.
    """

    recipe: Recipe
    kept: dict[str, np.ndarray]
    levels: tuple[str, ...] | None
    is_weighted: bool
    weights_are_trials: bool
    related: dict[str, np.ndarray]
    term: CorrelationTerm | None
    layout: tuple[Any, ...] | None

    @classmethod
    def of(cls, setup: Setup) -> Self:
        kept = {name: columns.kept for name, columns in zip(["", *setup.submodel_names], setup.columns)}
        design, observed = setup.design, setup.observed
        related = {own.name: own.fitted_codes(np.arange(own.n_levels)) for own in setup.groups if own.is_related}
        term, is_weighted = setup.specification.term, design.weights is not None
        layout = None if term is None else _layout(Visits.of(term, design))
        return cls(
            design.recipe, kept, observed.levels, is_weighted, observed.weights_are_trials, related, term, layout
        )


def at_positions(model: ModelArrays, rows: Any) -> dict[str, Any]:
    """The model's fields on some of its rows. Every group stays, as one without rows adds nothing to the likelihood."""
    rows, residuals = _positions(rows, model.X.shape[0]), model.residuals
    if residuals is not None and (residuals.is_correlated or residuals.n_cells > 1):
        raise InputError("take cannot part rows whose residuals are correlated. Use model.on(data.iloc[rows]).")

    def last_axis(values: Any) -> Any:
        return jnp.take(values, rows, axis=-1)

    matrices = {name: getattr(model, name) for name in ("X", "submodels")}
    vectors = {name: getattr(model, name) for name in ("y", "trials", "weights", "offset", "columns")}
    return {
        **jax.tree.map(lambda matrix: jnp.take(matrix, rows, axis=0), matrices),
        **jax.tree.map(last_axis, vectors),
        "random": model.random and model.random.map_rows(last_axis),
        "residuals": residuals and _uncorrelated(len(rows)),
    }


def _positions(rows: Any, n_rows: int) -> Any:
    if is_concrete(rows):
        try:
            rows = np.arange(n_rows)[rows if isinstance(rows, slice) else np.asarray(rows)]
        except IndexError as error:
            raise InputError(f"take needs positions among {n_rows:,} rows, or a mask of them: {error}.") from error
    if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
        raise InputError("take needs one or more positions in a vector. A mask must be known when tracing.")
    return rows


def on_table(model: ModelArrays, source: Source, data: Any) -> dict[str, Any]:
    """The model's fields on another table. Without the response's columns in the table, y is None."""
    recipe = source.recipe
    table, left = as_table(data, old_rules=recipe.memory.old_rules), recipe.formula.left
    has_response = left is not None and all(name in table for name in left.names if name in recipe.variables)
    if has_response and source.is_weighted and recipe.weights_column not in table.names:
        raise InputError(
            "The model has weights, which this table does not give. Fit it with weights= as the name of a column "
            "that both tables have. To predict only, leave the response out of the table."
        )
    design = recipe.apply(table, more_levels=True, response=has_response, variables=has_response)
    if not design.n_rows:
        raise InputError("The table has no complete rows.")
    dense = {name: design.matrices[name].dense()[:, kept] for name, kept in source.kept.items()}
    arrays = {"X": dense.pop(""), "submodels": dense, "offset": design.offset, "columns": design.columns}
    arrays |= {"y": None, "trials": None, "weights": None if source.weights_are_trials else design.weights}
    family = model.family
    if has_response:
        family, arrays["y"], arrays["trials"], arrays["weights"], *_ = _response(model, source, design)
    random = model.random and _regrouped(model.random, source, design)
    residuals = model.residuals  # a prediction ignores them
    if residuals is not None and has_response and source.term:
        residuals = _rearranged(residuals, source, design).beside(random)
    elif residuals is not None and has_response:
        residuals = _uncorrelated(design.n_rows)
    return {**jax.tree.map(np.array, arrays), "family": family, "random": random, "residuals": residuals}


def _response(model: ModelArrays, source: Source, design: Design) -> FamilyResponse:
    """Read as the fit read its own, although these rows may lack some levels, or have no proportion but 0 and 1."""
    family, response, weights = model.family, design.response, design.weights
    assert response is not None
    if family.has_levels and response.values.ndim == 2:
        return FamilyResponse(family, response.values.T, response.values.sum(1), weights)
    if family.has_levels and source.levels is not None:
        values, places = np.unique(response.values, return_inverse=True)
        labels = [response.levels[int(value)] if response.levels else f"{value:.15g}" for value in values]
        if unseen := [label for label in labels if label not in source.levels]:
            raise InputError(f"{response.label} has a level that the fit never saw, {unseen[0]!r}.")
        codes = np.array([source.levels.index(label) for label in labels], float)
        return FamilyResponse(family, codes[places], None, weights)
    observed = read_response(design, family, to_fit=False)
    if source.weights_are_trials and observed.trials is None and weights is not None:
        return FamilyResponse(family, observed.y * weights, weights, None)
    return observed


def _regrouped(random: RandomEffects, source: Source, design: Design) -> RandomEffects:
    """The model's own groups keep their places and their columns' units. New groups follow them."""
    factors = []
    for factor, group in zip(random.factors, groups_of(design), strict=True):
        codes, n_groups = group.factor.codes, group.n_levels
        if group.name in source.related:
            codes, n_groups = np.append(source.related[group.name], -1).take(codes, mode="clip"), factor.n_groups
            if codes.min() < 0:
                raise InputError(
                    f"The levels of {group.name} are related, and the model has no rows in "
                    f"{group.factor.levels[group.factor.codes[codes.argmin()]]!r}. Build it on all rows and choose "
                    "among them with take, or use fit.predict."
                )
        z = (group.dense() @ factor.scaling).T
        factors.append(replace(factor, codes=codes.astype(np.int32), z=z, n_groups=n_groups))
    return random.with_factors(factors)


def _uncorrelated(n_rows: int) -> Residuals:
    return Residuals.build(Uncorrelated(), Positions.of(np.arange(n_rows)), np.ones(n_rows))


def _layout(visits: Visits) -> tuple[Any, ...]:
    """The arms, and the visits with their coordinates unless the parameters serve any numeric positions."""
    term = visits.term
    is_tied = visits.levels is not None or term.by_visit or term.structure.by_pair
    return visits.arms, *((list(visits.index), visits.positions.grid.tolist()) if is_tied else ())


def _rearranged(residuals: Residuals, source: Source, design: Design) -> Residuals:
    """For the rows of the design. A search on them starts from the model's own guess."""
    assert source.term is not None
    visits = Visits.of(source.term, design)
    visits.check()
    built = Residuals.build(source.term.structure, visits.positions, np.ones(design.n_rows), source.term.by_visit)
    if _layout(visits) != source.layout or not np.array_equal(built.cell_table, residuals.cell_table):
        raise InputError(
            f"The parameters of {source.term.label} belong to the visits and arms of the fit, so the table needs "
            "rows in all of those and in no others. Hold out whole groups, and enough of them."
        )
    ours, theirs = ([each.name for each in own.structure.named(visits.labels)] for own in (residuals, built))
    if ours != theirs:  # a correlation is named after its step where that is long
        raise InputError(
            f"The times of this table have another step than those of the fit, so {source.term.label} would have "
            f"{theirs[0]} in place of {ours[0]}. Number the times in steps of 1 in both tables."
        )
    return replace(built, guess=residuals.guess)

"""A model's named parameters, and their values on their natural scales as a function of the solver's x.

A `Setup` names its parameters while it is being built, for a prior to read, so this file cannot import that class.
"""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.families.curve import curve_of
from jaxglm.fitting.correlation.visits import named_parameters
from jaxglm.model.covariances.structure import sds_and_correlations
from jaxglm.model.problem import Problem

MEAN = ""
"""The key of the mean's predictor, beside those of the submodels."""


def label(predictor: str, column: str) -> str:
    """A coefficient's name among all the parameters."""
    return column if predictor == MEAN else f"{predictor}:{column}"


def labels(family: Family, predictor: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """A predictor's coefficients among all the parameters: `x` in the mean, `zi:x`, and `Vm` alone in a curve."""
    prefix = predictor or "".join(family.means[:1])
    if curve_of(family) and prefix in family.means and names == ("Intercept",):
        return (prefix,)
    return tuple(f"{prefix}:{name}" for name in names) if prefix else names


def smooth_label(family: Family, predictor: str, smooth: str) -> str:
    """A smooth's name in tables and plots, with the prefix that its predictor's coefficients have."""
    return labels(family, predictor, (smooth,))[0]


class Parameter(NamedTuple):
    """One named parameter.

    Attributes:
        owner: The predictor of a coefficient, the grouping factor of an SD or a correlation, or the extra parameter.
        entry: Its place among the owner's reported coefficients, in its covariance matrix, or among its thresholds.
        position: Its place in `natural_values`. That of an aliased column is -1, where those end with a NaN.
        bounds: The range of a `structure` parameter, which belongs to the residuals' correlation or to a field.
    """

    name: str
    kind: Literal["coef", "sd", "cor", "extra", "structure"]
    owner: str
    entry: tuple[int, ...]
    position: int
    bounds: tuple[float, float] = (-np.inf, np.inf)


def parameters_of(setup: Any) -> list[Parameter]:
    """Coefficients, `zi:x` for a submodel's, `sd(x|g)`, `cor(Intercept,x|g)`, then the extra parameters.

    A structure's shared SD or correlation appears once, under its first effects' names. An extra parameter that
    shares its name with a column is `family:theta`.
    """
    found, start, family, random = [], 0, setup.problem.family, setup.problem.random
    for owner, columns, matrix in zip([MEAN, *setup.submodel_names], setup.columns, setup.model.matrices):
        first, places = (
            int(owner == MEAN and family.ordinal),
            {j: start + i for i, j in enumerate(columns.kept.tolist())},
        )
        for j, name in enumerate(columns.names[first : matrix.n_parametric]):
            found.append(Parameter(name, "coef", owner, (j,), places.get(first + j, -1)))
        start += columns.predictor.width
    starts = np.cumsum([start, *(len(group.columns) ** 2 for group in setup.groups)]).tolist()
    for term in random.terms() if random else ():
        group = setup.groups[term.factor]
        for i, j in np.add(term.structure.entries(term.k), term.effects.start).tolist():
            a, b, place = group.columns[i], group.columns[j], starts[term.factor] + i * len(group.columns) + j
            name = f"sd({a}|{group.name})" if i == j else f"cor({a},{b}|{group.name})"
            found.append(Parameter(name, "sd" if i == j else "cor", group.name, (i, j), place))
    for j, (name, owner) in enumerate(range_names(setup.design.recipe).items()):
        found.append(Parameter(name, "structure", owner, (), starts[-1] + j, (0.0, np.inf)))
    start = starts[-1] + len(range_names(setup.design.recipe))
    levels = setup.observed.levels or ()
    for j, owner in enumerate([] if family.quasi else setup.shared_names):
        name = (
            f"threshold({levels[j]}|{levels[j + 1]})"
            if family.ordinal
            else "family:" * (owner in setup.columns[0].names) + owner
        )
        found.append(Parameter(name, "extra", owner, (j,) * family.ordinal, start + j))
    for j, (name, low, high) in enumerate(named_parameters(setup), start + len(setup.shared_names)):
        found.append(Parameter(name, "structure", name, (), j, (low, high)))
    return [row for row in found if row.kind != "extra" or row.owner not in setup.model.held]


def range_names(recipe: Any) -> dict[str, str]:
    """The grouping factor of each `matern` field, by the name of its range: `range`, or `range(east + north)`."""
    fields = [name for name in recipe.groups if any(bar.group == name and bar.nu for bar in recipe.bars)]
    return {"range" if len(fields) == 1 else f"range({name})": name for name in fields}


def smooth_groups(recipe: Any) -> set[str]:
    """The grouping factors whose terms are all smooths, for which a variance of 0 is just infinite smoothing."""
    labels = {bar.label for smooths in recipe.smooths.values() for bar in smooths.bars}
    return set(recipe.groups) - {bar.group for bar in recipe.bars if bar.label not in labels}


def coefficient_maps(setup: Any) -> tuple[np.ndarray, ...]:
    """From each predictor's part of x to its estimated coefficients, padded so that the shapes do not vary."""
    return tuple(np.pad(c.to_coef, [(0, c.predictor.width - len(c.kept)), (0, 0)]) for c in setup.columns)


def natural_values(problem: Problem, maps: tuple[Any, ...], x: Array) -> Array:
    """Padded coefficients of each predictor; each factor's SDs and correlations; ranges; shared extras; NaN."""
    coefs, shared, theta = problem.split(x)
    values = [mapping @ coef for mapping, coef in zip(maps, coefs)]
    scale = jnp.exp(shared[0]) if problem.is_linear else 1.0
    for root in problem.random.callers_roots(theta) if problem.random else ():
        values.append(sds_and_correlations(scale * root).ravel())
    values += [own for own in problem.random.relation_values(theta) if own is not None] if problem.random else []
    extras = problem.family.natural(problem.extras((0.0,) * len(coefs), shared))
    modelled = [problem.family.extra_names[j] for j in problem.modelled]
    values += [jnp.ravel(value) for name, value in extras.items() if name not in modelled]
    values += [problem.residuals.natural(theta[problem.residual_part])] if problem.residuals else []
    return jnp.concatenate([*values, jnp.full(1, jnp.nan)])

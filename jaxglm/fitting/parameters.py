"""A fit's named parameters on their natural scales: the rows of `confint`, of bootstraps and of posteriors."""

from itertools import combinations
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.setup import Setup
from jaxglm.model.covariance import STRUCTURES
from jaxglm.model.problem import Problem

Kind = Literal["coef", "submodel", "sd", "cor", "extra"]


class Parameters(NamedTuple):
    """`natural_values(problem, maps, x)[positions]` are the parameters called `names`. Aliased columns have none."""

    names: list[str]
    kinds: list[Kind]
    positions: np.ndarray
    maps: tuple[np.ndarray, ...]

    @property
    def plain_names(self) -> list[str]:
        """The names, with each extra parameter's as its family has it."""
        return [n.removeprefix("family:") if kind == "extra" else n for n, kind in zip(self.names, self.kinds)]


def natural_values(problem: Problem, maps: tuple[Any, ...], x: Array) -> Array:
    """Padded coefficients of each predictor; each factor's SDs and correlation matrix; the shared extra parameters.

    A correlation with a variance of 0 is NaN.
    """
    coefs, shared, theta = problem.split(x)
    values = [mapping @ coef for mapping, coef in zip(maps, coefs)]
    if problem.random is not None:
        scale = jnp.exp(shared[0]) if problem.is_linear else 1.0
        for factor, root in zip(problem.random.factors, problem.random.roots(theta)):
            root = factor.scaling @ root
            sds = jnp.sqrt((root**2).sum(1))
            values += [scale * sds, (root @ root.T / sds / sds[:, None]).ravel()]
    extras = problem.family.natural(problem.raw((0.0,) * len(coefs), shared))
    modelled = [problem.family.extra_names[j] for j in problem.modelled]
    return jnp.concatenate(values + [jnp.ravel(value) for name, value in extras.items() if name not in modelled])


def parameters(setup: Setup) -> Parameters:
    """Coefficients, `zi:x` for a submodel's, `sd(x|g)`, `cor(Intercept,x|g)`, then the extra parameters.

    A structure's shared SD or correlation appears once, under its first effects' names. An extra parameter that
    shares its name with a column is `family:theta`.
    """
    rows: list[tuple[str, Kind, int]] = []
    start, maps = 0, []
    for prefix, columns in zip(["", *(f"{name}:" for name in setup.submodel_names)], setup.columns):
        kind: Kind = "submodel" if prefix else "coef"
        rows += [(prefix + columns.names[j], kind, start + i) for i, j in enumerate(columns.kept)]
        maps.append(np.pad(columns.to_coef, [(0, columns.predictor.width - len(columns.kept)), (0, 0)]))
        start += columns.predictor.width
    for group, factor in zip(setup.groups, setup.random.factors if setup.random else ()):
        names, width, first = group.columns, factor.width, 0
        for structure, k in factor.terms:
            effects = range(first, first := first + k)
            pairs = list(combinations(effects, 2))
            n_pairs = {STRUCTURES["diag"]: 0, STRUCTURES["cs"]: 1, STRUCTURES["ar1"]: 1}.get(structure, len(pairs))
            for i in effects[:1] if structure == STRUCTURES["ar1"] else effects:
                rows.append((f"sd({names[i]}|{group.name})", "sd", start + i))
            for i, j in pairs[:n_pairs]:
                rows.append((f"cor({names[i]},{names[j]}|{group.name})", "cor", start + width * (1 + i) + j))
        start += width * (1 + width)
    family, levels = setup.problem.family, setup.observed.levels or ()
    extras = [] if family.quasi else setup.shared_names
    if family.ordinal:
        extras = [f"threshold({low}|{high})" for low, high in zip(levels, levels[1:])]
    rows += [("family:" * (name in setup.columns[0].names) + name, "extra", start + i) for i, name in enumerate(extras)]
    return Parameters(
        [row[0] for row in rows], [row[1] for row in rows], np.array([row[2] for row in rows], int), tuple(maps)
    )

"""The `groups=` of `Model.from_arrays`: labels, with the columns that their effects multiply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.jax_layer.checks import as_rows, is_concrete
from jaxglm.jax_layer.prepared import triangles
from jaxglm.model.checks import check_levels
from jaxglm.model.covariances import STRUCTURES, Covariance
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import FactorColumns, RandomFactor


def random_effects(
    groups: Sequence[Any], n_rows: int, family: Family, predictors: Sequence[str], gaussian: bool
) -> RandomEffects | None:
    """The model's random effects, or None if there are no groups.

    Args:
        predictors: "" for the mean, and then the names of the submodels.
        gaussian: Whether the model has a residual variance, from which an effect for each row could not be told.
    """
    given, matrices = [], []
    for entry in groups:
        labels, by_predictor, structure = _unpacked(entry, n_rows)
        if family.multinomial:
            by_predictor = dict.fromkeys(predictors, by_predictor.get("")) | by_predictor
        if unknown := by_predictor.keys() - set(predictors):
            raise InputError(f"groups has effects in {min(unknown)!r}, so give it a matrix in submodels= too.")
        own = {
            target: as_rows("The matrix of an entry of groups", by_predictor[name], n_rows, 2)
            for target, name in enumerate(predictors)
            if by_predictor.get(name) is not None
        }
        targets = tuple(target for target, matrix in own.items() for _ in range(matrix.shape[1]))
        if not targets:
            raise InputError("An entry of groups has no effects: its matrix needs at least one column.")
        # The elimination is planned in NumPy, so traced columns are ones at first, and `_traced` puts them in place.
        # Known columns are joined in NumPy too, since under `jit` even their join by JAX would be traced.
        known = is_concrete(*by_predictor.values())
        matrices.append(None if known else jnp.hstack(list(own.values())))
        stand_in = np.hstack([by_predictor[predictors[j]] for j in own]) if known else np.ones((n_rows, len(targets)))
        codes, n_levels = _codes(labels, n_rows, gaussian)
        term = np.asarray(stand_in, float).T, structure.for_one_effect() if len(targets) == 1 else structure
        given.append(FactorColumns(codes, n_levels, [term], targets))
    if not given:
        return None
    random = RandomEffects.build(given)
    factors = (own if matrix is None else _traced(own, matrix) for own, matrix in zip(random.factors, matrices))
    return replace(random, factors=tuple(factors))


def _unpacked(entry: Any, n_rows: int) -> tuple[Any, dict[str, Any], Covariance]:
    """An entry of `groups` as its labels, its matrix for each predictor, and its structure."""
    if not (isinstance(entry, tuple) and len(entry) in (2, 3) and np.ndim(entry[0])):
        entry = entry, np.ones((n_rows, 1))
    labels, columns, structure = (*entry, "us")[:3]
    structure = STRUCTURES.get(structure, structure) if isinstance(structure, str) else structure
    if not isinstance(structure, Covariance):
        raise InputError(
            f"A structure in groups is one of {', '.join(STRUCTURES)} or a jg.Covariance, not {entry[2]!r}."
        )
    return labels, dict(columns) if isinstance(columns, Mapping) else {"": columns}, structure


def _codes(labels: Any, n_rows: int, gaussian: bool) -> tuple[np.ndarray, int]:
    if not is_concrete(labels):
        raise InputError("groups must be known when tracing: close over them instead of passing them through jit.")
    if np.shape(labels) != (n_rows,):
        raise InputError(f"Each entry of groups needs {n_rows} labels, but one has shape {np.shape(labels)}.")
    codes, levels = pd.factorize(np.asarray(labels), sort=True)
    if codes.min() < 0:
        raise InputError(f"An entry of groups has no label in row {codes.argmin()}.")
    check_levels("in groups", len(levels), n_rows, gaussian)
    return codes, len(levels)


def _traced(factor: RandomFactor, matrix: Any) -> RandomFactor:
    """With these columns, standardised as far as the structure allows. No result depends on that change of units."""
    (structure, k), constant = factor.terms[0], jax.lax.stop_gradient(matrix)
    sizes = jnp.sqrt((constant**2).mean(0))
    if structure.invariant_to == "linear maps" and len(set(factor.targets)) == 1:
        scaling = triangles(constant / len(constant) ** 0.5)[1]
    elif structure.invariant_to == "nothing":
        scaling = jnp.eye(k)
    else:
        scaling = jnp.eye(k) / sizes.max() if structure.invariant_to == "common scale" else jnp.diag(1 / sizes)
    return replace(factor, z=(matrix @ scaling).T, scaling=scaling)

"""A design's random terms, merged by grouping factor and checked for what the data can identify."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import Design, Factor, RandomTerm
from jaxglm.errors import InputError
from jaxglm.model.checks import check_levels
from jaxglm.model.covariance import STRUCTURES, Covariance
from jaxglm.model.random_effects import Grouping

MAX_EFFECTS_PER_GROUP = 64


class Group(NamedTuple):
    """A grouping factor with all of its terms."""

    name: str
    factor: Factor
    terms: tuple[RandomTerm, ...]

    @property
    def columns(self) -> list[str]:
        return [name for term in self.terms for name in term.matrix.names]

    @property
    def n_levels(self) -> int:
        return len(self.factor.levels)

    def dense(self) -> np.ndarray:
        """The (rows, k) columns that the effects multiply."""
        return np.concatenate([term.matrix.dense() for term in self.terms], axis=1)


def groups_of(design: Design) -> list[Group]:
    merged: dict[str, list[RandomTerm]] = {}
    for term in design.random:
        merged.setdefault(term.group, []).append(term)
    return [Group(name, terms[0].factor, tuple(terms)) for name, terms in merged.items()]


def grouping(group: Group, functions: Mapping[str, Any], gaussian: bool) -> Grouping:
    """The group as the model layer takes it."""
    n_rows = len(group.factor.codes)
    check_levels(group.name, group.n_levels, n_rows, gaussian)
    if len(group.columns) > MAX_EFFECTS_PER_GROUP:
        raise InputError(
            f"{group.name} has {len(group.columns)} random effects in each level; the limit is "
            f"{MAX_EFFECTS_PER_GROUP}. For a factor f with many levels, write (1 | {group.name}:f)."
        )
    terms = [(term.matrix.dense().T, _structure(term, functions)) for term in group.terms]
    for term, (columns, structure) in zip(group.terms, terms):
        if gaussian and structure is STRUCTURES["us"] and len(columns) > 1 and len(columns) * group.n_levels >= n_rows:
            raise InputError(
                f"{term.label} has {len(columns) * group.n_levels} random effects for {n_rows} rows, so in a Gaussian "
                "model they cannot be told from the residuals. Remove a slope, or use || for uncorrelated effects."
            )
        if unused := [name for name, column in zip(term.matrix.names, columns) if not column.any()]:
            raise InputError(f"In {term.label}, {unused[0]} is 0 in every row, so it has no variance to estimate.")
    return Grouping(group.factor.codes, group.n_levels, terms)


def _structure(term: RandomTerm, functions: Mapping[str, Any]) -> Covariance:
    if not term.matrix.names:
        raise InputError(f"{term.label} has no effects to the left of its bar.")
    if term.structure not in functions:
        return STRUCTURES["us" if len(term.matrix.names) == 1 else term.structure]
    if not isinstance(functions[term.structure], Covariance):
        raise InputError(f"{term.label} needs functions[{term.structure!r}] to be a jg.Covariance(factor, start).")
    return functions[term.structure]

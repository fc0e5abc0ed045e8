"""A design's random terms, merged by grouping factor and checked for what the data can identify."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxglm.design import Design, Factor, RandomTerm
from jaxglm.design.limits import MAX_EFFECTS_PER_GROUP
from jaxglm.errors import InputError
from jaxglm.fitting.specification import Specification
from jaxglm.model.checks import check_levels
from jaxglm.model.covariances import Covariance
from jaxglm.model.random_effects import FactorColumns


class Group(NamedTuple):
    """A grouping factor with all of its terms."""

    name: str
    factor: Factor
    terms: tuple[RandomTerm, ...]

    @property
    def columns(self) -> list[str]:
        return [name for term in self.terms for name in term.matrix.names]

    @property
    def targets(self) -> tuple[str, ...]:
        """The predictor that each effect moves; "" is the main formula's."""
        return tuple(target for term in self.terms for target in term.targets)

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


def factor_columns(group: Group, spec: Specification, predictors: Sequence[str] = ("",)) -> FactorColumns:
    """The group as the model layer takes it. `predictors` are the names of the model's, in its order."""
    n_rows, gaussian = len(group.factor.codes), spec.family.dispersion == "sigma" and not (spec.submodels or spec.fixed)
    structures = [_structure(term, spec) for term in group.terms]
    are_series = [structure.over_steps for structure in structures]
    if group.n_levels > 1 or not all(are_series):  # the steps of a single series determine its variance
        check_levels(group.name, group.n_levels, n_rows, gaussian)
    if len(group.columns) > MAX_EFFECTS_PER_GROUP:
        way = f"For a factor f with many levels, write (1 | {group.name}:f)."
        raise InputError(
            f"{group.name} has {len(group.columns)} random effects in each level; the limit is "
            f"{MAX_EFFECTS_PER_GROUP}. {'Group the times into fewer steps.' if any(are_series) else way}"
        )
    terms = [(term.matrix.dense().T, structure) for term, structure in zip(group.terms, structures)]
    for term, (columns, structure) in zip(group.terms, terms):
        k = len(columns)
        if gaussian and k > 1 and k * group.n_levels >= n_rows and structure.is_saturated(k):
            raise InputError(
                f"{term.label} has {len(columns) * group.n_levels} random effects for {n_rows} rows, so in a Gaussian "
                "model they cannot be told from the residuals. Remove a slope, or use || for uncorrelated effects."
            )
        unused = [name for name, column in zip(term.matrix.names, columns) if not column.any()]
        if unused and not structure.over_steps:
            raise InputError(f"In {term.label}, {unused[0]} is 0 in every row, so it has no variance to estimate.")
    return FactorColumns(group.factor.codes, group.n_levels, terms, tuple(map(predictors.index, group.targets)))


def _structure(term: RandomTerm, spec: Specification) -> Covariance:
    if not term.matrix.names:
        raise InputError(f"{term.label} has no effects to the left of its bar.")
    structure = spec.structure(term.structure)
    return structure.for_one_effect() if len(term.matrix.names) == 1 else structure

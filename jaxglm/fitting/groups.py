"""A design's random terms, merged by grouping factor and checked for what the data can identify."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import Design, Factor, RandomTerm
from jaxglm.design.limits import MAX_EFFECTS_PER_GROUP
from jaxglm.errors import InputError
from jaxglm.fitting.relmat import Relmat
from jaxglm.fitting.specification import Specification
from jaxglm.model.checks import check_levels
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.known import Known
from jaxglm.model.covariances.matern import POLYNOMIALS, Matern
from jaxglm.model.covariances.relation import Relation
from jaxglm.model.layout import MAX_DENSE_BLOCK
from jaxglm.model.random_factor import FactorColumns

MAX_FIELD_EFFECTS = 7_000  # a field's search holds up to 14 matrices of this order, which then fit in 8 GB


class Group(NamedTuple):
    """A grouping factor with all of its terms. The levels of a `relmat` are its own, with or without rows."""

    name: str
    factor: Factor
    terms: tuple[RandomTerm, ...]
    relmat: Relmat | None = None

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

    @property
    def is_related(self) -> bool:
        """Whether the effects of different levels are correlated."""
        return self.relmat is not None or self.nu is not None

    @property
    def nu(self) -> Any:
        """The smoothness of a `matern` term, or None."""
        return self.terms[0].nu

    @property
    def coordinates(self) -> np.ndarray | None:
        """Of each row, for a `matern` term."""
        return self.terms[0].coordinates

    @property
    def places(self) -> np.ndarray:
        """The coordinates of each level."""
        assert self.coordinates is not None
        return self.coordinates[np.unique(self.factor.codes, return_index=True)[1]]

    @property
    def fitted_levels(self) -> np.ndarray:
        """Those that the solver has, in its order. It leaves out a relmat's levels without rows."""
        return np.arange(self.n_levels) if self.relmat is None else np.flatnonzero(np.bincount(self.factor.codes))

    def fitted_codes(self, codes: np.ndarray) -> np.ndarray:
        """The solver's codes for the factor's, with -1 for a level that it does not have."""
        if self.relmat is None:
            return codes
        positions, fitted = np.full(self.n_levels + 1, -1), self.fitted_levels
        positions[fitted] = np.arange(len(fitted))
        return positions[codes]

    def dense(self) -> np.ndarray:
        """The (rows, k) columns that the effects multiply."""
        return np.concatenate([term.matrix.dense() for term in self.terms], axis=1)


def groups_of(design: Design, relmats: Mapping[str, Relmat] | None = None) -> list[Group]:
    merged: dict[str, list[RandomTerm]] = {}
    for term in design.random:
        merged.setdefault(term.group, []).append(term)
    return [Group(name, terms[0].factor, tuple(terms), (relmats or {}).get(name)) for name, terms in merged.items()]


def factor_columns(group: Group, spec: Specification, predictors: Sequence[str] = ("",)) -> FactorColumns:
    """The group as the model layer takes it. `predictors` are the names of the model's, in its order."""
    n_rows, gaussian = len(group.factor.codes), spec.family.dispersion == "sigma" and not (spec.submodels or spec.fixed)
    # Related levels differ from the residuals by their correlations, even with a row each.
    gaussian, n_levels = gaussian and not group.is_related, len(group.fitted_levels)
    structures = [_structure(term, spec) for term in group.terms]
    are_series = [structure.over_steps for structure in structures]
    if gaussian and n_levels == n_rows > 1 and spec.weights is not None and not any(are_series):
        raise InputError(
            f"{group.name} has a level for each row, so its variance cannot be told from the residual variance. In a "
            "meta-analysis, where the weights are 1 over known variances, add fixed={'sigma': 1}. Otherwise remove "
            "that term."
        )
    if n_levels > 1 or not all(are_series):  # the steps of a single series determine its variance
        check_levels(group.name, n_levels, n_rows, gaussian)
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
                f"model they cannot be told from the residuals. {_way_out(term, columns)}"
            )
        unused = [name for name, column in zip(term.matrix.names, columns) if not column.any()]
        if unused and not structure.over_steps:
            raise InputError(f"In {term.label}, {unused[0]} is 0 in every row, so it has no variance to estimate.")
    targets, relation = tuple(map(predictors.index, group.targets)), _relation(group) if group.is_related else None
    return FactorColumns(group.fitted_codes(group.factor.codes), n_levels, terms, targets, relation)


def _way_out(term: RandomTerm, columns: np.ndarray) -> str:
    """Where the columns mark visits, the term was meant as the covariance of the residuals themselves."""
    bar = term.bars[0]
    if len(bar.terms) != 1 or not np.isin(columns, (0, 1)).all():
        return "Remove a slope, or use || for uncorrelated effects."
    return (
        "For repeated measures with an unstructured covariance, use jg.mmrm, with "
        f"us({bar.terms[0].label} | {bar.grouping.label}) in place of this term."
    )


def _relation(group: Group) -> Relation:
    fitted, label = group.fitted_levels, group.terms[0].label
    limit, way = MAX_DENSE_BLOCK, "Fit a sample of the levels; the others still get predictions"
    if group.nu is not None:
        limit, way = MAX_FIELD_EFFECTS, f"Round the coordinates, or use jg.gam with s({group.name.replace(' +', ',')})"
    if (size := len(fitted) * len(group.columns)) > limit:
        raise InputError(
            f"{group.name} has {size:,} related effects in levels with rows; the limit is {limit:,}. {way}."
        )
    if group.relmat is None:
        if len(values := {term.nu for term in group.terms}) > 1:
            raise InputError(
                f"The matern terms on {group.name} share one range, so they need the same nu, not {values}."
            )
        if group.nu not in POLYNOMIALS:
            raise InputError(f"In {label}, nu must be 0.5, 1.5 or 2.5, not {group.nu:g}.")
        return Matern.of(group.places, group.nu)
    if group.nu is not None:
        raise InputError(f"{label} takes its correlations from the coordinates, so leave {group.name} out of relmat.")
    matrix, ridge = group.relmat.values, group.relmat.ridge
    known = Known(matrix if len(fitted) == len(matrix) else matrix[np.ix_(fitted, fitted)], ridge)
    if not known.typical_variance > 0:
        raise InputError(f"relmat[{group.name!r}] is 0 in all levels with rows, so there is no variance to estimate.")
    return known


def _structure(term: RandomTerm, spec: Specification) -> Covariance:
    if not term.matrix.names:
        raise InputError(f"{term.label} has no effects to the left of its bar.")
    structure = spec.structure(term.structure)
    return structure.for_one_effect() if len(term.matrix.names) == 1 else structure

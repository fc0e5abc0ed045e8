"""From a formula, a table and options, through the model's arrays, to the solver's problem."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxglm.design import Design
from jaxglm.errors import InputError
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.groups import Group, factor_columns, groups_of
from jaxglm.fitting.response import FamilyResponse, read_response
from jaxglm.fitting.specification import Specification
from jaxglm.model.arrays import ModelArrays, as_problem
from jaxglm.model.checks import check_options, most_nodes
from jaxglm.model.problem import Problem
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.batches import to_host
from jaxglm.runtime.programs import to_device
from jaxglm.runtime.tiles import bucket, tiled

_pad_groups = partial(bucket, coarse_below=96)  # a crossed factor's cost is cubic in its size


@dataclass(frozen=True, eq=False)
class Setup:
    """A model ready to fit.

    Attributes:
        columns: The mean's, then those of each submodel in the order of `submodel_names`.
    """

    specification: Specification
    design: Design
    observed: FamilyResponse
    columns: tuple[Columns, ...]
    groups: list[Group]
    model: ModelArrays
    problem: Problem

    @staticmethod
    def build(specification: Specification, data: Any, subset: np.ndarray | None = None) -> "Setup":
        """`subset` restricts the fit to these positions in the table."""
        return Setup.from_design(specification, specification.design_on(data, subset))

    @staticmethod
    def from_design(spec: Specification, design: Design, near: np.ndarray | None = None) -> "Setup":
        """`near` marks the rows on which the mean's columns are made orthonormal, in place of all."""
        observed, groups = read_response(design, spec.family), groups_of(design)
        family, n_padded, automatic = observed.family, tiled(bucket(design.n_rows)), spec.nagq == "auto"
        spec = spec if family is spec.family else replace(spec, family=family)
        if spec.submodels:  # with any `.` expanded, so that adding or dropping a term changes only the mean
            spec = replace(spec, submodels=design.recipe.submodels)
        random = RandomEffects.build([factor_columns(group, spec) for group in groups], _pad_groups) if groups else None
        nagq: Any = 1 if automatic else spec.nagq
        check_options(family, tuple(design.submodels), random, spec.reml, nagq)
        if observed.weights is not None and not (groups or design.submodels or design.recipe.memory.old_rules):
            family = family.with_precisions()
            observed = observed._replace(family=family)
        rows = (design.fixed, observed.y, observed.trials, observed.weights, design.offset, design.submodels)
        model = ModelArrays(*rows, random, family, bool(spec.reml), int(nagq), bool(spec.firth))

        mean = Columns.build(model.X, n_padded, near)
        if family.ordinal:
            if not design.fixed.intercept:
                raise InputError("The ordinal family's thresholds take the intercept's place; leave out the 0 or -1.")
            mean = mean.select(mean.kept[1:])
        columns = (mean, *(Columns.build(matrix, n_padded) for matrix in model.matrices[1:]))
        problem = as_problem(model, [c.predictor for c in columns], [c.free for c in columns])
        if automatic and random is not None and not model.is_linear:
            problem = replace(problem, rule=Rule.of(1, finest_factor(random)))  # one program serves every rule
        problem = to_device(problem) if design.n_rows > 2048 else problem
        return Setup(
            spec, design, observed, (mean.in_unit(problem.predictors[0]), *columns[1:]), groups, model, problem
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """With NumPy arrays only, since JAX would unpickle its own in 32 bits."""
        problem = to_host(self.problem)
        columns = tuple(replace(c, predictor=p) for c, p in zip(self.columns, problem.predictors))
        return Setup, (self.specification, self.design, self.observed, columns, self.groups, self.model, problem)

    @cached_property
    def random(self) -> RandomEffects | None:
        """The problem's random effects in NumPy, on the caller's rows."""
        random = self.problem.random
        return random and random.map_rows(lambda rows: np.asarray(rows)[..., : self.design.n_rows])

    @property
    def submodel_names(self) -> list[str]:
        return [self.problem.family.extra_names[j] for j in self.problem.modelled]

    @property
    def shared_names(self) -> list[str]:
        """The extra parameters that have no submodel."""
        return [name for name in self.problem.family.extra_names if name not in self.submodel_names]

    def in_callers_units(self, rows: np.ndarray) -> np.ndarray:
        """A matrix with a row for each entry of x, as one with a row for each stacked parameter (see `Uncertainty`)."""
        parts, shared, theta = self.problem.split(rows.T)
        coefs = tuple(columns.in_callers_units(part.T) for columns, part in zip(self.columns, parts))
        return np.vstack([coefs[0], *self.problem.extras(coefs, shared.T), theta.T])

    def in_solvers_units(self, rows: np.ndarray) -> np.ndarray:
        """The reverse of `in_callers_units`."""
        modelled, start, coefs, shared = dict(zip(self.problem.modelled, self.columns[1:])), 0, [], []
        for columns in (self.columns[0], *map(modelled.get, range(len(self.problem.family.extra_names)))):
            own = rows[start : (start := start + (1 if columns is None else len(columns.names)))]
            if columns is None:
                shared.append(own)
            else:
                coefs.append(
                    np.pad(columns.root @ own[columns.kept], [(0, columns.predictor.width - len(columns.kept)), (0, 0)])
                )
        return np.vstack([*coefs, *shared, rows[start:]])

    def with_columns(self, chosen: Columns, index: int = 0) -> "Setup":
        """Another choice of a predictor's columns, as from `columns[index].select`, for the same compiled program."""
        columns, predictors, free = list(self.columns), list(self.problem.predictors), self.problem.free.copy()
        columns[index], predictors[index] = chosen, chosen.predictor
        free[self.problem.positions.coefs[index]] = chosen.free
        problem = replace(self.problem, predictors=tuple(predictors), free=free)
        return replace(self, columns=tuple(columns), problem=problem)

    def by_ml(self) -> "Setup":
        """The same model with REML replaced by ML, for the same compiled program."""
        return replace(
            self, specification=replace(self.specification, reml=False), problem=replace(self.problem, reml=0.0)
        )

    def with_nodes(self, n_nodes: int) -> "Setup":
        """The same model with this many quadrature nodes, or as many as its effects allow."""
        random = self.problem.random
        if random is None or self.problem.is_linear or n_nodes == self.problem.nagq:
            return self
        n_nodes = min(n_nodes, most_nodes(random))
        problem = replace(self.problem, rule=Rule.of(n_nodes, finest_factor(random)))
        return replace(self, model=replace(self.model, nagq=n_nodes), problem=problem)

    def arrays(self) -> ModelArrays:
        """The model with dense matrices of the estimated columns and no spare groups, as the JAX layer takes it."""
        X, *others = (matrix.dense()[:, columns.kept] for matrix, columns in zip(self.model.matrices, self.columns))
        spec, mean, random = self.specification, self.columns[0], self.model.random
        rows = {name: getattr(self.model, name) for name in ("y", "trials", "weights", "offset")}
        arrays = rows | {"X": X, "submodels": dict(zip(self.submodel_names, others))}
        arrays["random"] = random and random.without_spare_groups()
        names = tuple(mean.names[j] for j in mean.kept)
        return replace(self.model, **jax.tree.map(np.array, arrays), reml=bool(spec.reml), names=names)

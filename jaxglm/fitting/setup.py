"""From a formula, a table and options, through the model's arrays, to the solver's problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxglm.design import Design
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.correlation.visits import residuals_of
from jaxglm.fitting.curves.guesses import guesses
from jaxglm.fitting.groups import Group, factor_columns, groups_of
from jaxglm.fitting.held import held_values
from jaxglm.fitting.information import independent_rows
from jaxglm.fitting.level_predictors import written_submodels
from jaxglm.fitting.log_prior import LogPrior
from jaxglm.fitting.naming import labels
from jaxglm.fitting.response import FamilyResponse, read_response
from jaxglm.fitting.specification import Specification
from jaxglm.model.arrays import ModelArrays, as_problem
from jaxglm.model.border import Border
from jaxglm.model.checks import check_options, check_random_effects, most_nodes
from jaxglm.model.problem import Problem
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.rotated import with_spectrum
from jaxglm.runtime.batches import to_host
from jaxglm.runtime.blas import one_blas_thread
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
        observed, groups = read_response(design, spec.family), groups_of(design, spec.relmat)
        spec = spec if observed.family is spec.family else replace(spec, family=observed.family)
        if spec.submodels:  # with any `.` expanded, so that adding or dropping a term changes only the mean
            spec = replace(spec, submodels=dict(written_submodels(spec.family, design.recipe)))
        model = _model(spec, design, observed, groups)
        with one_blas_thread(max(matrix.n_columns for matrix in model.matrices), design.n_rows):
            columns = _columns(model, tiled(bucket(design.n_rows)), near)
        if spec.has_residual_structure:
            model = replace(model, residuals=residuals_of(spec.term, design, model, columns[0]))
        penalties = [own.solvers_penalties for own in columns[: model.integrated]]
        problem = as_problem(model, [c.predictor for c in columns], [c.free for c in columns], True, penalties)
        problem = with_spectrum(problem)
        problem = to_device(problem) if design.n_rows > 2048 or any(g.is_related for g in groups) else problem
        columns = tuple(own.in_unit(predictor) for own, predictor in zip(columns, problem.predictors))
        setup = Setup(spec, design, observed._replace(family=model.family), columns, groups, model, problem)
        return setup if spec.log_prior is None else setup.with_penalty(LogPrior.of(spec.log_prior, setup))

    def with_penalty(self, penalty: LogPrior | None) -> "Setup":
        return replace(self, problem=replace(self.problem, penalty=penalty))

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
    def spanning(self) -> list[np.ndarray]:
        """For each predictor, the columns whose coefficients are estimated or left to an ordinal model's thresholds."""
        found, family = [own.kept for own in self.columns], self.problem.family
        if family.ordinal:
            mean = self.columns[0]
            idle = np.setdiff1d(mean.select(np.arange(len(mean.names))).kept, mean.kept) if family.nominal else 0
            found[0] = np.union1d(idle, mean.kept)
        return found

    @property
    def shared_names(self) -> list[str]:
        """The extra parameters that have no submodel."""
        return [name for name in self.problem.family.extra_names if name not in self.submodel_names]

    def in_callers_units(self, rows: np.ndarray) -> np.ndarray:
        """A matrix with a row for each entry of x, as one with a row for each stacked parameter (see `Uncertainty`).

        Rows that are missing at the end count as 0.
        """
        rows = np.vstack([rows, np.zeros((len(self.problem.free) - len(rows), rows.shape[1]))])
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
        if border := self.problem.border:
            border = Border.of(
                [c.solvers_penalties for c in columns[: border.n_predictors]], border.unit, border.n_rows
            )
            free[len(free) - border.n_params :] = border.penalties.any(1)
        problem = replace(self.problem, predictors=tuple(predictors), free=free, border=border)
        setup = replace(self, columns=tuple(columns), problem=problem)
        return setup if problem.penalty is None else setup.with_penalty(problem.penalty.for_columns(setup))

    def by_ml(self) -> "Setup":
        """The same model with REML replaced by ML, for the same compiled program where it is Gaussian or a gam."""
        if self.problem.border and self.specification.kind != "gam":
            return Setup.from_design(replace(self.specification, reml=False), self.design)
        return replace(
            self, specification=replace(self.specification, reml=False), problem=replace(self.problem, reml=0.0)
        )

    @property
    def takes_nodes(self) -> bool:
        """Whether the likelihood is an approximation that quadrature can correct."""
        random = self.problem.random
        return bool(random and not self.problem.is_exact and random.factors[finest_factor(random)].relation is None)

    def with_nodes(self, n_nodes: int) -> "Setup":
        """The same model with this many quadrature nodes, or as many as its effects allow."""
        random = self.problem.random
        if random is None or not self.takes_nodes or n_nodes == self.problem.nagq:
            return self
        n_nodes = min(n_nodes, most_nodes(random))
        problem = replace(self.problem, rule=Rule.of(n_nodes, finest_factor(random)) if n_nodes > 1 else None)
        return replace(self, model=replace(self.model, nagq=n_nodes), problem=problem)

    def arrays(self) -> ModelArrays:
        """The model with dense matrices of the estimated columns and no spare groups, as the JAX layer takes it."""
        X, *others = (matrix.dense()[:, columns.kept] for matrix, columns in zip(self.model.matrices, self.columns))
        spec, mean, random = self.specification, self.columns[0], self.model.random
        rows = {name: getattr(self.model, name) for name in ("y", "trials", "weights", "offset", "columns")}
        arrays = rows | {"X": X, "submodels": dict(zip(self.submodel_names, others))}
        arrays["random"] = random and random.without_spare_groups()
        arrays["residuals"] = self.model.residuals and self.model.residuals.beside(arrays["random"])
        names, penalty = tuple(mean.names[j] for j in mean.kept), self.problem.penalty
        to_x = [np.pad(own.root, [(0, own.predictor.width - len(own.kept)), (0, 0)]) for own in self.columns]
        arrays["penalty"] = penalty and penalty.after(to_x)
        return replace(self.model, **jax.tree.map(np.array, arrays), reml=bool(spec.reml), names=names)


def _model(spec: Specification, design: Design, observed: FamilyResponse, groups: list[Group]) -> ModelArrays:
    family, submodels = spec.family, design.submodels
    nagq: Any = 1 if spec.nagq == "auto" else spec.nagq
    is_additive = spec.kind == "gam"
    check_options(family, tuple(submodels), nagq)
    predictors = ["", *(name for name in family.extra_names if name in submodels)]
    factors = [factor_columns(group, spec, predictors) for group in groups]
    random = RandomEffects.build(factors, _pad_groups) if groups else None
    if random is not None:
        check_random_effects(family, random, nagq)
    if (
        observed.weights is not None
        and (spec.is_classical or not (groups or submodels or spec.has_residual_structure))
        and not design.recipe.memory.old_rules
    ):
        family = family.with_precisions()
    integrated = family.n_means if spec.reml and not (spec.is_linear or spec.has_residual_structure) else 0
    if is_additive:
        integrated = len(predictors)
    return ModelArrays(
        *(design.fixed, observed.y, observed.trials, observed.weights, design.offset, submodels, random, family),
        *(bool(spec.reml), int(nagq), bool(spec.firth)),
        columns=design.columns,
        held=held_values(spec.fixed, family, submodels),
        guesses=guesses(design, observed, spec.start) if curve_of(family) else None,
        integrated=integrated,
        penalty=spec.log_prior,  # in its place comes a `LogPrior`, once the parameters have names
    )


def _columns(model: ModelArrays, n_padded: int, near: np.ndarray | None) -> tuple[Columns, ...]:
    """Of each predictor. Those that repeat one matrix share its stored rows."""
    family, found = model.family, [Columns.build(model.X, n_padded, near)]
    for previous, matrix in pairwise(model.matrices):
        repeats = family.has_levels and matrix.names == previous.names and (family.multinomial or len(found) > 1)
        found.append(found[-1] if repeats else Columns.build(matrix, n_padded))
    if family.ordinal:
        if not model.X.intercept:
            raise InputError("The ordinal family's thresholds take the intercept's place; leave out the 0 or -1.")
        found[0] = beside_thresholds(found[0], found[1:], model.X.n_rows)
    owners = ["", *(family.extra_names[j] for j in model.modelled)]
    return tuple(replace(own, names=labels(family, owner, own.names)) for own, owner in zip(found, owners))


def beside_thresholds(mean: Columns, thresholds: Sequence[Columns], n_rows: int) -> Columns:
    """An ordinal model's mean without the intercept and, as in clm, without any column that every threshold has."""
    independent = (mean.kept > 0) & (not thresholds)
    for other in {id(own.predictor): own for own in thresholds}.values():
        shared, own = (c.times(np.eye(len(c.kept), c.predictor.width), n_rows) for c in (other, mean))
        root: Any = np.linalg.qr(np.vstack([shared, own]).T, mode="r")
        independent |= np.isin(np.arange(len(own)) + len(shared), independent_rows(root.T))
    return mean.select(mean.kept[independent])

"""From a formula, a table and options to the solver's problem, and from its parameter vector back."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxglm.design import Design, Formula, build, parse
from jaxglm.errors import InputError
from jaxglm.families import Family, resolve
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.groups import Group, grouping, groups_of
from jaxglm.fitting.response import Observed, read_response
from jaxglm.model.checks import check_options
from jaxglm.model.model import Model
from jaxglm.model.problem import Observations, Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.tiles import bucket, pad_rows, tiled
from jaxglm.model.units import predictor_unit
from jaxglm.solve.programs import to_device


@dataclass(frozen=True, eq=False)
class Specification:
    """A call of `lm`, `glm`, `lmer` or `glmer` (its `kind`), without the data."""

    kind: str
    formula: Formula
    family: Family
    submodels: dict[str, str] | None = None
    firth: bool = False
    reml: bool = False
    nagq: int = 1
    weights: Any = field(default=None, repr=False)
    offset: Any = field(default=None, repr=False)
    contrasts: Any = None
    functions: dict[str, Any] | None = None
    missing: str = "drop"
    start: Any = None
    max_iter: int | None = None

    @staticmethod
    def of(kind: str, formula: str | Formula, family: Any, link: Any = None, /, **options: Any) -> "Specification":
        if unknown := options.keys() - _OPTIONS:
            raise InputError(f"There is no option {min(unknown)}. The options are {', '.join(sorted(_OPTIONS))}.")
        formula = formula if isinstance(formula, Formula) else parse(formula)
        for name in ("weights", "offset"):
            if isinstance(options.get(name), np.ndarray | list):
                options[name] = options[name].copy()  # a refit must not see the caller's later changes
        return Specification(kind, formula, resolve(family, link), **options)

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def design_on(self, data: Any, subset: np.ndarray | None) -> Design:
        options = {name: getattr(self, name) for name in ("submodels", "weights", "offset", "contrasts", "functions")}
        return build(self.formula, data, missing=self.missing, subset=subset, **options)

    def __post_init__(self) -> None:
        if self.formula.random and self.kind in ("lm", "glm"):
            raise InputError(f"{self.formula.random[0].label} is a random effect: use jg.{self.kind}er.")
        if not self.formula.random and self.kind in ("lmer", "glmer"):
            raise InputError(f"The formula has no random effect, such as (1 | g). Add one, or use jg.{self.kind[:-2]}.")
        if self.max_iter is not None and not (isinstance(self.max_iter, int | np.integer) and self.max_iter > 0):
            raise InputError(f"max_iter must be a positive whole number, not {self.max_iter!r}.")
        for name in ("reml", "firth"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.firth and (self.formula.random or self.family.extra_names or not self.family.classical):
            raise InputError("firth=True is for glm with the binomial or poisson family.")


_OPTIONS = {f.name for f in fields(Specification)} - {"kind", "formula", "family"}
_pad_groups = partial(bucket, coarse_below=96)  # a crossed factor's cost is cubic in its size


@dataclass(frozen=True, eq=False)
class Setup:
    """A model ready to fit.

    Attributes:
        columns: The mean's, then those of each submodel in the order of `submodel_names`.
        random: The random effects on the caller's rows. Those of `problem` are padded.
    """

    specification: Specification
    design: Design
    observed: Observed
    columns: tuple[Columns, ...]
    groups: list[Group]
    random: RandomEffects | None
    problem: Problem

    @staticmethod
    def build(specification: Specification, data: Any, subset: np.ndarray | None = None) -> "Setup":
        """`subset` restricts the fit to these positions in the table."""
        return Setup.from_design(specification, specification.design_on(data, subset))

    @staticmethod
    def from_design(spec: Specification, design: Design) -> "Setup":
        observed = read_response(design, spec.family)
        family, n_rows, n_padded = observed.family, design.n_rows, tiled(bucket(design.n_rows))
        unit = float(predictor_unit(family, observed.y))
        linear = family.is_linear and not design.submodels
        groups = groups_of(design)
        groupings = [
            grouping(g, spec.functions or {}, family.name == "gaussian" and not design.submodels) for g in groups
        ]
        random = RandomEffects.build(groupings, 1.0 if linear else unit, _pad_groups) if groups else None
        check_options(family, tuple(design.submodels), random, spec.reml, spec.nagq)

        names = family.extra_names
        modelled = tuple(j for j, name in enumerate(names) if name in design.submodels)
        mean = Columns.build(design.fixed, n_padded, unit)
        if family.ordinal:
            if not design.fixed.intercept:
                raise InputError("The ordinal family's thresholds take the intercept's place; leave out the 0 or -1.")
            mean = mean.select(mean.kept[1:])
        columns = (mean, *(Columns.build(design.submodels[names[j]], n_padded) for j in modelled))

        def pad(rows: np.ndarray | None) -> Any:
            return None if rows is None else pad_rows(rows, n_padded)

        counts = np.ones(n_padded)
        counts[n_rows:] = 0
        if observed.trials is not None:
            counts[:n_rows] = observed.trials > 0
        observations = Observations(pad(observed.y), pad(observed.trials), pad(observed.weights), counts)
        offset = np.zeros(n_padded) if design.offset is None else pad(design.offset)
        rest = np.ones(len(names) - len(modelled) + (random.n_params if random else 0), bool)
        problem = Problem(
            observations,
            offset,
            tuple(c.predictor for c in columns),
            random and random.map_rows(pad),
            np.concatenate([*(c.free for c in columns), rest]),
            float(spec.reml),
            family,
            modelled,
            1 if linear else int(spec.nagq),
            bool(spec.firth),
        )
        return Setup(spec, design, observed, columns, groups, random, to_device(problem) if n_rows > 2048 else problem)

    @property
    def submodel_names(self) -> list[str]:
        return [self.problem.family.extra_names[j] for j in self.problem.modelled]

    @property
    def shared_names(self) -> list[str]:
        """The extra parameters that have no submodel."""
        return [name for name in self.problem.family.extra_names if name not in self.submodel_names]

    @cached_property
    def n_obs(self) -> int:
        return self.design.n_rows if self.observed.trials is None else int((self.observed.trials > 0).sum())

    def with_columns(self, mean: Columns) -> "Setup":
        """Another choice of the mean's columns, as from `columns[0].select`, for the same compiled program."""
        free = np.concatenate([mean.free, self.problem.free[mean.predictor.width :]])
        problem = replace(self.problem, predictors=(mean.predictor, *self.problem.predictors[1:]), free=free)
        return replace(self, columns=(mean, *self.columns[1:]), problem=problem)

    def by_ml(self) -> "Setup":
        """The same model with REML replaced by ML, for the same compiled program."""
        return replace(
            self, specification=replace(self.specification, reml=False), problem=replace(self.problem, reml=0.0)
        )

    def with_nodes(self, nagq: int) -> "Setup":
        """The same model with another number of quadrature nodes."""
        return replace(
            self, specification=replace(self.specification, nagq=nagq), problem=replace(self.problem, nagq=nagq)
        )

    def predictors_at(
        self, x: np.ndarray, effects: list[np.ndarray] | None = None
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        """The mean's predictor and the raw extra parameters on the caller's rows, with standardised `effects`."""
        coefs, shared, _ = self.problem.split(x)
        etas = tuple(columns.times(part, self.design.n_rows) for columns, part in zip(self.columns, coefs))
        eta = etas[0] if self.design.offset is None else etas[0] + self.design.offset
        for factor, b in zip(self.random.factors if self.random else (), effects or ()):
            for column, by_group in zip(factor.z, b.T):
                eta += column * by_group[factor.codes]
        return eta, self.problem.raw(etas, shared)

    def loglik(self, value: Any) -> Any:
        """The log-likelihood or criterion, from the objective's value on standardised columns."""
        logdet = np.log(np.abs(np.diagonal(self.columns[0].root))).sum()
        return (self.specification.firth - self.specification.reml) * logdet - value

    def model(self) -> Model:
        """The public pytree, with the caller's rows and columns."""
        spec, design, (family, y, trials, weights, *_) = self.specification, self.design, self.observed
        mean, *others = self.columns
        submodels = {name: design.submodels[name].dense()[:, c.kept] for name, c in zip(self.submodel_names, others)}
        random = self.random and RandomEffects.arrange(
            [replace(factor, n_groups=group.n_levels) for factor, group in zip(self.random.factors, self.groups)]
        )
        arrays = (design.fixed.dense()[:, mean.kept], y, trials, weights, design.offset, submodels, random)
        names = tuple(mean.names[j] for j in mean.kept)
        return jax.tree.map(
            np.array, Model(*arrays, family, bool(spec.reml), self.problem.nagq, bool(spec.firth), names)
        )

"""The record of a fit: its estimates and statistics under R's conventions, each computed when first asked for."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxglm.design import Formula, Recipe
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.fitting import uncertainty
from jaxglm.fitting.diagnosis import Diagnostics, diagnose
from jaxglm.fitting.indexing import on_index
from jaxglm.fitting.maximise import SINGULAR_SD, evaluate, has_exact_hessian, maximise, starting_point
from jaxglm.fitting.pointwise import natural, pointwise
from jaxglm.fitting.setup import Setup, Specification
from jaxglm.model.model import Model
from jaxglm.solve.newton import Solution
from jaxglm.solve.programs import program


class Record:
    """A setup and its solution.

    Every statistic is a cached property, so a fit loaded without its data is a record whose cache is filled in.
    """

    def __init__(self, setup: Setup, solution: Solution, diagnostics: Diagnostics | None = None) -> None:
        self.setup, self.solution = setup, solution
        self.specification: Specification = setup.specification
        self.recipe: Recipe = setup.design.recipe
        self.family: Family = setup.problem.family
        self.diagnostics = diagnostics or diagnose(setup, solution)

    @cached_property
    def setup(self) -> Setup:
        raise InputError("This fit was saved without its data, which this needs. Save it again with data=True.")

    @cached_property
    def solution(self) -> Solution:
        setup = self.setup
        return vars(self)["solve"](setup)

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        """A record whose attributes are given. With a `setup`, `state["solve"](setup)` must give its solution."""
        record = cls.__new__(cls)
        vars(record).update(state)
        return record

    @classmethod
    def from_setup(cls, setup: Setup, start: np.ndarray | None = None, *, warn: bool = True) -> Self:
        """Fit, from the solver's parameter vector `start` or else as the specification says."""
        spec = setup.specification
        start = starting_point(setup, spec.start) if start is None else start
        record = cls(setup, maximise(setup.problem, start, spec.max_iter))
        if warn:
            record.diagnostics.warn()
        return record

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Refit with a changed formula, in which `.` is what stood there before, or with other options or `data`."""
        spec = self.specification
        data = options.pop("data") if "data" in options else self.setup.design.table
        new = self.formula if formula is None else self.formula.update(formula)
        changed = options.keys() & {"family", "link"}
        family, link = options.pop("family", spec.family), options.pop("link", None)
        linear = spec.kind in ("lm", "lmer") and not changed and not options.get("submodels")
        kind = ("lm" if linear else "glm") + "er" * bool(new.random)
        kept = spec.options | {"start": None, "reml": kind == "lmer" and (spec.reml or spec.kind == "lm")}
        return self.from_setup(Setup.build(Specification.of(kind, new, family, link, **kept | options), data))

    @property
    def kind(self) -> str:
        """ "lm", "glm", "lmer" or "glmer"."""
        return self.specification.kind

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @property
    def reml(self) -> bool:
        return bool(self.specification.reml)

    @property
    def is_mixed(self) -> bool:
        return bool(self.formula.random)

    @property
    def is_linear(self) -> bool:
        """Whether the model is Gaussian with the identity link and one residual SD."""
        return self.family.is_linear and not self.recipe.submodels

    @property
    def is_classical(self) -> bool:
        """Whether R's `lm`, `glm` or `glm.nb` would fit it, so that their conventions apply."""
        return self.family.classical and not self.is_mixed and not self.recipe.submodels

    @property
    def has_pearson_dispersion(self) -> bool:
        """Whether the dispersion comes from the residuals, so that tests are t and F on `df_resid`."""
        return self.is_classical and self.family.dispersion is not None

    @property
    def converged(self) -> bool:
        return self.diagnostics.converged

    @property
    def singular(self) -> bool:
        return bool(self.diagnostics.singular_groups)

    @property
    def separated(self) -> bool:
        return bool(self.diagnostics.infinite or self.diagnostics.separated_groups)

    @cached_property
    def model(self) -> Model:
        """The model as a pytree for the JAX layer."""
        return self.setup.model()

    @cached_property
    def dropped(self) -> pd.Index:
        """The index labels of the rows left out for a missing value."""
        return self.setup.design.table.index[self.setup.design.missing_rows]

    @cached_property
    def nobs(self) -> int:
        return self.setup.n_obs

    @cached_property
    def rank(self) -> int:
        """The number of fixed effects that are not aliased."""
        return len(self.setup.columns[0].kept)

    @cached_property
    def n_params(self) -> int:
        """The number of estimated parameters, as in AIC."""
        return int(np.sum(self.setup.problem.free)) - self.family.quasi

    @cached_property
    def df_resid(self) -> int:
        return self.nobs - (self.rank if self.is_classical else self.n_params)

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(self.setup.columns[0].names[self.family.ordinal :], object)

    @cached_property
    def beta(self) -> np.ndarray:
        """A finite coefficient for every column of the model matrix, to compute with: 0 where aliased."""
        return np.nan_to_num(self.setup.columns[0].coef(self.setup.problem.split(self.solution.x).coefs[0]))

    @cached_property
    def beta_cov(self) -> np.ndarray:
        """The covariance of `beta`, with zeros where aliased and huge variances where separated."""
        mean, width = self.setup.columns[0], self.setup.columns[0].predictor.width
        covariance = np.zeros((len(mean.names),) * 2)
        covariance[mean.kept[:, None], mean.kept] = mean.to_coef @ self.x_cov[:width, :width] @ mean.to_coef.T
        return covariance

    @cached_property
    def x_cov(self) -> np.ndarray:
        """The covariance of the solver's parameters. In a Gaussian or classical model, of the mean's part alone."""
        problem, solution, width = self.setup.problem, self.solution, self.setup.columns[0].predictor.width
        if not (self.is_linear or self.is_classical):
            return self.x_cov_observed
        scale = self.dispersion if self.has_pearson_dispersion else 1.0
        if self.is_linear:
            information = solution.by_products["precision"]
            if not self.is_mixed:
                information = information * np.exp(2 * problem.split(solution.x).shared[0])
        elif uncertainty.has_observed_equal_expected(problem):
            if solution.converged and not self.separated:
                return solution.inverse
            information = solution.curvature
        else:
            at_unit_dispersion = np.append(solution.x[:width], 0.0) if self.has_pearson_dispersion else solution.x
            information = uncertainty.expected_information_at(problem, at_unit_dispersion)
        return scale * uncertainty.invert_information(information, problem.free[:width], width)

    @cached_property
    def exact(self) -> Solution:
        """The solution with the exact Hessian, which a large Gaussian model computes only now."""
        problem = self.setup.problem
        return self.solution if has_exact_hessian(problem, self.solution) else evaluate(problem, self.solution.x)

    @cached_property
    def x_cov_observed(self) -> np.ndarray:
        """The inverse observed information in all of the solver's parameters."""
        problem = self.setup.problem
        if self.exact.converged and not self.diagnostics.terms and not self.diagnostics.at_limit:
            return self.exact.inverse
        return uncertainty.invert_information(self.exact.curvature, problem.free, problem.predictors[0].width)

    @cached_property
    def _has_se(self) -> np.ndarray:
        mean = self.setup.columns[0]
        known = np.zeros(len(mean.names), bool)
        known[mean.kept] = not self.diagnostics.separated_groups
        if self.diagnostics.infinite:
            known &= [name not in self.diagnostics.infinite for name in mean.names]
        return known

    @cached_property
    def coef(self) -> pd.Series:
        """The fixed effects: NaN for an aliased column, and infinite where separation leaves no finite estimate."""
        return self._coefficients(0, "", self.names)

    def _coefficients(self, position: int, prefix: str, names: pd.Index) -> pd.Series:
        columns = self.setup.columns[position]
        values = columns.coef(self.setup.problem.split(self.solution.x).coefs[position])
        if self.diagnostics.infinite:
            values = np.array([self.diagnostics.infinite.get(prefix + n, v) for n, v in zip(columns.names, values)])
        return pd.Series(values[len(values) - len(names) :], names, name="estimate", copy=False)

    @cached_property
    def vcov(self) -> pd.DataFrame:
        covariance = np.where(self._has_se & self._has_se[:, None], self.beta_cov, np.nan)
        return pd.DataFrame(covariance[self.family.ordinal :, self.family.ordinal :], self.names, self.names)

    @cached_property
    def se(self) -> pd.Series:
        values = np.sqrt(np.where(self._has_se, np.diagonal(self.beta_cov), np.nan))
        return pd.Series(values[self.family.ordinal :], self.names, name="se", copy=False)

    @cached_property
    def submodel_coef(self) -> dict[str, pd.Series]:
        """The coefficients of each extra parameter's formula, on its link scale."""
        listed = enumerate(zip(self.setup.submodel_names, self.setup.columns[1:]), 1)
        return {name: self._coefficients(j, f"{name}:", pd.Index(c.names, object)) for j, (name, c) in listed}

    @cached_property
    def submodel_se(self) -> dict[str, pd.Series]:
        """The standard errors of `submodel_coef`."""
        positions, errors = self.setup.problem.split(np.arange(len(self.solution.x))).coefs, {}
        for (name, coef), columns, index in zip(self.submodel_coef.items(), self.setup.columns[1:], positions[1:]):
            variances = np.diagonal(columns.covariance(self.x_cov_observed[index[:, None], index]))
            errors[name] = pd.Series(np.sqrt(variances), coef.index, name="se").where(np.isfinite(coef))
        return errors

    @cached_property
    def raw_extras(self) -> dict[int, np.ndarray]:
        """By position in `family.extra_names`, the link-scale value or a submodel's finite coefficients."""
        problem = self.setup.problem
        coefs, shared, _ = problem.split(self.solution.x)
        full = tuple(np.nan_to_num(columns.coef(part)) for columns, part in zip(self.setup.columns, coefs))
        values = [np.asarray(value) for value in problem.raw(full, shared)]
        if self.has_pearson_dispersion and self.df_resid > 0 and self.dispersion > 0:
            values[0] = np.asarray(self.family.raw_dispersion(self.dispersion))
        return dict(enumerate(values))

    @cached_property
    def x_root(self) -> np.ndarray:
        """A square root of `x_cov` with a row for every parameter of the solver, 0 for those that it leaves out."""
        return np.pad(uncertainty.covariance_root(self.x_cov), [(0, len(self.solution.x) - len(self.x_cov)), (0, 0)])

    @cached_property
    def cov_root(self) -> np.ndarray:
        """R with R R' the joint covariance of `beta` and `raw_extras`, stacked. Sums of squares do not cancel."""
        parts, shared, _ = self.setup.problem.split(self.x_root)
        roots = tuple(np.zeros((len(columns.names), self.x_root.shape[1])) for columns in self.setup.columns)
        for root, columns, part in zip(roots, self.setup.columns, parts):
            root[columns.kept] = columns.to_coef @ part
        return np.vstack([roots[0], *self.setup.problem.raw(roots, shared)])

    @cached_property
    def null_spaces(self) -> dict[str, np.ndarray]:
        """By submodel, with "" for the mean: N such that a row x of the model matrix is estimable if |x N| < 1."""
        mean, *others = self.setup.columns
        spanning = np.append(np.arange(int(self.family.ordinal)), mean.kept)  # thresholds stand for the intercept
        listed = zip(self.setup.submodel_names, others)
        return {"": mean.null_space(spanning)} | {name: columns.null_space(columns.kept) for name, columns in listed}

    @cached_property
    def response_levels(self) -> tuple[str, ...] | None:
        """The labels of an ordinal or labelled response."""
        return self.setup.observed.levels

    @cached_property
    def trials_source(self) -> str | None:
        """Where the numbers of trials came from: "response", "weights", or None if there are none."""
        observed = self.setup.observed
        return None if observed.trials is None else "weights" if observed.weights_are_trials else "response"

    @cached_property
    def family_params(self) -> dict[str, Any]:
        """The extra parameters that have no submodel, on their natural scale.

        One that ran to the end of its range has that limit. Those of R's families are the maximum-likelihood values,
        but for `sigma` in a linear model and a quasi family's `phi`, which are R's.
        """
        if self.is_linear:
            return {"sigma": self.sigma}
        if self.family.quasi:
            return {"phi": self.dispersion}
        problem, limits = self.setup.problem, self.diagnostics.at_limit
        raw = problem.raw((0.0,) * len(problem.predictors), problem.split(self.solution.x).shared)
        raw = tuple(float(limits.get(name, value)) for name, value in zip(self.family.extra_names, raw))
        values = natural(raw, family=self.family) if raw else {}
        shown = [name for name in self.family.params if name not in self.recipe.submodels]
        return {name: values[name] if values[name].ndim else float(values[name]) for name in shown}

    @cached_property
    def predictors(self) -> tuple[np.ndarray, tuple[Any, ...]]:
        """The linear predictor at the modes, and the raw extra parameters, on the rows that were used."""
        return self.setup.predictors_at(self.solution.x, self.solution.by_products.get("effects"))

    def pointwise(self, *wanted: str, raw: tuple[Any, ...] | None = None) -> list[np.ndarray]:
        """The family's quantities (see `fitting.pointwise`) on the rows that were used, weights included."""
        (eta, own), observed = self.predictors, self.setup.observed
        return pointwise(self.family, wanted, eta, own if raw is None else raw, *observed[1:4])

    @cached_property
    def row_statistics(self) -> dict[str, np.ndarray]:
        """Each row's mean, weighted deviance and, if the family has a variance, Pearson residual as R scales it."""
        _, y, _, weights, *_ = self.setup.observed
        if self.is_linear:
            pearson = (y - self.predictors[0]) * (1.0 if weights is None else np.sqrt(weights))
            return {"mean": self.predictors[0], "deviance": pearson**2, "pearson": pearson}
        raw = (0.0,) if self.family.dispersion and not self.recipe.submodels else None
        wanted = ("mean", "deviance", "variance")[: 2 + self.family.has_variance]
        found = dict(zip(wanted, self.pointwise(*wanted, raw=raw)))
        if self.family.has_variance:
            variance = found["variance"] / (1.0 if weights is None or self.family.uses_weights else weights)
            found["pearson"] = np.divide(y - found["mean"], np.sqrt(variance), np.zeros(len(y)), where=variance > 0)
        return found

    def on_index(self, values: np.ndarray, name: str | None = None) -> pd.Series:
        """Values of the rows that were used, on the table's index with NaN for the other rows."""
        return on_index(self.setup.design, values, name)

    @cached_property
    def fitted(self) -> pd.Series:
        """The fitted mean (a proportion where there are trials), at the conditional modes of any random effects."""
        mean, trials = self.row_statistics["mean"], self.setup.observed.trials
        if trials is not None:
            mean = np.divide(mean, trials, np.full(len(mean), np.nan), where=trials > 0)
        return self.on_index(mean, "fitted")

    @cached_property
    def loglik(self) -> float:
        """As R's `logLik`: minus half the REML criterion for a REML fit, and NaN for a quasi family."""
        if self.family.quasi:
            return np.nan
        if self.specification.firth:
            return float(self.pointwise("log_density")[0].sum())
        if self.has_pearson_dispersion and self.family.dispersion == "shape" and self.deviance > 0:
            weights = self.setup.observed.weights
            raw = self.family.raw_dispersion(self.deviance / (self.nobs if weights is None else weights.sum()))
            return float(self.pointwise("log_density", raw=(raw,))[0].sum())
        if self.has_pearson_dispersion and self.df_resid == 0:
            return np.inf
        return float(self.setup.loglik(self.solution.value))

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.n_params - 2 * self.loglik)

    @cached_property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals; for `lmer`, minus twice `loglik`."""
        return -2 * self.loglik if self.is_linear and self.is_mixed else float(self.row_statistics["deviance"].sum())

    @cached_property
    def df_null(self) -> int:
        return self.nobs - self.formula.intercept

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with no terms but the intercept and the offset, at this fit's extra parameters."""
        if self.is_mixed:
            return np.nan
        if np.isfinite(eta := self._null_predictor()):
            constant = Record(self.setup, self.solution, self.diagnostics)
            constant.predictors = (np.full(self.setup.design.n_rows, eta), self.predictors[1])
            return constant.deviance
        mean = self.setup.columns[0]
        setup = self.setup.with_columns(mean.select(np.arange(int(mean.intercept and not self.family.ordinal))))
        width, problem = mean.predictor.width, setup.problem
        start = np.concatenate([np.full(width, np.nan), self.solution.x[width:]])
        if not (self.family.dispersion or self.family.ordinal):
            problem = replace(problem, free=problem.free & (np.arange(len(start)) < width))
        null = maximise(problem, None if problem is setup.problem else start, hessian=False)
        return Record(setup, null, self.diagnostics).deviance if np.isfinite(null.value) else np.nan

    def _null_predictor(self) -> float:
        """The link of the mean response, where that is the null fit and a refit would cost more than compiling it."""
        (_, y, trials, weights, *_), design = self.setup.observed, self.setup.design
        closed_form = self.is_classical and self.formula.intercept and design.offset is None
        if not closed_form or self.specification.firth or design.n_rows < 100_000:
            return np.nan
        mean = np.average(y, weights=weights) / (1.0 if trials is None else np.average(trials, weights=weights))
        return float(mean if self.is_linear else program(self.family.link.forward)(float(mean)))

    @cached_property
    def dispersion(self) -> float:
        """As R's `summary.glm`: Pearson's estimate where the family has a dispersion, else 1."""
        if self.has_pearson_dispersion:
            return float((self.row_statistics["pearson"] ** 2).sum() / self.df_resid) if self.df_resid else np.nan
        if self.family.dispersion is None:
            return 1.0
        if self.recipe.submodels:
            return np.nan
        return float(np.exp(self.setup.problem.split(self.solution.x).shared[0] / self.family.traits.dispersion_power))

    @cached_property
    def sigma(self) -> float:
        """The residual SD; NaN for a model that has none."""
        if self.family.dispersion == "sigma":
            return float(np.sqrt(self.dispersion))
        return self.family_params.get("sigma", np.nan)

    @cached_property
    def r2(self) -> float:
        """As R's `summary.lm`; for another model without random effects, the share of the deviance explained."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def adj_r2(self) -> float:
        return 1 - (1 - self.r2) * self.df_null / self.df_resid if self.df_resid else np.nan

    @cached_property
    def f_statistic(self) -> float:
        """The F statistic of all terms against the intercept alone."""
        df = self.df_null - self.df_resid
        if not self.has_pearson_dispersion or df == 0:
            return np.nan
        return (self.null_deviance - self.deviance) / df / self.dispersion if self.dispersion else np.inf

    @cached_property
    def effects_scale(self) -> float:
        """What theta is relative to."""
        return self.sigma if self.is_linear else 1.0

    @cached_property
    def varcorr(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping factor's effects.

        On the boundary it is exactly singular. An entry that the data do not determine is NaN.
        """
        found = {}
        for group in self.setup.groups:
            values = self.covariances[group.name].copy()
            values.flat[self.diagnostics.undetermined.get(group.name, [])] = np.nan
            found[group.name] = pd.DataFrame(values, group.columns, group.columns)
        return found

    @cached_property
    def covariances(self) -> dict[str, np.ndarray]:
        """`varcorr` with every entry finite, to compute with."""
        found = {}
        factors = self.setup.random.factors if self.setup.random else ()
        for group, factor, root in zip(self.setup.groups, factors, self.solution.by_products.get("roots", ())):
            if group.name in self.diagnostics.singular_groups:
                _, sizes, axes = np.linalg.svd(root)
                kept = axes[sizes >= SINGULAR_SD]
                root = root @ kept.T @ kept * (np.linalg.norm(root, axis=1, keepdims=True) >= SINGULAR_SD)
            root = self.effects_scale * factor.scaling @ root
            found[group.name] = root @ root.T
        return found

    @cached_property
    def modes(self) -> dict[str, np.ndarray]:
        """The conditional modes of each grouping factor in the caller's units, shaped (levels, k)."""
        factors = self.setup.random.factors if self.setup.random else ()
        return {
            group.name: b[: group.n_levels] @ factor.scaling.T * (np.diagonal(self.covariances[group.name]) > 0)
            for group, factor, b in zip(self.setup.groups, factors, self.solution.by_products.get("effects", ()))
        }

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The W of Z'WZ on the padded rows, relative to `effects_scale`."""
        return uncertainty.row_weights(self.setup.problem, self.solution.x, self.solution.by_products["effects"])

    @cached_property
    def mode_sds(self) -> dict[str, np.ndarray]:
        """The conditional SDs that go with `modes`."""
        random = self.setup.problem.random
        if random is None:
            return {}
        blocks = uncertainty.effect_covariances(
            random, self.row_weights, self.setup.problem.split(self.solution.x).theta
        )
        sds = {}
        for group, factor, block in zip(self.setup.groups, random.factors, blocks):
            variances = np.einsum("ia,gab,ib->gi", factor.scaling, block[: group.n_levels], factor.scaling)
            sds[group.name] = (
                self.effects_scale * np.sqrt(variances.clip(0)) * (np.diagonal(self.covariances[group.name]) > 0)
            )
        return sds

    def _by_level(self, values: dict[str, np.ndarray]) -> dict[str, pd.DataFrame]:
        return {
            name: pd.DataFrame(
                table,
                pd.Index(self.recipe.groups[name].labels, object, name=name),
                self.varcorr[name].columns,
                copy=True,
            )
            for name, table in values.items()
        }

    def ranef(self) -> dict[str, pd.DataFrame]:
        """The conditional modes of the random effects: for each grouping factor, levels by terms."""
        return self._by_level(self.modes)

    def ranef_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SDs of the random effects, given the fixed effects."""
        return self._by_level(self.mode_sds)

    def group_coef(self) -> dict[str, pd.DataFrame]:
        """The coefficients of each level: fixed plus random."""
        tables = {}
        for name, effects in self.ranef().items():
            effects = effects.T.groupby(level=0, sort=False).sum().T if effects.columns.has_duplicates else effects
            columns = self.coef.index.union(effects.columns, sort=False)
            tables[name] = effects.reindex(columns=columns, fill_value=0.0) + self.coef.reindex(columns, fill_value=0.0)
        return tables

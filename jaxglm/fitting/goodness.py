"""Fitted values, likelihood, deviances and dispersion, under R's conventions."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.pointwise import natural, pointwise
from jaxglm.fitting.solved import Solved
from jaxglm.solve.programs import program


class Goodness(Solved):
    """The part of `Record` that says how well the model fits."""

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

    @cached_property
    def fitted(self) -> pd.Series:
        """The fitted mean (a proportion where there are trials), at the conditional modes of any random effects."""
        mean, trials = self.row_statistics["mean"], self.setup.observed.trials
        if trials is not None:
            if not trials.all():
                trials = np.where(trials > 0, trials, 1.0)
                (mean,) = pointwise(self.family, ("mean",), *self.predictors, trials=trials)
            mean = mean / trials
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
    def null_deviance(self) -> float:
        """The deviance with no terms but the intercept and the offset, at this fit's extra parameters."""
        if self.is_mixed:
            return np.nan
        if np.isfinite(eta := self._null_predictor()):
            constant = Goodness(self.setup, self.solution, self.diagnostics)
            constant.predictors = (np.full(self.setup.design.n_rows, eta), self.predictors[1])
            return constant.deviance
        mean = self.setup.columns[0]
        setup = self.setup.with_columns(mean.select(np.arange(int(mean.intercept and not self.family.ordinal))))
        width, problem = mean.predictor.width, setup.problem
        start = np.concatenate([np.full(width, np.nan), self.solution.x[width:]])
        if not (self.family.dispersion or self.family.ordinal):
            problem = replace(problem, free=problem.free & (np.arange(len(start)) < width))
        null = maximise(problem, None if problem is setup.problem else start, hessian=False)
        return Goodness(setup, null, self.diagnostics).deviance if np.isfinite(null.value) else np.nan

    def _null_predictor(self) -> float:
        """The link of the mean response, where that is the null fit and a refit would cost more than compiling it."""
        (_, y, trials, weights, *_), design = self.setup.observed, self.setup.design
        closed_form = self.is_classical and self.formula.intercept and design.offset is None
        if not closed_form or self.specification.firth or design.n_rows < 100_000:
            return np.nan
        mean = np.average(y, weights=weights) / (1.0 if trials is None else np.average(trials, weights=weights))
        return float(mean if self.is_linear else program(self.family.link.forward)(float(mean)))

    @cached_property
    def pearson_chisq(self) -> float:
        return float((self.row_statistics["pearson"] ** 2).sum())

    @property
    def pearson_ratio(self) -> float:
        return self.pearson_chisq / self.df_resid if self.df_resid else np.nan

    @cached_property
    def dispersion(self) -> float:
        """As R's `summary.glm`: Pearson's estimate where the family has a dispersion, else 1."""
        if self.has_pearson_dispersion:
            return self.pearson_ratio
        if self.family.dispersion is None:
            return 1.0
        if self.recipe.submodels:
            return np.nan
        return float(np.exp(self.setup.problem.split(self.solution.x).shared[0] / self.family.traits.dispersion_power))

    @cached_property
    def sigma(self) -> float:
        """The residual SD; NaN for a model that has none, or in which a random term could stand in for it."""
        if self.diagnostics.undetermined_sigma:
            return np.nan
        if self.family.dispersion == "sigma":
            return float(np.sqrt(self.dispersion)) * ("sigma" not in self.diagnostics.at_limit)
        return self.family_params.get("sigma", np.nan)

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

"""`Record`: a fit's estimates and its likelihood, under the names that users read."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxglm.design import Design, Formula, Recipe
from jaxglm.display.random_effects import VarCorr
from jaxglm.errors import InputError, check_choice
from jaxglm.families import Family
from jaxglm.families.curve import curve_of
from jaxglm.fitting.conventions import free_counts
from jaxglm.fitting.curves.call import as_typed, start_from, updated_call
from jaxglm.fitting.derived import effect_tables
from jaxglm.fitting.derived.digest import Digest, random_terms
from jaxglm.fitting.derived.fitted import fitted
from jaxglm.fitting.derived.smooth_tests import SmoothTests
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.estimates import Estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.naming import range_names, smooth_groups
from jaxglm.fitting.response import FamilyResponse
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty

_DDF = ("satterthwaite", "kenward-roger", "residual", "asymptotic")


class Record:
    """A fit is its `estimates`, which need no data, and its `likelihood`, which is everything that does.

    Statistics that are `known` already, as from a file, are given in place of the likelihood's.
    """

    def __init__(
        self,
        specification: Specification,
        recipe: Recipe,
        likelihood: Likelihood | None,
        estimates: Estimates | None = None,
        known: Mapping[str, Any] | None = None,
        path: Any = None,
    ) -> None:
        self.specification, self.recipe, self.known = specification, recipe, known or {}
        self._likelihood, self._estimates = likelihood, estimates
        self.kind: str = specification.kind
        """The name of the function that made it, such as "glmer"."""
        self.formula: Formula = as_typed(recipe.formula, specification.family)
        self.family: Family = specification.family
        self.path = path
        """Of a fit that `step` chose, the table of the changes that led to it."""
        self.reml, self.is_mixed = bool(specification.reml), bool(recipe.groups)
        self.is_linear, self.is_classical = specification.is_linear, specification.is_classical
        self.is_additive = specification.kind == "gam"
        self.has_residual_structure = specification.has_residual_structure
        self.has_pearson_dispersion = specification.has_pearson_dispersion

    @classmethod
    def of(cls, likelihood: Likelihood, path: Any = None) -> Self:
        return cls(likelihood.setup.specification, likelihood.design.recipe, likelihood, path=path)

    @classmethod
    def from_data(cls, specification: Specification, data: Any, *, warn: bool = True) -> Self:
        record = cls.of(Likelihood.maximised(Setup.build(specification, data)))
        if record.diagnostics.messages and warn:
            record.diagnostics.warn()
        return record

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Refit with a changed formula, in which `.` is what stood there before, or with other options or `data`."""
        data = options.pop("data") if "data" in options else self.design.table
        spec = replace(self.specification, formula=self.recipe.formula)
        if (start := start_from(self.family, self.estimates.predictors.values())) is None:
            return self.from_data(spec.updated(formula, options), data)
        call = spec.options | options | updated_call(self.recipe, self.family, start, formula, options)
        return self.from_data(Specification.of_curve(None, data=data, **call), data)

    # The two objects, and what chooses between a file and the likelihood.

    @property
    def likelihood(self) -> Likelihood:
        if self._likelihood is None:
            raise InputError("This fit was saved without its data, which this needs. Save it again with data=True.")
        return self._likelihood

    @cached_property
    def estimates(self) -> Estimates:
        return self._estimates or Estimates.of(self.likelihood)

    def _statistic(self, name: str) -> Any:
        value = self.known[name] if name in self.known else getattr(self.likelihood, name)
        return value.item() if isinstance(value, np.generic) else value

    @property
    def design(self) -> Design:
        return self.likelihood.design

    @property
    def observed(self) -> FamilyResponse:
        return self.likelihood.observed

    @cached_property
    def digest(self) -> Digest:
        return self.known.get("digest") or Digest.of(self.likelihood, self.estimates)

    # Uncertainty.

    def ddf_method(self, ddf: str | None = None) -> str:
        """The plain name of `ddf`, or of the default for this fit."""
        lmer = self.has_residual_structure or (self.is_linear and self.is_mixed and not self.is_additive)
        if ddf is None:
            return "satterthwaite" if lmer else "residual" if self.has_pearson_dispersion else "asymptotic"
        name = str(ddf).lower().replace("_", "-")
        name = {"kr": "kenward-roger", "lme4": "asymptotic"}.get(name, name)
        check_choice("ddf", name, _DDF)
        if name in _DDF[:2] and (self.is_additive or not (self.is_linear or lmer)):
            raise InputError(f"ddf={ddf!r} is for linear mixed models. For a small sample here, use jg.bootstrap_lrt.")
        return name if lmer or name == "asymptotic" else "residual"  # in `lm` both approximations are exact

    def uncertainty(self, ddf: str | None = None) -> Uncertainty:
        """The covariance and the degrees of freedom of every analysis of this fit."""
        method, robust = self.ddf_method(ddf), self.estimates.robust
        if robust is not None:
            if ddf is not None and method in _DDF[:2]:
                raise InputError(f"ddf={ddf!r} rests on the model's own covariance; leave it out with a robust one.")
            # z tests stay z, unless the covariance gives each contrast its own degrees of freedom.
            is_z = method == "asymptotic" and (ddf is not None or robust.df.basis is None)
            return replace(robust, df=DegreesOfFreedom(method)) if is_z else robust
        if method in self.known:  # a file without data keeps Satterthwaite's rule
            return Uncertainty(self.cov_root, self.known[method])
        if method in _DDF[:2]:
            return self.likelihood.small_sample(method)
        df = np.inf if method == "asymptotic" else self.df_resid if self.df_resid > 0 else np.nan
        return Uncertainty(self.cov_root, DegreesOfFreedom(method, df))

    def df_rule(self, ddf: str | None = None) -> str:
        """The name of the rule in `uncertainty(ddf)`, which this finds without computing anything."""
        return self.ddf_method(ddf) if self.estimates.robust is None else self.uncertainty(ddf).df.name

    @property
    def cov_root(self) -> np.ndarray:
        """The `root` of `uncertainty()`, which needs no degrees of freedom."""
        return self._statistic("cov_root") if self.estimates.robust is None else self.estimates.robust.root

    @cached_property
    def coefficient_df(self) -> np.ndarray:
        """The default degrees of freedom of each of `coef`."""
        if "coefficient_df" in self.known:
            return self.known["coefficient_df"]
        if self.estimates.robust is None and (method := self.ddf_method(None)) != "satterthwaite":
            return np.full(len(self.names), np.inf if method == "asymptotic" else self.likelihood.test_df)
        rule, mean = self.uncertainty().df, self.estimates.coefficients
        return np.broadcast_to(
            rule.each(None if rule.basis is None else rule.basis[: len(mean.finite)][mean.shown]), len(mean.names)
        ).astype(float)

    def with_uncertainty(self, robust: Uncertainty) -> Self:
        estimates = self.estimates.under(robust, self.family.extra_names, self.diagnostics)
        known = {name: value for name, value in self.known.items() if name not in ("digest", "coefficient_df")}
        return type(self)(self.specification, self.recipe, self._likelihood, estimates, known, self.path)

    # How the fit ended.

    @property
    def diagnostics(self) -> Diagnostics:
        """The details behind `converged`, `singular` and `separated`."""
        return self._statistic("diagnostics")

    @property
    def converged(self) -> bool:
        return self.diagnostics.converged

    @property
    def singular(self) -> bool:
        return bool(set(self.diagnostics.singular_groups) - smooth_groups(self.recipe))

    @property
    def separated(self) -> bool:
        return bool((self.diagnostics.infinite and not curve_of(self.family)) or self.diagnostics.separated_groups)

    @property
    def nagq(self) -> int:
        """The quadrature nodes that were used for each effect. 1 is Laplace's approximation."""
        return self._statistic("nodes")

    # Counts and criteria.

    @property
    def nobs(self) -> int:
        return self._statistic("nobs")

    @property
    def rank(self) -> int:
        """The number of fixed effects that are not aliased."""
        return self._statistic("rank")

    @property
    def n_params(self) -> int:
        """The number of estimated parameters, as in AIC."""
        return self._statistic("n_params")

    @property
    def edf(self) -> float:
        """A gam's effective degrees of freedom, with its submodels and random effects. For other fits, `rank`."""
        return self._statistic("edf") if self.is_additive else float(self.rank)

    @property
    def smooth_tests(self) -> SmoothTests:
        if not self.is_additive:
            raise InputError("This fit has no smooths. Fit them with jg.gam, as in 'y ~ s(x)'.")
        return self._statistic("smooth_tests")

    @property
    def df_resid(self) -> int:
        return self._statistic("df_resid")

    @property
    def df_null(self) -> int:
        return self.nobs * free_counts(self.family) - self.formula.intercept * self.family.n_means

    @property
    def loglik(self) -> float:
        """As R's `logLik`: minus half the REML criterion for a REML fit, and NaN for a quasi family."""
        return self._statistic("loglik")

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.n_params - 2 * self.loglik)

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals; for `lmer`, minus twice `loglik`."""
        return self._statistic("deviance")

    @property
    def null_deviance(self) -> float:
        """The deviance with no terms but the intercept and the offset, at this fit's extra parameters."""
        return self._statistic("null_deviance")

    @property
    def dispersion(self) -> float:
        """As R's `summary.glm`: Pearson's estimate where the family has a dispersion, else 1."""
        return self._statistic("dispersion")

    @property
    def sigma(self) -> float:
        """The residual SD; NaN for a model that has none, or in which a random term could stand in for it."""
        if self.family.dispersion == "sigma" and self.has_pearson_dispersion:
            return float(np.sqrt(self.dispersion))
        return self.family_params.get("sigma", np.nan)

    @property
    def r2(self) -> float:
        """As R's `summary.lm`; for another model without random effects, the share of the deviance explained."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def adj_r2(self) -> float:
        return 1 - (1 - self.r2) * self.df_null / self.df_resid if self.df_resid else np.nan

    @property
    def f_statistic(self) -> float:
        """The F statistic of all terms against the intercept alone."""
        df = self.df_null - self.df_resid
        if not self.has_pearson_dispersion or df == 0:
            return np.nan
        return (self.null_deviance - self.deviance) / df / self.dispersion if self.dispersion else np.inf

    # The estimates, with labels. Each is the caller's own copy.

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(self.estimates.coefficients.names, object)

    @property
    def beta(self) -> np.ndarray:
        """A finite coefficient for every column of the model matrix, to compute with: 0 where aliased."""
        return self.estimates.coefficients.finite

    @property
    def coef(self) -> pd.Series:
        """The fixed effects: NaN for an aliased column, and infinite where separation leaves no finite estimate."""
        return pd.Series(self.estimates.coefficients.estimate.copy(), self.names, name="estimate", copy=False)

    @property
    def se(self) -> pd.Series:
        return pd.Series(self.estimates.coefficients.se.copy(), self.names, name="se", copy=False)

    @property
    def vcov(self) -> pd.DataFrame:
        return pd.DataFrame(self.estimates.vcov, self.names, self.names, copy=True)

    def _of_submodels(self, field: str) -> dict[str, pd.Series]:
        submodels = (item for item in self.estimates.predictors.items() if item[0] not in self.estimates.means)
        return {
            n: pd.Series(getattr(own, field), pd.Index(own.names, object), name=field, copy=True)
            for n, own in submodels
        }

    @property
    def submodel_coef(self) -> dict[str, pd.Series]:
        """The coefficients of each extra parameter's formula, on its link scale."""
        return self._of_submodels("estimate")

    @property
    def submodel_se(self) -> dict[str, pd.Series]:
        """The standard errors of `submodel_coef`."""
        return self._of_submodels("se")

    @property
    def family_params(self) -> dict[str, Any]:
        """The extra parameters that have no submodel, on their natural scale.

        One that ran to the end of its range has that limit. Those of R's families are the maximum-likelihood values,
        but for `sigma` in a linear model and a quasi family's `phi`, which are R's.
        """
        return dict(self.estimates.family_params)

    @property
    def varcorr(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping factor's effects, in a dict that prints as SDs and correlations.

        On the boundary it is exactly singular. An entry that the data do not determine is NaN.
        """
        terms = self.known["digest"].terms if "digest" in self.known else random_terms(self.likelihood)
        term = self.specification.term
        is_equal = (
            self.has_residual_structure and "sigma" in self.family_params and not (term and (term.by_visit or term.arm))
        )
        has_one_sd = self.is_linear or is_equal
        matrices = effect_tables.covariances(self.estimates, self.diagnostics)
        return VarCorr(matrices, terms, self.sigma if has_one_sd else None, self.diagnostics.has_no_errors)

    @property
    def structure_params(self) -> dict[str, float]:
        """`correlation_params`, and the ratios of SDs of a structure whose visits or arms have their own."""
        return dict(self._statistic("structure_params")) if self.specification.term else {}

    @property
    def correlation_params(self) -> dict[str, float]:
        """The residual correlation's parameters, such as `rho`, and each `matern` range. NaN if undetermined."""
        ranges = {name: self.estimates.groups[owner].range for name, owner in range_names(self.recipe).items()}
        return ranges | {name: value for name, value in self.structure_params.items() if "sd_ratio" not in name}

    @property
    def residual_cov(self) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """The covariance of a group's residuals over its positions, at weight 1 and without the random effects.

        It is a dict of them if it differs by arm, or by a factor in sigma's formula.
        """
        return deepcopy(self._statistic("residual_cov"))

    def ranef(self) -> dict[str, pd.DataFrame]:
        """The conditional modes of the random effects: for each grouping factor, levels by terms.

        An effect whose variance the data do not determine is NaN.
        """
        modes = {name: own.modes for name, own in self.estimates.groups.items()}
        return effect_tables.by_level(modes, self.estimates, self.diagnostics, self.recipe)

    def ranef_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SDs of the random effects, given the fixed effects."""
        return effect_tables.by_level(self.mode_sds, self.estimates, self.diagnostics, self.recipe)

    @cached_property
    def mode_sds(self) -> dict[str, np.ndarray]:
        if "mode_sds" in self.known or not self.is_mixed:
            return self.known.get("mode_sds", {})
        sds, scale = self.likelihood.conditional_modes().sds(), self.likelihood.effects_scale
        return {name: scale * sds[name] * own.covariance.any(0) for name, own in self.estimates.groups.items()}

    def group_coef(self) -> dict[str, pd.DataFrame]:
        """The coefficients of each level: fixed plus random."""
        submodels = (own.add_prefix(f"{name}:") for name, own in self.submodel_coef.items())
        return effect_tables.with_fixed(self.ranef(), self.coef, submodels, self.family.means)

    # The rows.

    @property
    def response_levels(self) -> tuple[str, ...] | None:
        """The labels of an ordinal or labelled response."""
        return self._statistic("response_levels")

    @property
    def trials_source(self) -> str | None:
        """Where the numbers of trials came from: "response", "weights", or None if there are none."""
        return self._statistic("trials_source")

    @cached_property
    def indicators(self) -> tuple[str, ...]:
        """The numeric predictors that held 0 and 1, and nothing else."""
        if self._likelihood is None:
            return self.known["indicators"]
        numeric = (name for name, levels in self.recipe.predictors(everything=True).items() if levels is None)
        columns = {name: self.design.kept(np.asarray(self.design.table.column(name))) for name in numeric}
        return tuple(name for name, x in columns.items() if x.min() == 0 and x.max() == 1 and np.isin(x, (0, 1)).all())

    @property
    def dropped(self) -> pd.Index:
        """The index labels of the rows left out for a missing value."""
        return self.design.table.index[self.design.missing_rows]

    @cached_property
    def fitted(self) -> Any:
        """The fitted mean (a proportion where there are trials), at the conditional modes of any random effects.

        A multinomial fit has a column for each level, and a response of several columns one for each of those.
        """
        return fitted(self.likelihood)

    def model_matrix(self) -> pd.DataFrame:
        """The columns of the fixed effects, aliased ones included, on the rows that were used."""
        matrix = pd.DataFrame(self.design.fixed.dense(), self.design.row_labels, list(self.design.fixed.names))
        return matrix.iloc[:, int(self.family.ordinal) :]

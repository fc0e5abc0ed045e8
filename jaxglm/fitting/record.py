"""`Record`: a fit's findings under the names that users read."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxglm.display.random_effects import VarCorr
from jaxglm.errors import InputError, SeparationWarning
from jaxglm.families.curve import curve_of
from jaxglm.fitting.conventions import free_counts
from jaxglm.fitting.curves.call import start_from, updated_call
from jaxglm.fitting.derived import effect_tables
from jaxglm.fitting.derived.digest import random_terms
from jaxglm.fitting.derived.fitted import fitted
from jaxglm.fitting.derived.smooth_tests import SmoothTests
from jaxglm.fitting.findings import Findings
from jaxglm.fitting.naming import range_names, smooth_groups
from jaxglm.fitting.specification import Specification


class Record(Findings):
    """The estimates with their labels, and the statistics of a fit."""

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Refit with a changed formula, in which `.` is what stood there before, or with other options or `data`."""
        data = options.pop("data") if "data" in options else self.design.table
        spec = replace(self.specification, formula=self.recipe.formula)
        if (start := start_from(self.family, self.estimates.predictors.values())) is None:
            return self.from_data(spec.updated(formula, options), data)
        call = spec.options | options | updated_call(self.recipe, self.family, start, formula, options)
        return self.from_data(Specification.of_curve(None, data=data, **call), data)

    # How the fit ended.

    @property
    def converged(self) -> bool:
        return self.diagnostics.converged

    @property
    def singular(self) -> bool:
        return bool(set(self.diagnostics.singular_groups) - smooth_groups(self.recipe))

    @property
    def separated(self) -> bool:
        is_warned = any(kind == SeparationWarning.__name__ for kind, _ in self.diagnostics.messages)
        return bool((is_warned and not curve_of(self.family)) or self.diagnostics.separated_groups)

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
        sds, scale = self.likelihood.conditional_modes().sds(), self.likelihood.modes_scale**0.5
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

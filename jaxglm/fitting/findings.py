"""`Findings`: what a fit holds, and the covariance and degrees of freedom that every analysis takes from it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxglm.design import Design, Formula, Recipe
from jaxglm.errors import InputError, check_choice
from jaxglm.families import Family
from jaxglm.fitting.curves.call import as_typed
from jaxglm.fitting.derived.digest import Digest
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.estimates import Estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.response import FamilyResponse
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty
from jaxglm.runtime.blas import one_blas_thread

_DDF = ("satterthwaite", "kenward-roger", "residual", "asymptotic")


class Findings:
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

    # The two objects, and what chooses between a file and the likelihood.

    @property
    def likelihood(self) -> Likelihood:
        if self._likelihood is None:
            raise InputError("This fit was saved without its data, which this needs. Save it again with data=True.")
        return self._likelihood

    @cached_property
    def estimates(self) -> Estimates:
        if self._estimates:
            return self._estimates
        with one_blas_thread(self.likelihood.width, self.likelihood.n_rows):
            return Estimates.of(self.likelihood)

    def _statistic(self, name: str) -> Any:
        value = self.known[name] if name in self.known else getattr(self.likelihood, name)
        return value.item() if isinstance(value, np.generic) else value

    @property
    def diagnostics(self) -> Diagnostics:
        """The details behind `converged`, `singular` and `separated`."""
        return self._statistic("diagnostics")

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
        own = self._model_based(method)
        return own if self.cov_deficit is None else replace(own, deficit=self.cov_deficit)

    def _model_based(self, method: str) -> Uncertainty:
        if method in self.known:  # a file without data keeps Satterthwaite's rule
            return Uncertainty(self.cov_root, self.known[method])
        if method in _DDF[:2]:
            return self.likelihood.small_sample(method)
        df = np.inf if method == "asymptotic" else left if (left := self._statistic("df_resid")) > 0 else np.nan
        return Uncertainty(self.cov_root, DegreesOfFreedom(method, df))

    def df_rule(self, ddf: str | None = None) -> str:
        """The name of the rule in `uncertainty(ddf)`, which this finds without computing anything."""
        return self.ddf_method(ddf) if self.estimates.robust is None else self.uncertainty(ddf).df.name

    @property
    def cov_root(self) -> np.ndarray:
        """The `root` of `uncertainty()`, which needs no degrees of freedom."""
        return self._statistic("cov_root") if self.estimates.robust is None else self.estimates.robust.root

    @property
    def cov_deficit(self) -> np.ndarray | None:
        """The `deficit` of the model's own covariance."""
        return self._statistic("cov_deficit")

    @cached_property
    def coefficient_df(self) -> np.ndarray:
        """The default degrees of freedom of each of `coef`."""
        if "coefficient_df" in self.known:
            return self.known["coefficient_df"]
        mean = self.estimates.coefficients
        if self.estimates.robust is None and (method := self.ddf_method(None)) != "satterthwaite":
            return np.full(len(mean.names), np.inf if method == "asymptotic" else self.likelihood.test_df)
        rule = self.uncertainty().df
        return np.broadcast_to(
            rule.each(None if rule.basis is None else rule.basis[: len(mean.finite)][mean.shown]), len(mean.names)
        ).astype(float)

    def with_uncertainty(self, robust: Uncertainty) -> Self:
        estimates = self.estimates.under(robust, self.family.extra_names, self.diagnostics)
        known = {name: value for name, value in self.known.items() if name not in ("digest", "coefficient_df")}
        return type(self)(self.specification, self.recipe, self._likelihood, estimates, known, self.path)

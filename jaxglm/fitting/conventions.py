"""R's conventions for the statistics of a maximum: written once, for a single fit and for a batch of refits."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.families import Family
from jaxglm.fitting.information import invert_information
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Satterthwaite
from jaxglm.model.arrays import criterion
from jaxglm.model.independent import expected_information
from jaxglm.model.problem import Observations, Problem
from jaxglm.runtime.programs import program
from jaxglm.solve.newton import Solution

expected_information_at = program(expected_information)


def is_classical(family: Family, n_submodels: int) -> bool:
    """Whether R's `glm`, `glm.nb` or `nls` fits this family, given no random effects."""
    return bool(family.without_curve.classical and n_submodels == family.n_means - 1)


def free_counts(family: Family) -> int:
    """How many numbers a row adds to the deviance's degrees of freedom. A multinomial's counts have a given total."""
    return max(family.response_width - 1, 1) if family.multinomial else 1


class RowStatistics(NamedTuple):
    """Each row's mean, weighted deviance and, if the family has a variance, Pearson residual as R scales it."""

    mean: np.ndarray
    deviance: np.ndarray
    pearson: Any = None


class Maximum:
    """A problem at its solution. In a batch, the solution and the responses have a first axis of replicates.

    Attributes:
        column_root: Maps the mean's estimated coefficients to their part of x.
    """

    solution: Solution

    def __init__(self, problem: Problem, n_rows: int, column_root: np.ndarray) -> None:
        self.problem, self.n_rows, self.column_root, self.family = problem, n_rows, column_root, problem.family
        plain = not (problem.random or problem.border or problem.residuals)
        self.is_classical = plain and is_classical(self.family, len(problem.modelled))
        self.has_pearson_dispersion = self.is_classical and self.family.dispersion is not None and problem.held is None
        self.n_means = self.family.n_means
        self.width = sum(predictor.width for predictor in problem.predictors[: self.n_means])
        self.rank = len(column_root) if self.n_means == 1 else int(np.sum(problem.free[..., : self.width]))

    @property
    def dispersion_place(self) -> int:
        """Among the extra parameters."""
        return self.family.extra_names.index(self.family.dispersion or "")

    @property
    def has_one_dispersion(self) -> bool:
        return self.family.dispersion is not None and self.dispersion_place not in self.problem.modelled

    @property
    def has_prior_on_extras(self) -> bool:
        """Then a dispersion is the maximum's own, since Pearson's estimate would ignore the prior."""
        return self.problem.penalty is not None and "extra" in self.problem.penalty.kinds

    def with_prior(self, information: np.ndarray, scale: Any = 1.0) -> np.ndarray:
        """The information about x's leading entries plus the curvature of any log prior, times `scale`."""
        if self.problem.penalty is None:
            return information
        size = information.shape[-1]
        return information + scale * self.solution.by_products.penalty_curvature[..., :size, :size]

    def with_dispersion(self, raw: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
        """The extra parameters with this link-scale value for the dispersion."""
        return (*raw[: self.dispersion_place], value, *raw[self.dispersion_place + 1 :])

    @cached_property
    def rows(self) -> Observations:
        """Without padding."""
        return jax.tree.map(lambda values: np.asarray(values)[..., : self.n_rows], self.problem.observations)

    @cached_property
    def n_counted(self) -> Any:
        """The rows that carry information."""
        return self.rows.counts.sum(-1).astype(int)[()]

    @cached_property
    def nobs(self) -> Any:
        """As in `MASS::polr` and `nnet::multinom`, the weights of a response with levels count observations."""
        if not self.family.has_levels or self.rows.weights is None:
            return self.n_counted
        total = self._total(self.rows.weights)
        return total.astype(int) if (total % 1 == 0).all() else total

    @cached_property
    def n_params(self) -> int:
        return int(np.sum(self.problem.free)) - self.family.quasi

    @cached_property
    def df_resid(self) -> Any:
        return self.nobs * free_counts(self.family) - (self.rank if self.is_classical else self.n_params)

    def predictors_at(self, x: np.ndarray, effects: Any = None) -> tuple[np.ndarray, tuple[Any, ...]]:
        """The mean's predictor and the raw extra parameters on each row, with standardised `effects`."""
        problem, (coefs, shared, _) = self.problem, self.problem.split(x)
        etas = tuple(p.times_on_host(part, self.n_rows) for p, part in zip(problem.predictors, coefs))
        etas = (etas[0] + np.asarray(problem.offset)[: self.n_rows], *etas[1:])
        if problem.random is not None and effects is not None:
            etas = problem.shifted(etas, problem.random.times_on_host(effects, self.n_rows))
        return etas[0], (*problem.extras(etas, shared if x.ndim == 1 else shared.T[..., None]), *self.rows.columns)

    @cached_property
    def predictors(self) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Those at the maximum and the conditional modes."""
        return self.predictors_at(self.solution.x, self.solution.by_products.effects)

    def pointwise(self, *wanted: str, raw: tuple[Any, ...] | None = None) -> list[np.ndarray]:
        """The family's quantities (see `fitting.pointwise`) on each row, weights included."""
        eta, own = self.predictors
        return pointwise(self.family, wanted, eta, own if raw is None else raw, *self.rows[:3])

    def statistics_at(self, eta: np.ndarray, raw: tuple[Any, ...]) -> RowStatistics:
        family, (y, trials, weights, *_) = self.family, self.rows
        if self.problem.is_linear:
            pearson = (y - eta) * (1.0 if weights is None else np.sqrt(weights))
            return RowStatistics(eta, pearson**2, pearson)
        raw = self.with_dispersion(raw, 0.0) if self.has_one_dispersion else raw
        is_one_number = family.response_width == 1 and not family.multinomial
        wanted = ("mean", "deviance", "variance")[: 2 + (family.has_variance and is_one_number)]
        mean, deviance, *variances = pointwise(family, wanted, eta, raw, y, trials, weights)
        if not variances:
            return RowStatistics(mean, deviance)
        variance = variances[0] / (1.0 if weights is None or family.uses_weights else weights)
        return RowStatistics(
            mean, deviance, np.divide(y - mean, np.sqrt(variance), np.zeros(mean.shape), where=variance > 0)
        )

    @cached_property
    def row_statistics(self) -> RowStatistics:
        return self.statistics_at(*self.predictors)

    def _total(self, values: np.ndarray) -> Any:
        return np.where(self.rows.counts > 0, values * self.rows.counts, 0).sum(-1)

    @cached_property
    def criterion(self) -> Any:
        """What was maximised: the log-likelihood, with REML's or Firth's term and any log prior."""
        return criterion(self.problem, self.column_root, self.solution.value)

    @cached_property
    def loglik(self) -> Any:
        """As R's `logLik`."""
        if self.family.quasi:
            return self.criterion + np.nan
        if self.problem.firth:
            return self._total(self.pointwise("log_density")[0])
        loglik = self.criterion + (0 if self.problem.penalty is None else self.solution.by_products.penalty)
        if not self.has_pearson_dispersion or self.has_prior_on_extras:
            return loglik
        loglik = np.where(self.df_resid == 0, np.inf, loglik)
        if self.family.dispersion == "shape" or self.family.traits.precisions:
            # R multiplies each row's log-density by its weight, at the dispersion deviance / sum(weights).
            y, weights = self.rows.y, self.rows.weights
            weights = np.ones(self.n_rows) if weights is None else weights
            with np.errstate(all="ignore"):
                (eta, raw), value = self.predictors, self.family.raw_dispersion(self.deviance / self._total(weights))
                raw = self.with_dispersion(raw, value[..., None])
                (densities,) = pointwise(self.family, ("log_density",), eta, raw, y)
                loglik = np.where(self.deviance > 0, self._total(weights * densities), loglik)
        return loglik[()]

    @cached_property
    def deviance(self) -> Any:
        is_lmer = self.problem.residuals or (self.problem.is_linear and self.problem.random and not self.problem.border)
        return -2 * self.loglik if is_lmer else self._total(self.row_statistics.deviance)

    @cached_property
    def pearson_chisq(self) -> Any:
        if self.problem.is_linear and self.is_classical:
            return self.deviance
        pearson = self.row_statistics.pearson
        return self.criterion + np.nan if pearson is None else self._total(pearson**2)

    @property
    def test_df(self) -> Any:
        """`df_resid`, or NaN where there are none."""
        return np.where(self.df_resid > 0, self.df_resid, np.nan)[()]

    @property
    def pearson_ratio(self) -> Any:
        return self.pearson_chisq / self.test_df

    @cached_property
    def dispersion(self) -> Any:
        """As R's `summary.glm`: Pearson's estimate where the family has a dispersion, else 1."""
        if self.has_pearson_dispersion and not self.has_prior_on_extras:
            return self.pearson_ratio
        if not self.has_one_dispersion:
            return np.nan if self.family.dispersion else 1.0
        place = self.dispersion_place - sum(j < self.dispersion_place for j in self.problem.modelled)
        return np.exp(self.problem.split(self.solution.x).shared[..., place] / self.family.traits.dispersion_power)

    @property
    def exact(self) -> Solution:
        """The solution with the exact Hessian."""
        return self.solution

    def inverse(self, information: np.ndarray) -> np.ndarray:
        return invert_information(information, self.problem.searched[: information.shape[-1]], self.width)

    def expected_information(self, x: np.ndarray) -> np.ndarray:
        """X'WX for the mean's part of x."""
        return expected_information_at(self.problem, x)

    @cached_property
    def observed_cov(self) -> np.ndarray:
        """The inverse observed information in all of x."""
        return self.inverse(self.exact.curvature)

    @cached_property
    def x_cov(self) -> np.ndarray:
        """The covariance of x. In a linear or classical model, of the mean's part alone."""
        problem, solution, width = self.problem, self.solution, self.width
        if problem.border:
            return self._beside_the_rest(solution.by_products.covariance)
        if problem.residuals:
            return self._beside_the_rest(self.inverse(self.with_prior(solution.by_products.precision)))
        if problem.is_linear and problem.random is not None:
            return self.inverse(self.with_prior(solution.by_products.precision))
        if not self.is_classical or (self.family.has_canonical_link and not (problem.firth or self.family.means)):
            return self.observed_cov
        if problem.is_linear:
            information = solution.by_products.precision * np.exp(2 * solution.x[..., width, None, None])
        else:
            at_unit_dispersion = (
                solution.x * (np.arange(width + 1) < width) if self.has_pearson_dispersion else solution.x
            )
            information = self.expected_information(at_unit_dispersion)
        scale = np.asarray(self.dispersion if self.has_pearson_dispersion or problem.is_linear else 1.0)
        return scale[..., None, None] * self.inverse(self.with_prior(information, scale[..., None, None]))

    def _beside_the_rest(self, leading: np.ndarray) -> np.ndarray:
        """A covariance of x whose leading block is given, and is taken as independent of the other parameters."""
        joined, size = np.array(self.observed_cov), leading.shape[-1]
        joined[..., :size, :] = joined[..., :, :size] = 0
        joined[..., :size, :size] = (leading + leading.mT) / 2
        return joined

    def default_df(self, basis: np.ndarray | None = None) -> DegreesOfFreedom:
        """Satterthwaite's for `lmer`, in log sigma and theta with their observed information; otherwise R's."""
        if self.has_pearson_dispersion:
            return DegreesOfFreedom("residual", self.test_df)
        if not self.problem.is_exact or self.is_classical or self.problem.border:
            return DegreesOfFreedom("asymptotic")
        rank, covariance = self.rank, self.x_cov[..., None, : self.rank, : self.rank]
        slopes = -covariance @ self.exact.by_products.precision_slopes[..., :rank, :rank] @ covariance
        if self.problem.is_linear:  # its slopes are in theta alone
            slopes = np.concatenate([2 * covariance, slopes], axis=-3)
        spread = self.observed_cov[..., self.width :, self.width :]
        return Satterthwaite(
            "satterthwaite", np.nan, basis, covariance=covariance[..., 0, :, :], slopes=slopes, spread=spread
        )

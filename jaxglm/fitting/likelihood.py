"""`Likelihood`: a model at its maximum on its data. It answers whatever an analysis needs the rows for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxglm.design import Design
from jaxglm.errors import InputError
from jaxglm.fitting import nodes
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.correlation import estimates as correlation
from jaxglm.fitting.correlation.modes import CorrelatedModes
from jaxglm.fitting.correlation.sd_ratios import LogRatios, log_ratios_on
from jaxglm.fitting.derived.effects import ConditionalModes
from jaxglm.fitting.derived.kenward_roger import kenward_roger
from jaxglm.fitting.derived.row_weights import row_weights
from jaxglm.fitting.derived.smooth_tests import SmoothTests, smooth_tests
from jaxglm.fitting.derived.smoothing import Smoothing
from jaxglm.fitting.diagnosis import Diagnostics, diagnose
from jaxglm.fitting.given_start import starting_point
from jaxglm.fitting.groups import Group
from jaxglm.fitting.identification import arbitrary_directions
from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.joint_mode import doubts_of_the_joint_mode
from jaxglm.fitting.maximise import evaluate, has_exact_hessian, maximise
from jaxglm.fitting.null_model import null_deviance
from jaxglm.fitting.related_limits import with_related_limits
from jaxglm.fitting.response import FamilyResponse
from jaxglm.fitting.second_order import doubts_of_laplace
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty
from jaxglm.model.arrays import criterion
from jaxglm.solve.newton import Solution

_FLAT_ROW = 1e-9


class Likelihood(Maximum):
    """Outside `fitting`, nothing reads its `setup`, `problem` or `solution`, which are in the solver's terms.

    Each statistic is computed when first asked for. A loaded fit passes a function that gives the solution, so that
    the likelihood is not compiled until something needs it.
    """

    def __init__(
        self, setup: Setup, solution: Solution | Callable[[Setup], Solution], diagnostics: Diagnostics | None = None
    ) -> None:
        super().__init__(setup.problem, setup.design.n_rows, setup.columns[0].root)
        self.setup, self._solution, self._diagnostics = setup, solution, diagnostics
        self.design: Design = setup.design
        self.observed: FamilyResponse = setup.observed
        self.groups: list[Group] = setup.groups
        self.estimated = setup.columns[0].kept
        """The positions of the columns of the model matrix that are not aliased."""
        self.response_levels, self.trials_source = setup.observed.levels, setup.observed.trials_source
        self.nodes, self.is_additive = int(setup.problem.nagq), setup.specification.kind == "gam"
        if self.is_additive:
            self.has_pearson_dispersion = setup.specification.has_pearson_dispersion
        if self.family.ordinal and self.design.recipe.memory.old_rules:
            self.nobs = self.n_counted  # in files of format 1 the weights counted no observations

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self.setup, self._solution, self.diagnostics)

    @classmethod
    def maximised(cls, setup: Setup, start: np.ndarray | None = None, *, keep_nodes: bool = False) -> Self:
        """Fit, from the solver's x or else as the specification says. `keep_nodes` keeps the setup's quadrature."""
        spec = setup.specification
        start = starting_point(setup, spec.start) if start is None else start
        if spec.nagq == "auto" and not keep_nodes:
            nodes.expect_a_check(setup)
        found = cls(setup, maximise(setup.problem, start, spec.max_iter))._without_far_rows()
        if keep_nodes or not setup.groups or setup.problem.is_exact or found.nodes > 1:
            return found
        if spec.nagq != "auto":
            return cls(*nodes.refined(found.setup, found.solution)) if found._has_flat_modes() else found
        found = cls(*nodes.refined(found.setup, found.solution))
        if found.diagnostics.converged and (groups := nodes.uncorrected_groups(found.setup, found.solution)):
            return cls(found.setup, found.solution, found.diagnostics.with_inexact(groups))
        is_sound = found.diagnostics.converged and not found.diagnostics.has_no_errors
        checks = (doubts_of_laplace, doubts_of_the_joint_mode) if is_sound else ()
        if texts := [text for check in checks for text in check(found.setup, found.solution)]:
            messages = (*found.diagnostics.messages, *((UserWarning.__name__, text) for text in texts))
            return cls(found.setup, found.solution, replace(found.diagnostics, messages=messages))
        return found

    def _without_far_rows(self) -> Self:
        """A far row dominates the standardisation. If the fit then gives it no weight, standardise without it."""
        setup, solution = self.setup, self.solution
        variances = np.diagonal(solution.inverse)[: self.rank]
        exempt = self.problem.is_exact or self.problem.border or self.family.means or setup.specification.max_iter
        if exempt or not variances.max(initial=0) > 1e3:
            return self
        score, curvature = np.abs(self.pointwise("score", "curvature"))
        near = score + curvature > _FLAT_ROW
        if near.all() or near.sum() < max(self.rank, self.n_rows / 2):
            return self
        other = Setup.from_design(setup.specification, setup.design, near)
        if len(other.columns[0].kept) < self.rank:  # the other rows leave a direction free: this is separation
            return self
        start = np.append(
            other.columns[0].part(setup.columns[0].coef(solution.x[: self.width])), solution.x[self.width :]
        )
        again = maximise(other.problem, start)
        return type(self)(other, again) if again.converged and again.value < solution.value + 1e-6 else self

    def _has_flat_modes(self) -> bool:
        """Where a density is not log-concave a group's mode can be flat, and Laplace's approximation has no maximum."""
        stopped = (
            not self.solution.converged and np.isfinite(self.solution.value) and not self.setup.specification.max_iter
        )
        return bool(stopped and not self.family.log_concave and (self.row_weights < 0).any())

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        return self._solution(self.setup) if callable(self._solution) else self._solution

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return self._diagnostics or with_related_limits(self.setup, self.solution, diagnose(self.setup, self))

    @cached_property
    def criterion(self) -> Any:
        if self.setup.model.integrated < 2:
            return super().criterion
        padded = (np.append(np.diagonal(own.root), np.ones((~own.free).sum())) for own in self.setup.columns)
        sizes = np.concatenate([*padded][: self.setup.model.integrated])
        return criterion(self.problem, np.diag(sizes), self.solution.value)

    # An additive model's statistics are mgcv's.

    @cached_property
    def smoothing(self) -> Smoothing:
        return Smoothing(self, self.is_additive)

    @cached_property
    def smooth_tests(self) -> SmoothTests:
        return smooth_tests(self.setup, self.smoothing)

    @property
    def edf(self) -> float:
        return self.smoothing.edf

    @cached_property
    def loglik(self) -> Any:
        return self.smoothing.loglik if self.is_additive else super().loglik

    @cached_property
    def n_params(self) -> Any:
        return self.smoothing.n_params if self.is_additive else super().n_params

    @cached_property
    def df_resid(self) -> Any:
        return self.smoothing.df_resid if self.is_additive else super().df_resid

    @cached_property
    def dispersion(self) -> Any:
        return self.smoothing.dispersion if self.is_additive else super().dispersion

    @cached_property
    def x_cov(self) -> np.ndarray:
        return self.smoothing.covariance if self.problem.border else super().x_cov

    # The uncertainty of the estimates.

    @cached_property
    def exact(self) -> Solution:
        """A large linear model computes its exact Hessian only now."""
        return (
            self.solution if has_exact_hessian(self.problem, self.solution) else evaluate(self.problem, self.solution.x)
        )

    def inverse(self, information: np.ndarray) -> np.ndarray:
        if self.diagnostics.at_edge:
            return information + np.nan
        if self.diagnostics.infinite:  # the ridge keeps the infinite variances from swamping the finite ones' digits
            ridge = 1e-9 * max(np.diagonal(information)[: self.width].max(), 1)
            information = information + np.diag(ridge * (np.arange(len(information)) < self.width))
        return super().inverse(information)

    @cached_property
    def observed_cov(self) -> np.ndarray:
        found = self.diagnostics
        plain = self.exact.converged and not (found.terms or found.at_limit or found.at_edge or any(found.structure))
        return self.exact.inverse if plain else self.inverse(self.exact.curvature)

    @cached_property
    def x_root(self) -> np.ndarray:
        """A square root of `x_cov` with a row for every entry of x, 0 for those that it leaves out."""
        return np.pad(covariance_root(self.x_cov), [(0, len(self.problem.free) - len(self.x_cov)), (0, 0)])

    @cached_property
    def cov_root(self) -> np.ndarray:
        """The `root` of the model's own `Uncertainty`."""
        return self.setup.in_callers_units(self.x_root)

    @cached_property
    def cov_deficit(self) -> np.ndarray | None:
        """Its `deficit`, where an undetermined variance leaves some errors undetermined too."""
        found, problem = self.diagnostics, self.problem
        if not (problem.is_exact and (found.undetermined or found.structure.undetermined)) or problem.border:
            return None
        directions = arbitrary_directions(
            problem, self.solution, covariance_root(self.x_cov[: self.width, : self.width])
        )
        return None if directions is None else self.setup.in_callers_units(directions)

    def small_sample(self, method: str) -> Uncertainty:
        """Of a linear mixed model, by "satterthwaite" or "kenward-roger"."""
        return self._kenward_roger if method == "kenward-roger" else Uncertainty(self.cov_root, self._satterthwaite)

    @cached_property
    def _satterthwaite(self) -> DegreesOfFreedom:
        return self.default_df(self.setup.in_callers_units(np.eye(self.rank)))

    @cached_property
    def _kenward_roger(self) -> Uncertainty:
        if not self.setup.specification.reml:
            raise InputError("Kenward and Roger's method needs REML estimates. Refit with reml=True.")
        if self.problem.penalty is not None:
            raise InputError("Kenward and Roger's method does not allow for a log_prior. Leave ddf out.")
        return kenward_roger(self.setup, self)

    # The random effects, the residuals and the columns.

    @cached_property
    def effects_scale(self) -> float:
        """What theta is relative to. In a gam that is the criterion's sigma, and not the one reported."""
        if not self.problem.is_linear:
            return 1.0
        return float(
            np.exp(self.problem.split(self.solution.x).shared[0]) if self.is_additive else self.dispersion**0.5
        )

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The W of Z'WZ on the padded rows, relative to `effects_scale`."""
        return row_weights(self.problem, self.solution.x, self.solution.by_products.effects)

    def conditional_modes(self, weights: np.ndarray | None = None) -> ConditionalModes:
        """The random effects given the data, for the fit's row weights or for others."""
        if self.setup.specification.term:
            return CorrelatedModes(self.setup, self.solution.x)
        if weights is not None:
            padded = np.pad(weights, (0, self.problem.n_rows - self.n_rows))
        else:
            padded = self.smoothing.shares.weights if self.is_additive else self.row_weights
        return ConditionalModes(self.setup, self.problem.split(self.solution.x).theta, padded)

    @property
    def modes_scale(self) -> float:
        """What turns a variance of `conditional_modes` into the caller's. In a gam it gives mgcv's Vp."""
        return self.smoothing.scale if self.is_additive else self.effects_scale**2

    @cached_property
    def null_deviance(self) -> float:
        return null_deviance(self.setup, self)

    @cached_property
    def structure_params(self) -> dict[str, float]:
        """Those of the residual structure on their natural scales, its ratios of SDs included."""
        return correlation.reported_values(self.setup, self.solution.x, self.diagnostics.structure)

    def log_sd_ratios(self, design: Design) -> LogRatios:
        """Of each row's residual SD over `sigma`, where visits or arms have their own."""
        return log_ratios_on(self.setup, self.solution.x, design)

    @cached_property
    def residual_cov(self) -> Any:
        return correlation.residual_cov(self.setup, self.solution.x, self.diagnostics.structure)

    def fixed_predictors(self) -> tuple[np.ndarray, tuple[Any, ...]]:
        """`predictors` with the random effects at 0."""
        return self.predictors_at(self.solution.x)

    def collinear_columns(self) -> np.ndarray:
        """Which columns of the model matrix are aliased, or take part in the combination that aliases another."""
        mean = self.setup.columns[0]
        null_space, sizes = mean.null_space(self.setup.spanning[0]), np.linalg.norm(mean.coordinates, axis=0)
        return (np.abs(null_space) * sizes[:, None] > 1).any(1) | ~np.isin(np.arange(len(sizes)), mean.kept)

    def aliases(self) -> np.ndarray:
        """Each column of the model matrix as a combination of the estimated ones, shaped (estimated, all)."""
        return self.setup.columns[0].aliases()

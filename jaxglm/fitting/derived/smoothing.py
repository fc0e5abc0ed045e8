"""mgcv's conventions for a fit with a border: Vp, effective degrees of freedom, the scale, and the corrected AIC."""

from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.fitting.conventions import Maximum, free_counts
from jaxglm.fitting.derived.information_shares import InformationShares, Shares
from jaxglm.fitting.information import invert_information
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.pointwise import pointwise

STEP = 1e-3  # of the differences in log t; their error is about its square
_RIDGE, _RIDGE_WITH_SUBMODELS = 0.1, 0.02  # mgcv's prior precision of a log smoothing parameter


class Smoothing:
    """The statistics of one maximum whose coefficients were integrated out. Each is computed when first asked for."""

    def __init__(self, maximum: Maximum, has_smooths: bool = True) -> None:
        """Without smooths the fit is `glmer`'s by REML, whose information is the observed one."""
        self.maximum, self.problem, self.family = maximum, maximum.problem, maximum.family
        self.shares = InformationShares(maximum, expected=has_smooths)
        self._shared = self.problem.positions.shared[np.asarray(self.problem.free)[self.problem.positions.shared]]
        self._is_classical = self.family.classical and not self.problem.modelled
        self.has_scale = bool(has_smooths and self._is_classical and self.family.dispersion and len(self._shared))
        """Whether a scale is estimated, so that tests are t and F."""

    @property
    def edf(self) -> float:
        return self.shares.plain.edf

    @property
    def df_resid(self) -> float:
        return self._n_numbers - self.edf

    @property
    def _n_numbers(self) -> float:
        """How many free numbers the response has. A row of multinomial counts has several."""
        return float(self.maximum.nobs * free_counts(self.family))

    @cached_property
    def neighbours(self) -> tuple[Shares, Shares]:
        """The shares with a little less information and with a little more, for derivatives in log t."""
        return self.shares.at(np.exp(-STEP)), self.shares.at(np.exp(STEP))

    @property
    def _own_scale(self) -> float:
        """The scale at which the criterion is greatest, which need not be the one that is reported."""
        if self.family.dispersion is None or self.problem.modelled:
            return np.nan if self.family.dispersion else 1.0
        raw = self.problem.split(self.maximum.solution.x).shared[0]
        return float(np.exp(raw / self.family.traits.dispersion_power))

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate with Fletcher's correction, which for a linear model by REML is the criterion's own.

        It is too low where the groups are small enough to need quadrature, so there the criterion's own stays too.
        """
        maximum, problem = self.maximum, self.problem
        is_own = problem.is_marginal or (problem.is_linear and problem.reml) or maximum.has_prior_on_extras
        if not self.has_scale or is_own:
            return self._own_scale
        if self.df_resid <= 0:
            return np.nan
        correction = 0.0 if self.family.dispersion == "sigma" else max(self._fletcher(), -0.9)
        return float(maximum.pearson_chisq / self.df_resid / (1 + correction))

    def _fletcher(self) -> float:
        """The mean of v'(mu) (y - mu) / v(mu), for the variance function v."""
        (eta, raw), (y, trials, _, counts, _) = self.maximum.predictors, self.maximum.rows
        step = 1e-6 * (1.0 if self.family.link.unitless else np.abs(eta))
        below, above = (pointwise(self.family, ("mean", "variance"), eta + s, raw, y, trials) for s in (-step, step))
        with np.errstate(all="ignore"):
            terms = np.log(above[1] / below[1]) / (above[0] - below[0]) * (y - self.maximum.row_statistics.mean)
        return float(np.average(np.where(np.isfinite(terms), terms, 0), weights=counts))

    @property
    def scale(self) -> float:
        """What turns a covariance of `shares` into Vp."""
        return self.shares.unit * (self.dispersion / self._own_scale if self.has_scale else 1.0)

    @cached_property
    def _outer_covariance(self) -> np.ndarray:
        """The criterion's inverse Hessian, over all of x."""
        return invert_information(self.maximum.exact.curvature, np.asarray(self.problem.searched), 0)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of all of x. The border's block is mgcv's Vp, which takes theta as known.

        In R's families the extra parameter is orthogonal to the mean, and is taken as known too. Others, such as
        thresholds or a share of zeros, move the coefficients, and add their own uncertainty. So do the variances of
        groups that are small enough to need quadrature. Other groups' variances count only where they are used
        themselves, as in a mean over the groups.
        """
        problem, width = self.problem, self.shares.border.width
        covariance = np.zeros((len(problem.free),) * 2)
        n_known = self.shares.border.n_params if problem.is_marginal else len(self.shares.theta)
        others = np.flatnonzero(np.asarray(problem.searched)[: len(problem.free) - n_known])
        if problem.is_marginal or not self._is_classical:
            covariance += self._outer_covariance
            if len(others):
                moves = np.array([self._moved(j)[0][:width] for j in others]).T
                covariance[:width, width:] = moves @ covariance[others, width:]
                covariance[:, :width] = covariance[:width].T
                covariance[:width, :width] = moves @ covariance[others[:, None], others] @ moves.T
        elif problem.random is None or problem.is_linear:
            covariance = covariance[:width, :width]
        else:
            rest = slice(width, len(problem.free) - self.shares.border.n_params)
            covariance[rest, rest] = self._outer_covariance[rest, rest]
        covariance[:width, :width] += self.scale * self.shares.covariance
        return covariance

    def _modes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x with the border's modes, and the predictors in which the information is expanded."""
        problem, at = self.problem, evaluate(self.problem, x, exact=False)
        eta, raw = self.maximum.predictors_at(at.x, at.by_products.effects)
        etas = (eta, *(raw[j] for j in problem.modelled))
        return at.x, np.array([etas[j] for j in problem.targets])

    @cached_property
    def _base(self) -> tuple[np.ndarray, np.ndarray]:
        return self._modes(self.maximum.solution.x)

    def _moved(self, position: int | np.integer) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of `_modes` in one searched entry of x, by a step that is short beside its error."""
        x, curvature = np.array(self.maximum.solution.x), self.maximum.exact.curvature[position, position]
        x[position] += (step := STEP * min(max(abs(x[position]), 1), (abs(curvature) + 1e-300) ** -0.5))
        after, before = self._modes(x), self._base
        return (after[0] - before[0]) / step, (after[1] - before[1]) / step

    @cached_property
    def loglik(self) -> float:
        """As `logLik.gam`: with no penalty, at the coefficients and the effects as they were estimated."""
        maximum, family, raw = self.maximum, self.family, self.maximum.predictors[1]
        if family.quasi:
            return np.nan
        if self.has_scale and family.dispersion != "shape":
            deviance = maximum.row_statistics.deviance @ maximum.rows.counts
            if not deviance > 0:
                return np.inf
            raw = (float(family.raw_dispersion(deviance / maximum.n_counted)), *raw[1:])
        y, _, weights, counts, _ = maximum.rows
        if self.has_scale and family.dispersion == "shape" and weights is not None:
            # As in `glm`, R multiplies each row's log-density by its weight.
            return float(pointwise(family, ("log_density",), maximum.predictors[0], raw, y)[0] @ (weights * counts))
        return float(np.where(counts > 0, maximum.pointwise("log_density", raw=raw)[0], 0) @ counts)

    @property
    def ref_df(self) -> float:
        """tr(2F - FF)."""
        less, more = self.neighbours
        return self.edf + (more.edf - less.edf) / (2 * STEP)

    @cached_property
    def corrected_edf(self) -> float:
        """Wood, Pya and Säfken's (2016) count, which allows for the smoothness having been estimated."""
        added = self._through_the_modes() + self._through_the_covariance()
        return float(np.fmin(self.ref_df, self.edf + max(added, 0)))

    @property
    def n_params(self) -> float:
        return self.corrected_edf + len(self._shared) - self.family.quasi

    @property
    def test_df(self) -> float:
        """The residual degrees of freedom by which `anova.gam` compares fits."""
        return self._n_numbers - self.ref_df - (self.corrected_edf - self.edf)

    def _through_the_modes(self) -> float:
        """tr(J A^+ J' I), for the derivatives J of all coefficients in the searched parameters, and their Hessian A."""
        searched, n_rows = np.flatnonzero(self.problem.searched), self.maximum.n_rows
        if not len(searched):
            return 0.0
        changes = np.array([self._moved(position)[1] for position in searched])
        weights = self.shares.weights[..., :n_rows].reshape(changes.shape[1], changes.shape[1], n_rows)
        products = np.tensordot(np.einsum("ijr,pjr->pir", weights, changes), changes, ((1, 2), (1, 2)))
        return float(np.sum(products * self._outer_covariance[searched[:, None], searched]) / self.scale)

    def _through_the_covariance(self) -> float:
        """The sum of C_jk tr(D_j D_k' I), where C is the covariance of the log smoothing parameters.

        D_j is the derivative of a root of V = (I + P)^-1. With the root that does not depend on the order of the
        coefficients, D_j D_k' = V P_j V P_k V / 4. Along an axis d of C, its trace with I is an eighth of the second
        derivative of tr F as P moves to P + s sum(d_j P_j). mgcv's root is triangular, which the border can afford.
        """
        problem, theta = self.problem, self.shares.theta
        if not len(theta):
            return 0.0
        searched = np.flatnonzero(problem.searched)
        slopes = np.concatenate([theta[: problem.smoothing_part.start], np.tanh(theta[problem.smoothing_part])]) / 2
        slopes = np.append(np.ones(len(searched) - len(theta)), slopes)
        values, axes = np.linalg.eigh(
            self.maximum.exact.curvature[searched[:, None], searched] * np.outer(slopes, slopes)
        )
        root = (axes / np.sqrt(values.clip(0) + (_RIDGE_WITH_SUBMODELS if problem.modelled else _RIDGE)))[-len(theta) :]
        total: Any = 0.0
        for direction in np.linalg.qr(root.T, mode="r"):
            step = 0.02 / np.abs(direction).max()
            below, above = (self.shares.at(factors=1 + s * direction).edf for s in (-step, step))
            total += (below - 2 * self.edf + above) / step**2 / 8 + self.shares.triangular_excess(direction)
        return total

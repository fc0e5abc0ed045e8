"""The border: columns of X whose coefficients are integrated out, after the random effects.

A smooth's coefficients have a normal prior with a diagonal covariance S. The others have a flat prior, which gives
REML. With D = 1 for the first kind, and D = 0 and S = 1 for the second, the coefficients are S alpha, where

    (D + A S) alpha = r,

for what the random effects leave of A = X'WX and of the right-hand side r. Nothing divides by S, so infinite smoothing
is an ordinary point. By ML the flat columns stay at their mode, and are left out of the determinant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.inverses import eigen, invert
from jaxglm.runtime.control import namespace

_LEAST_VARIANCE = 1e-30  # stands in for 0 where several penalties add up as precisions
_DAMPING = 1e-9  # of the steps in flat coefficients; it moves no mode, and keeps separation from breaking the solve
_START_SD = 0.3  # of the smoothest column, on the scale of the standardised predictor
_ROUGHER: Any = np.geomspace(1e-14, 1, 40)  # shares of the way to variances that are far too large
_WITHIN_REACH = 2.0  # in log-likelihood; the scan for another maximum may be wrong by about this much


class Eliminated(NamedTuple):
    """The border's part of a factorisation.

    Attributes:
        information: A.
        inverse: (D + A S)^-1.
        posterior: S (D + A S)^-1, the covariance of the coefficients given theta.
        counted_inverse: `inverse` for the columns in the determinant alone, and likewise `counted_posterior`.
    """

    information: Array
    inverse: Array
    posterior: Array
    counted_inverse: Array
    counted_posterior: Array
    logdet: Array


@register_dataclass
@dataclass(frozen=True)
class Border:
    """The coefficients of the first `n_predictors` predictors, which lead x.

    Attributes:
        penalties: The diagonal of each penalty, shaped (smoothing parameters, coefficients). With the parameter t, it
            is divided by sinh(t)^2: like a variance near 0, and like mgcv's logarithm far from it.
        unit: The information about a standardised coefficient that one typical row holds.
    """

    penalties: Any
    unit: Any
    n_rows: int = field(metadata={"static": True})
    n_predictors: int = field(metadata={"static": True})

    @staticmethod
    def of(penalties: Sequence[Any], unit: Any, n_rows: int) -> "Border":
        """From each predictor's own penalties.

        Each is scaled so that at sinh(t) = 1 the prior knows about as much of its smoothest column as the rows do.
        Below that the smooth fades out, and above it the criterion is smooth in the logarithm.
        """
        xp, width, end, rows = namespace(penalties[0]), sum(own.shape[1] for own in penalties), 0, []
        for own in penalties:
            rows.append(xp.pad(own, [(0, 0), (end, width - (end := end + own.shape[1]))]))
        joined = xp.concatenate(rows)
        least = xp.where(joined > 0, joined, np.inf).min(1, keepdims=True)
        return Border(joined * (unit * n_rows / least), unit, n_rows, len(penalties))

    @property
    def n_params(self) -> int:
        return self.penalties.shape[0]

    @property
    def width(self) -> int:
        return self.penalties.shape[1]

    @property
    def penalised(self) -> Any:
        return (self.penalties > 0).any(0)

    def start(self) -> np.ndarray:
        return np.full(self.n_params, np.arcsinh(_START_SD * self.n_rows**0.5))

    def rough_start(self, smoothing: Any) -> Any:
        """At least so rough that the prior knows no more about any column than the rows do."""
        xp = namespace(smoothing)
        # The k-th wave of a curve is k^4 times as rough as the first. A thin plate's penalties do not show that, since
        # its columns are nearly collinear.
        spans = xp.maximum(self.penalties.max(1) / (self.unit * self.n_rows), (self.penalties > 0).sum(1) ** 4.0)
        rough = xp.arcsinh(xp.sqrt(spans))
        return xp.fmax(xp.abs(smoothing), xp.broadcast_to(rough, smoothing.shape))

    def may_be_rougher(
        self, smoothing: Array, coef: Array, information: Array, covariance: Array, scale: Any, nobs: Any
    ) -> Array:
        """Whether the criterion seems to rise again as some penalty weakens, as it does if a fast wave was missed.

        Add c E to one smooth's variances S, with the rows' weights held. Let E^1/2 (A - AVA) E^1/2 have the eigenvalues
        h, and let E^1/2 S^-1 b have the coordinates u along their axes. The squares then fall by the sum of
        c u^2 / (1 + c h), and the log determinant rises by that of log(1 + c h). The residual variance falls with the
        squares. `scale` turns `variances` into the units of `covariance`, which is V.
        """
        used = self.penalised & (jnp.diagonal(covariance) > 0)
        touched = jnp.asarray(self.penalties > 0, float)
        owns = touched @ touched.T @ touched > 0  # the columns of each penalty's smooth
        together = owns.T.astype(float) @ owns > 0
        now, far = (scale * self.variances(t) for t in (smoothing, self.rough_start(smoothing) + 2))
        roots = jnp.where(used, jnp.sqrt(far - now), 0)
        fitted = covariance @ information
        left = information - information @ fitted
        # This is S^-1 b for the S that gave b. The search's last step may since have changed a tiny S many times over.
        alpha = coef * (1 - jnp.diagonal(fitted)) / jnp.where(used, jnp.diagonal(covariance), 1)
        # The smooths are blocks of one matrix, so one decomposition serves them all.
        values, axes = eigen(jnp.where(together, left * jnp.outer(roots, roots), 0))
        growth, shares = jnp.outer(jnp.maximum(values, 0), _ROUGHER), owns @ axes**2
        explained = shares @ (jnp.outer((roots * alpha @ axes) ** 2, _ROUGHER) / (1 + growth))
        gains = -(nobs * jnp.log(jnp.maximum(1 - explained / nobs, 1e-6)) + shares @ jnp.log1p(growth)) / 2
        return ((gains > jax.lax.cummin(gains, 1) + 0.05) & (gains > -_WITHIN_REACH)).any()

    def precisions(self, smoothing: Any, least_variance: float = _LEAST_VARIANCE, factors: Any = 1) -> Any:
        """The diagonal of the sum of the penalties, each times its factor. It is 0 for a flat coefficient."""
        xp = namespace(smoothing)
        return factors / (xp.sinh(smoothing) ** 2 + least_variance) @ xp.asarray(self.penalties)

    def variances(self, smoothing: Array) -> Array:
        """The diagonal of S."""
        return 1 / jnp.where(self.penalised, self.precisions(smoothing), 1)

    def n_flat(self, estimated: Array) -> Array:
        return (estimated & ~self.penalised).sum(dtype=float)

    def eliminate(
        self, information: Array, variances: Array, estimated: Array, reml: Any, bend: Any = None
    ) -> Eliminated:
        """Coefficients that are not `estimated` are held where they are.

        `bend` is the Hessian of a penalty, which moves the modes but is no part of the determinant.
        """
        both = information[None] if bend is None else jnp.stack([information + bend, information])
        used = jnp.stack([estimated, estimated & (self.penalised | (reml > 0))])
        scales = jnp.where(used, variances[None], 0)
        pulls = jnp.where(self.penalised[None] | ~used, 1, _DAMPING * self.unit)
        diagonals = pulls[:, None] * jnp.eye(self.width)[None]
        inverses, logdets = invert(diagonals + jnp.where(used[:, :, None], both * scales[:, None], 0))
        inverses = jnp.where(used[:, :, None] & used[:, None], inverses, 0)
        posteriors = scales[:, :, None] * inverses
        return Eliminated(information, inverses[0], posteriors[0], inverses[1], posteriors[1], logdets[1])

    def curvature(self, smoothing: Array, step: Eliminated, alpha: Array) -> Array:
        """The Hessian in the smoothing parameters with the rows' weights held, which is exact in a linear model.

        With Q = (D + A S)^-1 A, the objective's gradient in the variances is (diag Q - alpha^2) / 2, and its Hessian
        is Q * (alpha alpha' - Q / 2), entry by entry.
        """
        full, counted = step.inverse @ step.information, step.counted_inverse @ step.information
        slopes, gradient = jax.jacfwd(self.variances)(smoothing), (jnp.diagonal(counted) - alpha**2) / 2
        in_variances = full * jnp.outer(alpha, alpha) - counted * counted.T / 2
        return slopes.T @ in_variances @ slopes + jax.hessian(lambda t: gradient @ self.variances(t))(smoothing)

"""How uncertain a fit's parameters are: a covariance, and a rule for the degrees of freedom of any contrast."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class DegreesOfFreedom:
    """The same number for every contrast; infinite for z tests.

    A rule that depends on the contrast has a `basis`, and receives the contrasts' gradients times that matrix.
    """

    name: str
    value: Any = np.inf
    basis: np.ndarray | None = None

    def each(self, rows: Any) -> Any:
        """Of each contrast alone."""
        return self.value

    def jointly(self, rows: Any) -> tuple[float, float]:
        """The denominator of the F test of all the contrasts, and a factor for its statistic."""
        return self.value, 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Satterthwaite(DegreesOfFreedom):
    """From how a linear model's covariance depends on its variance parameters. They may be those of a batch.

    Attributes:
        covariance: Of the coefficients of `basis`.
        slopes: Its derivative in each variance parameter.
        spread: The covariance of the variance parameters.
    """

    covariance: np.ndarray
    slopes: np.ndarray
    spread: np.ndarray

    def each(self, rows: np.ndarray) -> np.ndarray:
        """Those of the chi-square with the mean and variance of the contrast's estimated variance."""
        rows = rows[..., None, :, :]
        gradients, variances = (((rows @ m) * rows).sum(-1) for m in (self.slopes, self.covariance[..., None, :, :]))
        relative = np.divide(gradients, variances, np.full(gradients.shape, np.nan), where=variances > 0)
        return 2 / ((self.spread @ relative) * relative).sum(-2)

    def jointly(self, rows: np.ndarray) -> tuple[Any, float]:
        """Fai and Cornelius' denominator, which matches the mean of a sum of independent squared t statistics."""
        each = self.each(np.linalg.eigh(rows @ self.covariance @ rows.T)[1].mT @ rows)
        with np.errstate(divide="ignore"):
            matched = np.where(each.min(-1) <= 2, 2.0, 2 + len(rows) / (1 / (each - 2)).sum(-1))
        return np.where(np.ptp(each, axis=-1) <= 1e-4 * each.mean(-1), each.mean(-1), matched), 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class KenwardRoger(Satterthwaite):
    """Its arrays are those of the plain covariance, before Kenward and Roger's inflation."""

    def jointly(self, rows: np.ndarray) -> tuple[float, float]:
        q, covariance, slopes, spread = len(rows), self.covariance, self.slopes, self.spread
        if q == 1:
            return float(self.each(rows)[0]), 1.0
        rows = np.linalg.qr(rows.T)[0].T
        relative = np.linalg.inv(rows @ covariance @ rows.T) @ (rows @ slopes @ rows.T)
        traces = np.trace(relative, axis1=1, axis2=2)
        a1, a2 = traces @ spread @ traces, (spread * np.tensordot(relative, relative, ((1, 2), (2, 1)))).sum()
        if a1 > (1 - 1e-9) * q * a2:  # an exact F test, where the general formula can be 0 / 0
            return float(2 * q / a2), 1.0
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        b = (a1 + 6 * a2) / (2 * q) / (3 * q + 2 * (1 - g))
        above, below = ((1 - a2 / q) / (1 - (q - g) * b)) ** 2 * (1 + g * b), 1 - (q + 2 - g) * b
        df = 4 + (q + 2) * below / (above - below)
        scale = df * (1 - a2 / q) / (df - 2)
        return (float(df), float(scale)) if df > 0 and scale > 0 else (np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A covariance of the *stacked parameters*, which every standard error of every analysis comes from.

    They are, in the caller's units: a coefficient for each column of the model matrix; then for each extra parameter
    its raw value or its submodel's coefficients; then theta.

    Attributes:
        root: R with R R' the covariance. Sums of squares do not cancel, where quadratic forms would. R's `lm`, `glm`
            and `lmer` take all but the mean's coefficients as known, so there the other rows are 0.
        notes: What a table should say of its errors.
        resolution: A combination whose standard error is below this share of its parts' has none but rounding error.
    """

    root: np.ndarray
    df: DegreesOfFreedom
    notes: tuple[str, ...] = ()
    resolution: float = 1e-14

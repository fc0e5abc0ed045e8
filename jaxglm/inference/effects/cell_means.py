"""`CellMeans`: a value and a gradient for each cell of a grid, and the estimands that are combinations of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxglm.fitting import Record
from jaxglm.inference.effects.contrast_weights import Contrasts, crossed_weights
from jaxglm.inference.estimands import Estimands, is_estimable, is_separated

_ROUNDING = 1e-13  # a sum that is this small beside its terms is 0

ByRows = Callable[[Any], Estimands]
"""A function that gives some rows of a long list of estimands, so that all their gradients are never held at once."""


@dataclass(frozen=True, eq=False)
class CellMeans:
    """A value and its gradient in the stacked parameters, for each cell.

    A linear function's value is kept finite even if it is not estimable, since a contrast of such values may be.

    Attributes:
        offsets: The part of `values` that depends on no parameter.
        linear: Whether the values are linear in the parameters. If not, those that are undetermined are NaN already.
        bounds: The range of values that are not linear, if intervals are to stay within it.
        unit: For slopes, a typical change in their variable, which gives their gradients the size of a mean's.
        latent: Whether they are on an ordinal model's latent scale.
    """

    fit: Record
    values: np.ndarray
    gradients: np.ndarray
    offsets: np.ndarray
    linear: bool = True
    bounds: tuple[float, float] | None = None
    unit: float = 1.0
    latent: bool = False

    def take(self, rows: slice) -> Self:
        return replace(self, values=self.values[rows], gradients=self.gradients[rows], offsets=self.offsets[rows])

    def each(self, rows: Any) -> Estimands:
        """Some of the means themselves."""
        ones = np.ones(len(self.values))[rows]
        return self._estimands(self.values[rows], self.gradients[rows], ones, ones)

    def contrasts(self, factors: Sequence[Contrasts], n_families: int) -> ByRows:
        """Every combination of the factors' contrasts, within each of `n_families` equal runs of cells."""
        weights = crossed_weights(factors, n_families)
        given = np.column_stack([self.values, np.ones(len(self.values)), self.gradients])
        stacked = given.reshape(n_families, *(factor.weights.shape[1] for factor in reversed(factors)), -1)
        for axis, factor in enumerate(reversed(factors), 1):
            stacked = stacked - stacked.mean(axis, keepdims=True) if factor.centred else stacked
        stacked, sizes = stacked.reshape(given.shape), np.abs(given)

        def by_rows(rows: Any) -> Estimands:
            found, absolute = weights[rows] @ stacked, abs(weights[rows])
            found[np.abs(found) <= _ROUNDING * (absolute @ sizes)] = 0
            return self._estimands(found[:, 0], found[:, 2:], found[:, 1], absolute.sum(1))

        return by_rows

    def _estimands(self, values: np.ndarray, gradients: np.ndarray, totals: np.ndarray, sizes: np.ndarray) -> Estimands:
        """Combinations of the cells as estimands, with NaN for those that the data do not determine.

        `totals` is the sum of each combination's weights, and `sizes` the sum of their absolute values.
        """
        fit = self.fit
        if not self.linear:
            return Estimands(values, gradients)
        known = is_estimable(fit, gradients * (self.unit / sizes)[:, None]) & ~is_separated(fit, gradients)
        if self.latent:
            # A latent scale has no origin but the coding's, so measure from the mean threshold. The raw parameters
            # are the first threshold and the logs of the gaps, each of which moves all later ones.
            thresholds = fit.family_params["thresholds"]
            shares = np.append(1, np.diff(thresholds)) * np.arange(len(thresholds), 0, -1) / len(thresholds)
            if np.isfinite([estimate for _, estimate, _ in fit.digest.extras]).all():
                values = values - totals * thresholds.mean()
                gradients = np.hstack([gradients, -np.outer(totals, shares)])
            else:
                known &= totals == 0
        return Estimands(np.where(known, values, np.nan), gradients)

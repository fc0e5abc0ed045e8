"""The likelihood-ratio statistic of two nested models, for a batch of responses."""

from dataclasses import dataclass

import numpy as np

from jaxglm.simulation import statuses
from jaxglm.simulation.refits import FOR_LIKELIHOODS, Found, Refitter, off_boundary
from jaxglm.simulation.shapes import Changes

ROUNDING = 1e-5
"""Statistics closer than this are ties: those at 0 on a boundary, and those of equal discrete responses."""


@dataclass(frozen=True, eq=False)
class NestedPair:
    """`carry` maps a change in the null's x to the like change in the full model's."""

    null: Refitter
    full: Refitter
    carry: np.ndarray

    def fit(self, changes: Changes, tolerance: float = FOR_LIKELIHOODS) -> tuple[Found, Found]:
        """Both models, the full one starting from where the null ends."""
        null = self.null.fit(changes, tolerance)
        self.null.retry(changes, null, ~null["converged"])
        moved = np.where(self.null.is_sound(null)[:, None], null["x"] - self.null.start, 0)
        full = self.full.fit(
            changes, tolerance, off_boundary(self.full.problem, self.full.start + moved @ self.carry.T)
        )
        self.full.retry(changes, full, ~full["converged"] | (full["value"] > null["value"] + ROUNDING))
        return null, full

    def statistics(self, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
        """The statistics and the statuses. Separation is no failure here, since the likelihood has a finite limit."""
        null, full = self.fit(changes)
        with np.errstate(invalid="ignore"):
            statistics = 2 * (null["value"] - full["value"])
        usable = null["converged"] & full["converged"] & (statistics > -1e-3)
        statistics = np.where(usable, np.where(statistics < ROUNDING, 0.0, statistics), np.nan)
        return statistics, statuses.judge(changes["y"], usable, full["least_sd"])

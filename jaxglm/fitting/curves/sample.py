"""The rows on which a curve's start is found, as a least-squares problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxglm.design import Design
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.expression import Expression
from jaxglm.fitting.curves.least_squares import Residuals
from jaxglm.fitting.curves.rows import CurveRows, curve_rows, sampled_rows
from jaxglm.fitting.response import FamilyResponse


@dataclass(frozen=True)
class Sample:
    """Some rows of a model with a curve.

    Attributes:
        y: On the scale of the curve: a proportion where there are trials.
        roots: The square roots of the rows' weights, which allow roughly for the family's variance.
        limits: The least and the greatest mean that the family can have.
    """

    curve: Expression
    rows: np.ndarray
    columns: list[np.ndarray]
    y: np.ndarray
    roots: np.ndarray
    limits: tuple[float, float]

    @classmethod
    def of(cls, design: Design, observed: FamilyResponse) -> Self:
        family, rows = observed.family, sampled_rows(design.n_rows)
        trials, weights = (np.ones(len(rows)) if a is None else a[rows] for a in (observed.trials, observed.weights))
        y = family.typical(observed.y[..., rows]) / np.where(trials > 0, trials, 1)
        base, curve = family.base, curve_of(family)
        low, high = (0, 1) if base.mean_is_probability else (base.support.low, base.support.high)
        limits = (-np.inf, np.inf) if base.is_own else (low, high)  # in a user's density, mu need not be the mean
        if limits == (0, np.inf) and (y > 0).any():  # the variance grows with the mean, for which y stands here
            weights = weights / (np.abs(y) + y[y > 0].min()) ** (1 if base.is_count else 2)
        columns = [design.columns[name][rows] for name in curve.columns]
        return cls(curve, rows, columns, y, np.sqrt(trials * weights), limits)

    @property
    def exact_fit(self) -> float:
        """A sum of squares that is only rounding error."""
        return 1e-28 * float(np.sum((self.roots * self.y) ** 2))

    @property
    def varying(self) -> list[np.ndarray]:
        """The columns that give a parameter a scale: it is often a place on one, a distance along it, or a rate."""
        return [column for column in self.columns if 0 < np.ptp(column) < np.inf]

    def has_pattern(self, residuals: np.ndarray) -> bool:
        """Whether the correlation of neighbours along some column is more than one standard error above 0."""
        ordered = (residuals[np.argsort(column, kind="stable")] for column in self.varying)
        return any(own[1:] @ own[:-1] > own @ own / np.sqrt(len(own)) for own in ordered)

    def at(self, parameters: Any) -> CurveRows:
        return curve_rows(self.curve, parameters, self.columns, len(self.y))

    def residuals(self, matrices: Sequence[np.ndarray] | None = None, *, limited: bool = False) -> Residuals:
        """As a function of one value for each parameter, or of the coefficients of each one's matrix.

        If `limited`, a curve that leaves the family's range counts as not defined.
        """
        ends = np.cumsum([matrix.shape[1] for matrix in matrices or ()])

        def function(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = self.at(values if matrices is None else list(map(np.dot, matrices, np.split(values, ends[:-1]))))
            slopes = (found.slopes * self.roots).T
            if matrices is not None:
                slopes = np.hstack([matrix * slope[:, None] for matrix, slope in zip(matrices, slopes.T)])
            outside = limited and not self.is_within_limits(found.values)
            return self.roots * (self.y - found.values) + (np.nan if outside else 0), slopes

        return function

    def is_within_limits(self, means: np.ndarray) -> bool:
        low, high = self.limits
        return bool((((means > low) & (means < high)) | (means == self.y)).all())

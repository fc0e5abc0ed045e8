"""Effects of levels that have no rows: a relmat's other levels, and new places of a field.

With K_of their covariances with the fitted levels, their modes are K_of w, for the *kriging weights* w = alpha Sigma.
The fitted levels' own modes are K w. No inverse of K is needed, and these levels cost the fit nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxglm.design.row_products import runs
from jaxglm.model.covariances.matern import correlation, distances

ENDLESS = 30  # times the places' extent
_UNCORRELATED = 1e-3


def reported_range(places: np.ndarray, reach: float, nu: float) -> float:
    """The range, or the limit that it has run to: infinity, or 0 if not even the nearest places are correlated."""
    from scipy.spatial import KDTree

    if reach > ENDLESS * np.linalg.norm(np.ptp(places, axis=0)):
        return np.inf
    nearest = KDTree(places).query(places, 2)[0][:, 1].min()
    return reach if correlation(nearest, reach, nu) > _UNCORRELATED else 0.0


class Links(NamedTuple):
    """How some rows are related to a factor's fitted levels.

    Attributes:
        to_fitted: From positions among the rows to their entries of K, shaped (positions, fitted levels).
        variances: Each row's entry of K's diagonal.
    """

    to_fitted: Callable[[np.ndarray], np.ndarray]
    variances: np.ndarray

    @staticmethod
    def of_levels(matrix: np.ndarray, codes: np.ndarray, fitted: np.ndarray) -> "Links":
        """`codes` and `fitted` are positions in a relmat."""
        return Links(lambda rows: matrix[np.ix_(codes[rows], fitted)], np.diagonal(matrix)[codes])

    @staticmethod
    def of_places(coordinates: np.ndarray, places: np.ndarray, reach: float, nu: float) -> "Links":
        """`reach` is the field's range."""
        ones = np.ones(len(coordinates))
        return Links(lambda rows: correlation(distances(coordinates[rows], places), reach, nu), ones)

    def kriged(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """K_of w at these positions, for weights shaped (fitted levels, ...)."""
        found = np.empty((len(rows), *weights.shape[1:]))
        for span in runs(len(rows), len(weights)):
            found[span] = np.tensordot(self.to_fitted(rows[span]), weights, 1)
        return found


class Field(NamedTuple):
    """A fitted `matern` term, with `weights` shaped (places, effects). It needs no data to predict."""

    places: np.ndarray
    weights: np.ndarray
    range: float
    nu: float

    def at(self, coordinates: np.ndarray) -> np.ndarray:
        """The effects at any places."""
        links = Links.of_places(coordinates, self.places, self.range, self.nu)
        return links.kriged(np.arange(len(coordinates)), self.weights)

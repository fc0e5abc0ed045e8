"""How uncertain a fit's parameters are: a covariance, and a rule for the degrees of freedom of any contrast."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.design.row_products import runs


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
        with np.errstate(divide="ignore"):  # a variance that is known has infinitely many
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


@dataclass(frozen=True, eq=False, kw_only=True)
class BellMcCaffrey(DegreesOfFreedom):
    """For the CR2 covariance: those of its distribution if the model's own variance is right.

    Along `basis` the information is the identity, and is a sum of the clusters' shares M. With B = M (I - M)^(-1/2),
    a contrast c has an estimated variance that is a sum of squares, one for each cluster. Their roots have the
    variances c'Mc, and in two clusters the covariance -(Bc)'(B*c).

    Attributes:
        directions: The eigenvectors of every cluster's M, one a row, without those of eigenvalue 0 or 1.
        leverages: Their eigenvalues.
        clusters: The cluster of each, numbered from 0.
    """

    directions: np.ndarray
    leverages: np.ndarray
    clusters: np.ndarray

    def each(self, rows: np.ndarray) -> np.ndarray:
        """Satterthwaite's: the squared trace of that covariance matrix over the sum of its squared entries."""
        width, n_clusters = rows.shape[1], self._n_clusters
        in_bulk = min(len(rows), 4 * n_clusters) > width**2
        squares = np.empty(len(rows))
        for span in runs(len(rows), width**2) if in_bulk else _batches(len(rows), n_clusters * width):
            squares[span] = self._squares_in_bulk(rows[span]) if in_bulk else self._squares(rows[span])
        traces = np.einsum("ia,ia->i", rows @ self._expected, rows)
        return np.divide(traces**2, squares, np.full(len(rows), np.nan), where=squares > 0).clip(1)

    def jointly(self, rows: np.ndarray) -> tuple[float, float]:
        """Pustejovsky and Tipton's approximation by Hotelling's T², from a Wishart with the same total variance."""
        q, rows = len(rows), np.linalg.qr(rows.T)[0].T
        sizes, axes = np.linalg.eigh(rows @ self._expected @ rows.T)
        if q >= self._n_clusters or sizes[0] <= 1e-10:
            return np.nan, np.nan
        rows = (axes / np.sqrt(sizes)).T @ rows
        moved = self._times(self._adjusted, rows)
        own, overcounted = self._times(self.leverages, rows) @ rows.T, moved @ moved.mT
        total = _wishart_terms(own) - _wishart_terms(overcounted)
        for column in range(rows.shape[1]):
            products = np.tensordot(moved[..., column], moved, (0, 0))
            total += (products * (products + products.swapaxes(0, 1))).sum()
        wishart_df = q * (q + 1) / total
        df = wishart_df - q + 1
        return (float(df), float(df / wishart_df)) if df > 0 else (np.nan, np.nan)

    @property
    def _n_clusters(self) -> int:
        return int(self.clusters.max(initial=0)) + 1

    @property
    def _adjusted(self) -> np.ndarray:
        """The eigenvalues of B."""
        return self.leverages / np.sqrt(1 - self.leverages)

    @cached_property
    def _expected(self) -> np.ndarray:
        """The sum of the M."""
        return self.directions.T * self.leverages @ self.directions

    def _times(self, eigenvalues: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The rows times each cluster's matrix with these eigenvalues, shaped (clusters, rows, basis)."""
        from scipy.sparse import coo_array

        weights, (n_rows, width) = eigenvalues[:, None] * (self.directions @ rows.T), rows.shape
        targets = self.clusters[:, None] * n_rows + np.arange(n_rows)
        places = targets.ravel(), np.arange(len(targets)).repeat(n_rows)
        summing = coo_array((weights.ravel(), places), (self._n_clusters * n_rows, len(targets)))
        return (summing @ self.directions).reshape(self._n_clusters, n_rows, width)

    def _squares(self, rows: np.ndarray) -> np.ndarray:
        own = np.einsum("gia,ia->ig", self._times(self.leverages, rows), rows)
        moved = self._times(self._adjusted, rows).swapaxes(0, 1)
        products = moved @ moved.mT if self._n_clusters < rows.shape[1] else moved.mT @ moved
        return (own**2).sum(1) + ((products**2).sum((1, 2)) - ((moved**2).sum(2) ** 2).sum(1)).clip(0)

    def _squares_in_bulk(self, rows: np.ndarray) -> np.ndarray:
        """`_squares` at a cost that does not grow with the number of clusters."""
        first, second = np.triu_indices(rows.shape[1])
        pairs = rows[:, first] * rows[:, second]
        return np.einsum("ia,ia->i", pairs @ self._quartic, pairs)

    @cached_property
    def _quartic(self) -> np.ndarray:
        """`_squares` as a quadratic form in the products of two entries of a contrast."""
        width = self.directions.shape[1]
        identity, (first, second) = np.eye(width), np.triu_indices(width)

        def by_pair(matrices: np.ndarray) -> np.ndarray:
            return matrices[:, first, second] + matrices[:, second, first] * (first != second)

        own, overcounted = (by_pair(self._times(values, identity)) for values in (self.leverages, self._adjusted**2))
        moves = self._times(self._adjusted, identity)
        products = by_pair(np.tensordot(moves, moves, (0, 0)).swapaxes(1, 2).reshape(width**2, width, width))
        return own.T @ own + products.T @ products - overcounted.T @ overcounted


def _batches(n_rows: int, width: int) -> list[slice]:
    """Like `runs`, but as short as one row."""
    length = 2**20 // max(width, 1) + 1
    return [slice(start, start + length) for start in range(0, n_rows, length)]


def _wishart_terms(matrices: np.ndarray) -> float:
    """The sum of tr(A²) + tr(A)² over symmetric matrices A."""
    return float((matrices**2).sum() + (np.trace(matrices, axis1=1, axis2=2) ** 2).sum())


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
        deficit: D such that the covariance is R R' - D D'. A two-way sandwich is such a difference. D also has a small
            column for each direction in which a sandwich is 0, so that no variance made of rounding error is positive.
            A model's own covariance has a large one for each direction in which an undetermined variance changes it.
        request: The `cov` and then the cluster columns that made a robust one; empty if the clusters had no names.
    """

    root: np.ndarray
    df: DegreesOfFreedom
    notes: tuple[str, ...] = ()
    resolution: float = 1e-14
    deficit: np.ndarray | None = None
    request: tuple[str, ...] = ()

    def variances(self, squares: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of some quantities, given the sums of squares of their gradients times a matrix. NaN where there is none."""
        if self.deficit is None:
            return squares(self.root)
        variances = squares(self.root) - squares(self.deficit)
        return np.where(variances < 0, np.nan, variances)

    def covariance(self, along: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Likewise, given their gradients times a matrix. A variance that is not there is negative."""
        loadings, lacking = along(self.root), None if self.deficit is None else along(self.deficit)
        return loadings @ loadings.T - (0.0 if lacking is None else lacking @ lacking.T)

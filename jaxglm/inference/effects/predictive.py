"""Quantiles of a new observation: the family's distribution, mixed over a normal linear predictor."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import ndtri

from jaxglm.design.row_products import runs
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.fitting import pointwise
from jaxglm.inference.limits import mean_range
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_DRAWS = 20_000
_TAIL = 5.5
_KNOTS = (193, 7)  # of the table that a long one is interpolated from: in the predictor's mean, and in its SD
_LONG_TABLE = 20_000
_TOLERANCE = 3e-3
_RIPPLE = 0.03  # how far a count's smoothed quantile can stray between knots without bending the table
_CHUNK = 4096  # nodes in one call of the CDF
_GAUSS = np.polynomial.hermite_e.hermegauss(5)


class NewRows(NamedTuple):
    """The predictor's mean and SD; then the raw extra parameters, trials and precisions, as a family takes them."""

    eta: np.ndarray
    sd: np.ndarray
    raw: tuple[Any, ...]
    trials: np.ndarray | None
    weights: np.ndarray | None

    def take(self, rows: Any) -> "NewRows":
        return jax.tree.map(lambda values: values[rows] if np.ndim(values) else values, self)

    def at(self, nodes: np.ndarray) -> "NewRows":
        """Every row once for each of these standard normal values of its predictor."""
        repeated = self.take(np.arange(len(self.eta)).repeat(len(nodes)))
        return repeated._replace(eta=(self.eta[:, None] + self.sd[:, None] * nodes).ravel())


def predictive_quantiles(family: Family, rows: NewRows, probabilities: np.ndarray) -> np.ndarray:
    """The quantiles, shaped (probabilities, rows); NaN for a row with an input that is not finite."""
    if family.quasi:
        raise InputError(
            f"The {family.name} family gives a mean and a variance but no distribution, so it has no prediction "
            "interval. Use interval='confidence', or a family such as nbinom2 or betabinomial."
        )
    if not (family.has_cdf or family.has_sample):
        raise InputError(
            f"A prediction interval needs the distribution of the {family.name} family. Add a function to it: "
            "Family(..., cdf=lambda y, mu, ...: ...) or Family(..., sample=lambda key, mu, ...: ...)."
        )
    quantiles = np.full((len(probabilities), len(rows.eta)), np.nan)
    known = np.flatnonzero(np.isfinite(sum(values for values in jax.tree.leaves(rows) if np.ndim(values))))
    if not family.has_cdf:
        for span in runs(len(known), 32):
            quantiles[:, known[span]] = _by_drawing(family, rows.take(known[span]), probabilities)
        return quantiles
    sure = np.zeros(quantiles.shape, bool)
    for alike in _large_classes(rows, known) if len(known) > _LONG_TABLE else []:
        quantiles[:, alike], sure[:, alike] = _interpolated(family, rows.take(alike), probabilities)
    for p, found, done in zip(probabilities, quantiles, sure):
        # A CDF's series runs as long as the slowest value of a call needs, so rows of like size go together.
        left = known[~done[known]]
        left = left[np.argsort(rows.eta[left], kind="stable")]
        for span in runs(len(left), 32):
            found[left[span]] = _Mixtures(family, rows.take(left[span])).quantiles(p, found[left[span]])
    return np.ceil(quantiles - 1e-7) + 0.0 if family.discrete else quantiles


def _large_classes(rows: NewRows, known: np.ndarray) -> list[np.ndarray]:
    """Long sets of the `known` rows that differ in nothing but their predictor."""
    others = {j: values[known] for j, values in enumerate(jax.tree.leaves(rows[2:])) if np.ndim(values)}
    if not others:
        return [known]
    classes = pd.DataFrame(others).groupby(list(others), sort=False).ngroup().to_numpy()
    return [known[classes == j] for j in np.flatnonzero(np.bincount(classes) > 2 * math.prod(_KNOTS))]


def _interpolated(family: Family, rows: NewRows, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles from a grid in the predictor's mean and SD, and whether each can be trusted.

    A continuous one is trusted where the grid is nearly linear, and a count where no error could change it.
    """
    from scipy.ndimage import map_coordinates, maximum_filter

    # A few far rows must not stretch the grid. They lie outside it, and are solved for singly.
    inputs = rows.eta, rows.sd
    ranges = [np.quantile(values, [2e-3, 1 - 2e-3]) for values in inputs]
    axes = [np.linspace(low, high, n_knots) for (low, high), n_knots in zip(ranges, _KNOTS)]
    inside = np.all([(values >= axis[0]) & (values <= axis[-1]) for values, axis in zip(inputs, axes)], axis=0)
    positions = np.array([(values - axis[0]) / (axis[1] - axis[0] or 1.0) for values, axis in zip(inputs, axes)])
    eta, sd = (values.ravel() for values in np.meshgrid(*axes, indexing="ij"))
    grid = _Mixtures(family, rows.take(np.zeros(len(eta), int))._replace(eta=eta, sd=sd))
    least, most = grid.least, grid.most[0]
    origin, found, sure = least - 3 * family.discrete, [], []
    for p in probabilities:
        table = grid.quantiles(p).reshape(_KNOTS)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            table = table if np.isinf(least) else np.log(table - origin)
            bends = [np.pad(np.diff(table, 2, axis=a), [(1 - a, 1 - a), (a, a)], "edge") for a in (0, 1)]
            bend = maximum_filter(np.nan_to_num(np.abs(bends).sum(0), nan=np.inf), 3)
            values, error = (map_coordinates(t, positions, order=k, mode="nearest") for t, k in ((table, 1), (bend, 0)))
            if np.isfinite(least):
                values, error = np.exp(values) + origin, np.exp(values) * error
            if family.discrete:
                low, high = (np.ceil(values + side * (error + _RIPPLE)).clip(least, most) for side in (-1, 1))
                trusted = low == high
                values = np.where(trusted, low, values)
            else:
                trusted = error / 8 <= _TOLERANCE * np.abs(values - (0 if np.isinf(least) else least))
        found.append(np.where(inside, values, np.nan))
        sure.append(inside & trusted & np.isfinite(values))
    return np.array(found), np.array(sure)


class _Mixtures:
    """Each row's distribution, as a mixture over as many nodes of its predictor as that row needs."""

    def __init__(self, family: Family, rows: NewRows) -> None:
        self.family, n_rows = family, len(rows.eta)
        self.least, highest = mean_range(family)
        self.most = np.full(n_rows, highest) if rows.trials is None else rows.trials
        self.mean, slope, *variance = self._at(rows, ("mean", "mean_slope", "variance")[: 2 + family.has_variance])
        # The nodes must be close enough for the distributions of neighbouring ones to overlap.
        with np.errstate(divide="ignore", invalid="ignore"):
            overlap = np.sqrt(variance[0]) / np.abs(slope) / rows.sd if variance else np.full(n_rows, 0.2)
        overlap = np.nan_to_num(overlap, nan=np.inf)
        by_gauss = (overlap > 3) & ~(family.link.unitless & (rows.sd > 0.5))
        reach = np.ceil(_TAIL / np.clip(overlap / 3, 0.02, 0.7)).astype(int)
        sizes = np.where(by_gauss, len(_GAUSS[0]), 2 * reach + 1)
        owners = np.arange(n_rows).repeat(sizes)
        places, few = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners], by_gauss[owners]
        nodes = np.where(few, _GAUSS[0].take(places, mode="clip"), _TAIL * (places / reach[owners] - 1))
        masses = np.where(few, _GAUSS[1].take(places, mode="clip"), np.exp(-(nodes**2) / 2))
        at_nodes = rows.take(owners)._replace(eta=rows.eta[owners] + rows.sd[owners] * nodes)
        # A node that the link takes outside the family's range has no distribution.
        (means,) = self._at(at_nodes, ("mean",))
        possible = (means >= self.least) & (means <= self.most[owners])
        self.nodes, self.owners, self.masses = at_nodes.take(possible), owners[possible], masses[possible]

    def _at(self, rows: NewRows, wanted: tuple[str, ...], y: np.ndarray | None = None) -> list[np.ndarray]:
        """`pointwise` in calls of one size, so that one program serves however many rows are left."""
        found = np.empty((len(wanted), len(rows.eta)))
        for start in range(0, len(rows.eta), _CHUNK):
            chosen = np.arange(start, start + _CHUNK).clip(max=len(rows.eta) - 1)
            eta, _, raw, trials, weights = rows.take(chosen)
            found[:, chosen] = pointwise(
                self.family, wanted, eta, raw, None if y is None else y[chosen], trials, weights
            )
        return list(found)

    def cdf(self, y: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Of each `wanted` row at its y, and NaN for the others."""
        chosen = np.flatnonzero(wanted[self.owners])
        owners = self.owners[chosen]
        (values,) = self._at(self.nodes.take(chosen), ("cdf",), y[owners])
        masses = np.where(np.isfinite(values), self.masses[chosen], 0)
        with np.errstate(invalid="ignore"):
            return np.bincount(owners, np.nan_to_num(values) * masses, len(y)) / np.bincount(owners, masses, len(y))

    @np.errstate(divide="ignore", invalid="ignore")
    def quantiles(self, p: float, guesses: Any = np.nan) -> np.ndarray:
        """The least y with cdf(y) >= p: step outwards from any guess or the mean until it is bracketed, then bisect.

        A count's quantile is to be rounded up: it is interpolated on the probit scale, so that it moves smoothly.
        """
        least, most, whole = self.least, self.most, self.family.discrete
        known, guessed = (self.mean >= least) & (self.mean <= most), np.isfinite(guesses)
        y = np.where(guessed, guesses, self.mean)
        step = np.where(y == 0, 1.0, np.abs(y) / np.where(guessed, 200, 4))
        y, step = (np.round(y), np.round(step).clip(1)) if whole else (y, step)
        y, searching = y.clip(least, most), known
        low, high, below, above = (np.full(len(y), value) for value in (-np.inf, np.inf, 0.0, 1.0))
        for _ in range(200):
            value = self.cdf(y, searching)
            over, under = searching & ((value >= p) | (y >= most)), searching & (value < p) & (y < most)
            high[over], above[over], low[under], below[under] = y[over], value[over], y[under], value[under]
            narrow = np.isfinite(high) & (high - low <= (1 if whole else 1e-10 * np.abs(high)))
            searching = (over | under) & (high > least) & ~narrow
            if not searching.any():
                break
            middle = np.floor((low + high) / 2) if whole else (low + high) / 2
            y = np.select([np.isinf(low), np.isinf(high)], [high - step, low + step], middle).clip(least, most)
            step = 4 * step
        if whole:
            # The least count has no count below it, so its line is that from itself to the next.
            first = high == least
            below, above = (
                np.where(first, above, below),
                np.where(first, self.cdf(np.minimum(high + 1, most), first), above),
            )
            below, above = ndtri(below.clip(0, 1)), ndtri(above.clip(0, 1 - 1e-15))
            between = np.maximum(high - 1, least) + (ndtri(p) - below) / np.where(above < 7, above - below, 1)
            high = np.fmin(np.fmax(between, np.nextafter(high - 1 + 1e-6, high)), high)
        return np.where(known & np.isfinite(high), high, np.nan)


def _by_drawing(family: Family, rows: NewRows, probabilities: np.ndarray) -> np.ndarray:
    nodes, found = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), []
    for start in range(0, len(rows.eta), 32):
        many = rows.take(slice(start, start + 32)).at(nodes)
        size = bucket(len(many.eta) // _DRAWS) * _DRAWS
        padded = jax.tree.map(lambda a, size=size: pad_rows(a, size) if np.ndim(a) else a, many)
        draws = _draw(padded, family=family)[: len(many.eta)].reshape(-1, _DRAWS)
        found.append(np.nanquantile(draws, probabilities, axis=1, method="inverted_cdf"))
    return np.hstack(found)


@program
def _draw(rows: NewRows, *, family: Family) -> Array:
    return family.draw(jax.random.key(0), rows.eta, rows.raw, rows.trials, rows.weights)

"""Quantiles of a new observation: the family's distribution, mixed over a normal linear predictor."""

import math
from collections.abc import Callable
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
    if family.has_cdf and len(known) > _LONG_TABLE:
        for alike in _large_classes(rows, known):
            _interpolate(family, rows, probabilities, alike, quantiles)
        known = known[np.isnan(quantiles).any(0)[known]]
    for span in runs(len(known), 32):
        method = _by_cdf if family.has_cdf else _by_drawing
        quantiles[:, known[span]] = method(family, rows.take(known[span]), probabilities)
    return np.ceil(quantiles - 1e-7) + 0.0 if family.discrete and family.has_cdf else quantiles


def _large_classes(rows: NewRows, known: np.ndarray) -> list[np.ndarray]:
    """Long sets of the `known` rows that differ in nothing but their predictor."""
    others = {j: values[known] for j, values in enumerate(jax.tree.leaves(rows[2:])) if np.ndim(values)}
    if not others:
        return [known]
    classes = pd.DataFrame(others).groupby(list(others), sort=False).ngroup().to_numpy()
    return [known[classes == j] for j in np.flatnonzero(np.bincount(classes) > 2 * math.prod(_KNOTS))]


def _interpolate(family: Family, rows: NewRows, probabilities: np.ndarray, known: np.ndarray, out: np.ndarray) -> None:
    """Fill in the `known` rows from a grid in the mean and SD, wherever the quantiles are nearly linear in those."""
    from scipy.ndimage import map_coordinates

    inputs = rows.eta[known], rows.sd[known]
    axes = [np.linspace(values.min(), values.max(), n_knots) for values, n_knots in zip(inputs, _KNOTS)]
    eta, sd = (values.ravel() for values in np.meshgrid(*axes, indexing="ij"))
    grid = rows.take(np.full(len(eta), known[0]))._replace(eta=eta, sd=sd)
    tables = _by_cdf(family, grid, probabilities).reshape(-1, *_KNOTS)
    positions = np.array([(values - axis[0]) / (axis[1] - axis[0] or 1.0) for values, axis in zip(inputs, axes)])
    least, most = mean_range(family)
    most = most if grid.trials is None else grid.trials[0]
    for table, found in zip(tables, out):
        # Past the first and last count's threshold, an error changes nothing.
        settled = family.discrete & ((table < least - 0.5) | (table > most - 0.5))
        origin = least - 3 * family.discrete
        with np.errstate(divide="ignore", invalid="ignore"):
            table, size = (table, np.abs(table)) if np.isinf(least) else (np.log(table - origin), 1.0)
            bends = [np.pad(np.diff(table, 2, axis=a), [(1 - a, 1 - a), (a, a)], "edge") for a in (0, 1)]
        smooth = np.abs(bends).sum(0) / 8 <= _TOLERANCE * size
        values = map_coordinates(np.where(smooth | settled, table, np.nan), positions, order=1, mode="nearest")
        found[known] = values if np.isinf(least) else np.exp(values) + origin


def _by_cdf(family: Family, rows: NewRows, probabilities: np.ndarray) -> np.ndarray:
    """A count's quantile is to be rounded up: it is interpolated on the probit scale, so that it moves smoothly."""
    wanted = ("mean", "mean_slope", "variance")[: 2 + family.has_variance]
    mean, slope, *variance = pointwise(family, wanted, rows.eta, rows.raw, None, rows.trials, rows.weights)
    # The nodes must be close enough for the distributions of neighbouring ones to overlap.
    with np.errstate(divide="ignore", invalid="ignore"):
        overlap = np.nanmin(np.sqrt(variance[0]) / np.abs(slope) / rows.sd, initial=np.inf) if variance else 0.2
    if overlap > 3 and not (family.link.unitless and rows.sd.max() > 0.5):  # smooth enough for Gauss's few nodes
        nodes, masses = np.polynomial.hermite_e.hermegauss(5)
    else:
        nodes = np.linspace(-_TAIL, _TAIL, 2 * int(np.ceil(_TAIL / np.clip(overlap / 3, 0.02, 0.7))) + 1)
        masses = np.exp(-(nodes**2) / 2)
    eta, _, raw, trials, weights = rows.at(nodes)
    least, highest = mean_range(family)
    most = highest if rows.trials is None else rows.trials
    (means,) = pointwise(family, ("mean",), eta, raw, None, trials)
    # A node that the link takes outside the family's range has no distribution.
    possible = (means.reshape(len(mean), -1) >= least) & (means.reshape(len(mean), -1) <= np.reshape(most, (-1, 1)))

    def cdf(y: np.ndarray) -> np.ndarray:
        (values,) = pointwise(family, ("cdf",), eta, raw, y.repeat(len(nodes)), trials, weights)
        values = values.reshape(len(y), -1)
        valid = possible & np.isfinite(values)
        with np.errstate(invalid="ignore"):
            return np.where(valid, values, 0) @ masses / (valid @ masses)

    start = np.where(possible[:, len(nodes) // 2], mean, np.nan)
    return np.array([_invert(cdf, p, start, least, most, family.discrete) for p in probabilities])


def _invert(
    cdf: Callable[[np.ndarray], np.ndarray], p: float, start: np.ndarray, least: float, most: Any, whole: bool
) -> np.ndarray:
    """The least y with cdf(y) >= p: step outwards from `start` until it is bracketed, then bisect."""
    known = np.isfinite(start)
    start = np.where(known, np.round(start) if whole else start, np.clip(0.0, least, most))
    step = np.maximum(np.round(np.abs(start) / 4), 1) if whole else np.where(start == 0, 1.0, np.abs(start) / 4)
    low, high = start, start
    for _ in range(100):
        down, up = known & (low > least) & (cdf(low) >= p), known & (high < most) & (cdf(high) < p)
        if not (down | up).any():
            break
        low, high = (
            np.select([down, up], [np.maximum(low - step, least), high], low),
            np.select([down, up], [low, np.minimum(high + step, most)], high),
        )
        step = 4 * step
    high = np.where((low == least) & (cdf(low) >= p), low, high)
    for _ in range(100):
        if (high - low <= (1 if whole else 1e-10 * np.abs(high))).all():
            break
        middle = np.floor((low + high) / 2) if whole else (low + high) / 2
        reached = cdf(middle) >= p
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    if whole:
        base = np.maximum(high - 1, least)
        below, above = ndtri(cdf(base).clip(0, 1)), ndtri(cdf(np.minimum(base + 1, most)).clip(0, 1 - 1e-15))
        with np.errstate(divide="ignore", invalid="ignore"):
            between = base + (ndtri(p) - below) / np.where(above < 7, above - below, 1)
        high = np.fmin(np.fmax(between, np.nextafter(high - 1 + 1e-6, high)), high)
    return np.where(known, high, np.nan)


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

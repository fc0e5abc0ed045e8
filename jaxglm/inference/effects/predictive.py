"""The distribution of a new observation: the family's, mixed over normal predictors."""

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
from jaxglm.inference.effects.normal_rules import Rule, lower_root, scattered, within_budget
from jaxglm.inference.limits import mean_range
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_DRAWS = 2**15
_TAIL = 5.5
_KNOTS = (193, 7)  # of the table that a long one is interpolated from: in the predictor's mean, and in its SD
_LONG_TABLE = 20_000
_TOLERANCE = 3e-3
_RIPPLE = 0.03  # how far a count's smoothed quantile can stray between knots without bending the table
_CHUNK = 4096  # nodes in one call of the CDF
_GAUSS = np.polynomial.hermite_e.hermegauss(5)
_OUTER_NODES = {1: 12, 2: 64}  # over the other predictors, by their number
_MOST_OUTER_NODES = 512


class NewRows(NamedTuple):
    """The predictor's mean and SD; then the `raw` parameters, trials and precisions, as a family takes them.

    If some of `raw` vary too, `spread` is the change of eta and each of them along independent standard normal
    variables, shaped (rows, inputs, variables), and `sd` is what is left for eta alone.
    """

    eta: np.ndarray
    sd: np.ndarray
    raw: tuple[Any, ...]
    trials: np.ndarray | None
    weights: np.ndarray | None
    spread: np.ndarray | None = None

    @staticmethod
    def around(inputs: list[Any], covariance: dict[tuple[int, int], Any], trials: Any, weights: Any) -> "NewRows":
        """From eta and `raw`, and the lower triangle of the covariance of some of them, by their positions."""
        eta, *raw = inputs
        order = [*(i for i, j in covariance if i == j and i), 0]
        zero = np.zeros(len(eta))
        root = lower_root([[covariance.get((max(i, j), min(i, j)), zero) for j in order] for i in order])
        if len(order) == 1:
            return NewRows(eta, root[0][0], tuple(raw), trials, weights)
        spread = np.zeros((len(eta), len(inputs), len(order) - 1))
        for index, row in zip(order, root):
            spread[:, index, : len(row)] = np.column_stack(row[: len(order) - 1])
        return NewRows(eta, root[-1][-1], tuple(raw), trials, weights, spread)

    def take(self, rows: Any) -> "NewRows":
        return jax.tree.map(lambda values: values[rows] if np.ndim(values) else values, self)

    def moved(self, nodes: np.ndarray) -> "NewRows":
        """Every row once for each of these values of the variables of `spread`."""
        assert self.spread is not None
        repeated = self._replace(spread=None).take(np.arange(len(self.eta)).repeat(len(nodes)))
        changes = np.einsum("ijv,nv->jin", self.spread, nodes).reshape(self.spread.shape[1], -1)
        eta, *raw = (value + change for value, change in zip((repeated.eta, *repeated.raw), changes))
        return repeated._replace(eta=eta, raw=tuple(raw))

    def known(self) -> np.ndarray:
        """The rows whose inputs all have a value. A limit in one of the family's columns may be infinite."""
        missing = [np.isnan(a).any(tuple(range(1, a.ndim))) for a in jax.tree.leaves(self) if np.ndim(a)]
        return np.flatnonzero(np.isfinite(self.eta + self.sd) & ~np.any(missing, axis=0))


def _outer_rule(family: Family, rows: NewRows) -> Rule:
    """The distribution turns slowly with a scale or a shape, but may turn sharply with a curve's parameters."""
    size = 0 if rows.spread is None else rows.spread.shape[2]
    if not size:
        return np.zeros((1, 0)), np.ones(1)
    if family.means:
        return scattered(size, _MOST_OUTER_NODES)
    return within_budget(size, _OUTER_NODES.get(size, _MOST_OUTER_NODES))


def _batches(family: Family, rows: NewRows, chosen: np.ndarray) -> list[np.ndarray]:
    """The `chosen` rows in runs whose nodes fit in memory."""
    length = 4096 // len(_outer_rule(family, rows)[1])
    return [chosen[start : start + length] for start in range(0, len(chosen), length)]


def check_distribution(family: Family, use: str, roles: str = "cdf") -> None:
    """`use` names what needs it, and `roles` the functions that would serve."""
    if family.quasi:
        raise InputError(
            f"The {family.name} family gives a mean and a variance but no distribution, so it has no {use}. Use "
            "interval='confidence' for the mean, or a family such as nbinom2 or betabinomial."
        )
    if family.multinomial or family.response_width > 1:
        raise InputError(
            f"A response of the {family.name} family is no single number, so it has no {use}. Use "
            f"{'type=' + repr('probs') if family.multinomial else 'its mean'}, or draw new ones with fit.simulate()."
        )
    if not (family.has_cdf or (family.has_sample and "sample" in roles)):
        ways = {"cdf": "cdf=lambda y, mu, ...: ...", "sample": "sample=lambda key, mu, ...: ..."}
        raise InputError(
            f"A {use} needs the distribution of the {family.name} family. Add a function to it: "
            f"{' or '.join(f'Family(..., {ways[role]})' for role in roles.split())}."
        )


def survival(family: Family, rows: NewRows, y: np.ndarray) -> np.ndarray:
    """P(Y > y) on each row."""
    if rows.spread is None and not rows.sd.any():
        return pointwise(family, ("survival",), rows.eta, rows.raw, y, rows.trials, rows.weights)[0]
    found = np.full(len(y), np.nan)
    for chosen in _batches(family, rows, rows.known()):
        found[chosen] = _Mixtures(family, rows.take(chosen)).survival(y[chosen])
    return found


def smooth_quantiles(family: Family, rows: NewRows, p: np.ndarray) -> np.ndarray:
    """Each row's quantile at its p. That of a count moves smoothly, and is to be rounded by `as_response`."""
    if rows.spread is None and not rows.sd.any() and family.has_quantile and not family.discrete:
        return pointwise(family, ("quantile",), rows.eta, rows.raw, p, rows.trials, rows.weights)[0]
    found, known = np.full(len(p), np.nan), rows.known()
    for chosen in _batches(family, rows, known[np.isfinite(p[known])]):
        found[chosen] = _Mixtures(family, rows.take(chosen)).quantiles(p[chosen])
    return found


def as_response(family: Family, quantiles: np.ndarray) -> np.ndarray:
    return np.ceil(quantiles - 1e-7) + 0.0 if family.discrete else quantiles


def predictive_quantiles(family: Family, rows: NewRows, probabilities: np.ndarray) -> np.ndarray:
    """The quantiles, shaped (probabilities, rows); NaN for a row with an input that is not finite."""
    quantiles = np.full((len(probabilities), len(rows.eta)), np.nan)
    known = rows.known()
    if not family.has_cdf:
        for span in runs(len(known), 32):
            quantiles[:, known[span]] = _by_drawing(family, rows.take(known[span]), probabilities)
        return quantiles
    sure = np.zeros(quantiles.shape, bool)
    for alike in _large_classes(rows, known) if len(known) > _LONG_TABLE and rows.spread is None else []:
        quantiles[:, alike], sure[:, alike] = _interpolated(family, rows.take(alike), probabilities)
    for p, found, done in zip(probabilities, quantiles, sure):
        # A CDF's series runs as long as the slowest value of a call needs, so rows of like size go together.
        left = known[~done[known]]
        left = left[np.argsort(rows.eta[left], kind="stable")]
        for chosen in _batches(family, rows, left):
            found[chosen] = _Mixtures(family, rows.take(chosen)).quantiles(p, found[chosen])
    return as_response(family, quantiles)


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
    """Each row's distribution, as a mixture over as many nodes of its predictors as that row needs."""

    def __init__(self, family: Family, rows: NewRows) -> None:
        self.family, (self.least, highest) = family, mean_range(family)
        self.most = np.full(len(rows.eta), highest) if rows.trials is None else rows.trials
        wanted = ("mean", "mean_slope", "variance")[: 2 + family.has_variance]
        mean, slope, *variance = self._at(rows, wanted)
        # The search starts from the mean, which a heavy tail may not have.
        self.start = np.where(np.isfinite(mean) | np.isnan(rows.eta), mean, np.clip(1.0, self.least, self.most))
        outer, outer_masses = _outer_rule(family, rows)
        if rows.spread is not None:
            rows = rows.moved(outer)
            _, slope, *variance = self._at(rows, wanted)
        n_rows = len(rows.eta)
        # The nodes must be close enough for the distributions of neighbouring ones to overlap.
        with np.errstate(divide="ignore", invalid="ignore"):
            overlap = np.sqrt(variance[0]) / np.abs(slope) / rows.sd if variance else np.full(n_rows, 0.2)
        # Where the moments are infinite they say nothing of that.
        overlap = np.where(np.isfinite(overlap) | (slope == 0), np.nan_to_num(overlap, nan=np.inf), 0.2)
        by_gauss = (overlap > 3) & ~(family.link.unitless & (rows.sd > 0.5))
        reach = np.ceil(_TAIL / np.clip(overlap / 3, 0.02, 0.7)).astype(int)
        sizes = np.where(rows.sd == 0, 1, np.where(by_gauss, len(_GAUSS[0]), 2 * reach + 1))
        owners = np.arange(n_rows).repeat(sizes)
        places, few = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners], by_gauss[owners]
        nodes = np.where(few, _GAUSS[0].take(places, mode="clip"), _TAIL * (places / reach[owners] - 1))
        masses = np.where(few, _GAUSS[1].take(places, mode="clip"), np.exp(-(nodes**2) / 2))
        at_nodes = rows.take(owners)._replace(eta=rows.eta[owners] + rows.sd[owners] * nodes)
        masses *= outer_masses[owners % len(outer)] / np.bincount(owners, masses)[owners]
        owners //= len(outer)
        # A node that the link takes outside the family's range has no distribution.
        (means,) = self._at(at_nodes, ("mean",))
        possible = ~((means < self.least) | (means > self.most[owners]))
        self.nodes, self.owners, self.masses = at_nodes.take(possible), owners[possible], masses[possible]

    def _at(self, rows: NewRows, wanted: tuple[str, ...], y: np.ndarray | None = None) -> list[np.ndarray]:
        """`pointwise` in calls of one size, so that one program serves however many rows are left."""
        found = np.empty((len(wanted), len(rows.eta)))
        for start in range(0, len(rows.eta), _CHUNK):
            chosen = np.arange(start, start + _CHUNK).clip(max=len(rows.eta) - 1)
            eta, _, raw, trials, weights, _ = rows._replace(spread=None).take(chosen)
            found[:, chosen] = pointwise(
                self.family, wanted, eta, raw, None if y is None else y[chosen], trials, weights
            )
        return list(found)

    def cdf(self, y: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Of each `wanted` row at its y, and NaN for the others."""
        return self._average("cdf", y, wanted)

    def survival(self, y: np.ndarray) -> np.ndarray:
        return self._average("survival", y, np.ones(len(y), bool))

    def _average(self, tail: str, y: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        chosen = np.flatnonzero(wanted[self.owners])
        owners = self.owners[chosen]
        (values,) = self._at(self.nodes.take(chosen), (tail,), y[owners])
        masses = np.where(np.isfinite(values), self.masses[chosen], 0)
        with np.errstate(invalid="ignore"):
            return np.bincount(owners, np.nan_to_num(values) * masses, len(y)) / np.bincount(owners, masses, len(y))

    @np.errstate(divide="ignore", invalid="ignore")
    def quantiles(self, p: Any, guesses: Any = np.nan) -> np.ndarray:
        """The least y with cdf(y) >= p: step outwards from any guess or the mean until it is bracketed, then bisect.

        A count's quantile is to be rounded up: it is interpolated on the probit scale, so that it moves smoothly.
        """
        least, most, whole = self.least, self.most, self.family.discrete
        known, guessed = (self.start >= least) & (self.start <= most), np.isfinite(guesses)
        y = np.where(guessed, guesses, self.start)
        step = np.where(y == 0, 1.0, np.abs(y) / np.where(guessed, 200, 4))
        y, step = (np.round(y), np.round(step).clip(1)) if whole else (y, step)
        y, searching = y.clip(least, most), known
        low, high, below, above = (np.full(len(y), value) for value in (-np.inf, np.inf, 0.0, 1.0))
        for _ in range(200):
            value = self.cdf(y, searching)
            # A user's function may be NaN beyond an end of the support that was never declared.
            value = np.where(
                np.isnan(value), np.select([np.isfinite(high), np.isfinite(low)], [0.0, 1.0], np.nan), value
            )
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
    spread = np.zeros((len(rows.eta), 1 + len(rows.raw), 0)) if rows.spread is None else rows.spread
    own = np.outer(rows.sd, np.eye(1, spread.shape[1]))[..., None]
    rows, found = rows._replace(spread=np.concatenate([own, spread], axis=2)), []
    nodes = scattered(1 + spread.shape[2], _DRAWS)[0]
    for start in range(0, len(rows.eta), 32):
        many = rows.take(slice(start, start + 32)).moved(nodes)
        size = bucket(len(many.eta) // _DRAWS) * _DRAWS
        padded = jax.tree.map(lambda a, size=size: pad_rows(a, size) if np.ndim(a) else a, many)
        draws = _draw(padded, family=family)[: len(many.eta)].reshape(-1, _DRAWS)
        found.append(np.nanquantile(draws, probabilities, axis=1, method="inverted_cdf"))
    return np.hstack(found)


@program
def _draw(rows: NewRows, *, family: Family) -> Array:
    return family.draw(jax.random.key(0), rows.eta, rows.raw, rows.trials, rows.weights)

"""A family's distribution on each row, mixed over normal predictors: its tails and its quantiles."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from jaxglm.families import Family
from jaxglm.fitting import pointwise
from jaxglm.inference.effects.normal_rules import Rule, lower_root, scattered, within_budget
from jaxglm.inference.limits import mean_range

_TAIL = 5.5
_CHUNK = 4096  # nodes in one call of the CDF
_GAUSS = np.polynomial.hermite_e.hermegauss(5)
_OUTER_NODES = {1: 12, 2: 64}  # over the other predictors, by their number
_MOST_OUTER_NODES = 512
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples' fractions fill the unit interval evenly.
_SOLVED = 1e-10  # a quantile's relative error, or its probability's error on the probit scale


class NewRows(NamedTuple):
    """The distribution of a new observation on each row.

    The predictor is normal, with the mean `eta` and the SD `sd`. The other fields are as a family takes them.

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
        """From the `inputs` eta and `raw`, and their covariance's lower triangle, keyed by pairs of their positions."""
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

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of each set of equal rows, in the order of `eta`, and each row's place among those."""
        table = np.hstack([a.reshape(len(a), -1) for a in jax.tree.leaves(self) if np.ndim(a)])
        return np.unique(table, axis=0, return_index=True, return_inverse=True)[1:]

    def known(self) -> np.ndarray:
        """The rows whose inputs all have a value. A limit in one of the family's columns may be infinite."""
        missing = [np.isnan(a).any(tuple(range(1, a.ndim))) for a in jax.tree.leaves(self) if np.ndim(a)]
        return np.flatnonzero(np.isfinite(self.eta + self.sd) & ~np.any(missing, axis=0))


def outer_rule(family: Family, rows: NewRows) -> Rule:
    """The nodes for the variables of `spread`.

    A distribution changes slowly with a scale or a shape, but can change sharply with a curve's parameters, so a curve
    gets many more.
    """
    size = 0 if rows.spread is None else rows.spread.shape[2]
    if not size:
        return np.zeros((1, 0)), np.ones(1)
    if family.means:
        return scattered(size, _MOST_OUTER_NODES)
    return within_budget(size, _OUTER_NODES.get(size, _MOST_OUTER_NODES))


class Mixtures:
    """Each row's distribution, as a mixture over as many nodes of its predictors as that row needs."""

    def __init__(self, family: Family, rows: NewRows) -> None:
        self.family, (self.least, highest) = family, mean_range(family)
        self.most = np.full(len(rows.eta), highest) if rows.trials is None else rows.trials
        wanted = ("mean", "mean_slope", "variance")[: 2 + family.has_variance]
        mean, slope, *variance = self._at(rows, wanted)
        # The search starts from the mean, which a heavy tail may not have.
        self.start = np.where(np.isfinite(mean) | np.isnan(rows.eta), mean, np.clip(1.0, self.least, self.most))
        outer, outer_masses = outer_rule(family, rows)
        if rows.spread is not None:
            rows = rows.moved(outer)
            _, slope, *variance = self._at(rows, wanted)
        n_rows = len(rows.eta)
        # The nodes must be close enough for the distributions of neighbouring ones to overlap.
        with np.errstate(divide="ignore", invalid="ignore"):
            overlap = np.sqrt(variance[0]) / np.abs(slope) / rows.sd if variance else np.full(n_rows, 0.2)
        # Where the moments are infinite they say nothing of that.
        overlap = np.where(np.isfinite(overlap) | (slope == 0), np.nan_to_num(overlap, nan=np.inf), 0.2)
        # A row whose predictor varies little takes Gauss's rule. The others take 2 reach + 1 evenly spaced nodes. All
        # the rows' nodes lie in one flat array, and `owners` says which row each belongs to.
        by_gauss = (overlap > 3) & ~(family.link.unitless & (rows.sd > 0.5))
        # Each of a curve's outer nodes has a coarse grid with its own shift, and together they make a fine one.
        staggered = bool(family.means) and len(outer) > 1
        spacing = np.clip(overlap, 0.4, 0.7) if staggered else np.clip(overlap / 3, 0.02, 0.7)
        reach = np.ceil(_TAIL / spacing).astype(int)
        sizes = np.where(rows.sd == 0, 1, np.where(by_gauss, len(_GAUSS[0]), 2 * reach + 1))
        owners = np.arange(n_rows).repeat(sizes)
        places, few = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners], by_gauss[owners]
        shifted = places + staggered * (owners % len(outer) * _GOLDEN % 1 - 0.5)
        nodes = np.where(few, _GAUSS[0].take(places, mode="clip"), _TAIL * (shifted / reach[owners] - 1))
        masses = np.where(few, _GAUSS[1].take(places, mode="clip"), np.exp(-(nodes**2) / 2))
        at_nodes = rows.take(owners)._replace(eta=rows.eta[owners] + rows.sd[owners] * nodes)
        masses *= outer_masses[owners % len(outer)] / np.bincount(owners, masses)[owners]
        owners //= len(outer)
        # A node that the link takes outside the family's range has no distribution.
        means = self._at(at_nodes, wanted)[0]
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
        """P(Y <= y) on each `wanted` row, and NaN on the others."""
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
        """The least y with cdf(y) >= p: step outwards from any guess or the mean until it is bracketed, then close in.

        The CDF is nearly linear on the probit scale, so a continuous quantile takes secant steps there, and is bisected
        only where those stall. A count's is bisected. It is to be rounded up: it is interpolated on that scale, so
        that it moves smoothly.
        """
        least, most, whole = self.least, self.most, self.family.discrete
        known, guessed = (self.start >= least) & (self.start <= most), np.isfinite(guesses)
        y = np.where(guessed, guesses, self.start)
        step = np.where(y == 0, 1.0, np.abs(y) / np.where(guessed, 200, 4))
        y, step = (np.round(y), np.round(step).clip(1)) if whole else (y, step)
        y, searching = y.clip(least, most), known
        low, high, below, above = (np.full(len(y), value) for value in (-np.inf, np.inf, 0.0, 1.0))
        last_y, last_error = np.full((2, len(y)), np.nan)
        for _ in range(200):
            value = self.cdf(y, searching)
            # A user's function may be NaN beyond an end of the support that was never declared.
            value = np.where(
                np.isnan(value), np.select([np.isfinite(high), np.isfinite(low)], [0.0, 1.0], np.nan), value
            )
            over, under = searching & ((value >= p) | (y >= most)), searching & (value < p) & (y < most)
            high[over], above[over], low[under], below[under] = y[over], value[over], y[under], value[under]
            narrow = np.isfinite(high) & (high - low <= (1 if whole else _SOLVED * np.abs(high)))
            error = np.full(len(y), np.nan) if whole else ndtri(value) - ndtri(p)
            solved = searching & (np.abs(error) < _SOLVED)
            high[solved] = y[solved]
            searching = (over | under) & (high > least) & ~narrow & ~solved
            if not searching.any():
                break
            middle = np.floor((low + high) / 2) if whole else (low + high) / 2
            secant = y - error * (y - last_y) / (error - last_error)
            is_closing = (np.abs(error) < np.abs(last_error) / 2) & (np.abs(secant - y) < step) & (secant != y)
            choices = [is_closing & (low < secant) & (secant < high), np.isinf(low), np.isinf(high)]
            last_y, last_error = y, error
            y = np.select(choices, [secant, high - step, low + step], middle).clip(least, most)
            step = 4 * step
        if whole:
            # The least count has no count below it, so its line is that from itself to the next.
            first = high == least
            below = np.where(first, above, below)
            above = np.where(first, self.cdf(np.minimum(high + 1, most), first), above)
            below, above = ndtri(below.clip(0, 1)), ndtri(above.clip(0, 1 - 1e-15))
            between = np.maximum(high - 1, least) + (ndtri(p) - below) / np.where(above < 7, above - below, 1)
            high = np.fmin(np.fmax(between, np.nextafter(high - 1 + 1e-6, high)), high)
        return np.where(known & np.isfinite(high), high, np.nan)

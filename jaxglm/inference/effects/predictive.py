"""Quantiles and survival probabilities of a new observation, by the quickest way that its family allows."""

import math

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.design.row_products import runs
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.fitting import pointwise
from jaxglm.inference.effects.mixtures import Mixtures, NewRows, outer_rule
from jaxglm.inference.effects.normal_rules import scattered
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_DRAWS = 2**15
_KNOTS = (193, 7)  # of the table that a long one is interpolated from: in the predictor's mean, and in its SD
_LONG_TABLE = 20_000
_TOLERANCE = 3e-3
_RIPPLE = 0.03  # how far a count's smoothed quantile can stray between knots without bending the table


def _batches(family: Family, rows: NewRows, chosen: np.ndarray) -> list[np.ndarray]:
    """The `chosen` rows in runs whose nodes fit in memory."""
    length = 4096 // len(outer_rule(family, rows)[1])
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
    found, known = np.full(len(y), np.nan), rows.known()
    known = known[~np.isnan(y[known])]
    if rows.spread is None and not rows.sd.any():
        (values,) = pointwise(family, ("survival",), rows.eta, rows.raw, y, rows.trials, rows.weights)
        found[known] = values[known]
        return found
    for chosen in _batches(family, rows, known):
        found[chosen] = Mixtures(family, rows.take(chosen)).survival(y[chosen])
    return found


def smooth_quantiles(family: Family, rows: NewRows, p: np.ndarray) -> np.ndarray:
    """Each row's quantile at its p. That of a count moves smoothly, and is to be rounded by `as_response`."""
    if rows.spread is None and not rows.sd.any() and family.has_quantile and not family.discrete:
        return pointwise(family, ("quantile",), rows.eta, rows.raw, p, rows.trials, rows.weights)[0]
    found, known = np.full(len(p), np.nan), rows.known()
    for chosen in _batches(family, rows, known[np.isfinite(p[known])]):
        found[chosen] = Mixtures(family, rows.take(chosen)).quantiles(p[chosen])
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
        if not len(left := known[~done[known]]):
            continue
        # A CDF's series runs as long as the slowest value of a call needs, so rows of like size go together.
        firsts, places = rows.take(left).distinct()
        for chosen in _batches(family, rows, left[firsts]):
            found[chosen] = Mixtures(family, rows.take(chosen)).quantiles(p, found[chosen])
        found[left] = found[left[firsts]][places]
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
    grid = Mixtures(family, rows.take(np.zeros(len(eta), int))._replace(eta=eta, sd=sd))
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

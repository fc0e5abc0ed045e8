"""A smaller model as constraints on a bigger one's coefficients, and the score test of those constraints."""

import numpy as np

from jaxglm.fitting.columns import Columns
from jaxglm.fitting.information import independent_rows, invert_information
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.nested.fewer_columns import overlap
from jaxglm.fitting.nested.nesting import offset_shift
from jaxglm.fitting.record import Record


def constraints(small: Record, big: Record) -> tuple[np.ndarray, np.ndarray] | None:
    """C and c such that the smaller model is the bigger with C beta = c; None if its mean is not within the other's."""
    mean = big.likelihood.setup.columns[0]
    contrasts, shift = (
        _contrasts(small.likelihood.setup.columns[0], mean, big.design.n_rows),
        offset_shift(small, big, mean),
    )
    return None if contrasts is None or shift is None else (contrasts, contrasts @ np.nan_to_num(mean.coef(shift)))


def constraints_to(fit: Record, positions: np.ndarray) -> np.ndarray | None:
    """C such that the model with only these columns is the fit's with C beta = 0."""
    mean = fit.likelihood.setup.columns[0]
    return _contrasts(mean.select(positions[positions >= fit.family.ordinal]), mean, fit.design.n_rows)


def has_mean_within(small: Record, big: Record) -> bool:
    """For two neighbours. Firth's penalties agree only if their columns come from one design."""
    own, theirs = small.likelihood.setup.columns[0], big.likelihood.setup.columns[0]
    return own.frame is theirs.frame or not (
        big.specification.firth or _embedding(own, theirs, big.design.n_rows) is None
    )


def _embedding(small: Columns, big: Columns, n_rows: int) -> np.ndarray | None:
    """The bigger model's part of x for each direction of the smaller's; None if one is beyond its reach."""
    rank = len(small.kept)
    if small.frame is big.frame:
        mapping = overlap(big, small)[:, :rank]
        return mapping if abs((mapping**2).sum() - rank) < 1e-9 * (1 + rank) else None
    parts = [big.coordinates_of(small.times(unit, n_rows)) for unit in np.eye(rank, small.predictor.width)]
    return None if any(part is None for part in parts) else np.array(parts).reshape(rank, big.predictor.width).T


def _contrasts(small: Columns, big: Columns, n_rows: int) -> np.ndarray | None:
    """The contrasts of the bigger model's coefficients that the smaller one sets to 0."""
    if small.frame is big.frame and np.isin(small.kept, big.kept).all():
        return np.eye(len(big.names))[np.setdiff1d(big.kept, small.kept)]
    if (mapping := _embedding(small, big, n_rows)) is None:
        return None
    rank, contrasts = len(big.kept), np.zeros((len(big.kept) - len(small.kept), len(big.names)))
    rows = np.linalg.svd(mapping[:rank])[0][:, len(small.kept) :].T @ big.root
    rows[np.abs(rows) < 1e-9 * np.linalg.norm(big.root, axis=0)] = 0
    # Each row is solved for one coefficient, so that dropping columns gives plain rows of the identity.
    pivots = independent_rows(rows.T)
    contrasts[:, big.kept] = np.linalg.solve(rows[:, pivots], rows)
    return contrasts


def score_statistic(small: Record, big: Record) -> float:
    """Rao's statistic, at unit dispersion. Only the setup of `big` is used."""
    problem, own, mean = big.likelihood.problem, small.likelihood.setup.columns[0], big.likelihood.setup.columns[0]
    mapping, shift = _embedding(own, mean, big.design.n_rows), offset_shift(small, big, mean)
    if mapping is None or shift is None:
        return np.nan
    width, rest = mean.predictor.width, small.likelihood.solution.x[own.predictor.width :]
    part = mapping @ small.likelihood.solution.x[: len(own.kept)] + shift
    x = np.concatenate([part, np.zeros(1) if big.has_pearson_dispersion else rest])
    at = evaluate(problem, x)
    information, free = np.asarray(at.curvature), problem.free
    if big.is_classical or big.is_linear:  # the expected information, in which the mean is orthogonal to the rest
        plain = big.is_linear or big.family.has_canonical_link
        information = information[:width, :width] if plain else big.likelihood.expected_information(x)
        free = free[:width]
    gradient = at.gradient[: len(free)]
    return float(gradient @ invert_information(information, free, width) @ gradient)

"""Separation: directions in which coefficients can run to infinity while the likelihood only rises."""

import numpy as np

from jaxglm.fitting.columns import Columns

_ZERO = 1e-8


def infinite_coefficients(columns: Columns, pull: np.ndarray, step: np.ndarray) -> dict[int, float]:
    """The columns whose coefficient has no finite estimate, with its limit: inf, -inf, or NaN if either will do.

    `pull` is 1 for a row whose likelihood rises for ever with its predictor, -1 where it falls, and 0 for a row
    that anchors the predictor. A separating direction leaves the anchors alone and moves no row against its pull.
    """
    from scipy.optimize import linprog

    width = len(columns.kept)
    anchored = columns.gram(pull == 0)[:width, :width]
    values, vectors = np.linalg.eigh(anchored / columns.predictor.unit**2)
    loose = vectors[:, values < 1e-12 * len(pull)]
    if loose.shape[1] == 0:
        return {}
    rows = np.flatnonzero(pull)
    moves = np.stack([columns.times(np.pad(d, (0, len(step) - width)), len(pull))[rows] for d in loose.T], axis=1)
    moves *= pull[rows, None]
    lengths = np.linalg.norm(moves, axis=1)
    moves = moves[lengths > _ZERO * lengths.max()] / lengths[lengths > _ZERO * lengths.max(), None]

    def furthest(objective: np.ndarray) -> np.ndarray:
        """The direction in the separating cone that best follows `objective`; rows join as they are violated."""
        active = np.zeros(len(moves), bool)
        active[:: len(moves) // 500 + 1] = True
        while True:
            direction = linprog(-objective, -moves[active], np.zeros(active.sum()), bounds=(-1, 1)).x
            slack = np.where(active, 0, moves @ direction)
            if slack.min() > -_ZERO:
                return direction
            worst = np.argsort(slack)[:500]
            active[worst[slack[worst] < 0]] = True

    separated, direction = np.zeros(len(moves), bool), np.zeros(loose.shape[1])
    while not separated.all():
        found = furthest(moves[~separated].mean(0))
        if not (fresh := (moves @ found > 1e-6) & ~separated).any():
            break
        separated, direction = separated | fresh, direction + found
    if not separated.any():
        return {}
    # Coefficients are lost unless the rows that are not separated determine them.
    values, vectors = np.linalg.eigh(moves[~separated].T @ moves[~separated])
    to_coef = columns.to_coef[:, :width]
    to_coef = to_coef / np.linalg.norm(to_coef, axis=1, keepdims=True) @ loose
    lost = np.flatnonzero(np.linalg.norm(to_coef @ vectors[:, values < 1e-10 * len(moves)], axis=1) > 1e-6)
    limits = {}
    for index in lost:
        row = to_coef[index]
        sign = np.sign(row @ direction) if abs(row @ direction) > 1e-9 else 1.0
        either = -sign * row @ furthest(-sign * row) > 1e-6
        limits[int(columns.kept[index])] = np.nan if either else sign * np.inf
    return limits

"""Separation: directions in which coefficients can run to infinity while the likelihood only rises."""

import numpy as np

from jaxglm.fitting.columns import Columns

_ZERO, _MOVED = 1e-8, 1e-6
_ROWS_AT_ONCE = 500
_LP_BUDGET = 400_000  # matrix entries, over all the programmes that only settle signs


def infinite_coefficients(columns: Columns, pull: np.ndarray, step: np.ndarray) -> dict[int, float]:
    """The columns whose coefficient has no finite estimate, with its limit: inf, -inf, or NaN if either will do.

    `pull` is 1 for a row whose likelihood rises for ever with its predictor, -1 where it falls, and 0 for a row
    that anchors the predictor. A separating direction leaves the anchors alone and moves no row against its pull.
    """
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
    separated, direction = _separated_rows(moves, step[:width] @ loose)
    if not separated.any():
        return {}
    # Coefficients are lost unless the rows that are not separated determine them.
    values, vectors = np.linalg.eigh(moves[~separated].T @ moves[~separated])
    to_coef = columns.to_coef[:, :width]
    to_coef = to_coef / np.linalg.norm(to_coef, axis=1, keepdims=True) @ loose
    lost = np.flatnonzero(np.linalg.norm(to_coef @ vectors[:, values < 1e-10 * len(moves)], axis=1) > 1e-6)
    signs = _signs(moves, direction, to_coef[lost] / np.linalg.norm(to_coef[lost], axis=1, keepdims=True))
    return {int(index): sign * np.inf for index, sign in zip(columns.kept[lost], signs)}


def _furthest(moves: np.ndarray, objective: np.ndarray) -> np.ndarray:
    """The direction in the cone `moves @ d >= 0` that best follows `objective`; rows join as they are violated."""
    from scipy.optimize import linprog

    active = np.zeros(len(moves), bool)
    active[:: len(moves) // _ROWS_AT_ONCE + 1] = True
    while True:
        direction = linprog(-objective, -moves[active], np.zeros(active.sum()), bounds=(-1, 1)).x
        slack = np.where(active, 0, moves @ direction)
        if slack.min() > -_ZERO:
            return direction
        worst = np.argsort(slack)[:_ROWS_AT_ONCE]
        active[worst[slack[worst] < 0]] = True


def _separated_rows(moves: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that some direction of the cone moves, and one direction that moves them all."""
    step = step / (np.linalg.norm(step) or 1)
    if (moves @ step > _MOVED).all():  # usually the solver was already heading that way
        return np.ones(len(moves), bool), step
    separated, direction = np.zeros(len(moves), bool), np.zeros(len(step))
    while not separated.all():
        found = _furthest(moves, moves[~separated].mean(0))
        if not (fresh := (moves @ found > _MOVED) & ~separated).any():
            break
        separated, direction = separated | fresh, direction + found
    return separated, direction


def _signs(moves: np.ndarray, direction: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The sign that each coefficient has throughout the cone; NaN if it has none, or too many need a programme."""
    signs = np.where(coefficients @ direction < 0, -1.0, 1.0)
    turned = signs[:, None] * coefficients
    certain = np.array([(moves @ row).max() > 1 - 1e-12 for row in turned], bool)  # a row measures it alone
    open_sign, programmes = np.zeros(len(signs), bool), _LP_BUDGET // (min(len(moves), _ROWS_AT_ONCE) * len(direction))
    while programmes and (left := np.flatnonzero(~certain & ~open_sign)).size:
        open_sign |= turned @ _furthest(moves, -turned[left[0]]) < -_MOVED
        certain[left[0]], programmes = not open_sign[left[0]], programmes - 1
    return np.where(certain, signs, np.nan)

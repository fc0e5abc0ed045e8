"""Starts for the frequency of a sine or cosine in a curve, from the periodogram of the residuals.

The sum of squares has a minimum for about every cycle that the wave could make over the data, so neither a descent nor
random starts find the right one.
"""

from collections.abc import Sequence

import numpy as np

from jaxglm.fitting.curves.least_squares import Point, orthonormal
from jaxglm.fitting.curves.sample import Sample

_N_PEAKS = 2
_SHIFTS = np.arange(1, 7) * 2 * np.pi / 7  # of the phase; an odd number, since half a turn only changes the sign
_PADDING = 8  # frequencies for each cycle over the data


def _phases(sample: Sample, values: np.ndarray) -> np.ndarray:
    return sample.at(values).inputs[len(sample.curve.self_starting) :]


def n_radians(sample: Sample, values: np.ndarray) -> float:
    """How far the curve's waves turn over the rows, in all."""
    return float(np.ptp(_phases(sample, values), axis=1).sum()) if sample.curve.phases else 0.0


def retuned(sample: Sample, point: Point, linear: np.ndarray, wave: int) -> np.ndarray:
    """Starts that differ from `point` in the frequency and the phase of one wave."""
    values, starts = np.where(point.values == 0, 1.0, point.values), []
    if linear.all() or not np.isfinite(point.rss):
        return np.zeros((0, len(values)))

    def doubled(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return _phases(sample, np.where(mask, 2 * values, values))[wave]

    masks, phase = np.eye(len(values), dtype=bool)[~linear], _phases(sample, values)[wave]
    moved = np.array([doubled(values, mask) for mask in masks])
    # The range of a phase is a power of a parameter: 1 for a frequency, -1 for a period, and 0 for a shift.
    powers = np.log2(np.ptp(moved, axis=1) / np.ptp(phase))
    is_shift = (np.abs(powers) < 1e-6) & (moved[:, 0] != phase[0])
    for index in np.flatnonzero(np.abs(np.abs(powers) - 1) < 1e-6):
        for cycles in _strongest_cycles(phase, _without(sample, point, linear, masks[index])):
            tuned = np.where(masks[index], (2 * np.pi * cycles / np.ptp(phase)) ** powers[index], 1) * values
            starts.append(tuned)
            for mask in masks[is_shift][:1]:
                turn = doubled(tuned, mask)[0] - _phases(sample, tuned)[wave, 0]
                starts += [np.where(mask, 1 + shift / turn, 1) * tuned for shift in _SHIFTS]
    return np.reshape(starts, (-1, len(values)))


def slowest(sample: Sample, points: Sequence[Point]) -> Point:
    """The least sum of squares. On evenly spaced rows ever faster waves fit equally well, and the slowest is meant."""
    least = min(point.rss for point in points)
    equals = (point for point in points if point.rss <= least * (1 + 1e-7) + sample.exact_fit)
    return min(equals, key=lambda point: (not point.sound, n_radians(sample, point.values)))


def _without(sample: Sample, point: Point, linear: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The weighted residuals once the terms with the parameter in `mask` are removed, and the others fitted again."""
    moved = sample.residuals()(np.where(mask, 1.1 * point.values, point.values))[1]
    is_own = linear & (moved != point.slopes).any(0)
    span = orthonormal(np.column_stack([sample.roots, point.slopes[:, linear & ~is_own]]))
    left = point.residuals + point.slopes[:, is_own] @ point.values[is_own] if is_own.any() else sample.roots * sample.y
    return sample.roots * (left - span @ (span.T @ left))


def _strongest_cycles(phase: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The numbers of cycles over the range of `phase` at the highest peaks of the periodogram.

    The rows are put in narrow bins, so that they need not be evenly spaced. A wave needs two rows for each cycle.
    """
    gaps = np.diff(np.unique(phase))
    most = int(np.clip(np.ptp(phase) / np.median(gaps) / 2 + 0.5, 1, 4 * len(phase)))
    n_bins = 32 * most
    bins = np.rint((phase - phase.min()) / np.ptp(phase) * n_bins).astype(int)
    power = np.abs(np.fft.rfft(np.bincount(bins, residuals), _PADDING * n_bins))[: _PADDING * most]
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    return peaks[np.argsort(-power[peaks])[:_N_PEAKS]] / _PADDING

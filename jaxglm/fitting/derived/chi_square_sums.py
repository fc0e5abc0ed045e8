"""The tail of a weighted sum of chi-squares, with a small relative error however far out.

With M the moment generating function of Q, P(Q > q) is the integral of M(s) exp(-s q) / (2 pi i s) up a path that
crosses the real axis just right of 0; crossing just left of it gives P(Q > q) - 1. All the singularities are real, so
the path may be two rays that lean to one side, along which the integrand dies out rather than oscillates. They leave
from the saddle point, where nothing cancels, and lean to the side on which the integrand is smaller.
"""

import numpy as np
from scipy.special import log1p  # NumPy's loses the real part of a small complex number

_LOG_RADII = np.arange(-30, 80, 0.1)
_LEAN = np.radians(15)


def upper_tail(statistic: float, weights: np.ndarray, df: float = np.inf) -> float:
    """P(sum(weights * chi2(1)) > statistic * chi2(df) / df), all of them independent. The weights are positive."""
    if not statistic > 1e-30 * weights.max():
        return np.nan if np.isnan(statistic) else 1.0
    q, weights = statistic / weights.max(), weights / weights.max()

    def log_transform(s: np.ndarray) -> np.ndarray:
        denominator = s * q if np.isinf(df) else df / 2 * log1p(2 * s * q / df)
        return -log1p(-2 * np.outer(s, weights)).sum(1) / 2 - denominator

    def slope(s: float) -> float:
        return (weights / (1 - 2 * s * weights)).sum() - q / (1 + 2 * s * q / df) - 1 / s

    is_upper = q > weights.sum()
    low, high = (0.0, 0.5) if is_upper else (-min(df / 2, len(weights) + 2) / q, 0.0)
    for _ in range(80):
        saddle = (low + high) / 2
        low, high = (low, saddle) if slope(saddle) > 0 else (saddle, high)
    paths = []
    for lean in (_LEAN, -_LEAN):
        steps = min(abs(saddle), 0.5 - saddle) * np.exp(_LOG_RADII + 1j * (np.pi / 2 - lean))
        logs = log_transform(saddle + steps)
        # Once the transform has died out, the path can turn straight up, where it only falls.
        alive = np.logical_and.accumulate(logs.real > logs[0].real - 40)
        paths.append(np.exp(logs.real.clip(None, 300) + 1j * logs.imag) * steps / (saddle + steps) * alive)
    integral = min(paths, key=lambda values: np.abs(values).sum()).imag.sum()
    return float(np.clip(integral * (_LOG_RADII[1] - _LOG_RADII[0]) / np.pi + (not is_upper), 0, 1))

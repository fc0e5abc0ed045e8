"""The distribution of the studentized range, for Tukey's comparisons.

SciPy's integrates each value adaptively, which takes minutes for a large family and loses the upper tail.
"""

import numpy as np
from scipy import special

from jaxglm.design.row_products import runs

_Z = np.arange(-8.0, 8.1, 0.2)
_U = np.arange(-8.0, 8.1, 0.125)


def tukey_p(t: np.ndarray, n_means: int, df: np.ndarray) -> np.ndarray:
    """The probability that the largest t statistic among all pairs of `n_means` exceeds |t|."""
    t, df = np.broadcast_arrays(np.abs(t), df)
    p = np.full(len(t), np.nan)
    known = np.isinf(df)
    p[known] = _range_tail(np.sqrt(2) * t[known], n_means)
    estimated, masses = np.flatnonzero(np.isfinite(df)), np.exp(-(_U**2) / 2)
    for span in runs(len(estimated), len(_U) * len(_Z)):
        rows = estimated[span]
        distinct, position = np.unique(df[rows], return_inverse=True)
        half = distinct[:, None] / 2
        scales = np.sqrt(special.gammaincinv(half, special.ndtr(_U)) / half)  # quantiles of the estimated SD
        p[rows] = _range_tail(np.sqrt(2) * t[rows, None] * scales[position], n_means) @ masses / masses.sum()
    single = 2 * special.stdtr(df, -t)
    bonferroni = np.minimum(single * special.comb(n_means, 2), 1)
    # Beyond the reach of the nodes, Bonferroni's bound is nearly tight.
    return np.where((single < 1e-14) & ~known, bonferroni, p.clip(single, bonferroni))


def _range_tail(width: np.ndarray, n_means: int) -> np.ndarray:
    """P(range of standard normals > width), integrated over their maximum z."""
    half = np.minimum(width, 60.0)[..., None] / 2
    z = _Z + half
    below = special.ndtr(z)
    with np.errstate(divide="ignore"):
        some_further = -np.expm1((n_means - 1) * np.log1p(-special.ndtr(_Z - half) / below))
    density = n_means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * below ** (n_means - 1)
    return (density * some_further).sum(-1) * (_Z[1] - _Z[0])


def tukey_critical(level: float, n_means: int, df: np.ndarray) -> np.ndarray:
    """The |t| at which `tukey_p` is 1 - level, by secant steps between the plain and Bonferroni values."""
    distinct, position = np.unique(df, return_inverse=True)

    def excess(log_t: np.ndarray) -> np.ndarray:
        return np.log(tukey_p(np.exp(log_t), n_means, distinct) / (1 - level))

    old, new = (np.log(-special.stdtrit(distinct, (1 - level) / 2 / m)) for m in (1, special.comb(n_means, 2)))
    old_excess = excess(old)
    for _ in range(20):
        if not (moving := np.abs(new - old) > 1e-7).any():
            break
        new_excess = excess(new)
        step = np.divide(new_excess * (new - old), new_excess - old_excess, np.zeros(len(new)), where=moving)
        old, new, old_excess = new, new - step, new_excess
    return np.exp(new)[position]

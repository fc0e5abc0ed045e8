"""The distribution of the largest of several t statistics that share one estimated SD.

With the SD known, P(max |Z| > x) is P(|Z| > x) times a smooth *multiplier*, which rises from 1 at x = 0 towards the
number of tests. Working with the multiplier keeps a tiny p-value as accurate, in relative terms, as a large one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxglm.design.row_products import runs

STEP = 0.01
NODES = np.exp(np.arange(-14.0, 3.6, STEP))
"""The values of x at which a multiplier is tabulated. They end just before P(|Z| > x) underflows."""

_SCORES = np.arange(-7.0, 7.1, 0.25)  # the normal scores of the quantiles over which the estimated SD is integrated


@dataclass(frozen=True, eq=False)
class LargestT:
    """The largest absolute t statistic in a family of `n_tests`, given the multiplier at each of `NODES`."""

    multipliers: np.ndarray
    n_tests: int

    def p_value(self, t: np.ndarray, df: np.ndarray | float) -> np.ndarray:
        """The probability that it exceeds |t|."""
        t, df = np.broadcast_arrays(np.abs(t), df)
        single = 2 * special.stdtr(df, -t)
        multiplier = np.ones(len(t))
        normal = (single > 0) & np.isinf(df)
        multiplier[normal] = self._multiplier(t[normal])
        estimated = np.flatnonzero((single > 0) & ~normal)
        for span in runs(len(estimated), len(_SCORES)):
            rows = estimated[span]
            multiplier[rows] = self._mean_multiplier(t[rows], df[rows])
        return np.minimum(single * multiplier.clip(1, self.n_tests), 1)

    def critical(self, level: float, df: np.ndarray) -> np.ndarray:
        """The |t| at which `p_value` is 1 - level, by secant steps from the plain and Bonferroni values."""
        distinct, position = np.unique(df, return_inverse=True)

        def excess(log_t: np.ndarray) -> np.ndarray:
            return np.log(self.p_value(np.exp(log_t), distinct) / (1 - level))

        old, new = (np.log(-special.stdtrit(distinct, (1 - level) / 2 / m)) for m in (1, self.n_tests))
        old_excess = excess(old)
        for _ in range(30):
            new_excess = excess(new)
            if not (moving := (np.abs(new_excess) > 1e-9) & (new_excess != old_excess)).any():
                break
            step = np.divide(new_excess * (new - old), new_excess - old_excess, np.zeros(len(new)), where=moving)
            old, new, old_excess = new, new - step, new_excess
        return np.exp(new)[position]

    def _multiplier(self, x: np.ndarray) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        places = np.log(x.clip(NODES[0], NODES[-1]) / NODES[0]) / STEP
        return map_coordinates(self.multipliers, places[None], order=3, mode="nearest")

    def _mean_multiplier(self, t: np.ndarray, df: np.ndarray) -> np.ndarray:
        """The multiplier at t S, averaged over the estimated SD S given that one statistic exceeds t.

        That density is the density of S times erfc(t S / sqrt 2). The Gaussian factor of erfc makes S² a chi-square
        over df + t², and what is left, erfcx, varies slowly.
        """
        distinct, position = np.unique(df, return_inverse=True)
        chi_squares = special.chdtri(distinct[:, None], special.ndtr(_SCORES))[position]
        x = np.sqrt(chi_squares) * (t / np.hypot(np.sqrt(df), t))[:, None]
        weights = np.exp(-(_SCORES**2) / 2) * special.erfcx(x / np.sqrt(2))
        return (weights * self._multiplier(x)).sum(1) / weights.sum(1)

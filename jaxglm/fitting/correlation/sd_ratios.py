"""The residual SD of each visit or arm relative to sigma, on the rows of any design."""

from typing import NamedTuple

import numpy as np

from jaxglm.design import Design
from jaxglm.fitting.correlation.estimates import sd_ratios_on
from jaxglm.fitting.setup import Setup


class LogRatios(NamedTuple):
    """Each row's value is the entry of theta at its position, or 0 where that is -1."""

    values: np.ndarray
    positions: np.ndarray
    n_theta: int


def log_ratios_on(setup: Setup, x: np.ndarray, design: Design) -> LogRatios:
    def at(x: np.ndarray) -> np.ndarray:
        return np.log(design.kept(np.broadcast_to(sd_ratios_on(setup, x, design.table), design.table.n_rows)))

    # Where theta's entries count from 1, a row's value tells which of them it is.
    size = len(setup.problem.split(x).theta)
    numbered = np.append(x[:-size], np.arange(1, size + 1) / size)
    return LogRatios(at(x), np.rint(np.nan_to_num(at(numbered)) * size).astype(int) - 1, size)

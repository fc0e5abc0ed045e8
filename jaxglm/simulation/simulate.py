"""`fit.simulate()`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import check_choice
from jaxglm.fitting import Draws, Record
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.batches import run_blocks


def simulate(
    self: Record, n: int = 1, seed: int = 0, random: str = "new", *, progress: bool | None = None, executor: Any = None
) -> pd.DataFrame:
    """Draw responses from the fitted model: a row for each row that was used, and a column for each draw.

    Column j is the response that replicate j of `bootstrap` refits under the same seed, whatever `n`. Values are on
    the scale of the formula's left side: successes for `cbind`, a proportion where the weights are the trials, and
    the position of the level, from 0, for a factor or an ordinal response.

    Args:
        n: The number of draws.
        seed: Any integer.
        random: "new" draws new random effects each time; "fitted" keeps the conditional modes.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    n = check_count(n)
    check_choice("random", random, ("new", "fitted"))
    draws = Draws.at_modes(self, seed) if random == "fitted" else Draws.at_estimates(self, seed)
    table, start = np.empty((n, draws.n_rows)), 0
    for block in run_blocks(draws.responses, n, draws.chunk, executor, progress):
        table[start : (start := start + len(block))] = block
    if draws.observed.weights_are_trials:
        table /= np.asarray(draws.observed.trials)
    return pd.DataFrame(table.T, self.design.row_labels, copy=False)

"""`fit.simulate()`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice, warn
from jaxglm.fitting import Draws, Record
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.batches import run_blocks
from jaxglm.runtime.devices import using


def check_not_robust(fit: Record, name: str, instead: str) -> None:
    """For what would give the model's own tests under a robust fit's name."""
    if fit.estimates.robust is not None:
        raise InputError(
            f"{name} rests on the model's own variance, and this fit is robust. {instead}, or use the fit from before "
            ".robust()."
        )


def simulate(
    self: Record,
    n: int = 1,
    seed: int = 0,
    random: str = "new",
    *,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> pd.DataFrame:
    """Draw responses from the fitted model: a row for each row that was used, and a column for each draw.

    Column j is the response that replicate j of `bootstrap` refits under the same seed, whatever `n`. Values are on
    the scale of the formula's left side: successes for `cbind`, a proportion where the weights are the trials, and
    the position of the level, from 0, for a factor or an ordinal response. A draw is NaN, with a warning, where new
    random effects take the mean outside the family's range.

    Args:
        n: The number of draws.
        seed: Any integer.
        random: "new" draws new random effects each time; "fitted" keeps the conditional modes.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    n = check_count(n)
    check_choice("random", random, ("new", "fitted"))
    with using(device, executor):
        draws = Draws.at_modes(self, seed) if random == "fitted" else Draws.at_estimates(self, seed)
        table, start = np.empty((n, draws.n_rows)), 0
        for block in run_blocks(draws.responses, n, draws.chunk, executor, progress):
            table[start : (start := start + len(block))] = block
        _check_draws(self, table, random)
    if draws.observed.weights_are_trials:
        table /= np.asarray(draws.observed.trials)
    return pd.DataFrame(table.T, self.design.row_labels, copy=False)


def _check_draws(fit: Record, table: np.ndarray, random: str) -> None:
    """Make NaN of whatever the family cannot produce, and say so."""
    family, support = fit.family, fit.family.support
    # The ends count as inside, since a draw from a very skewed distribution can round to one.
    invalid = ~(np.isfinite(table) & ((table >= support.low) & (table <= support.high) | (table == 0)))
    if not invalid.any():
        return
    table[invalid] = np.nan
    if fit.is_mixed and random == "new" and not family.link.unitless:
        link = "logit" if family.mean_is_probability else "log"
        cause = (
            f"under the {family.link.name} link, new random effects can take the mean outside the family's range. Use "
            f"random='fitted', or refit with link={link!r}."
        )
    else:
        cause = "the family's sample function gave values that are not finite or lie outside its support."
    warn(f"{invalid.sum():,} of the {invalid.size:,} draws are NaN: {cause}")

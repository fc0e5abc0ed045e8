"""`fit.simulate()`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice, warn
from jaxglm.families.censored import is_censored
from jaxglm.fitting import Draws, Record
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.batches import run_blocks
from jaxglm.runtime.devices import using


def check_not_robust(fit: Record, name: str, instead: str) -> None:
    """Refuse a robust fit for the call `name`, whose results would ignore the robust covariance."""
    if fit.estimates.robust is not None:
        raise InputError(
            f"{name} rests on the model's own variance, and this fit is robust. {instead}, or use the fit from before "
            ".robust()."
        )


def read_params(params: Any, role: str = "params") -> dict[str, float]:
    if params is not None and not isinstance(params, Mapping | pd.Series):
        raise InputError(f"{role} must be a dict from parameters' names to values, not {params!r}.")
    return {} if params is None else dict(params)


def simulate(
    self: Record,
    n: int = 1,
    seed: int = 0,
    random: str = "new",
    *,
    params: Mapping[str, float] | None = None,
    censor: bool = True,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> pd.DataFrame:
    """Draw responses from the fitted model: a row for each row that was used, and a column for each draw.

    Column j is the response that replicate j of `bootstrap` refits under the same seed, whatever `n`. Values are on
    the scale of the formula's left side: successes for a binomial `cbind`, a proportion where the weights are the
    trials, and the position of the level, from 0, for a factor. For any other response of several columns, `draws[j]`
    is a table with those columns, which are `low` and `high` if it is censored. A draw is NaN, with a warning, where
    new random effects take the mean outside the family's range.

    Args:
        n: The number of draws.
        seed: Any integer.
        random: "new" draws new random effects each time; "fitted" keeps the conditional modes.
        params: Values to use in place of the estimates, named like the rows of `confint`.
        censor: Whether the draws of a `Surv()` model are censored as the data were. If not, they are plain values.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    n, params = check_count(n), read_params(params)
    check_choice("random", random, ("new", "fitted"))
    if random == "fitted" and (unused := [name for name in params if str(name).startswith(("sd(", "cor("))]):
        raise InputError(f"random='fitted' keeps the effects as they are, so {unused[0]} would change nothing.")
    with using(device, executor):
        draws = Draws.at_estimates(self, seed, params, modes=random == "fitted", censor=censor)
        table, start = np.empty((n, *draws.observed.y.shape)), 0
        for block in run_blocks(draws.responses, n, draws.chunk, executor, progress):
            table[start : (start := start + len(block))] = block
    parts = column_names(self)
    if is_censored(self.family):
        table, parts = (table[:, :2], parts[:2]) if censor else (table[:, 0], ())
    _check_draws(self, table, random)
    if draws.observed.weights_are_trials:
        table /= np.asarray(draws.observed.trials)
    columns = pd.MultiIndex.from_product([range(n), parts], names=["draw", None]) if parts else None
    return pd.DataFrame(table.reshape(-1, draws.n_rows).T, self.design.row_labels, columns, copy=False)


def column_names(fit: Record) -> tuple[Any, ...]:
    """The names of a response's columns if the family reads several, and otherwise none."""
    width, response = fit.family.response_width, fit.design.response
    if is_censored(fit.family):
        return ("low", "high", "entry")
    names = response.names if response and response.names else ()
    return () if width == 1 else names if len(set(names)) == width else tuple(range(width))


def _check_draws(fit: Record, table: np.ndarray, random: str) -> None:
    """Make NaN of whatever the family cannot produce, and say so."""
    family, support = fit.family, fit.family.support
    # The ends count as inside, since a draw from a very skewed distribution can round to one.
    invalid = ~(np.isfinite(table) & ((table >= support.low) & (table <= support.high) | (table == 0)))
    if is_censored(family) and table.ndim == 3:
        invalid &= (table[:, :1] == table[:, 1:]) | np.isnan(table)  # the ends of a range may lie anywhere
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

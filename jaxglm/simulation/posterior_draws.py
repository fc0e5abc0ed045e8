"""The result of `sample_posterior`: draws, their summaries and their diagnostics."""

from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import check_level
from jaxglm.runtime.programs import program

_MAX_RHAT = 1.05
_MIN_ESS = 100


class _Draws(dict[str, np.ndarray]):
    """Lists each parameter by a name that ArviZ keeps, and finds it by its own name too."""

    def __init__(self, draws: dict[str, np.ndarray]) -> None:
        self._renamed: dict[str, str] = {}
        for name, values in draws.items():
            safe = name.replace("/", "_")
            while safe in ("draw", "chain") or safe in self or (safe != name and safe in draws):
                safe += "_"
            self[safe], self._renamed[name] = values, safe

    def __missing__(self, name: str) -> np.ndarray:
        if self._renamed.get(name) not in self:
            raise KeyError(name)
        return self[self._renamed[name]]


class Posterior(Result):
    """Draws from a posterior. The parameters are named as the rows of `confint`.

    Attributes:
        table: `mean, median, hpd_lower, hpd_upper, p_mcmc, ess, rhat`. `p_mcmc` is twice the share of draws on the
            rarer side of 0, for coefficients and correlations. `ess` is the bulk effective sample size and `rhat`
            the rank-normalised split R-hat.
        samples: All draws, a column for each parameter, chain after chain.
        draws: A (chain, draw) array for each parameter that is not aliased, as ArviZ reads them. It would drop
            `draw` and `chain` and refuse a slash, so those are listed as `draw_`, `chain_` and with `_` for `/`.
        priors: Each parameter's prior, in words.
        divergences: How many kept transitions diverged.
        divergent: Which did, shaped (chain, draw).
        level: The mass of the table's intervals.
    """

    def __init__(
        self,
        names: list[str],
        values: np.ndarray,
        signed: np.ndarray,
        divergent: np.ndarray,
        priors: pd.Series,
        level: float,
    ) -> None:
        self.priors, self.level, self.divergent, self.divergences = priors, level, divergent, int(divergent.sum())
        pooled, known = values.reshape(len(names), -1), ~np.isnan(values).all((1, 2))
        self.samples = pd.DataFrame(pooled.T, columns=pd.Index(names, object))
        self.draws = _Draws({name: draws for name, draws, sampled in zip(names, values, known) if sampled})

        rarer, intervals = np.minimum((pooled > 0).sum(1), (pooled < 0).sum(1)), self.hpd(level)
        varies = np.ptp(pooled, axis=1) > 0  # a structure may fix a correlation
        ess, rhat = np.where(varies, _mixing(values), np.nan)
        columns = {
            "mean": pooled.mean(1),
            "median": np.median(pooled, axis=1),
            "hpd_lower": intervals.lower.to_numpy(),
            "hpd_upper": intervals.upper.to_numpy(),
            "p_mcmc": np.where(signed & varies, np.minimum(2 * (rarer + 1) / (pooled.shape[1] + 1), 1), np.nan),
            "ess": ess,
            "rhat": rhat,
        }
        self.table = pd.DataFrame(columns, self.samples.columns)

    def hpd(self, level: float = 0.95) -> pd.DataFrame:
        """`lower` and `upper`: the shortest interval that holds this share of each parameter's draws."""
        check_level(level)
        ordered = np.sort(self.samples.to_numpy(), axis=0)
        span, columns = int(np.ceil(level * len(ordered))) - 1, np.arange(ordered.shape[1])
        first = np.argmin(ordered[span:] - ordered[: len(ordered) - span], axis=0)
        ends = {"lower": ordered[first, columns], "upper": ordered[first + span, columns]}
        return pd.DataFrame(ends, self.samples.columns)

    @property
    def doubts(self) -> list[str]:
        """What is wrong with the run, if anything."""
        table, found = self.table, []
        if self.divergences:
            found.append(
                f"{self.divergences} of {self.divergent.size} transitions diverged, so part of the posterior may be "
                "missed. Raise target_accept towards 1, or simplify the model."
            )
        if len(poor := table[(table.rhat > _MAX_RHAT) | (table.ess < _MIN_ESS)]):
            found.append(
                f"The chains mix poorly for {', '.join(poor.index)} (R-hat up to {poor.rhat.max():.2f}, ESS down to "
                f"{poor.ess.min():.0f}), so the summaries are not reliable. Raise draws and warmup."
            )
        return found

    def plot(self) -> Any:
        """A matplotlib figure of each parameter's density."""
        from jaxglm.display.result_plots import plot_posterior

        return plot_posterior(self)

    def _shown(self) -> Table:
        chains, draws = self.divergent.shape
        heading = f"Posterior: {chains} chains of {draws} draws, {100 * self.level:g}% HPD intervals"
        return Table.of(self.table, heading, self.doubts)


@program
def _mixing(values: Array) -> tuple[Array, Array]:
    from blackjax.diagnostics import ess_bulk, rhat

    return ess_bulk(values, 1, 2).reshape(-1), rhat(values, 1, 2).reshape(-1)

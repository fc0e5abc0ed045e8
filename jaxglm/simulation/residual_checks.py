"""Checks of a fit against responses simulated from it, for any family with a sampler."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice
from jaxglm.families.censored import is_censored
from jaxglm.fitting import Draws, Record, conditional_effects, pointwise
from jaxglm.runtime.arguments import check_count, seed_words
from jaxglm.runtime.batches import concatenate, run_blocks
from jaxglm.runtime.devices import using
from jaxglm.simulation.simulate import column_names

Simulator = Callable[[np.ndarray], np.ndarray]
"""From the indices of replicates to their values, shaped (replicates, rows)."""

_ROUNDS, _LEAST_DRAWS = 9, 50
_NOTES = (
    "The statistic of uniformity is the Kolmogorov-Smirnov distance. The others are ratios of observed to simulated "
    "values, so above 1 the data have more spread, or more zeros, than the model.",
)


@dataclass(frozen=True, eq=False, repr=False)
class ResidualCheck(Result):
    """The result of `Fit.check_residuals`.

    Attributes:
        residuals: Each response's randomised rank among its simulations: uniform on (0, 1) if the model is right.
        fitted: The fitted means, without random effects, whose estimates would show a trend in sound residuals.
        table: `statistic` and `p_value` for "uniformity", "dispersion" and, where 0 can occur, "zeros".
    """

    residuals: pd.Series
    fitted: pd.Series
    table: pd.DataFrame

    def plot(self) -> Any:
        """The residuals against uniform quantiles, and against the fitted values."""
        from jaxglm.display.result_plots import plot_residual_check

        return plot_residual_check(self)


def check_residuals(
    self: Record,
    n: int = 500,
    seed: int = 0,
    *,
    column: str | None = None,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> ResidualCheck:
    """Test uniformity, dispersion and the number of zeros, by comparing the response with `n` simulated ones.

    A mixed model is simulated at draws of the random effects given the data. Under the model the residuals are then
    independent, which they are neither at the modes nor with new effects. Each test takes the median of several such
    draws, and of several ways to break ties, so that it depends little on the seed. A censored row is given a
    value in the same way, drawn from the fit within its range. Correlated residuals are normalized first.

    Args:
        n: The number of simulated responses.
        seed: Any integer.
        column: Which column to check, of a response that has several. By default, the first.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    from scipy.stats import kstwo

    n, random = check_count(n, 20), np.random.default_rng(seed_words(seed))
    with using(device):  # which sets the size of a chunk
        draws = Draws.at_estimates(self, seed, censor=False)
    (y, trials), censored, index = draws.observed[1:3], is_censored(self.family), _column_index(self, column)
    y = y if index is None else y[index]
    if self.is_linear and self.likelihood.effects_scale <= 1e-14 * np.abs(y).max():
        raise InputError("The model fits the response exactly, so its residuals are rounding error and test nothing.")
    used = np.ones(len(y), bool) if trials is None else trials > 0
    n_rounds = int(np.clip(n // _LEAST_DRAWS, 1, _ROUNDS)) if self.is_mixed or censored else 1
    inflation, rounds = self.nobs / max(self.nobs - self.rank, 1), []
    with using(device, executor):
        for part in np.array_split(np.arange(n), n_rounds):
            effects, values = conditional_effects(self, random)
            if self.has_residual_structure:
                simulator = partial(_normals, draws.words, len(y))
            else:
                simulator = partial(_simulated, replace(draws, effects=effects), index)
            run = partial(
                run_blocks, n=len(part), chunk=draws.chunk, executor=executor, progress=progress, inputs=part.take
            )
            rounds.append(_round(run, simulator, y if values is None else values, len(part), inflation))
    if not all(np.isfinite(each.spreads).all() for each in rounds):
        raise InputError(f"Some simulated means lie outside the {self.family.name} family's range. Try another link.")

    choices = [each.below + each.width * random.random(len(y)) for each in islice(cycle(rounds), _ROUNDS)]
    residuals = sorted(choices, key=lambda values: _distance(values[used]))[_ROUNDS // 2]
    distance = _distance(residuals[used])
    tests = {
        "uniformity": (distance, kstwo.sf(distance, used.sum())),
        "dispersion": _compare(r.spreads for r in rounds),
    }
    # A continuous response may happen to be 0, or round to it, though the model gives that no probability.
    drew_zeros = any(each.zeros[1:].any() for each in rounds)
    if (
        self.family.support.contains(np.zeros(1))[0]
        and not (self.family.has_levels and index is None)
        and (self.family.discrete or drew_zeros)
    ):
        tests["zeros"] = _compare(each.zeros for each in rounds)
    table = pd.DataFrame(tests, ["statistic", "p_value"], dtype=float).T
    heading = f"Residual checks against {n:,} simulated responses"
    if index is not None and not censored:
        heading += f", for the column {column_names(self)[index]}"
    return ResidualCheck(
        self.design.on_index(np.where(used, residuals, np.nan), "residuals"),
        _fixed_means(self, index),
        Table.of(table, heading, _NOTES),
    )


def _column_index(fit: Record, column: str | None) -> int | None:
    """The column of the draws that is checked, if they have several."""
    names = column_names(fit)
    if column is None:
        return 0 if names else None
    if not names or is_censored(fit.family):
        raise InputError("column= is for a response of several columns, written with cbind().")
    check_choice("column", column, names)
    return names.index(column)


def _simulated(draws: Draws, index: int | None, indices: np.ndarray) -> np.ndarray:
    responses = draws.responses(indices)
    return responses if index is None else responses[:, index]


def _normals(words: np.ndarray, n_rows: int, indices: np.ndarray) -> np.ndarray:
    """What normalized residuals are under the model."""
    return np.array([np.random.default_rng([*words, 1 + index]).standard_normal(n_rows) for index in indices])


class _Round(NamedTuple):
    """The response against its simulations at one draw of the effects.

    Attributes:
        below: With `width`, the interval in which each row's residual lies.
        spreads: The response's statistic and then each simulation's; `zeros` likewise.
    """

    below: np.ndarray
    width: np.ndarray
    spreads: np.ndarray
    zeros: np.ndarray


def _round(run: Callable[..., Iterable[Any]], draws: Simulator, y: np.ndarray, n: int, inflation: float) -> _Round:
    """`run` applies a task to each block of the round's n replicates, which are drawn twice so that none is stored.

    The spread is the sum of squared Pearson residuals. That of y is multiplied by the `inflation`, since the
    coefficients were fitted to y and not to the simulations.
    """
    below, ties, shift, squares = sum(run(partial(_tally, draws, y)), np.zeros((4, len(y)))) / (n + 1)
    # The response counts as one more draw in the moments, so that it is on the same footing as the others.
    variance = squares - shift**2
    precision = np.divide(1, variance, np.zeros(len(y)), where=variance > 0)
    spreads, zeros = concatenate(run(partial(_summarise, draws, y + shift, precision)))
    spreads, zeros = np.append(inflation * shift**2 @ precision, spreads), np.append((y == 0).sum(), zeros)
    return _Round(below, ties + 1 / (n + 1), spreads, zeros)


def _distance(residuals: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance from the uniform distribution."""
    n = len(residuals)
    return float(np.abs(np.sort(residuals) - (np.arange(n) + 0.5) / n).max() + 0.5 / n)


def _tally(draws: Simulator, y: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each row, the numbers of draws below y and equal to it, and the sums of their gaps and squared gaps."""
    gaps = draws(indices) - y
    return np.array([(gaps < 0).sum(0), (gaps == 0).sum(0), gaps.sum(0), (gaps**2).sum(0)])


def _summarise(
    draws: Simulator, mean: np.ndarray, precision: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each simulated response's sum of squared Pearson residuals, and its number of zeros."""
    responses = draws(indices)
    return (responses - mean) ** 2 @ precision, (responses == 0).sum(1)


def _compare(rounds: Iterable[np.ndarray]) -> tuple[float, float]:
    """The observed statistic's median ratio to its simulated mean, and a two-sided Monte Carlo p-value."""
    statistics = list(rounds)
    means = [values[1:].mean() for values in statistics]
    gaps = [values - mean for values, mean in zip(statistics, means)]
    observed, simulated = np.median([gap[0] for gap in gaps]), np.concatenate([gap[1:] for gap in gaps])
    tail = min((simulated >= observed).sum(), (simulated <= observed).sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 + observed / np.mean(means), min(2 * (1 + tail) / (1 + len(simulated)), 1.0)


def _fixed_means(fit: Record, index: int | None) -> pd.Series:
    """The means without random effects. For a response of labels that is the mean position of its level."""
    family, (eta, raw) = fit.family.uncensored, fit.likelihood.fixed_predictors()
    if not fit.is_mixed and not family.multinomial and family.response_width == 1:
        return fit.fitted
    (means,) = pointwise(family, ("mean",), eta, raw)
    if means.ndim == 2:
        means = np.arange(len(means)) @ means if index is None else means[index]
    return fit.design.on_index(means, "fitted")

"""Checks of a fit against responses simulated from it, for any family with a sampler."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record
from jaxglm.inference.tables import Table
from jaxglm.model import elimination
from jaxglm.model.random_effects import RandomEffects
from jaxglm.simulation.arguments import check_count, seed_words
from jaxglm.simulation.draws import Draws, for_drawing, reported_x
from jaxglm.solve.batches import concatenate, run_blocks
from jaxglm.solve.programs import program

_NOTES = (
    "The statistic of uniformity is the Kolmogorov-Smirnov distance. The others are ratios of observed to simulated "
    "values, so above 1 the data have more spread, or more zeros, than the model.",
)


@dataclass(frozen=True, eq=False, repr=False)
class ResidualCheck:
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
        from jaxglm.report.simulation_plots import plot_residual_check

        return plot_residual_check(self)

    def __repr__(self) -> str:
        return repr(self.table)


def check_residuals(
    self: Record, n: int = 500, seed: int = 0, *, progress: bool | None = None, executor: Any = None
) -> ResidualCheck:
    """Test uniformity, dispersion and the number of zeros, by comparing the response with `n` simulated ones.

    A mixed model is simulated at one draw of the random effects given the data. Under the model the residuals are
    then independent, which they are neither at the modes nor with new effects.

    Args:
        n: The number of simulated responses.
        seed: Any integer.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    from scipy.stats import kstest

    n, setup, random = check_count(n, 20), for_drawing(self.setup), np.random.default_rng(seed_words(seed))
    draws = Draws.of(setup, reported_x(self), seed, _conditional_effects(self, random))
    y, trials = setup.observed.y, setup.observed.trials
    run = partial(run_blocks, n=n, chunk=draws.chunk, executor=executor, progress=progress)
    below, ties, total, squares = sum(run(partial(_tally, draws, y)), np.zeros((4, len(y))))
    if not np.isfinite(squares).all():
        raise InputError(f"Some simulated means lie outside the {self.family.name} family's range. Try another link.")
    residuals = (below + (1 + ties) * random.random(len(y))) / (n + 1)
    used = np.ones(len(y), bool) if trials is None else trials > 0

    # The response counts as one more draw in the moments, so that it is on the same footing as the others.
    shift = total / (n + 1)
    variance = squares / (n + 1) - shift**2
    precision = np.divide(1, variance, np.zeros(len(y)), where=variance > 0)
    spreads, zeros = concatenate(run(partial(_summarise, draws, y + shift, precision)))
    spread = float(shift**2 @ precision) * self.nobs / max(self.nobs - self.rank, 1)
    uniformity = kstest(residuals[used], "uniform")
    tests = {"uniformity": (uniformity.statistic, uniformity.pvalue), "dispersion": _compare(spread, spreads)}
    if not self.family.ordinal and (self.family.discrete or zeros.any()):
        tests["zeros"] = _compare((y == 0).sum(), zeros)
    table = pd.DataFrame(tests, ["statistic", "p_value"], dtype=float).T
    return ResidualCheck(
        self.on_index(np.where(used, residuals, np.nan), "residuals"),
        _fixed_means(self),
        Table.of(table, f"Residual checks against {n:,} simulated responses", _NOTES),
    )


def _tally(draws: Draws, y: np.ndarray, indices: np.ndarray) -> np.ndarray:
    gaps = draws.responses(indices) - y
    return np.array([(gaps < 0).sum(0), (gaps == 0).sum(0), gaps.sum(0), (gaps**2).sum(0)])


def _summarise(draws: Draws, mean: np.ndarray, precision: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    responses = draws.responses(indices)
    return (responses - mean) ** 2 @ precision, (responses == 0).sum(1)


def _compare(observed: float, simulated: np.ndarray) -> tuple[float, float]:
    """The ratio to the simulated mean, and a two-sided Monte Carlo p-value."""
    tail = min((simulated >= observed).sum(), (simulated <= observed).sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        return observed / simulated.mean(), min(2 * (1 + tail) / (1 + len(simulated)), 1.0)


def _fixed_means(fit: Record) -> pd.Series:
    if not fit.is_mixed:
        return fit.fitted
    return fit.on_index(pointwise(fit.family, ("mean",), *fit.setup.predictors_at(fit.solution.x))[0], "fitted")


def _conditional_effects(fit: Record, random: np.random.Generator) -> list[np.ndarray] | None:
    """Standardised effects from the normal approximation to their distribution given the data."""
    problem = fit.setup.problem
    if problem.random is None:
        return None
    normals = [random.standard_normal((f.n_groups, f.width)) for f in problem.random.factors]
    noise, theta = random.standard_normal(problem.n_rows), problem.split(fit.solution.x).theta
    errors = _estimation_errors(problem.random, fit.row_weights.clip(0), theta, normals, noise)
    return [mode + fit.effects_scale * error for mode, error in zip(fit.solution.by_products["effects"], errors)]


@program
def _estimation_errors(
    random: RandomEffects, weights: Array, theta: Array, normals: list[Array], noise: Array
) -> list[Array]:
    """Simulated effects less their own conditional modes, which has the conditional covariance."""
    effects = [u @ root.T for u, root in zip(normals, random.roots(theta))]
    scores = random.totals(weights * random.times(effects) + weights**0.5 * noise)
    system = elimination.factorise(random, weights, random.covariances(theta))
    return jax.tree.map(lambda b, mode: b - mode, effects, elimination.solve(random, system, scores)[1])

"""The parametric bootstrap of a likelihood-ratio test."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.comparison import comparable
from jaxglm.inference.nesting import coordinates_in, is_nested
from jaxglm.inference.tables import format_number, format_p
from jaxglm.inference.wald.contrasts import Test
from jaxglm.simulation import statuses
from jaxglm.simulation.arguments import check_count
from jaxglm.simulation.draws import Draws, for_drawing
from jaxglm.simulation.likelihood_ratios import ROUNDING, NestedPair
from jaxglm.simulation.refits import Refitter
from jaxglm.solve.batches import concatenate, run_blocks


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapTest:
    """The result of `bootstrap_lrt`.

    Attributes:
        statistic: Twice the observed gain in log-likelihood.
        df: The difference in the number of parameters.
        samples: The statistic of each replicate; NaN where it failed.
        status: What became of each replicate.
    """

    statistic: float
    df: int
    samples: np.ndarray
    status: pd.Series

    @property
    def n_failed(self) -> int:
        """The replicates that have no statistic. They are left out of `p_value`."""
        return statuses.count_failed(self.status)

    @property
    def p_value(self) -> float:
        """(1 + exceedances) / (1 + replicates), where ties count as exceedances."""
        n = len(self.samples) - self.n_failed
        return float((1 + (self.samples >= self.statistic - ROUNDING).sum()) / (1 + n)) if n else np.nan

    @property
    def mc_se(self) -> float:
        """The Monte Carlo standard error of `p_value`."""
        return float(np.sqrt(self.p_value * (1 - self.p_value) / max(len(self.samples) - self.n_failed, 1)))

    @property
    def chi_square_p_value(self) -> float:
        """The usual large-sample p-value, for comparison."""
        return Test.of(self.statistic, self.df).p_value

    def plot(self) -> Any:
        """The simulated statistics beside the chi-square density."""
        from jaxglm.report.plots.simulation_plots import plot_null

        return plot_null(self)

    def __repr__(self) -> str:
        return (
            f"Parametric bootstrap likelihood-ratio test\nstatistic {format_number(self.statistic)} on {self.df} df, "
            f"p = {format_p(self.p_value, 'NaN')} (Monte Carlo SE {self.mc_se:.2g}; the chi-square gives "
            f"{format_p(self.chi_square_p_value)})\n{statuses.describe(self.status)}"
        )


def bootstrap_lrt(
    null: Record, full: Record, n: int = 1000, seed: int = 0, *, progress: bool | None = None, executor: Any = None
) -> BootstrapTest:
    """Test `null` against `full` by refitting both to responses drawn from the null.

    This is the test to use for a variance, or in a small sample, where the chi-square distribution is wrong. REML
    fits are first refitted by ML. The null may be an `lm` or `glm`.

    Args:
        null: The smaller model.
        full: A model that contains it, fitted to the same rows.
        n: The number of replicates.
        seed: Any integer.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    n = check_count(n)
    null, full = comparable(null, full)
    _check_pair(null, full)
    small, big = for_drawing(null.setup), for_drawing(full.setup)
    draws = Draws.of(small, null.solution.x, seed)
    pair = _pair(small, null.solution.x, big, full.solution.x, draws)
    samples, codes = concatenate(run_blocks(partial(_replicate, draws, pair), n, pair.full.chunk, executor, progress))
    statistic = float(2 * (null.solution.value - full.solution.value))
    status = statuses.as_series(codes)
    statuses.warn_of_failures(status)
    return BootstrapTest(statistic if statistic > ROUNDING else 0.0, full.n_params - null.n_params, samples, status)


def _replicate(draws: Draws, pair: NestedPair, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pair.statistics(draws(indices))


def _check_pair(null: Record, full: Record) -> None:
    if null.specification.firth or full.specification.firth:
        raise InputError("The test compares plain likelihoods, which are finite under separation: use firth=False.")
    if null.n_params >= full.n_params:
        raise InputError(
            f"The null has {null.n_params} parameters and the full model {full.n_params}. Pass the smaller model first."
        )
    if not is_nested(null, full):
        raise InputError(f"{null.formula} is not nested in {full.formula}. Compare such models by jg.compare.")
    for name, fit in (("null", null), ("full", full)):
        if not fit.converged:
            raise InputError(f"The {name} model did not converge, so its likelihood cannot be tested.")
    if full.solution.value > null.solution.value + 1e-3:
        raise InputError(
            "The full model has a lower likelihood than the null. Use the same nagq, or refit with start=."
        )


def _pair(small: Setup, small_x: np.ndarray, big: Setup, big_x: np.ndarray, draws: Draws) -> NestedPair:
    """The data say where the full model's estimates lie only for parameters that the null does not have."""
    carry = np.zeros((len(big_x), len(small_x)))
    own, theirs = big.columns[0], small.columns[0]
    for j, unit in enumerate(np.eye(theirs.predictor.width)[: len(theirs.kept)]):
        if (same := coordinates_in(own, theirs.times(unit, small.design.n_rows))) is not None:
            carry[: len(same), j] = same
    names = _other_parameters(small)
    for name, position in _other_parameters(big).items():
        if name in names:
            carry[position, names[name]] = 1
    centre = np.where(carry.any(1) | (np.arange(len(big_x)) < own.predictor.width), carry @ small_x, big_x)
    pilots, width = draws.pilots(), len(big.columns[0].kept)
    full = Refitter.of(big, centre, pilots)
    # Spare columns cost little, and spare a compilation when the models differ in nothing else.
    null = Refitter.of(small, small_x, pilots, width if names.keys() == _other_parameters(big).keys() else 1)
    return NestedPair(null, full, carry[np.ix_(full.positions, null.positions)])


def _other_parameters(setup: Setup) -> dict[Any, int]:
    """The positions in x of the shared extra parameters and of theta, by keys that mean the same in any model."""
    _, shared, theta = setup.problem.split(np.arange(len(setup.problem.free)))
    keys: list[Any] = [
        item for item in enumerate(setup.problem.family.extra_names) if item[0] not in setup.problem.modelled
    ]
    for group, factor in zip(setup.groups, setup.random.factors if setup.random else ()):
        for term, (structure, k) in zip(group.terms, factor.terms):
            keys += [(group.name, term.matrix.names, structure, j) for j in range(structure.size(k))]
    return dict(zip(keys, [*shared, *theta]))

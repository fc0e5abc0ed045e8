"""The parametric, case and cluster bootstraps of a fit's parameters."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting.maximise import SINGULAR_SD
from jaxglm.fitting.parameters import natural_values, parameters
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.estimates import estimates, listed
from jaxglm.model.problem import Problem
from jaxglm.simulation import replicates, statuses
from jaxglm.simulation.arguments import check_count, check_estimates
from jaxglm.simulation.bootstrap_result import Bootstrap
from jaxglm.simulation.draws import Draws, for_drawing, reported_x, sigma_correction
from jaxglm.simulation.refits import FOR_ESTIMATES, Refitter
from jaxglm.simulation.replicates import SINGLES
from jaxglm.simulation.row_samples import RowSamples, cluster_codes
from jaxglm.simulation.shapes import changed
from jaxglm.solve.batches import concatenate, in_chunks, run_blocks
from jaxglm.solve.programs import program

Source = Draws | RowSamples
Statistic = Callable[[Any], Any]


def bootstrap(
    self: Record,
    n: int = 1000,
    seed: int = 0,
    kind: str = "parametric",
    *,
    cluster: str | None = None,
    statistic: Statistic | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Bootstrap:
    """Refit the model to `n` resamples. The columns of the result's `samples` are the rows of `confint`.

    Args:
        n: The number of replicates.
        seed: Any integer.
        kind: "parametric" draws responses from the fit, with new random effects. "case" resamples rows. "cluster"
            resamples whole groups, and a group that is drawn twice counts as two.
        cluster: For "cluster", the grouping factor or column to resample. By default, the outermost grouping factor.
        statistic: A function from a fit to a number, an array, a dict or a Series, to record in place of the
            parameters. Each replicate then becomes a fit of its own, which is slower.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    n = check_count(n)
    check_choice("kind", kind, ("parametric", "case", "cluster"))
    if cluster is not None and kind != "cluster":
        raise InputError("cluster= is for kind='cluster'.")
    if statistic is not None and not callable(statistic):
        raise InputError(f"statistic must be a function of a fit, such as lambda fit: fit.r2, not {statistic!r}.")
    check_estimates(self)
    setup, x = self.setup, reported_x(self)
    source: Source
    if kind == "parametric":
        if self.family.quasi:
            raise InputError(f"The {self.family.name} family has no distribution to draw from. Use kind='case'.")
        setup = for_drawing(setup)
        source = Draws.of(setup, x, seed)
    else:
        source = RowSamples.of(setup, cluster_codes(setup, cluster) if kind == "cluster" else None, seed)

    estimate = _estimates(self) if statistic is None else _as_series(statistic(self))
    singly = partial(_one_by_one, type(self), replicates.on_host(setup), source, statistic, estimate.index)
    if statistic is None:
        refitter = Refitter.of(setup, x, source.pilots() if isinstance(source, Draws) else [{}])
        blocks = run_blocks(partial(_batched, source, refitter), n, refitter.chunk, executor, progress)
        solutions, n_obs, codes = concatenate(blocks)
        full = np.zeros((n, len(x)))
        full[:, refitter.positions] = solutions
        values, pending = _natural(setup, full, n_obs), np.flatnonzero(codes > statuses.BOUNDARY)
    else:
        values, codes, pending = np.empty((n, len(estimate))), np.empty(n, int), np.arange(n)
    if len(pending):
        # The user's statistic need not be safe in threads, and single fits would gain little from them.
        remote = None if statistic is None else executor
        blocks = run_blocks(singly, len(pending), SINGLES, remote, progress, inputs=pending.take, threads=False)
        values[pending], codes[pending] = concatenate(blocks)
    status = statuses.as_series(codes)
    statuses.warn_of_failures(status)
    samples = pd.DataFrame(values, columns=estimate.index)
    if statistic is None:
        if self.diagnostics.undetermined:  # there the refits only stay where they started
            samples.loc[:, estimate.isna()] = np.nan
        if len(names := listed(setup)[0]) > len(estimate):
            estimate, samples = estimate.reindex(names), samples.reindex(columns=names)
    return Bootstrap(kind, estimate, samples, status)


def _batched(source: Source, refitter: Refitter, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each replicate's x, number of rows and status. Whatever is in doubt counts as not converged."""
    problem, n = refitter.problem, len(indices)
    x, n_obs, codes = np.empty((n, len(refitter.start))), np.empty(n), np.empty(n, int)
    drawn = isinstance(source, Draws)
    for rows, changes in (
        [(np.arange(n), source(indices))] if isinstance(source, Draws) else source.batches(problem, indices)
    ):
        found = refitter.fit(changes, FOR_ESTIMATES)
        sound = refitter.is_sound(found) & (drawn or refitter.has_full_rank(changes))
        x[rows], codes[rows] = found["x"], statuses.judge(None, sound, found["least_sd"])
        n_obs[rows] = changed(problem, changes).observations.counts.sum(-1)
    return x, n_obs, codes


def _one_by_one(
    kind: type[Record], setup: Setup, source: Source, statistic: Statistic | None, names: pd.Index, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(source, Draws):
        samples = (replicates.with_response(setup, y) for y in source.responses(indices))
    else:
        whole = (setup.specification, setup.design)
        samples = (
            replicates.on_rows(whole, rows, {setup.groups[j].name: codes for j, codes in copied.items()})
            for rows, copied in map(source.draw, indices)
        )
    values, codes = np.full((len(indices), len(names)), np.nan), np.empty(len(indices), int)
    for row, replicate in enumerate(samples):
        fit, codes[row] = replicates.refit(kind, setup, replicate)
        if fit is None or fit.diagnostics.separated_groups:
            continue
        if statistic is None:
            values[row] = _estimates(fit).drop(replicates.changed_meaning(fit, setup), errors="ignore").reindex(names)
        elif codes[row] != statuses.LOST_LEVEL:
            found = _as_series(statistic(fit))
            values[row] = found if found.index.equals(names) else found.reindex(names)
    return values, codes


def _as_series(value: Any) -> pd.Series:
    try:
        if isinstance(value, pd.Series | Mapping):
            return pd.Series(value, dtype=float, name="estimate")
        values = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"statistic must return numbers, alone or in an array, dict or Series: {error}.") from error
    if value is None or not values.size:
        raise InputError(f"statistic must return at least one number, not {value!r}.")
    return pd.Series(values.ravel(), None if values.ndim else ["statistic"], name="estimate")


def _estimates(fit: Record) -> pd.Series:
    return pd.Series(estimates(fit), parameters(fit.setup).names, float, name="estimate")


def _natural(setup: Setup, x: np.ndarray, n_obs: Any) -> np.ndarray:
    """The named parameters for each row of x, as a fit would report them."""
    named, x = parameters(setup), x.copy()
    _, shared, theta = setup.problem.split(x.T)
    if setup.problem.is_linear:
        shared += sigma_correction(setup, n_obs)
    theta[np.abs(theta) < SINGULAR_SD] = 0
    return in_chunks(partial(_natural_values, setup.problem, named.maps), x, 256)[:, named.positions]


@program
def _natural_values(problem: Problem, maps: tuple[Array, ...], x: Array) -> Array:
    return jax.vmap(partial(natural_values, problem, maps))(x)

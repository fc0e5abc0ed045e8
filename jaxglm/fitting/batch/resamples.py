"""A fit's parameters, or any statistic of it, in each of many resamples."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.fitting.batch import replicates, statuses
from jaxglm.fitting.batch.refitter import FOR_ESTIMATES, Refitter
from jaxglm.fitting.batch.reported import as_reported, is_undetermined, named_estimates, reported_x
from jaxglm.fitting.batch.responses import Draws, check_estimates, for_drawing
from jaxglm.fitting.batch.row_samples import RowSamples, cluster_codes
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import concatenate, run_blocks

Source = Draws | RowSamples
Statistic = Callable[[Any], Any]


def resampled(
    fit: Record,
    n: int,
    seed: int,
    kind: str,
    cluster: str | None,
    statistic: Statistic | None,
    executor: Any,
    progress: Any,
) -> tuple[pd.Series, np.ndarray, np.ndarray]:
    """The fit's own values, and each replicate's values and status. The arguments are those of `Fit.bootstrap`."""
    check_estimates(fit)
    fit = replicates.unfolded(fit) if kind == "parametric" else fit
    setup, x = fit.likelihood.setup, reported_x(fit)
    source: Source
    if kind == "parametric":
        source = Draws.of(setup := for_drawing(setup), x, seed)
    else:
        source = RowSamples.of(setup, cluster_codes(setup, cluster) if kind == "cluster" else None, seed)
    estimate = named_estimates(fit) if statistic is None else _as_series(statistic(fit))
    if statistic is None and _suits_a_batch(setup, kind):
        if isinstance(source, Draws):
            refitter = Refitter.of(setup, x, source.pilots, compile_now=executor is None)
        else:
            refitter = Refitter.of(setup, x)
        solutions, n_obs, codes = concatenate(
            run_blocks(partial(_batched, source, refitter), n, refitter.chunk, executor, progress)
        )
        values, _ = as_reported(setup, refitter.widened(solutions), n_obs, codes == statuses.BOUNDARY)
        pending = np.flatnonzero(codes > statuses.BOUNDARY)
    else:
        values, codes, pending = np.empty((n, len(estimate))), np.empty(n, int), np.arange(n)
    if len(pending):
        # The user's statistic need not be safe in threads, and single fits would gain little from them.
        singly = partial(_one_by_one, type(fit), setup, source, statistic, estimate.index)
        remote = None if statistic is None else executor
        blocks = run_blocks(
            singly, len(pending), replicates.SINGLES, remote, progress, inputs=pending.take, threads=False
        )
        values[pending], codes[pending] = concatenate(blocks)
    if statistic is None:
        values[:, is_undetermined(fit)] = np.nan
    return estimate, values, codes


def _suits_a_batch(setup: Setup, kind: str) -> bool:
    problem = setup.problem
    if problem.residuals:  # it arranges its rows anew for each resample of them
        return kind == "parametric"
    # The sigma that a gam reports comes from its degrees of freedom, and is the solver's only under REML.
    return not (problem.border and problem.is_linear and not problem.reml)


def _batched(source: Source, refitter: Refitter, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each replicate's x, number of rows and status. Whatever is in doubt counts as not converged."""
    problem, n = refitter.problem, len(indices)
    x, n_obs, codes = np.empty((n, len(refitter.start))), np.empty(n), np.empty(n, int)
    drawn = isinstance(source, Draws)
    batches = [(np.arange(n), source(indices))] if isinstance(source, Draws) else source.batches(problem, indices)
    for rows, changes in batches:
        found = refitter.fit(changes, FOR_ESTIMATES)
        sound = refitter.is_sound(found) & (drawn or refitter.has_full_rank(changes))
        x[rows], codes[rows] = found.x, statuses.judge(None, sound, found.least_sds)
        n_obs[rows] = changes.get("counts", problem.observations.counts).sum(-1)
    return x, n_obs, codes


def _one_by_one(
    kind: type[Record], setup: Setup, source: Source, statistic: Statistic | None, names: pd.Index, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each replicate's values and status, from a single fit."""
    if isinstance(source, Draws):
        samples = (replicates.with_response(setup, y) for y in source.responses(indices))
    else:
        samples = (source.replicate(setup, index) for index in indices)
    values, codes = np.full((len(indices), len(names)), np.nan), np.empty(len(indices), int)
    for row, replicate in enumerate(samples):
        fit, codes[row] = replicates.refit(kind, setup, replicate)
        if fit is None or fit.diagnostics.separated_groups:
            continue
        if statistic is None:
            values[row] = replicates.estimates_like(fit, setup, names)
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

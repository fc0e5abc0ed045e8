"""A fit's design with each of many responses."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.fitting.batch import replicates, statuses
from jaxglm.fitting.batch.refitter import FOR_LIKELIHOODS, Maxima, Refitter
from jaxglm.fitting.batch.responses import weights_are_copies, with_trials
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import concatenate, run_blocks
from jaxglm.solve.doubts import Doubt


def refit_each(
    fit: Record, values: np.ndarray, labels: pd.Index, executor: Any, progress: Any
) -> tuple[np.ndarray, ...]:
    """For each row of `values`: every column's estimate, SE and degrees of freedom; the log-likelihood; the status."""
    setup = fit.likelihood.setup
    if weights_are_copies(setup) and (values % 1 > 0).any():
        setup = with_trials(setup)
    if setup.observed.weights_are_trials:
        values = values * setup.observed.trials
        values = np.where(np.abs(values - values.round()) < 1e-3, values.round(), values)
    _check(setup, values, labels)
    refitter, mean = Refitter.of(setup, fit.likelihood.solution.x), setup.columns[0]
    task = partial(_batched, refitter, mean.root, bool(np.isnan(values).any()))
    kept, loglik, codes = concatenate(
        run_blocks(task, len(values), refitter.chunk, executor, progress, inputs=values.__getitem__)
    )
    tables = np.full((len(values), 3, len(mean.names)), np.nan)
    tables[..., mean.kept] = kept
    if len(pending := np.flatnonzero(codes > statuses.BOUNDARY)):
        singly, inputs = partial(_one_by_one, setup), values[pending].__getitem__
        blocks = run_blocks(singly, len(pending), replicates.SINGLES, None, progress, inputs=inputs, threads=False)
        tables[pending], loglik[pending], codes[pending] = concatenate(blocks)
    return tables, loglik, codes


def _check(setup: Setup, values: np.ndarray, labels: pd.Index) -> None:
    family, y, trials, *_ = setup.observed
    for start in range(0, len(values), 256):
        block = values[start : start + 256]
        block = np.where(np.isnan(block), y, block)
        try:
            family.check_response(block.ravel(), None if trials is None else np.tile(trials, len(block)))
        except InputError:  # again by column, to name the one at fault
            for label, column in zip(labels[start:], block):
                family.check_response(column, trials, f"Y[{label}]")


def _batched(
    refitter: Refitter, column_root: np.ndarray, has_gaps: bool, responses: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Estimates, SEs and degrees of freedom; log-likelihoods; statuses, with any doubt as not converged."""
    problem = refitter.problem
    y = np.pad(responses, [(0, 0), (0, problem.n_rows - responses.shape[1])], "edge")
    changes = {"y": y}
    if has_gaps:
        changes = {
            "y": np.where(np.isnan(y), problem.observations.y, y),
            "counts": problem.observations.counts * ~np.isnan(y),
        }
    is_searched = problem.random is not None or refitter.has_rival_starts
    # Responses may differ widely, so where Newton steps are cheap each takes its own automatic start.
    found = refitter.fit_by_newton(changes, refitter.fit(changes, FOR_LIKELIHOODS).x if is_searched else None)
    maxima, to_coef, rank = (
        Maxima(refitter, changes, found, responses.shape[1], column_root),
        np.linalg.inv(column_root),
        len(column_root),
    )
    with np.errstate(all="ignore"):
        coef, se = found.x[:, :rank] @ to_coef.T, np.sqrt(((to_coef @ maxima.x_cov[:, :rank, :rank]) * to_coef).sum(2))
        df = maxima.default_df().each(to_coef)
        df, loglik = np.broadcast_to(df if np.ndim(df) == 2 else np.reshape(df, (-1, 1)), se.shape), maxima.loglik
    sound = refitter.is_sound(found) & np.isfinite(se).all(1) & (not has_gaps or refitter.has_full_rank(changes))
    return (
        np.stack([coef, se, df], axis=1),
        loglik,
        statuses.judge(None, sound & ~found.doubts[:, Doubt.POLE], found.least_sds),
    )


def _one_by_one(setup: Setup, responses: np.ndarray) -> tuple[np.ndarray, ...]:
    names = setup.columns[0].names
    tables, loglik = np.full((len(responses), 3, len(names)), np.nan), np.full(len(responses), np.nan)
    codes = np.full(len(responses), statuses.LOST_LEVEL)
    for row, y in enumerate(responses):
        if not len(present := np.flatnonzero(~np.isnan(y))):
            continue
        replicate = replicates.with_response(setup, y)
        replicate = replicate if len(present) == len(y) else replicates.on_rows(replicate, present)
        fit, codes[row] = replicates.refit(Record, setup, replicate)
        if fit is not None:
            known = ~fit.names.isin(replicates.changed_meaning(fit, setup)) & fit.coef.notna()
            tables[row, :, int(fit.family.ordinal) :] = np.where(
                known, [fit.coef, fit.se, np.where(fit.se.notna(), fit.coefficient_df, np.nan)], np.nan
            )
            loglik[row] = fit.loglik
    return tables, loglik, codes

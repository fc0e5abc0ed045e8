"""A fit's design with each of many responses."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.families.censored import is_censored, kinds_in, kinds_of, with_censoring
from jaxglm.fitting.batch import replicates, statuses
from jaxglm.fitting.batch.maxima import Maxima
from jaxglm.fitting.batch.node_checks import NodeCheck
from jaxglm.fitting.batch.refitter import FOR_LIKELIHOODS, Refitter
from jaxglm.fitting.batch.reported import as_reported, is_undetermined
from jaxglm.fitting.batch.responses import weights_are_copies, with_trials
from jaxglm.fitting.naming import coefficient_maps, parameters_of
from jaxglm.fitting.nodes import next_finer
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import concatenate, run_blocks
from jaxglm.runtime.tiles import pad_rows
from jaxglm.solve.doubts import Doubt

_FEW_RESPONSES = 50  # for more, a batch under another rule repays its compilation


class Refits(NamedTuple):
    """The results, with a first axis of responses in every array.

    Attributes:
        params: Every named parameter, the reported coefficients first. `se` and `df` are of those coefficients.
        covariances: The covariance matrix of each grouping factor's effects.
        codes: Positions in `statuses.STATUSES`.
    """

    params: np.ndarray
    covariances: list[np.ndarray]
    se: np.ndarray
    df: np.ndarray
    loglik: np.ndarray
    codes: np.ndarray


def refit_each(fit: Record, values: np.ndarray, labels: pd.Index, executor: Any, progress: Any) -> Refits:
    """Fit each of `values`, shaped (responses, rows), or (responses, columns, rows)."""
    setup = fit.likelihood.setup
    if weights_are_copies(setup) and (values % 1 > 0).any():
        setup = with_trials(setup)
    if setup.observed.weights_are_trials:
        values = values * setup.observed.trials
        values = np.where(np.abs(values - values.round()) < 1e-3, values.round(), values)
    if is_censored(fit.family):  # the responses may have kinds of censoring that the fit's own lacks
        family = with_censoring(fit.family, {*kinds_of(fit.family), *kinds_in(fit.family.uncensored, values)})
        observed, problem = setup.observed._replace(family=family), replace(setup.problem, family=family)
        setup = replace(setup, observed=observed, problem=problem)
    _check(setup, values, labels)
    if setup.problem.border:  # its statistics take a pass of their own over each fit
        return _in_turn(setup, len(fit.names), progress, values)
    return _together(fit, setup, executor, progress, values)


def _together(fit: Record, setup: Setup, executor: Any, progress: Any, values: np.ndarray) -> Refits:
    """In batches under the setup's rule. Responses that need a finer one, or more care, are then fitted again."""
    n_coefs, finer = len(fit.names), next_finer(setup)
    refitter = Refitter.of(setup, fit.likelihood.solution.x)
    mapping, estimated = _coefficient_rows(setup, n_coefs)
    check, has_gaps = NodeCheck.of(finer, refitter) if finer else None, bool(_gaps(values).any())
    task = partial(_batched, refitter, check, setup.columns[0].root, mapping[:, refitter.positions], has_gaps)
    x, n_obs, *errors, loglik, codes, is_coarse = concatenate(
        run_blocks(task, len(values), refitter.chunk, executor, progress, inputs=values.__getitem__)
    )
    se, df = np.full((2, len(values), n_coefs), np.nan)
    se[:, estimated], df[:, estimated] = errors
    params, covariances = as_reported(setup, refitter.widened(x), n_obs, codes == statuses.BOUNDARY)
    found = Refits(params, covariances, se, df, loglik, codes)
    if (undetermined := is_undetermined(fit))[n_coefs:].any():
        params[:, undetermined] = np.nan
        for matrices, own in zip(covariances, fit.varcorr.values()):
            matrices[:, own.isna()] = np.nan
    pending = is_coarse | (codes > statuses.BOUNDARY)
    if finer and is_coarse.sum() > _FEW_RESPONSES:
        _amend(found, is_coarse, _together(fit, finer, executor, progress, values[is_coarse]))
        pending &= ~is_coarse
    if pending.any():
        _amend(found, pending, _in_turn(setup, n_coefs, progress, values[pending]))
    return found


def _amend(found: Refits, chosen: np.ndarray, again: Refits) -> None:
    for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(again)):
        whole[chosen] = part


def _coefficient_rows(setup: Setup, n_coefs: int) -> tuple[np.ndarray, np.ndarray]:
    """The reported coefficients that are not aliased, as linear functions of x, and which those are."""
    from scipy.linalg import block_diag

    positions = np.array([row.position for row in parameters_of(setup)[:n_coefs]], int)
    rows = block_diag(*coefficient_maps(setup))[positions[positions >= 0]]
    return np.pad(rows, [(0, 0), (0, len(setup.problem.free) - rows.shape[1])]), positions >= 0


def _gaps(values: np.ndarray) -> np.ndarray:
    """Which rows each response lacks."""
    return np.isnan(values) if values.ndim == 2 else np.isnan(values).any(1)


def _filled(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The responses with the fit's own `y` in their gaps, so that every density is finite."""
    return np.where(_gaps(values)[:, None] if values.ndim == 3 else np.isnan(values), y, values)


def _check(setup: Setup, values: np.ndarray, labels: pd.Index) -> None:
    family, y, trials, *_ = setup.observed
    columns = [setup.design.columns[name] for name in family.columns]
    for start in range(0, len(values), 256):
        block = _filled(values[start : start + 256], y)
        all_trials, all_columns = jax.tree.map(partial(np.tile, reps=len(block)), (trials, columns))
        try:
            family.check_response(np.concatenate(block, axis=-1), all_trials, "Y", all_columns)
        except InputError:  # again by column, to name the one at fault
            for label, column in zip(labels[start:], block):
                family.check_response(column, trials, f"Y[{label}]", columns)


def _batched(
    refitter: Refitter,
    check: NodeCheck | None,
    column_root: np.ndarray,
    mapping: np.ndarray,
    has_gaps: bool,
    responses: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Each response's x, number of rows, SEs, degrees of freedom, log-likelihood and status, and whether it is coarse.

    A coarse one fails the `check`. One whose fit is in any doubt counts as not converged, and is then fitted alone.
    """
    problem = refitter.problem
    y, n_rows = pad_rows(responses, problem.n_rows), responses.shape[-1]
    changes = {"y": _filled(y, problem.observations.y) if has_gaps else y}
    counts = problem.observations.counts
    if problem.family.multinomial and y.ndim == 3:  # the totals come with the response
        changes["trials"] = changes["y"].sum(1)
        changes["counts"] = counts = 1.0 * (changes["trials"] > 0) * (np.arange(problem.n_rows) < n_rows)
    if has_gaps and problem.residuals is None:
        changes["counts"] = counts = counts * ~_gaps(y)
    # Responses may differ widely, so where Newton steps are cheap each takes its own automatic start.
    found = refitter.fit_by_newton(changes, refitter.fit(changes, FOR_LIKELIHOODS).x if refitter.is_searched else None)
    maxima = Maxima(refitter, changes, found, n_rows, column_root)
    with np.errstate(all="ignore"):
        rows = mapping[:, : maxima.x_cov.shape[-1]]
        se = np.sqrt(((rows @ maxima.x_cov) * rows).sum(2))
        df = maxima.default_df().each(mapping[:, : maxima.rank])
        df, loglik = np.broadcast_to(df if np.ndim(df) == 2 else np.reshape(df, (-1, 1)), se.shape), maxima.loglik
    sound = refitter.is_sound(found) & np.isfinite(se).all(1) & ~found.doubts[:, Doubt.POLE]
    if "counts" in changes:
        sound &= refitter.has_full_rank(changes)
    elif has_gaps:  # correlated rows are arranged anew when one is missing
        sound &= ~_gaps(y).any(1)
    n_obs = np.broadcast_to(counts.sum(-1), len(y))
    is_coarse = sound & (check.fails(refitter, changes, found) if check else False)
    return found.x, n_obs, se, df, loglik, statuses.judge(None, sound, found.least_sds), is_coarse


def _in_turn(setup: Setup, n_coefs: int, progress: Any, values: np.ndarray) -> Refits:
    task, inputs = partial(_one_by_one, setup, n_coefs), values.__getitem__
    return concatenate(run_blocks(task, len(values), replicates.SINGLES, None, progress, inputs=inputs, threads=False))


def _one_by_one(setup: Setup, n_coefs: int, responses: np.ndarray) -> Refits:
    """A single fit of each response, without the rows that it lacks."""
    names, n = pd.Index([row.name for row in parameters_of(setup)]), len(responses)
    blank = partial(np.full, fill_value=np.nan)
    covariances = [blank((n, len(group.columns), len(group.columns))) for group in setup.groups]
    se, df = blank((2, n, n_coefs))
    found = Refits(blank((n, len(names))), covariances, se, df, blank(n), np.full(n, statuses.LOST_LEVEL))
    for row, (y, gaps) in enumerate(zip(responses, _gaps(responses))):
        if gaps.all():
            continue
        replicate = replicates.with_response(setup, y)
        replicate = replicates.on_rows(replicate, np.flatnonzero(~gaps)) if gaps.any() else replicate
        fit, found.codes[row] = replicates.refit(Record, setup, replicate, keep_nodes=False)
        if fit is None:
            continue
        found.params[row] = replicates.estimates_like(fit, setup, names)
        known = ~np.isnan(found.params[row, :n_coefs]) & fit.se.notna().to_numpy()
        found.se[row], found.df[row] = (np.where(known, own, np.nan) for own in (fit.se, fit.coefficient_df))
        found.loglik[row] = fit.loglik
        for matrices, own in zip(covariances, fit.varcorr.values()):
            matrices[row] = own
    return found

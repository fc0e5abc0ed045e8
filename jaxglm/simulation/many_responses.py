"""One design fitted to many responses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.design import as_table
from jaxglm.errors import InputError
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.wald.contrasts import Wald
from jaxglm.simulation import replicates, statuses, wald
from jaxglm.simulation.draws import weights_are_copies, with_trials
from jaxglm.simulation.refits import FOR_LIKELIHOODS, Refitter
from jaxglm.solve.batches import concatenate, run_blocks


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits:
    """The result of `Fit.refit_many`, with a row for each response. `result["coef"]` works too.

    Attributes:
        coef: The fixed effects, responses by coefficients; `se`, `df` and `p_value` are shaped alike.
        status: What became of each response.
    """

    coef: pd.DataFrame
    se: pd.DataFrame
    df: pd.DataFrame
    p_value: pd.DataFrame
    loglik: pd.Series
    status: pd.Series

    @property
    def converged(self) -> pd.Series:
        """As each single fit's `converged`, which holds under separation too: see `status` for that."""
        fitted = self.coef.notna().any(axis=1) | (self.status.cat.codes <= statuses.SEPARATED)
        return fitted.rename("converged")

    @property
    def n_failed(self) -> int:
        """The responses that did not converge, were separated or lost a level to missing values."""
        return statuses.count_failed(self.status)

    def __getitem__(self, name: str) -> Any:
        if name not in (*self.__dataclass_fields__, "converged"):
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        return (
            f"Fits of {statuses.describe(self.status, 'responses')}\n\n{self.coef.to_string(max_rows=10, max_cols=8)}"
        )


def refit_many(self: Record, Y: Any, *, progress: bool | None = None, executor: Any = None) -> ManyFits:
    """Fit this model's design to each column of `Y`, with the numbers that single fits would give.

    Args:
        Y: A table or a matrix, with the rows of the fit's table in their order, or only those that the fit used.
            Values are on the scale of the formula's left side, as `simulate` gives them. A NaN drops that row from
            that response alone.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    setup = self.setup
    values, labels = _read(setup, Y)
    if weights_are_copies(setup) and (values % 1 > 0).any():
        setup = with_trials(setup)
    if setup.observed.weights_are_trials:
        values = values * setup.observed.trials
        values = np.where(np.abs(values - values.round()) < 1e-3, values.round(), values)
    _check(setup, values, labels)

    refitter, mean = Refitter.of(setup, self.solution.x), setup.columns[0]
    task = partial(_batched, refitter, mean.to_coef[:, : self.rank], bool(np.isnan(values).any()))
    blocks = run_blocks(task, len(values), refitter.chunk, executor, progress, inputs=values.__getitem__)
    kept, loglik, codes = concatenate(blocks)
    tables = np.full((len(values), 3, len(mean.names)), np.nan)
    tables[..., mean.kept] = kept
    loglik = loglik if setup.problem.firth else setup.loglik(-loglik)
    if len(pending := np.flatnonzero(codes > statuses.BOUNDARY)):
        singly, inputs = partial(_one_by_one, setup), values[pending].__getitem__
        blocks = run_blocks(singly, len(pending), replicates.SINGLES, None, progress, inputs=inputs, threads=False)
        tables[pending], loglik[pending], codes[pending] = concatenate(blocks)

    coef, se, df = tables[..., self.family.ordinal :].transpose(1, 0, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * special.stdtr(df, -np.abs(coef / se))
    frames = (pd.DataFrame(table, labels, self.names) for table in (coef, se, df, p_value))
    logliks = pd.Series(np.nan if self.family.quasi else loglik, labels, name="loglik")
    return ManyFits(*frames, logliks, statuses.as_series(codes, labels))  # type: ignore[call-arg, arg-type]


def _read(setup: Setup, responses: Any) -> tuple[np.ndarray, pd.Index]:
    """Shaped (responses, rows used), and the responses' names."""
    design = setup.design
    if isinstance(responses, pd.Series):
        responses = responses.to_frame()
    elif not isinstance(responses, pd.DataFrame) and (isinstance(responses, dict) or hasattr(responses, "schema")):
        responses = as_table(responses).to_pandas()
    try:
        values = (
            responses.to_numpy(float, na_value=np.nan)
            if isinstance(responses, pd.DataFrame)
            else np.asarray(responses, float)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"Y must hold numbers only: {error}.") from error
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or len(values) not in (design.n_rows, design.table.n_rows) or not values.size:
        raise InputError(f"Y must have {design.n_rows:,} rows and a column for each response, but is {values.shape}.")
    labels = pd.RangeIndex(values.shape[1])
    if isinstance(responses, pd.DataFrame):
        labels, own = responses.columns, design.row_labels if len(values) == design.n_rows else design.table.index
        if (
            not isinstance(responses.index, pd.RangeIndex)
            and not responses.index.equals(own)
            and responses.index.isin(own).all()
        ):
            raise InputError("Y has the table's row labels in another order. Align it first: Y.loc[data.index].")
    return (values if len(values) == design.n_rows else values[design.rows]).T, labels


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


def _batched(refitter: Refitter, to_coef: np.ndarray, has_gaps: bool, responses: np.ndarray) -> tuple[np.ndarray, ...]:
    """Estimates, SEs and degrees of freedom; minus the objective; statuses, with any doubt as not converged."""
    problem = refitter.problem
    y = np.pad(responses, [(0, 0), (0, problem.n_rows - responses.shape[1])], "edge")
    changes = {"y": y}
    if has_gaps:
        changes = {
            "y": np.where(np.isnan(y), problem.observations.y, y),
            "counts": problem.observations.counts * ~np.isnan(y),
        }
    # Responses may differ widely, so where Newton steps are cheap each takes its own automatic start.
    found = refitter.fit_by_newton(changes, refitter.fit(changes, FOR_LIKELIHOODS)["x"] if problem.random else None)
    if wald.is_classical(problem) and not problem.is_linear:
        found |= wald.classical_statistics(refitter, changes, found)
    covariance, df, sensitivities = wald.uncertainty(problem, changes, found)
    with np.errstate(all="ignore"):
        coef = found["x"][:, : len(to_coef)] @ to_coef.T
        se = np.sqrt(((to_coef @ covariance) * to_coef).sum(2))
        df = (
            np.broadcast_to(df[:, None], se.shape)
            if sensitivities is None
            else np.array([s.df(to_coef) for s in sensitivities])
        )
    sound = refitter.is_sound(found) & np.isfinite(se).all(1) & (not has_gaps or refitter.has_full_rank(changes))
    loglik = found.get("loglik", -found["value"])
    return np.stack([coef, se, df], axis=1), loglik, statuses.judge(None, sound, found["least_sd"])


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
            tests, known = (
                Wald.of(fit).each(np.eye(len(names))),
                ~np.isin(names, replicates.changed_meaning(fit, setup)),
            )
            coef = np.append([np.nan] * fit.family.ordinal, fit.coef)
            tables[row] = np.where(known & ~np.isnan(coef), [coef, tests["se"], tests["df"]], np.nan)
            loglik[row] = fit.loglik
    return tables, loglik, codes

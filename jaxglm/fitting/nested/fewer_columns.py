"""Refits with fewer columns, by the parent's compiled program and from a neighbour's estimate."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.errors import ConvergenceWarning, warn
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.solve.newton import Solution


def restricted(setup: Setup, positions: np.ndarray) -> Setup:
    """The model with only these columns of the model matrix, in this order."""
    return setup.with_columns(setup.columns[0].select(positions[positions >= setup.problem.family.ordinal]))


def overlap(target: Columns, source: Columns) -> np.ndarray:
    """The matrix that projects one selection's part of x on another's, from the same stored columns."""
    own, other = (columns.coordinates[:, columns.kept] @ columns.to_coef for columns in (target, source))
    return own.T @ other / target.predictor.unit**2


def needs_largest(setup: Setup) -> bool:
    """Whether `refit` works from a fit that contains the model, rather than from any neighbour."""
    return bool(setup.specification.firth) or (setup.problem.is_linear and setup.random is None)


def with_only(positions: np.ndarray, largest: Record, near: Record) -> Record:
    """`refit` with only these columns of the largest model, which is by ML. `near` is one that was fitted so."""
    setup = largest.likelihood.setup
    return refit(restricted(setup, positions), largest if needs_largest(setup) else near)


def refit(setup: Setup, near: Record) -> Record:
    """The maximum likelihood of `setup`, as a record that is good for likelihoods and deviances but not for Wald tests.

    `near` is a fit to the same rows, and the largest model if `needs_largest`.
    """
    setup = setup.by_ml() if setup.specification.reml else setup
    if needs_largest(setup) and setup.columns[0].frame is near.likelihood.setup.columns[0].frame:
        return _penalised(setup, near) if setup.specification.firth else _least_squares(setup, near)
    return _record(setup, _maximum(setup, near))


def start_from(setup: Setup, near: Record) -> np.ndarray | None:
    """The maximum of the neighbour's quadratic approximation over these columns; None if that is no guide."""
    target, source, solution = setup.columns[0], near.likelihood.setup.columns[0], near.likelihood.solution
    if target.frame is not source.frame or not solution.converged or np.abs(solution.step).max() > 1e-2:
        return None
    width, rank, mapping = source.predictor.width, len(target.kept), overlap(target, source)
    part = mapping @ solution.x[:width]
    if 0 < rank < len(source.kept) and np.isclose((mapping**2).sum(), rank):
        weighted = mapping[:rank] @ solution.curvature[:width, :width]
        part[:rank] = np.linalg.lstsq(weighted @ mapping[:rank].T, weighted @ solution.x[:width], rcond=None)[0]
    return np.concatenate([part, solution.x[width:]])


def _maximum(setup: Setup, near: Record) -> Solution:
    return maximise(setup.problem, start_from(setup, near), setup.specification.max_iter, hessian=False)


def _record(setup: Setup, solution: Solution, **known: float) -> Record:
    """`known` holds the statistics that need not, or must not, be computed from the rows."""
    if not (solution.converged or solution.decrement < 1e-3):
        text = "A refit with other terms did not converge, so the tests and criteria that use it are not reliable."
        warn(text, ConvergenceWarning)
    likelihood = Likelihood(setup, solution, Diagnostics(bool(solution.converged), int(solution.evaluations), 0.0))
    return Record(setup.specification, setup.design.recipe, likelihood, known=known)


def _least_squares(setup: Setup, largest: Record) -> Record:
    """The sum of squares is exactly quadratic, so no row is read."""
    width, rank, n = setup.columns[0].predictor.width, len(setup.columns[0].kept), largest.nobs
    mapping, x = overlap(setup.columns[0], largest.likelihood.setup.columns[0])[:rank], largest.likelihood.solution.x
    gram = largest.likelihood.solution.by_products.precision * np.exp(2 * x[width])
    part = np.linalg.solve(mapping @ gram @ mapping.T, mapping @ gram @ x[:width])
    change = x[:width] - part @ mapping
    squares = largest.deviance + float(change @ gram @ change)
    weights = setup.observed.weights
    with np.errstate(divide="ignore"):
        log_variance = np.log(squares / n)
    constant = n * (1 + np.log(2 * np.pi)) - (0.0 if weights is None else np.log(weights).sum())
    exact: dict[str, Any] = {"x": np.concatenate([part, np.zeros(width - rank), [log_variance / 2]]), "converged": True}
    solution = largest.likelihood.solution._replace(**exact)
    loglik, dispersion = (-(constant + n * log_variance) / 2, squares / (n - rank)) if n > rank else (np.inf, np.nan)
    return _record(setup, solution, deviance=squares, dispersion=dispersion, loglik=float(loglik))


def _penalised(setup: Setup, largest: Record) -> Record:
    """Firth's penalty depends on the columns, so the largest model's stays and the dropped directions are held at 0."""
    own, all_columns = setup.columns[0], largest.likelihood.setup.columns[0]
    turned = setup.with_columns(own.select(np.concatenate([own.kept, all_columns.kept])))
    start = np.where(own.free, overlap(own, all_columns) @ largest.likelihood.solution.x, 0.0)
    solution = maximise(replace(turned.problem, free=setup.problem.free), start, setup.specification.max_iter)
    return _record(setup, solution, loglik=largest.loglik + float(largest.likelihood.solution.value - solution.value))

"""Refits with fewer columns, by the parent's compiled program and from a neighbour's estimate."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.errors import ConvergenceWarning, warn
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.nested.components import Component
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.triangular import upper_inverse
from jaxglm.solve.newton import Solution


def overlap(target: Columns, source: Columns) -> np.ndarray:
    """The matrix that projects one selection's part of x on another's, from the same stored columns."""
    return target.directions.T @ source.directions / target.predictor.unit**2


def is_least_squares(setup: Setup) -> bool:
    """Whether the model is `lm`'s, with sigma estimated, so that every smaller one follows from its cross-products."""
    problem = setup.problem
    return problem.is_linear and not (problem.random or problem.border or problem.penalty) and problem.held is None


def needs_largest(setup: Setup) -> bool:
    """Whether `refit` works from a fit that contains the model, rather than from any neighbour."""
    return bool(setup.specification.firth) or is_least_squares(setup)


def with_only(positions: np.ndarray, largest: Record, near: Record, component: Component) -> Record:
    """The fit by ML with only these columns of the `largest` model. `near` is another such fit, to start from."""
    setup = largest.likelihood.setup
    return refit(component.restricted(setup, positions), largest if needs_largest(setup) else near)


def refit(setup: Setup, near: Record) -> Record:
    """The maximum likelihood of `setup`, as a record that is good for likelihoods and deviances but not for Wald tests.

    `near` is a fit to the same rows, and the largest model if `needs_largest`.
    """
    setup = setup.by_ml() if setup.specification.reml else setup
    if needs_largest(setup) and setup.columns[0].frame is near.likelihood.setup.columns[0].frame:
        return _penalised(setup, near) if setup.specification.firth else _least_squares(setup, near)
    return _record(setup, _maximum(setup, near))


def start_from(setup: Setup, near: Record) -> np.ndarray | None:
    """A start from the estimate of a model that has other fixed terms; None if that is no guide."""
    other, solution = near.likelihood.setup, near.likelihood.solution
    if setup.design.n_rows != other.design.n_rows or not solution.converged or np.abs(solution.step).max() > 1e-2:
        return None
    if setup.submodel_names != other.submodel_names:
        return None
    parts, (coefs, *rest) = [], other.problem.positions
    for target, source, index in zip(setup.columns, other.columns, coefs):
        own = solution.x[index]
        if target is source:
            parts.append(own)
        elif target.frame is source.frame:
            parts.append(_best_within(target, source, own, solution.curvature[index[:, None], index]))
        else:
            parts.append(target.predictor.project_on_host(source.times(own, setup.design.n_rows)))
    return np.concatenate([*parts, *(solution.x[index] for index in rest)])


def _best_within(target: Columns, source: Columns, estimate: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The maximum of a quadratic approximation over the target's columns, if those are fewer; else a projection."""
    rank, mapping = len(target.kept), overlap(target, source)
    part = mapping @ estimate
    if 0 < rank < len(source.kept) and np.isclose((mapping**2).sum(), rank):
        weighted = mapping[:rank] @ curvature
        reduced = weighted @ mapping[:rank].T
        ridge = 1e-12 * np.abs(reduced).max() + 1e-300  # It leaves flat directions where they are.
        part[:rank] += np.linalg.solve(reduced + ridge * np.eye(rank), weighted @ estimate - reduced @ part[:rank])
    return part


def _maximum(setup: Setup, near: Record) -> Solution:
    return maximise(setup.problem, start_from(setup, near), setup.specification.max_iter, hessian=False)


def _record(setup: Setup, solution: Solution, **known: float) -> Record:
    """A refit as a record. `known` holds the statistics that need not, or must not, be computed from the rows."""
    if not (solution.converged or solution.decrement < 1e-3):
        text = "A refit with other terms did not converge, so the tests and criteria that use it are not reliable."
        warn(text, ConvergenceWarning)
    likelihood = Likelihood(setup, solution, Diagnostics(bool(solution.converged), int(solution.evaluations), 0.0))
    return Record(setup.specification, setup.design.recipe, likelihood, known=known)


def _gram(largest: Record) -> np.ndarray:
    """X'WX of a least-squares fit, for its part of x."""
    solution = largest.likelihood.solution
    return solution.by_products.precision * np.exp(2 * solution.x[-1])


def _statistics(squares: float, rank: int, n: int, log_weights: float) -> dict[str, Any]:
    """The statistics of a least-squares fit, from its sum of squares."""
    with np.errstate(divide="ignore"):
        loglik = (log_weights - n * (1 + np.log(2 * np.pi * squares / n))) / 2
    loglik, dispersion = (loglik, squares / (n - rank)) if n > rank else (np.inf, np.nan)
    counts = {"nobs": n, "n_params": rank + 1, "df_resid": n - rank}
    return counts | {"deviance": squares, "dispersion": dispersion, "loglik": float(loglik)}


def _log_weights(fit: Record) -> float:
    return 0.0 if fit.observed.weights is None else np.log(fit.observed.weights).sum()


def _least_squares(setup: Setup, largest: Record) -> Record:
    """A smaller least-squares fit. Its sum of squares is exactly quadratic in x, so no row is read."""
    width, rank, n = setup.columns[0].predictor.width, len(setup.columns[0].kept), largest.nobs
    mapping, x = overlap(setup.columns[0], largest.likelihood.setup.columns[0])[:rank], largest.likelihood.solution.x
    gram = _gram(largest)
    weighted = mapping @ gram
    part = np.linalg.solve(weighted @ mapping.T, weighted @ x[:width])
    change = x[:width] - part @ mapping
    squares = largest.deviance + float(change @ gram @ change)
    with np.errstate(divide="ignore"):
        log_sigma = np.log(squares / n) / 2
    exact: dict[str, Any] = {"x": np.concatenate([part, np.zeros(width - rank), [log_sigma]]), "converged": True}
    solution = largest.likelihood.solution._replace(**exact)
    return _record(setup, solution, **_statistics(squares, rank, n, _log_weights(largest)))


class Omissions:
    """What a least-squares fit loses without some coefficients b: b' V^-1 b, where V is their block of (X'WX)^-1.

    One factorisation thus serves every term.
    """

    def __init__(self, fit: Record, positions: np.ndarray, largest: Record) -> None:
        """The fit has the columns at these `positions` of the largest model's design."""
        own, whole = fit.likelihood.setup.columns[0], largest.likelihood.setup.columns[0]
        rank, gram = len(own.kept), _gram(largest)
        if own is not whole:
            mapping = overlap(own, whole)
            gram = mapping @ gram @ mapping.T
        self._own, self._half = own, np.linalg.cholesky(gram[:rank, :rank]).T
        self._effects = self._half @ fit.likelihood.solution.x[:rank]
        self._beta = own.coef(fit.likelihood.solution.x[:-1])
        self._fit, self._positions, self._log_weights = fit, positions, _log_weights(fit)
        # Without a column that takes part in an alias, another would take its place.
        self._is_entangled = np.ones(len(own.names), bool)
        aliased = np.setdiff1d(positions, own.kept)
        self._is_entangled[own.kept] = own.aliases()[:, aliased].any(1) if len(aliased) else False

    @cached_property
    def _root(self) -> np.ndarray:
        return self._own.in_callers_units(upper_inverse(self._half))

    def keeping(self, positions: np.ndarray) -> Record | None:
        """The statistics of the fit with only these columns; None if that takes a refit."""
        fit, dropped = self._fit, np.setdiff1d(self._positions, positions)
        if np.array_equal(positions, self._positions[: len(positions)]):
            lost = self._effects[np.isin(self._own.kept, dropped)]  # The factor is triangular in the columns' order.
        elif self._is_entangled[dropped].any():
            return None
        else:
            lost = np.linalg.solve(np.transpose(np.linalg.qr(self._root[dropped].T, mode="r")), self._beta[dropped])
        known = _statistics(fit.deviance + float(lost @ lost), fit.rank - len(lost), fit.nobs, self._log_weights)
        return Record(fit.specification, fit.recipe, None, known=known)

    def contrasts(self, positions: np.ndarray) -> np.ndarray:
        """The contrasts that are 0 in the model with only these columns, if `keeping` gave that model."""
        return 1.0 * (np.setdiff1d(self._own.kept, positions)[:, None] == np.arange(len(self._beta)))


def _penalised(setup: Setup, largest: Record) -> Record:
    """Firth's penalty depends on the columns, so the largest model's stays and the dropped directions are held at 0."""
    own, all_columns = setup.columns[0], largest.likelihood.setup.columns[0]
    turned = setup.with_columns(own.select(np.concatenate([own.kept, all_columns.kept])))
    start = np.where(own.free, overlap(own, all_columns) @ largest.likelihood.solution.x, 0.0)
    solution = maximise(replace(turned.problem, free=setup.problem.free), start, setup.specification.max_iter)
    return _record(setup, solution, loglik=largest.loglik + float(largest.likelihood.solution.value - solution.value))

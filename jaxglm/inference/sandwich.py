"""Covariances that stay right when the model's variance is wrong: HC0 to HC3, and cluster-robust."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.groups import Group
from jaxglm.fitting.record import Record
from jaxglm.fitting.uncertainty import invert_information
from jaxglm.inference.leverage import working_values
from jaxglm.model.blocks import sum_by
from jaxglm.model.density import expansion, log_densities, prepare_rows
from jaxglm.model.elimination import factorise
from jaxglm.model.inverses import invert
from jaxglm.model.laplace import Laplace
from jaxglm.model.modes import effects_of
from jaxglm.model.problem import Problem
from jaxglm.solve.programs import program

_KINDS = ("HC0", "HC1", "HC2", "HC3")
_CHUNK_CELLS = 2**18


def robust_covariance(fit: Record, kind: str | None, cluster: Any) -> tuple[np.ndarray, int | None]:
    """The covariance of the solver's estimated coefficients, and the number of clusters if there are any."""
    kind = "HC1" if kind is None else str(kind).upper()
    check_choice("cov", kind, _KINDS)
    codes = None if cluster is None else _cluster_codes(fit, cluster)
    _check_independence(fit, codes)
    n, rank = fit.nobs, fit.rank
    if n <= rank:
        raise InputError("The fit has no residual degrees of freedom, so it has no robust covariance.")
    if codes is None:
        total = sum(chunk.T @ chunk for _, chunk in _influences(fit, {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)))
        return np.asarray(total) * (n / (n - rank) if kind == "HC1" else 1.0), None
    if kind in ("HC2", "HC3"):
        raise InputError(f"{kind} corrects single rows, not clusters. With cluster=, use cov='HC0' or 'HC1'.")
    n_clusters = int(codes.max()) + 1
    totals = np.zeros(n_clusters * rank)
    if fit.is_mixed and not fit.is_linear:
        parts = _group_influences(fit, codes)
    else:
        parts = ((codes[rows], chunk) for rows, chunk in _influences(fit, 0.0))
    for clusters, chunk in parts:
        np.add.at(totals, (clusters[:, None] * rank + np.arange(rank)).ravel(), chunk.ravel())
    by_cluster = totals.reshape(n_clusters, rank)
    correction = n_clusters / (n_clusters - 1) * ((n - 1) / (n - rank) if kind == "HC1" else 1.0)
    return correction * by_cluster.T @ by_cluster, n_clusters


def _cluster_codes(fit: Record, cluster: Any) -> np.ndarray:
    design = fit.setup.design
    groups = {group.name: group for group in fit.setup.groups}
    if isinstance(cluster, str) and cluster in groups:
        codes = groups[cluster].factor.codes
    elif isinstance(cluster, str):
        codes = design.table.factor(cluster).take(design.rows).codes
    elif np.shape(cluster) == (design.table.n_rows,):
        codes = pd.factorize(pd.Series(cluster))[0][slice(None) if design.rows is None else design.rows]
    else:
        raise InputError(f"cluster must be a column name, or one label for each of the {design.table.n_rows:,} rows.")
    name = cluster if isinstance(cluster, str) else "cluster"
    if (codes < 0).any():
        raise InputError(f"{name} is missing in {(codes < 0).sum():,} of the fit's rows, so they are in no cluster.")
    codes = pd.factorize(codes)[0]
    if not codes.any():
        raise InputError(f"{name} has only one level, and a cluster-robust covariance needs several.")
    return codes


def _check_independence(fit: Record, codes: np.ndarray | None) -> None:
    for group in fit.setup.groups:
        if codes is None:
            raise InputError(f"Rows are not independent within {group.name}, so pass cluster={group.name!r}.")
        if (_cluster_of_levels(group, codes)[group.factor.codes] != codes).any():
            raise InputError(
                f"Levels of {group.name} span several clusters, so the clusters are not independent. Cluster by a "
                "column in which every grouping factor is nested."
            )


def _cluster_of_levels(group: Group, codes: np.ndarray) -> np.ndarray:
    clusters = np.zeros(group.n_levels, int)
    clusters[group.factor.codes] = codes
    return clusters


def _group_influences(fit: Record, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each grouping factor of a `glmer` fit, its levels' clusters and their effects on the coefficients."""
    problem = fit.setup.problem
    assert problem.random is not None
    if problem.nagq > 1 or problem.random.layout.dense:
        raise InputError(
            "A cluster-robust covariance of glmer needs nagq=1 and nested grouping factors, so that the likelihood "
            "is a sum over groups. Use fit.bootstrap(1000, kind='cluster')."
        )
    for group, scores in zip(fit.setup.groups, _group_scores(problem, fit.solution.x)):
        yield _cluster_of_levels(group, codes), scores[: group.n_levels] @ fit.x_cov_observed[:, : fit.rank]


@program
def _group_scores(problem: Problem, x: Array) -> list[Array]:
    """The gradient of each group's share of the Laplace likelihood. A row counts with its innermost group."""
    model = Laplace(problem)
    random = model.random

    def shares(x: Array) -> list[Array]:
        _, shared, theta = problem.split(x)
        alpha, covariances = model.modes(x), random.covariances(theta)
        effects, (fixed, *others) = effects_of(covariances, alpha), problem.linear_predictors(x)
        values, _, weights = expansion(problem, model.rows, (fixed + random.times(effects), *others), shared)
        found = [-(a * b).sum(1) / 2 for a, b in zip(alpha, effects)]
        for level, step in zip(random.layout.chain, factorise(random, weights, covariances).steps):
            found[level.factor] += invert(step.inverse)[1] / 2
        innermost = random.layout.chain[0].factor
        found[innermost] += sum_by(values, random.factors[innermost].codes, random.factors[innermost].n_groups)
        return found

    return jax.jacfwd(shares)(x)


def _influences(fit: Record, leverage_power: float) -> Iterator[tuple[slice, np.ndarray]]:
    """Each row's first-order effect on the coefficients, over (1 - leverage) to a power, a chunk at a time."""
    setup, rank, n_rows = fit.setup, fit.rank, fit.setup.design.n_rows
    bread, scores, shared_scores, weights = _scores(fit)
    unit_covariance = _inverse_gram(fit, weights) if leverage_power else None
    size = _CHUNK_CELLS // len(bread) + 1
    for rows in (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)):
        designs = [_design_rows(columns, rows) for columns in setup.columns]
        parts = [design * score[rows, None] for design, score in zip(designs, scores)]
        chunk = np.concatenate([*parts, shared_scores[rows]], axis=1) @ bread[:, :rank]
        if unit_covariance is not None:
            left = 1 - weights[rows] * ((designs[0] @ unit_covariance) * designs[0]).sum(1)
            if left.min() < 1e-9:
                raise InputError("A row has leverage 1, so HC2 and HC3 are undefined. Use cov='HC1'.")
            chunk /= left[:, None] ** leverage_power
        yield rows, chunk


def _scores(fit: Record) -> tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]:
    """The inverse information; each row's score in each predictor and in the shared parameters; and its weight."""
    if fit.is_linear or fit.is_classical:
        weights, scores = working_values(fit)
        bread = fit.x_cov / fit.sigma**2 if fit.is_mixed else _inverse_gram(fit, weights)
        return bread, [scores], np.zeros((len(scores), 0)), weights
    scores, shared_scores = _row_scores(fit.setup.problem, fit.solution.x)
    return fit.x_cov_observed, scores, shared_scores, fit.pointwise("curvature")[0].clip(0)


def _inverse_gram(fit: Record, weights: np.ndarray) -> np.ndarray:
    mean = fit.setup.columns[0]
    return invert_information(mean.gram(weights), mean.free, len(mean.free))


@program
def _row_scores(problem: Problem, x: Array) -> tuple[list[Array], Array]:
    rows, etas = prepare_rows(problem.family, problem.observations), problem.linear_predictors(x)
    shared = problem.split(x).shared
    scores = jax.grad(lambda etas: log_densities(problem, rows, etas, shared).sum())(etas)
    return list(scores), jax.jacfwd(lambda shared: log_densities(problem, rows, etas, shared))(shared)


def _design_rows(columns: Columns, rows: slice) -> np.ndarray:
    stored = columns.predictor.stored
    dense, *by_level = np.split(columns.predictor.basis, np.cumsum(stored.widths[:-1]))
    total = np.asarray(stored.dense)[:, rows].T @ dense
    for values, codes in zip(by_level, stored.codes):
        total += values[np.asarray(codes)[rows]]
    return total

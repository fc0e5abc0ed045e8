"""Covariances that stay right when the model's variance is wrong: HC0 to HC3, and cluster-robust."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.derived.deletions import Deletions, working_values
from jaxglm.fitting.information import covariance_root, invert_information
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.model.blocks import block_diagonal, sum_by
from jaxglm.model.density import expansion, log_densities, prepare_rows
from jaxglm.model.elimination import factorise
from jaxglm.model.inverses import invert
from jaxglm.model.laplace import Laplace
from jaxglm.model.layout import parents_of
from jaxglm.model.modes import effects_of
from jaxglm.model.predictor import Gram, Stored
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import fold_rows

_KINDS = ("HC0", "HC1", "HC2", "HC3")


def robust_root(fit: Likelihood, kind: str | None, cluster: Any) -> tuple[np.ndarray, int | None]:
    """The `root` of a robust `Uncertainty`, and the number of clusters if there are any."""
    covariance, n_clusters = _covariance(fit, kind, cluster)
    root = np.pad(covariance_root(covariance), [(0, len(fit.problem.free) - len(covariance)), (0, 0)])
    return fit.setup.in_callers_units(root), n_clusters


def _covariance(fit: Likelihood, kind: str | None, cluster: Any) -> tuple[np.ndarray, int | None]:
    kind = "HC1" if kind is None else str(kind).upper()
    check_choice("cov", kind, _KINDS)
    codes = None if cluster is None else _cluster_codes(fit, cluster)
    _check_independence(fit, codes)
    n, rank = fit.n_counted, fit.rank
    if n <= rank:
        raise InputError("The fit has no residual degrees of freedom, so it has no robust covariance.")
    if codes is None:
        return _by_rows(fit, kind), None
    if kind in ("HC2", "HC3"):
        raise InputError(f"{kind} corrects single rows, not clusters. With cluster=, use cov='HC0' or 'HC1'.")
    n_clusters = int(codes.max()) + 1
    if fit.groups and not fit.problem.is_linear:
        bread, totals = fit.observed_cov, _group_totals(fit, codes, n_clusters)
    else:
        bread, scores, shared = _scores(fit)
        parts = [_totals(columns, score, codes, n_clusters) for columns, score in zip(fit.setup.columns, scores)]
        totals = np.column_stack([*parts, *(np.bincount(codes, score, n_clusters) for score in shared)])
    by_cluster = totals @ bread
    correction = n_clusters / (n_clusters - 1) * ((n - 1) / (n - rank) if kind == "HC1" else 1.0)
    return correction * by_cluster.T @ by_cluster, n_clusters


def _cluster_codes(fit: Likelihood, cluster: Any) -> np.ndarray:
    codes = fit.design.labels("cluster", cluster).codes
    name = cluster if isinstance(cluster, str) else "cluster"
    if (codes < 0).any():
        raise InputError(f"{name} is missing in {(codes < 0).sum():,} of the fit's rows, so they are in no cluster.")
    if not codes.any():
        raise InputError(f"{name} has only one level, and a cluster-robust covariance needs several.")
    return codes.astype(np.intp)


def _check_independence(fit: Likelihood, codes: np.ndarray | None) -> None:
    for group in fit.setup.groups:
        if codes is None:
            raise InputError(f"Rows are not independent within {group.name}, so pass cluster={group.name!r}.")
        if parents_of(group.factor.codes, codes) is None:
            raise InputError(
                f"Levels of {group.name} span several clusters, so the clusters are not independent. Cluster by a "
                "column in which every grouping factor is nested."
            )


def _group_totals(fit: Likelihood, codes: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each cluster's score in a `glmer` fit."""
    problem = fit.problem
    assert problem.random is not None
    if problem.random.layout.dense:
        raise InputError(
            "A cluster-robust covariance of glmer needs nested grouping factors, so that the likelihood "
            "is a sum over groups. Use fit.bootstrap(1000, kind='cluster')."
        )
    totals = np.zeros((n_clusters, len(fit.solution.x)))
    for group, scores in zip(fit.setup.groups, _group_scores(problem, fit.solution.x)):
        clusters: Any = parents_of(group.factor.codes, codes)
        np.add.at(totals, clusters, scores[: group.n_levels])
    return totals


@program
def _group_scores(problem: Problem, x: Array) -> list[Array]:
    """The gradient of each group's share of the likelihood. A row counts with its innermost group."""
    model = Laplace(problem)
    random = model.random

    def shares(x: Array) -> list[Array]:
        _, shared, theta = problem.split(x)
        alpha, covariances = model.modes(x), random.covariances(theta)
        effects, (fixed, *others) = effects_of(covariances, alpha), problem.linear_predictors(x)
        etas = (fixed + random.times(effects), *others)
        values, _, weights = local = expansion(problem, model.rows, etas, shared)
        found = [-(a * b).sum(1) / 2 for a, b in zip(alpha, effects)]
        for level, step in zip(random.layout.chain, factorise(random, weights, covariances).steps):
            found[level.factor] += invert(step.inverse)[1] / 2
        innermost = random.layout.chain[0].factor
        found[innermost] += sum_by(values, random.factors[innermost].codes, random.factors[innermost].n_groups)
        if problem.rule is not None:
            found[problem.rule.factor] += model.correction(etas, shared, theta, local)[0]
        return found

    return jax.jacfwd(shares)(x)


def _totals(columns: Columns, scores: np.ndarray, codes: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each cluster's score in one predictor's part of x."""
    stored, n_rows = columns.predictor.stored, len(codes)
    parts = [np.bincount(codes, scores * column[:n_rows], n_clusters) for column in np.asarray(stored.dense)]
    for levels, width in zip(stored.codes, stored.n_levels):
        parts.append(np.bincount(codes * width + np.asarray(levels)[:n_rows], scores, n_clusters * width))
    return np.hstack([part.reshape(n_clusters, -1) for part in parts]) @ columns.predictor.basis


def _by_rows(fit: Likelihood, kind: str) -> np.ndarray:
    bread, scores, shared = _scores(fit)
    factors = np.full(len(scores[0]), fit.n_counted / (fit.n_counted - fit.rank) if kind == "HC1" else 1.0)
    if kind in ("HC2", "HC3"):
        if (left := 1 - Deletions(fit).hat).min() < 1e-9:
            raise InputError("A row has leverage 1, so HC2 and HC3 are undefined. Use cov='HC1'.")
        factors = 1 / left if kind == "HC2" else 1 / left**2
    padding = (0, fit.problem.n_rows - len(factors))
    rows = jax.tree.map(lambda values: np.pad(values, padding), (scores, shared, factors))
    return bread @ _meat(fit.problem, *rows) @ bread


@program
def _meat(problem: Problem, scores: list[Array], shared: list[Array], factors: Array) -> Array:
    """The sum of the outer products of the rows' scores in x, each times its factor."""
    designs = [predictor.stored for predictor in problem.predictors] + [Stored(jnp.ones((1, len(factors))))] * len(
        shared
    )
    basis = block_diagonal([predictor.basis for predictor in problem.predictors] + [jnp.ones((1, 1))] * len(shared))

    def add(total: Gram, tile: tuple[list[Stored], list[Array], Array]) -> Gram:
        designs, scores, factors = tile
        return total.add(designs, [[factors * a * b for b in scores] for a in scores])

    return basis.T @ fold_rows(add, Gram.zeros(designs), (designs, scores + shared, factors)).matrix() @ basis


def _scores(fit: Likelihood) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """The inverse information, and the rows' scores in each predictor and in each shared parameter."""
    if fit.problem.is_linear or fit.is_classical:
        (weights, score), mean = working_values(fit), fit.setup.columns[0]
        if fit.groups:
            return fit.x_cov / fit.dispersion, [score], []
        return invert_information(mean.gram(weights), mean.free, len(mean.free)), [score], []
    (scores, shared), n_rows = _row_scores(fit.problem, fit.solution.x), fit.setup.design.n_rows
    return fit.observed_cov, [score[:n_rows] for score in scores], list(shared[:n_rows].T)


@program
def _row_scores(problem: Problem, x: Array) -> tuple[list[Array], Array]:
    rows, etas = prepare_rows(problem.family, problem.observations), problem.linear_predictors(x)
    shared = problem.split(x).shared
    scores = jax.grad(lambda etas: log_densities(problem, rows, etas, shared).sum())(etas)
    return list(scores), jax.jacfwd(lambda shared: log_densities(problem, rows, etas, shared))(shared)

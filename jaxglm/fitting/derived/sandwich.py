"""Covariances that stay right when the model's variance is wrong: HC0 to HC3, and cluster-robust.

Each is B S B, where the bread B is the inverse information and the meat S a sum of the outer products of scores.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NoReturn

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.correlation.visits import visits_of
from jaxglm.fitting.derived.cluster_leverages import corrected_scores
from jaxglm.fitting.derived.deletions import Deletions, working_information, working_scale, working_values
from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty
from jaxglm.model.blocks import sum_by
from jaxglm.model.density import expansion, log_densities, prepare_rows
from jaxglm.model.elimination import factorise
from jaxglm.model.inverses import invert
from jaxglm.model.laplace import Laplace
from jaxglm.model.layout import parents_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program

_VANISHING = 1e-11  # a robust variance below this share of the model's is what rounding and the optimiser left of 0
_INFINITE = 1e4  # in a separated fit, a variance of x above this is that of an infinite coefficient


def sandwich(fit: Likelihood, kind: str, clusters: Sequence[np.ndarray]) -> Uncertainty:
    """The covariance of the `kind` "HC0" to "HC3" or "CR2".

    `clusters` has an array for each way to cluster, with a code for every row. The codes run from 0 without gaps.
    """
    _check_integrals(fit)
    _check_independence(fit, clusters)
    n, rank = fit.n_counted, fit.rank
    if n <= rank:
        raise InputError("The fit has no residual degrees of freedom, so it has no robust covariance.")
    bread = _bread(fit)
    rule: DegreesOfFreedom
    if kind == "CR2":
        scores, rule = corrected_scores(fit, bread, clusters[0])
        meat = scores.T @ scores
    elif clusters:
        meat = bread.T @ _by_clusters(fit, clusters) @ bread
        meat *= (n - 1) / (n - rank) if kind == "HC1" else 1.0
        rule = DegreesOfFreedom("cluster", min(fit.df_resid, *(_count(fit, codes) - 1 for codes in clusters)))
    else:
        meat = bread.T @ _meat(fit, None, _row_factors(fit, kind)) @ bread
        rule = DegreesOfFreedom("residual", fit.df_resid)
    root, deficit = (fit.setup.in_callers_units(part) for part in _roots(fit, bread, meat))
    if fit.problem.residuals:  # The variances get no robust errors, which must not pass for errors of 0.
        of_variances = np.eye(len(fit.problem.free))[:, fit.width :] * _VANISHING
        deficit = np.hstack([deficit, fit.setup.in_callers_units(of_variances)])
    return Uncertainty(root, rule, resolution=1e-7, deficit=deficit if deficit.size else None)


def _roots(fit: Likelihood, bread: np.ndarray, meat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `root` and the `deficit` of the `Uncertainty` in x, from the meat along the columns of `bread`."""
    if not np.isfinite(meat).all():
        return bread + np.nan, bread[:, :0]
    dispersion = working_scale(fit)
    if fit.diagnostics.infinite:
        # The scores of separated rows vanish, and would give an infinite coefficient a small variance.
        _, sds, axes = np.linalg.svd(bread, full_matrices=False)
        lost = axes[sds**2 > _INFINITE]
        meat = meat + max(dispersion, 1.0) * lost.T @ lost
    values, vectors = np.linalg.eigh(meat)
    least, axes = _VANISHING * values.max(initial=dispersion), bread @ vectors
    lacking = values < least
    return axes * np.sqrt(values * ~lacking), axes[:, lacking] * np.sqrt(np.maximum(-values[lacking], least))


def _is_least_squares(fit: Likelihood) -> bool:
    """Whether the sandwich is that of the mean's coefficients alone, in which the dispersion cancels."""
    return fit.problem.is_exact or fit.is_classical


def _bread(fit: Likelihood) -> np.ndarray:
    """A root of the inverse information."""
    if not _is_least_squares(fit):
        return covariance_root(fit.observed_cov)
    if fit.groups or fit.problem.penalty or fit.problem.residuals:
        return covariance_root(fit.x_cov[: fit.width, : fit.width] / working_scale(fit))
    return covariance_root(fit.inverse(working_information(fit, working_values(fit))))


def _check_integrals(fit: Likelihood) -> None:
    """A sandwich needs a criterion that is a sum over independent parts."""
    if fit.is_additive:
        raise InputError(
            "A gam's errors allow for its penalties, which a robust covariance would not. For clusters add a term such "
            "as (1 | g), for unequal variances a submodel of the dispersion, or use fit.bootstrap(1000, kind='case')."
        )
    if fit.problem.border:
        raise InputError("A robust covariance needs this model's fit by ML. Use fit.update(reml=False).robust(...).")
    for group in fit.groups:
        if group.is_related:
            raise InputError(
                f"All levels of {group.name} are correlated, so there are no independent clusters for a robust "
                "covariance. Use fit.bootstrap(1000)."
            )


def _check_independence(fit: Likelihood, clusters: Sequence[np.ndarray]) -> None:
    dependent = {group.name: group.factor.codes for group in fit.groups}
    if term := fit.setup.specification.term:
        if (groups := visits_of(fit.setup).groups) is None:
            raise InputError(
                f"{term.label} makes all rows one series, so there are no independent clusters for a robust "
                "covariance. Use fit.bootstrap(1000)."
            )
        dependent[":".join(node.title for node in term.groups if node is not term.arm)] = groups.codes
    if dependent and not clusters:
        _ask_for_clusters(fit, dependent)
    for name, own in dependent.items():
        if any(parents_of(own, codes) is None for codes in clusters):
            raise InputError(
                f"Levels of {name} span several clusters, so the clusters are not independent. Cluster by a "
                "column in which every grouping factor is nested."
            )


def _ask_for_clusters(fit: Likelihood, dependent: dict[str, np.ndarray]) -> NoReturn:
    """Name the outermost of the groupings within which rows are `dependent`, since only that one will do."""
    name = min(dependent, key=lambda name: dependent[name].max())
    if any(parents_of(own, dependent[name]) is None for own in dependent.values()):
        raise InputError(
            f"Rows are not independent within {' or '.join(dependent)}, and none of those contains the others. Pass "
            "cluster= a column in which they are all nested, or use fit.bootstrap(1000)."
        )
    has_name = name in fit.design.table or any(group.name == name for group in fit.groups)
    way = f"cluster={name!r}" if has_name else "cluster= a column with a label for each of those groups"
    raise InputError(f"Rows are not independent within {name}, so pass {way}.")


def _count(fit: Likelihood, codes: np.ndarray) -> int:
    """The number of clusters that have a row with any information."""
    if (count := np.count_nonzero(np.bincount(codes, fit.rows.counts))) < 2:
        raise InputError("All rows are in only one cluster, and a cluster-robust covariance needs several.")
    return int(count)


def _by_clusters(fit: Likelihood, clusters: Sequence[np.ndarray]) -> np.ndarray:
    """The meat. With several ways to cluster, a pair of rows counts once however many clusters it shares."""
    total: Any = 0.0
    for n_ways in range(1, len(clusters) + 1):
        for codes, *others in combinations(clusters, n_ways):
            for other in others:
                codes = pd.factorize(codes * (other.max() + 1) + other)[0]
            count = _count(fit, codes)
            if fit.groups and not fit.problem.is_exact:
                totals = _group_totals(fit, codes)
                meat = totals.T @ totals
            else:
                meat = _meat(fit, codes)
            total += (-1) ** (n_ways + 1) * count / (count - 1) * meat
    return total


def _row_factors(fit: Likelihood, kind: str) -> Any:
    """What each row's score is multiplied by."""
    if kind in ("HC0", "HC1"):
        return np.sqrt(fit.n_counted / (fit.n_counted - fit.rank)) if kind == "HC1" else 1.0
    if (left := 1 - Deletions(fit).hat).min() < 1e-9:
        raise InputError("A row has leverage 1, so HC2 and HC3 are undefined. Use cov='HC1'.")
    return 1 / np.sqrt(left) if kind == "HC2" else 1 / left


def _meat(fit: Likelihood, codes: np.ndarray | None, factors: Any = 1.0) -> np.ndarray:
    """The sum of the outer products of the clusters' scores in x, or of the rows'. Wide factors stay sparse."""
    from scipy.linalg import block_diag
    from scipy.sparse import csr_array, issparse

    n_rows, (scores, shared) = fit.n_rows, _scores(fit)
    targets = np.arange(n_rows) if codes is None else codes

    def totals(columns: np.ndarray, score: np.ndarray) -> np.ndarray:
        if codes is None:
            return (columns * score).T
        return np.array([np.bincount(codes, score * column) for column in columns]).T

    parts, bases = [], []
    for columns, score in zip(fit.setup.columns, scores):
        stored = columns.predictor.stored
        parts.append(totals(np.asarray(stored.dense)[:, :n_rows], factors * score))
        for levels, width in zip(stored.codes, stored.n_levels):
            parts.append(csr_array((factors * score, (targets, np.asarray(levels)[:n_rows])), (len(parts[0]), width)))
        bases.append(columns.predictor.basis)
    parts += [totals(np.ones((1, 1)), factors * score) for score in shared]
    products = [[a.T @ b for b in parts] for a in parts]
    basis = block_diag(*bases, np.eye(len(shared)))
    return basis.T @ np.block([[p.toarray() if issparse(p) else p for p in row] for row in products]) @ basis


def _scores(fit: Likelihood) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The rows' scores in each predictor and in each shared parameter."""
    if _is_least_squares(fit):
        working = working_values(fit)
        return [slope * working.scores for slope in working.slopes], []
    scores, shared = _row_scores(fit.problem, fit.solution.x)
    return [score[: fit.n_rows] for score in scores], list(shared[: fit.n_rows].T)


@program
def _row_scores(problem: Problem, x: Array) -> tuple[list[Array], Array]:
    rows, etas = prepare_rows(problem.family, problem.observations), problem.linear_predictors(x)
    shared = problem.split(x).shared
    scores = jax.grad(lambda etas: log_densities(problem, rows, etas, shared).sum())(etas)
    return list(scores), jax.jacfwd(lambda shared: log_densities(problem, rows, etas, shared))(shared)


def _group_totals(fit: Likelihood, codes: np.ndarray) -> np.ndarray:
    """Each cluster's score in a `glmer` fit."""
    problem = fit.problem
    assert problem.random is not None
    if problem.random.layout.dense:
        raise InputError(
            "A cluster-robust covariance of this model needs nested grouping factors, so that the likelihood "
            "is a sum over groups. Use fit.bootstrap(1000, kind='cluster')."
        )
    totals = np.zeros((codes.max() + 1, len(fit.solution.x)))
    for group, scores in zip(fit.setup.groups, _group_scores(problem, fit.solution.x)):
        clusters: Any = parents_of(group.factor.codes, codes)
        np.add.at(totals, clusters, scores[: group.n_levels])
    return totals


@program
def _group_scores(problem: Problem, x: Array) -> list[Array]:
    """The gradient of each group's share of the likelihood. A row counts with its innermost group."""
    model = Laplace(problem)
    random = model.random
    assert random is not None

    def shares(x: Array) -> list[Array]:
        _, shared, theta = problem.split(x)
        alpha, covariances = model.modes(x), random.covariances(theta)
        effects = random.effects(covariances, alpha)
        etas = problem.with_effects(problem.linear_predictors(x), effects)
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

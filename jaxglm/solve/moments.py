"""A start for crossed random intercepts in a linear model, where each evaluation inverts a large dense matrix.

Take one factor alone. A level with the weight n has a total t of least-squares residuals, whose variance is v. If
the effects have the variance s, and a row's mean weight is m, then

    E[t^2 / n] = n s + (v - m s),

since the other factors count as noise. Summing over the levels gives s, usually to within a few percent.
"""

import numpy as np

from jaxglm.model.covariances.unstructured import Unstructured
from jaxglm.model.linear import Sums
from jaxglm.model.problem import Problem

_LEAST_SD = 0.1  # relative to sigma; nearer the boundary, the gradient is too weak for a good start


def with_moments(problem: Problem, sums: Sums, start: np.ndarray) -> np.ndarray:
    """The start with theta estimated by moments, or as it is where that does not apply or is implausible."""
    random = problem.random
    if not (problem.is_linear and random and random.layout.dense and len(random.layout.chain) == 1):
        return start
    are_intercepts = all(isinstance(term.structure, Unstructured) for term in random.terms())
    if not are_intercepts or random.is_related or len(problem.positions.theta) != len(random.factors):
        return start
    ends = np.cumsum([random.factors[f].n_groups for f in random.layout.dense])
    weights = dict(zip(random.layout.dense, np.split(2 * np.diagonal(sums.products.dense), ends)))
    weights[random.layout.chain[0].factor] = sums.products.chain[:, 0, 0]
    variance, between, explained = sums.gram[-1, -1] / sums.n_obs, [], 0.0
    with np.errstate(all="ignore"):
        for index, totals in enumerate(sums.rhs):
            n, t = weights[index][used := weights[index] > 0], totals[used, 0, -1]
            mean_weight = n.sum() / sums.n_obs
            between.append((t**2 / n - variance).sum() / (n - mean_weight).sum())
            explained += mean_weight * between[-1]
        theta = np.sqrt(np.array(between) / (variance - explained))
    is_plausible = (theta > _LEAST_SD).all() and explained < 0.95 * variance
    return np.append(start[: -len(theta)], theta) if is_plausible else start

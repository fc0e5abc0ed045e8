"""CR2: each cluster's score corrected for the cluster's leverage, as HC2 corrects a row's.

Take coefficients in which the information is the identity, and let M be a cluster's share of it. Under the model the
cluster's score has the covariance M (I - M) at the estimates, so times (I - M)^(-1/2) it has M, as at the true values.
This is Bell and McCaffrey's correction of the whitened residuals, with no matrix of a cluster's rows by its rows.
"""

import numpy as np

from jaxglm.design.limits import check_cells
from jaxglm.errors import InputError
from jaxglm.fitting.derived.deletions import over_covariance, working_loadings, working_values
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.uncertainty import BellMcCaffrey

_NO_LEVERAGE, _FULL_LEVERAGE = 1e-14, 1 - 1e-8


def corrected_scores(fit: Likelihood, bread: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, BellMcCaffrey]:
    """Each cluster's corrected score, and the rule for the degrees of freedom.

    The scores are along the columns of `bread`, which is a root of the inverse information.
    """
    if not (fit.problem.is_exact or fit.is_classical) or (fit.groups and fit.setup.specification.term):
        raise InputError(
            "CR2 corrects the residuals of a least-squares problem, so it is for lm, lmer without correlation=, gls, "
            "mmrm, and R's families in glm and nls without submodels. Use cov='HC1' with cluster=."
        )
    n_rows, width = fit.n_rows, bread.shape[1]
    check_cells("The scores of CR2", n_rows, width)
    working = working_values(fit)
    weights, scores = working.weights, working.scores
    rows = net_of_effects = working_loadings(fit, working, bread)(slice(0, n_rows))
    if fit.groups:
        net_of_effects = working_loadings(fit, working, bread, fit.conditional_modes(weights))(slice(0, n_rows))
    weighted = over_covariance(fit, rows) if weights is None else weights[:, None] * net_of_effects
    rows = np.nan_to_num(rows)  # a fit without errors has a bread of NaN, which then reaches the covariance
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts, corrected, found = np.cumsum(sizes) - sizes, np.empty((len(sizes), width)), []
    for size in np.unique(sizes):
        clusters = np.flatnonzero(sizes == size)
        members = order[starts[clusters, None] + np.arange(size)]
        own = rows[members]
        leverages, directions = _spectra(own, np.nan_to_num(weighted[members]))
        # Where the leverage is 1, as with a coefficient for each cluster, the score is 0 and stays so.
        kept = (leverages > _NO_LEVERAGE) & (leverages < _FULL_LEVERAGE)
        factors = (leverages < _FULL_LEVERAGE) / np.sqrt(1 - leverages * kept)
        corrected[clusters] = (scores[members][:, None] @ own @ directions.mT * factors[:, None] @ directions)[:, 0]
        found.append((directions[kept], leverages[kept], clusters.repeat(kept.sum(1))))
    directions, leverages, clusters = map(np.concatenate, zip(*found))
    basis = fit.setup.in_callers_units(bread)
    rule = BellMcCaffrey("bell-mccaffrey", np.nan, basis, directions=directions, leverages=leverages, clusters=clusters)
    return corrected, rule


def _spectra(rows: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of each cluster's symmetric M = X'(WX), and its eigenvectors as rows.

    `rows` is X and `weighted` is WX. A cluster with fewer rows than columns is decomposed within the span of its rows.
    """
    if rows.shape[1] >= rows.shape[2]:
        values, vectors = np.linalg.eigh(rows.mT @ weighted)
        return values, vectors.mT
    span, triangle = np.linalg.qr(rows.mT)
    values, vectors = np.linalg.eigh(triangle @ (weighted @ span))
    return values, (span @ vectors).mT

"""Covariances: of the estimated parameters, and of the random effects given those."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.independent import expected_information
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.solve.programs import program

_FLAT = 1e-8
_CANONICAL = {"binomial": "logit", "poisson": "log"}


def invert_information(information: np.ndarray, free: np.ndarray, n_leading: int) -> np.ndarray:
    """The inverse over the free parameters; NaN unless the information is positive.

    A singular covariance leaves directions along which the likelihood is flat. Those among the parameters after
    the first `n_leading` are held fixed.
    """
    index = np.flatnonzero(free)
    block = information[index[:, None], index]
    covariance = np.zeros_like(information)
    if not np.isfinite(block).all():
        return covariance + np.nan
    basis = np.diag(1 / np.sqrt(np.abs(np.diagonal(block)) + 1e-12))
    if (split := int(free[:n_leading].sum())) < len(index):
        values, vectors = np.linalg.eigh((basis @ block @ basis)[split:, split:])
        basis = np.concatenate([basis[:, :split], basis[:, split:] @ vectors[:, values > _FLAT]], axis=1)
    values, vectors = np.linalg.eigh(basis.T @ block @ basis)
    if values.min(initial=1) < -1e-6:
        return covariance + np.nan
    axes = basis @ vectors / np.sqrt(np.maximum(values, 1e-16))
    covariance[index[:, None], index] = axes @ axes.T
    return covariance


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R with R R' the covariance, and a column for each parameter that varies."""
    index = np.flatnonzero(np.diagonal(covariance))
    root, sds = np.zeros((len(covariance), len(index))), np.sqrt(np.abs(np.diagonal(covariance)[index, None]))
    if not np.isfinite(covariance).all():
        return root + np.nan
    values, vectors = np.linalg.eigh(covariance[index[:, None], index] / sds / sds.T)
    root[index] = sds * vectors * np.sqrt(values.clip(0))
    return root


def has_observed_equal_expected(problem: Problem) -> bool:
    return _CANONICAL.get(problem.family.traits.constructor or "") == problem.family.link.name and not problem.firth


expected_information_at = program(expected_information)


@program
def row_weights(problem: Problem, x: Array, effects: list[Array]) -> Array:
    """The W of Z'WZ at the modes. In a Gaussian model it is relative to sigma, as theta is."""
    assert problem.random is not None
    _, _, weights, counts = problem.observations
    if problem.is_linear:
        return counts if weights is None else counts * weights
    eta, *others = problem.linear_predictors(x)
    rows = prepare_rows(problem.family, problem.observations)
    return expansion(problem, rows, (eta + problem.random.times(effects), *others), problem.split(x).shared)[2]


@program
def effect_covariances(random: RandomEffects, weights: Array, theta: Array) -> list[Array]:
    """Each group's conditional covariance: a diagonal block of (A + S^-1)^-1, which is d log det / dA there."""
    products, covariances = elimination.cross_products(random, weights), random.covariances(theta)

    def logdet(extra: list[Array]) -> Array:
        return elimination.eliminate(random, products, elimination.by_group(random, covariances), extra).logdet

    return jax.grad(logdet)([jnp.zeros((f.n_groups, f.width, f.width)) for f in random.factors])


@program
def row_variances(random: RandomEffects, weights: Array, theta: Array) -> Array:
    """The conditional variance of each row's Z b, which is d log det / dw. Rows of weight 0 may be new ones."""
    return jax.grad(lambda w: elimination.factorise(random, w, random.covariances(theta)).logdet)(weights)

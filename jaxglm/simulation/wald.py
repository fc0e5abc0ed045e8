"""What a fit's record computes for its tests, for a batch of refits: the same conventions, with an axis more."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.uncertainty import invert_information
from jaxglm.inference.wald.small_sample import Sensitivity
from jaxglm.model.density import log_densities, prepare_rows
from jaxglm.model.independent import expected_information
from jaxglm.model.problem import Problem
from jaxglm.simulation.refits import Found, Refitter
from jaxglm.simulation.shapes import Changes, changed
from jaxglm.solve.batches import in_chunks
from jaxglm.solve.programs import program, to_device


class Uncertainty(NamedTuple):
    """By replicate: the covariance of the mean's part of x, and its degrees of freedom or how to get them."""

    covariance: np.ndarray
    df: np.ndarray
    sensitivities: list[Sensitivity] | None = None


def is_classical(problem: Problem) -> bool:
    return problem.family.classical and problem.random is None and not problem.modelled


def residual_df(problem: Problem, changes: Changes) -> np.ndarray:
    """NaN where there are none."""
    df = changed(problem, changes).observations.counts.sum(-1) - problem.split(problem.free).coefs[0].sum()
    return np.broadcast_to(np.where(df > 0, df, np.nan), len(changes["y"]))


def classical_statistics(refitter: Refitter, changes: Changes, found: Found) -> dict[str, np.ndarray]:
    """R's `deviance`, `pearson` statistic, `loglik`, and expected `information` at unit dispersion."""
    return in_chunks(partial(_classical, to_device(refitter.problem)), (changes, found["x"]), refitter.chunk)


@program
def _classical(problem: Problem, chunk: tuple[Changes, Array]) -> dict[str, Array]:
    family = problem.family

    def one(changes: Changes, x: Array) -> dict[str, Array]:
        own = changed(problem, changes)
        y, trials, weights, counts = own.observations
        etas, shared = own.linear_predictors(x), own.split(x).shared
        unit = x.at[-1].set(0.0) if family.dispersion else x
        raw, prior = own.raw(etas, own.split(unit).shared), counts if weights is None else counts * weights

        def row(y: Array, eta: Array, trials: Array | None) -> tuple[Array, Array]:
            variance = family.var(eta, raw, trials)
            pearson = jnp.where(variance > 0, (y - family.expected(eta, raw, trials)) ** 2 / variance, 0)
            return family.unit_deviance(y, eta, raw, trials), pearson

        deviance, pearson = (jnp.where(counts > 0, values, 0) @ prior for values in jax.vmap(row)(y, etas[0], trials))
        if family.dispersion == "shape":
            shared = family.traits.dispersion_power * jnp.log(deviance / prior.sum())[None]
        loglik = log_densities(own, prepare_rows(family, own.observations), etas, shared).sum()
        return {
            "deviance": deviance,
            "pearson": pearson,
            "loglik": loglik,
            "information": expected_information(own, unit),
        }

    return jax.vmap(one)(*chunk)


def uncertainty(problem: Problem, changes: Changes, found: Found) -> Uncertainty:
    """From a fit by Newton's method, together with its `classical_statistics` for a GLM that R would fit."""
    width, rank = problem.predictors[0].width, int(problem.split(problem.free).coefs[0].sum())
    df, infinite = residual_df(problem, changes), np.full(len(found["x"]), np.inf)
    if problem.is_linear:
        covariance = _invert(found["precision"][:, :rank, :rank])
        if problem.random is None:
            return Uncertainty(covariance * (1 + rank / df)[:, None, None], df)
        in_theta = -covariance[:, None] @ found["precision_slopes"][..., :rank, :rank] @ covariance[:, None]
        slopes = np.concatenate([2 * covariance[:, None], in_theta], axis=1)
        spread = _observed(problem, found)[:, width:, width:]
        return Uncertainty(covariance, df, list(map(Sensitivity, covariance, slopes, spread)))
    if not is_classical(problem):
        return Uncertainty(_observed(problem, found)[:, :rank, :rank], infinite)
    covariance = _invert(found["information"][:, :rank, :rank])
    if problem.family.dispersion is None:
        return Uncertainty(covariance, infinite)
    return Uncertainty(covariance * (found["pearson"] / df)[:, None, None], df)


def _invert(matrices: np.ndarray) -> np.ndarray:
    """NaN for those of failed replicates."""
    usable = np.isfinite(matrices).all((1, 2))
    usable[usable] = np.linalg.slogdet(matrices[usable])[0] > 0
    inverses = np.full(matrices.shape, np.nan)
    inverses[usable] = np.linalg.inv(matrices[usable])
    return inverses


def _observed(problem: Problem, found: Found) -> np.ndarray:
    """The inverse observed information, holding fixed the directions along which a singular fit is flat."""
    inverse = found["inverse"].copy()
    inflation = np.abs(np.diagonal(inverse * found["curvature"], axis1=1, axis2=2)).max(1)
    for row in np.flatnonzero(found["converged"] & (inflation > 1e4)):
        inverse[row] = invert_information(found["curvature"][row], problem.free, problem.predictors[0].width)
    return inverse

"""What the random effects add to the uncertainty of a row's linear predictor."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting import uncertainty
from jaxglm.fitting.record import Record
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.tiles import bucket, pad_rows
from jaxglm.solve.programs import program


def mode_roots(fit: Record) -> list[np.ndarray]:
    """How each factor's modes move with the fixed effects, along the columns of `cov_root`: (levels, k, columns)."""
    problem = fit.setup.problem
    assert problem.random is not None
    slopes = uncertainty.effect_slopes(problem, fit.row_weights, problem.split(fit.solution.x).theta)
    root = problem.split(fit.x_root).coefs[0]
    return [-np.asarray(factor.scaling) @ (slope @ root) for factor, slope in zip(problem.random.factors, slopes)]


def varcorr_roots(fit: Record) -> list[np.ndarray]:
    """How each of `varcorr` moves along the columns of `cov_root`: (k, k, columns)."""
    problem = fit.setup.problem
    slopes = _covariance_slopes(problem.random, problem.split(fit.solution.x).theta)
    return [slope @ problem.split(fit.x_root).theta for slope in slopes]


@program
def _covariance_slopes(random: RandomEffects, theta: Array) -> list[Array]:
    slopes = jax.jacfwd(random.covariances)(theta)
    return [jnp.einsum("ia,abt,jb->ijt", f.scaling, slope, f.scaling) for f, slope in zip(random.factors, slopes)]


def conditional_variances(fit: Record, rows: list[tuple[np.ndarray, np.ndarray]] | None = None) -> np.ndarray:
    """The variance of z'b given the data and the parameters, on the fitted rows or on others.

    `rows` holds each factor's codes and (rows, k) columns. An unseen level, with code -1, adds nothing here.
    """
    problem, weights = fit.setup.problem, fit.row_weights
    random, span = problem.random, slice(fit.setup.design.n_rows)
    assert random is not None
    if rows is not None:
        span = slice(len(weights), len(weights) + len(rows[0][0]))
        size, factors = bucket(span.stop), []
        fitted = [np.asarray(factor.codes) for factor in random.factors]
        for index, (factor, (codes, columns)) in enumerate(zip(random.factors, rows)):
            z = np.hstack([factor.z, (columns @ np.asarray(factor.scaling)).T * (codes >= 0)])
            codes = np.append(fitted[index], _with_stand_ins(index, fitted, [codes for codes, _ in rows]))
            factors.append(replace(factor, codes=pad_rows(codes, size), z=pad_rows(z, size)))
        random, weights = RandomEffects.arrange(factors, bucket), np.pad(weights, (0, size - len(weights)))
    variances = uncertainty.row_variances(random, weights, problem.split(fit.solution.x).theta)
    return fit.effects_scale**2 * variances[span].clip(0)


def _with_stand_ins(index: int, fitted: list[np.ndarray], new: list[np.ndarray]) -> np.ndarray:
    """One factor's new codes, with a fitted level for each unseen one, chosen so that nested factors stay nested."""
    if (new[index] >= 0).all():
        return new[index]
    own, donors = fitted[index], np.zeros(len(new[index]), int)
    for other in sorted(range(len(fitted)), key=lambda f: fitted[f].max()):
        parent = np.zeros(own.max() + 1, int)
        parent[own] = fitted[other]
        if np.array_equal(parent[own], fitted[other]):
            a_row = np.zeros(fitted[other].max() + 1, int)
            a_row[fitted[other]] = np.arange(len(own))
            donors = np.where(new[other] >= 0, a_row[new[other]], donors)
    return np.where(new[index] >= 0, new[index], own[donors])

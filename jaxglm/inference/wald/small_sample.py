"""Denominator degrees of freedom in a linear mixed model: Satterthwaite's, and Kenward and Roger's."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.record import Record
from jaxglm.model import elimination
from jaxglm.model.covariance import STRUCTURES
from jaxglm.model.linear import Linear
from jaxglm.model.problem import Problem
from jaxglm.model.tiles import map_tangents
from jaxglm.solve.programs import program


class Sensitivity(NamedTuple):
    """How the covariance of the solver's estimated coefficients depends on the variance parameters.

    Attributes:
        slopes: The derivative of `covariance` in each variance parameter.
        spread: The covariance of the variance parameters.
    """

    covariance: np.ndarray
    slopes: np.ndarray
    spread: np.ndarray

    def df(self, rows: np.ndarray) -> np.ndarray:
        """Of each contrast: those of the chi-square with the mean and variance of its estimated variance."""
        gradients = np.array([((rows @ slope) * rows).sum(1) for slope in self.slopes])
        variances = ((rows @ self.covariance) * rows).sum(1)
        relative = np.divide(gradients, variances, np.full(gradients.shape, np.nan), where=variances > 0)
        return 2 / ((self.spread @ relative) * relative).sum(0)


def satterthwaite(fit: Record) -> Sensitivity:
    """In log sigma and theta, with their observed information."""
    rank, width = fit.rank, fit.setup.columns[0].predictor.width
    covariance = fit.x_cov[:rank, :rank]
    in_theta = -covariance @ fit.exact.by_products["precision_slopes"][:, :rank, :rank] @ covariance
    return Sensitivity(covariance, np.concatenate([2 * covariance[None], in_theta]), fit.x_cov_observed[width:, width:])


def satterthwaite_joint(sensitivity: Sensitivity, rows: np.ndarray) -> float:
    """Fai and Cornelius' denominator, which matches the mean of a sum of independent squared t statistics."""
    each = sensitivity.df(np.linalg.eigh(rows @ sensitivity.covariance @ rows.T)[1].T @ rows)
    if np.ptp(each) <= 1e-4 * each.mean():
        return float(each.mean())
    if each.min() <= 2:
        return 2.0
    return float(2 + len(each) / (1 / (each - 2)).sum())


_adjusted: WeakKeyDictionary[Record, tuple[np.ndarray, Sensitivity]] = WeakKeyDictionary()


def kenward_roger(fit: Record) -> tuple[np.ndarray, Sensitivity]:
    """The inflated covariance; and the plain one's sensitivity to the entries of V, by their expected information."""
    if not fit.reml:
        raise InputError("Kenward and Roger's method needs REML estimates. Refit with reml=True.")
    if fit not in _adjusted:
        _adjusted[fit] = _adjust(fit)
    return _adjusted[fit]


def _adjust(fit: Record) -> tuple[np.ndarray, Sensitivity]:
    problem, rank = fit.setup.problem, fit.rank
    theta = problem.split(fit.solution.x).theta
    traces, double_traces, *matrices = _derivatives(problem, theta, _tangent_point(problem, theta))
    precision, p, q = (matrix[..., :rank, :rank] / fit.dispersion for matrix in matrices)

    # V itself stands in for the residual variance's direction: together with the others, they span the same space.
    k = np.block([[fit.nobs, traces], [traces[:, None], double_traces]])
    p = np.concatenate([-precision[None], p])
    q = np.concatenate([-p[None], np.concatenate([-p[1:, None], q], axis=1)])
    covariance = np.linalg.inv(precision)
    moved = covariance @ p
    information = (k - 2 * np.tensordot(q, covariance, 2) + np.tensordot(moved, moved, ((1, 2), (2, 1)))) / 2
    sizes = np.sqrt(np.abs(np.diagonal(k)) + 1e-290)
    spread = np.linalg.pinv(information / sizes / sizes[:, None], 1e-11, hermitian=True) / sizes / sizes[:, None]
    bias = np.tensordot(spread, q, 2) - (p @ np.tensordot(spread, moved, 1)).sum(0)
    return covariance + covariance @ (bias + bias.T) @ covariance, Sensitivity(covariance, -moved @ covariance, spread)


def _tangent_point(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """A linear structure has the same tangents everywhere but on its boundary, so it takes them from inside."""
    assert problem.random is not None
    terms = [term for factor in problem.random.factors for term in factor.terms]
    linear = [structure in (STRUCTURES["us"], STRUCTURES["diag"]) for structure, _ in terms]
    return np.where(np.repeat(linear, [structure.size(k) for structure, k in terms]), problem.random.start(), theta)


@program
def _derivatives(problem: Problem, theta: Array, tangent_point: Array) -> tuple[Array, ...]:
    """With U = V^-1 and G_i the directions of V: tr(U G_i), tr(U G_i U G_j), X'UX, -X'U G_i UX and X'U G_i U G_j UX."""
    linear, random = Linear(problem), problem.random
    assert random is not None
    estimates, directions = random.covariances(theta), jax.jacfwd(random.covariances)(tangent_point)

    def logdet(move: Array) -> tuple[Array, tuple[Array, list[Array]]]:
        covariances = [s + d @ move for s, d in zip(estimates, directions)]
        value, (reduced, alpha, _) = linear.reduce(elimination.by_group(random, covariances))
        return value, (reduced, alpha)

    (traces, (reduced, alpha)), along = jax.linearize(jax.grad(logdet, has_aux=True), jnp.zeros_like(theta))

    def second(unit: Array) -> tuple[Array, Array, Array]:
        # alpha is Z'UX, so its derivative in direction j is -Z'U G_j UX.
        trace_slopes, (reduced_slope, alpha_slopes) = along(unit)
        pairs = (jnp.tensordot(a, slope, (0, 0)) for a, slope in zip(alpha, alpha_slopes))
        parts = [jnp.tensordot(d, pair, ((0, 1), (0, 2))) for d, pair in zip(directions, pairs)]
        return -trace_slopes, reduced_slope, -sum(parts[1:], parts[0])

    double_traces, p, q = map_tangents(second, len(theta), random.work + random.n_effects * len(reduced))
    return traces, double_traces, reduced, p, q


def kenward_roger_joint(sensitivity: Sensitivity, rows: np.ndarray) -> tuple[float, float]:
    """The denominator degrees of freedom, and the factor by which the F statistic is scaled."""
    q, (covariance, slopes, spread) = len(rows), sensitivity
    if q == 1:
        return float(sensitivity.df(rows)[0]), 1.0
    rows = np.linalg.qr(rows.T)[0].T
    relative = np.linalg.inv(rows @ covariance @ rows.T) @ (rows @ slopes @ rows.T)
    traces = np.trace(relative, axis1=1, axis2=2)
    a1, a2 = traces @ spread @ traces, (spread * np.tensordot(relative, relative, ((1, 2), (2, 1)))).sum()
    if a1 > (1 - 1e-9) * q * a2:  # an exact F test, where the general formula can be 0 / 0
        return float(2 * q / a2), 1.0
    g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    b = (a1 + 6 * a2) / (2 * q) / (3 * q + 2 * (1 - g))
    above, below = ((1 - a2 / q) / (1 - (q - g) * b)) ** 2 * (1 + g * b), 1 - (q + 2 - g) * b
    df = 4 + (q + 2) * below / (above - below)
    scale = df * (1 - a2 / q) / (df - 2)
    return (float(df), float(scale)) if df > 0 and scale > 0 else (np.nan, np.nan)

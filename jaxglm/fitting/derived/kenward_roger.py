"""Kenward and Roger's inflated covariance of a linear mixed model's coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.uncertainty import KenwardRoger, Uncertainty
from jaxglm.model import elimination
from jaxglm.model.linear import Linear
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import map_tangents


def kenward_roger(setup: Setup, fit: Maximum) -> Uncertainty:
    """The variance parameters are the entries of V, with their expected information."""
    problem, rank = fit.problem, fit.rank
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
    basis = setup.in_callers_units(np.eye(len(problem.free), rank))
    df = KenwardRoger("kenward-roger", np.nan, basis, covariance=covariance, slopes=-moved @ covariance, spread=spread)
    return Uncertainty(basis @ covariance_root(covariance + covariance @ (bias + bias.T) @ covariance), df)


def _tangent_point(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """A linear structure has the same tangents everywhere but on its boundary, so it takes them from inside."""
    assert problem.random is not None
    return np.concatenate(
        [t.structure.start(t.k) if t.structure.is_linear else theta[t.theta] for t in problem.random.terms()]
    )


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

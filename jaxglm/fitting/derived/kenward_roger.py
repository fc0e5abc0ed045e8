"""Kenward and Roger's inflated covariance of a linear mixed model's coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.uncertainty import KenwardRoger, Uncertainty
from jaxglm.model import elimination
from jaxglm.model.linear import Linear
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.directions import Directions
from jaxglm.model.residuals.whitened import Placed
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import map_tangents, map_wanted


def kenward_roger(setup: Setup, fit: Maximum) -> Uncertainty:
    """Let V be the covariance of the response, U its inverse, and G_i its derivative in variance parameter i.

    The method rests on P_i = -X'U G_i UX and Q_ij = X'U G_i U G_j UX.
    For the covariance C of the coefficients and W of the variance parameters, the inflated covariance is
    C + 2 C (sum of W_ij (Q_ij - P_i C P_j)) C. Terms in the second derivatives of V are left out.
    """
    covariance, p, spread, weighted_q = (_by_expected if fit.problem.residuals is None else _by_observed)(fit)
    moved = covariance @ p
    bias = weighted_q - (p @ np.tensordot(spread, moved, 1)).sum(0)
    basis = setup.in_callers_units(np.eye(fit.rank))
    df = KenwardRoger("kenward-roger", np.nan, basis, covariance=covariance, slopes=-moved @ covariance, spread=spread)
    return Uncertainty(basis @ covariance_root(covariance + covariance @ (bias + bias.T) @ covariance), df)


def _by_observed(fit: Maximum) -> tuple[np.ndarray, ...]:
    """C, P, W and the sum of W_ij Q_ij, with W from the observed information, as in the package mmrm."""
    rank, width = fit.rank, fit.width
    spread = fit.observed_cov[width:, width:]
    root = covariance_root(spread)
    axes = np.pad(root.T, [(0, len(spread) - root.shape[1]), (width, 0)])
    p, weighted_q = fit.exact.by_products.precision_slopes, _summed_along(fit.problem, fit.solution.x, axes)
    return fit.x_cov[:rank, :rank], p[:, :rank, :rank], spread, weighted_q[:rank, :rank]


@program
def _summed_along(problem: Problem, x: Array, axes: Array) -> Array:
    """The sum of X'U G U G UX over the directions G that these rows of x give."""
    width = problem.predictors[0].width
    directions = Directions(problem, Placed.of(problem, jnp.zeros(width)), x, jnp.eye(width + 1, width))
    return map_wanted(lambda axis: directions.reduced(directions.moved(axis)).gram, axes, axes.any(1)).sum(0)


def _by_expected(fit: Maximum) -> tuple[np.ndarray, ...]:
    """C, P, W and the sum of W_ij Q_ij, with W from the expected information, as in the package pbkrtest."""
    problem, rank = fit.problem, fit.rank
    assert problem.random is not None
    if any(factor.relation and factor.relation.names for factor in problem.random.factors):
        raise InputError("Kenward and Roger's method is not available with a matern term. Use ddf='satterthwaite'.")
    theta = problem.split(fit.solution.x).theta
    traces, double_traces, *matrices = _derivatives(problem, theta, _tangent_point(problem, theta))
    precision, p, q = (matrix[..., :rank, :rank] / fit.dispersion for matrix in matrices)

    # V itself stands in for the residual variance's direction: together with the others, they span the same space.
    k = np.block([[fit.nobs, traces], [traces[:, None], double_traces]])
    p = np.concatenate([-precision[None], p])
    q = np.concatenate([-p[None], np.concatenate([-p[1:, None], q], axis=1)])
    if problem.held is not None:  # a known residual variance is no parameter
        k, p, q = k[1:, 1:], p[1:], q[1:, 1:]
    covariance = np.linalg.inv(precision)
    moved = covariance @ p
    information = (k - 2 * np.tensordot(q, covariance, 2) + np.tensordot(moved, moved, ((1, 2), (2, 1)))) / 2
    sizes = np.sqrt(np.abs(np.diagonal(k)) + 1e-290)
    spread = np.linalg.pinv(information / sizes / sizes[:, None], 1e-11, hermitian=True) / sizes / sizes[:, None]
    return covariance, p, spread, np.tensordot(spread, q, 2)


def _tangent_point(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The theta at which to take the G_i.

    A linear structure's G_i span the same space everywhere but on its boundary, so they are taken from a point inside.
    """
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
        covariances = jax.tree.map(lambda s, d: s + d @ move, estimates, directions)
        value, (reduced, alpha, _) = linear.reduce(elimination.by_group(random, covariances))
        return value, (reduced, alpha)

    (traces, (reduced, alpha)), along = jax.linearize(jax.grad(logdet, has_aux=True), jnp.zeros_like(theta))

    # A relmat's direction is K (x) dSigma, so K goes with alpha and dSigma is left.
    identities = jax.tree.map(lambda s: jnp.eye(len(s)), estimates)
    linked = jax.vmap(random.effects, (None, 2), 2)(identities, alpha)

    def second(unit: Array) -> tuple[Array, Array, Array]:
        # alpha is Z'UX, so its derivative in direction j is -Z'U G_j UX.
        trace_slopes, (reduced_slope, alpha_slopes) = along(unit)
        pairs = (jnp.tensordot(a, slope, (0, 0)) for a, slope in zip(linked, alpha_slopes))
        parts = [jnp.tensordot(d, pair, ((0, 1), (0, 2))) for d, pair in zip(jax.tree.leaves(directions), pairs)]
        return -trace_slopes, reduced_slope, -sum(parts[1:], parts[0])

    double_traces, p, q = map_tangents(second, len(theta), random.work + random.n_effects * len(reduced))
    return traces, double_traces, reduced, p, q

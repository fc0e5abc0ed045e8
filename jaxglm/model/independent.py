"""The likelihood of independent rows: autodiff for each observation, and X'WX for the rest."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.blocks import block_diagonal
from jaxglm.model.density import Rows, expansion, log_densities, prepare_rows
from jaxglm.model.inverses import invert_positive
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.predictor import Gram, Stored
from jaxglm.model.problem import Problem
from jaxglm.runtime.tiles import EVERY_TILE, Share, fold_rows


def row_sums(
    problem: Problem, rows: Rows, x: Array, order: int, share: Share = EVERY_TILE, shift: Any = None
) -> tuple[Array, ...]:
    """Minus the log-likelihood and its derivatives up to `order` (1 or 2) in all of x but theta.

    `shift` is what any random effects, held where they are, add to the predictors.
    """
    coefs, shared, _ = problem.split(x)
    stored_coefs = [predictor.basis @ coef for predictor, coef in zip(problem.predictors, coefs)]

    def add(totals: tuple[Any, ...], tile: tuple[Rows, list[Stored], Array, Any]) -> tuple[Any, ...]:
        rows, designs, offset, shift = tile
        first, *others = (design.times(coef) for design, coef in zip(designs, stored_coefs))
        etas = (first + offset, *others) if shift is None else problem.shifted((first + offset, *others), shift)

        def score(etas: tuple[Array, ...], shared: Array) -> Any:
            return jax.value_and_grad(lambda *at: -log_densities(problem, rows, *at).sum(), (0, 1))(etas, shared)

        def gather(slopes: tuple[Array, ...], shared_slope: Array) -> Array:
            return jnp.concatenate([*(design.totals(slope) for design, slope in zip(designs, slopes)), shared_slope])

        if order == 1:
            value, slopes = score(etas, shared)
            return totals[0] + value, totals[1] + gather(*slopes)
        weights, border = [], totals[3]
        for index in range(len(designs)):
            # Rows are independent, so moving a whole predictor by 1 gives every row's second derivative.
            def moved(eta: Array, index: int = index) -> Any:
                return score((*etas[:index], eta, *etas[index + 1 :]), shared)

            (value, slopes), (_, (curvatures, _)) = jax.jvp(moved, (etas[index],), (jnp.ones_like(offset),))
            weights.append(curvatures)
        if len(shared):
            border += gather(*jax.jacfwd(lambda shared: score(etas, shared)[1])(shared))
        return totals[0] + value, totals[1] + gather(*slopes), totals[2].add(designs, weights), border

    stored, bases = [p.stored for p in problem.predictors], [jnp.asarray(p.basis) for p in problem.predictors]
    basis = block_diagonal(bases + [jnp.eye(len(shared))] * bool(len(shared)))
    zeros: Any = (jnp.zeros(()), jnp.zeros(len(basis)), Gram.zeros(stored), jnp.zeros((len(basis), len(shared))))
    value, gradient, *second = fold_rows(add, zeros[: 2 * order], (rows, stored, problem.offset, shift), share)
    if order == 1:
        return value, gradient @ basis
    hessian, border = second[0].matrix(), second[1]
    hessian = jnp.concatenate([jnp.concatenate([hessian, border[: len(hessian)].T]), border], axis=1)
    return value, gradient @ basis, basis.T @ hessian @ basis


def _at_the_mean(problem: Problem, etas: tuple[Array, ...], shared: Array) -> Rows:
    """With y = mu. For R's families the curvature in the mean is then the expected information."""
    raw = problem.raw(etas, shared)
    axes = (0, tuple(0 if jnp.ndim(value) else None for value in raw), 0)
    mean = jax.vmap(problem.family.expected, axes)(etas[0], raw, problem.observations.trials)
    return prepare_rows(problem.family, problem.observations._replace(y=mean))


def expected_weights(problem: Problem, etas: tuple[Array, ...], shared: Array) -> Array:
    """Each row's expected information about its predictor."""
    return expansion(problem, _at_the_mean(problem, etas, shared), etas, shared)[2]


def expected_information(problem: Problem, x: Array) -> Array:
    """X'WX for the mean's coefficients. For a curve, X holds its slopes in them."""
    etas, shared = problem.linear_predictors(x), problem.split(x).shared
    if not problem.family.means:
        return problem.predictors[0].gram(expected_weights(problem, etas, shared))
    width = sum(predictor.width for predictor in problem.predictors)
    return row_sums(problem, _at_the_mean(problem, etas, shared), x, 2)[2][:width, :width]


def firth_penalty(problem: Problem, x: Array) -> Array:
    """Minus the log of Jeffreys' prior."""
    unused = ~problem.predictors[0].basis.any(axis=0)
    return -invert_positive(expected_information(problem, x) + jnp.diag(unused.astype(float)))[1] / 2


class Independent:
    """The objective of a GLM. A `share` of a long table gives a cheap start, or one thread's part of the sum."""

    def __init__(self, problem: Problem, rows: Rows, share: Share = EVERY_TILE) -> None:
        self.problem, self.rows, self.share = problem, rows, share

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        return (), ByProducts()

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        problem = self.problem
        value, gradient, *hessian = row_sums(problem, self.rows, x, 1 + exact, self.share)

        def curvature() -> Array:
            return hessian[0] if exact else row_sums(problem, self.rows, x, 2, self.share)[2]

        return Evaluation(x, value, gradient, curvature, (), ByProducts())

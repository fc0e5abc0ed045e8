"""The Laplace approximation to a mixed model's likelihood, with its exact gradient and Hessian.

With b = S alpha at the modes, and s and W the rows' scores and curvatures there,

    log L = sum(l) - alpha'S alpha / 2 + A,    A = -log det(I + Z'WZ S) / 2 + the quadrature's correction.

The first two terms are the joint log-density, whose derivative in alpha is 0 at the modes. A's is not, so the gradient
must allow for how the modes move with the parameters. They solve Z's - alpha = 0, and the adjoint method replaces one
solve for each parameter by a single one:

    lambda = (I + Z'WZ S)^-1 Z' dA/deta,

    d log L = d sum(l) + dA + (Z S lambda)' ds + (alpha / 2 + lambda)' dS alpha,

where each differential on the right holds the effects b fixed. The Hessian is the derivative of this gradient along
the path of the modes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model import elimination, quadrature
from jaxglm.model.blocks import block_diagonal, contract, matmul
from jaxglm.model.density import Rows, expansion, log_densities, prepare_rows
from jaxglm.model.implicit import implicit_root
from jaxglm.model.independent import conditional_information
from jaxglm.model.modes import Warm, effects_of, find_modes, inner
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.tiles import map_tangents


class _Found(NamedTuple):
    """`precisions` and `d_covariances` are as `elimination.covariance_information` takes them."""

    value: Array
    eta: Array
    effects: list[Array]
    weights: Array
    system: elimination.Elimination
    precisions: list[Array]
    d_covariances: list[Array]


class Laplace:
    """The objective of `glmer`."""

    def __init__(self, problem: Problem, rows: Rows | None = None) -> None:
        assert problem.random is not None
        self.problem = problem
        self.random: RandomEffects = problem.random
        self.rows = rows or prepare_rows(problem.family, problem.observations)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        return Warm.cold(self.random, self.problem.n_rows), ByProducts(self.random.zeros(), jnp.zeros(()))

    def _predictors(self, x: Array, alpha: list[Array]) -> tuple[Array, ...]:
        fixed, *others = self.problem.linear_predictors(x)
        effects = effects_of(self.random.covariances(self.problem.split(x).theta), alpha)
        return (fixed + self.random.times(effects), *others)

    def _mode_equation(self, x: Array, alpha: list[Array]) -> tuple[list[Array], Array]:
        _, scores, weights = expansion(
            self.problem, self.rows, self._predictors(x, alpha), self.problem.split(x).shared
        )
        return [total - a for total, a in zip(self.random.totals(scores), alpha)], weights

    def modes(self, x: Array) -> list[Array]:
        """alpha from a cold start, differentiable in x and the problem."""

        def residual(alpha: list[Array], inputs: tuple[Problem, Rows, Array]) -> list[Array]:
            return Laplace(*inputs[:2])._mode_equation(inputs[2], alpha)[0]

        def cancel(alpha: list[Array], inputs: tuple[Problem, Rows, Array], change: list[Array]) -> list[Array]:
            model, x = Laplace(*inputs[:2]), inputs[2]
            covariances = model.random.covariances(model.problem.split(x).theta)
            system = elimination.factorise(model.random, model._mode_equation(x, alpha)[1], covariances)
            return elimination.solve(model.random, system, change)[0]

        inputs = (self.problem, self.rows, x)
        problem, rows, fixed = lax.stop_gradient(inputs)
        alpha = find_modes(problem, problem.random, rows, fixed, self.cold(x, False)[0])  # type: ignore[arg-type]
        return implicit_root(alpha, inputs, residual, cancel)

    def correction(self, etas: tuple[Array, ...], shared: Array, theta: Array, local: Any) -> tuple[Array, Any]:
        """Each group's part of the quadrature's correction, and the gradient of their sum in the four arguments."""
        problem, rule = self.problem, self.problem.rule
        assert rule is not None
        factor = self.random.factors[rule.factor]

        def by_row(etas: tuple[Array, ...], shared: Array, theta: Array, local: Any) -> Any:
            spreads = quadrature.row_spreads(factor, self.random.roots(theta)[rule.factor], local[2])
            return etas, jnp.broadcast_to(shared[:, None], (len(shared), problem.n_rows)), spreads, local

        def remainder(inputs: Any, node: Array) -> Array:
            (eta, *others), shared, spreads, (values, scores, weights) = inputs
            change = contract(spreads, node[:, None], 0)
            moved = log_densities(problem, self.rows, (eta + change, *others), shared)
            return moved - values - change * (scores - weights * change / 2)

        inputs, pull_back = jax.vjp(by_row, etas, shared, theta, local)
        value, gradient = quadrature.correction(rule, factor, remainder, inputs)
        return value, pull_back(gradient)

    def _at(self, x: Array, alpha: list[Array]) -> tuple[Array, _Found]:
        """The objective's gradient, given the modes, and what else is found on the way."""
        problem, random = self.problem, self.random
        _, shared, theta = problem.split(x)
        covariances, to_theta = jax.vjp(random.covariances, theta)
        etas = self._predictors(x, alpha)
        local, to_rows = jax.vjp(lambda *at: expansion(problem, self.rows, *at), etas, shared)
        values, _, weights = local

        def determinant_term(weights: Array, by_group: list[Array]) -> tuple[Array, elimination.Elimination]:
            system = elimination.eliminate(random, elimination.cross_products(random, weights), by_group)
            return -system.logdet / 2, system

        # A, and its gradient in (etas, shared, theta, local) and in each group's covariance.
        (adjustment, system), (d_weights, d_groups) = jax.value_and_grad(determinant_term, (0, 1), has_aux=True)(
            weights, elimination.by_group(random, covariances)
        )
        d_etas, d_shared, d_theta, d_local = jax.tree.map(jnp.zeros_like, (etas, shared, theta, local))
        if problem.rule is not None:
            correction, (d_etas, d_shared, d_theta, d_local) = self.correction(etas, shared, theta, local)
            adjustment += correction.sum()
        d_values, d_scores, d_weights = d_local[0], d_local[1], d_local[2] + d_weights

        d_eta = to_rows((d_values, d_scores, d_weights))[0][0] + d_etas[0]
        adjoint, adjoint_effects = elimination.solve(random, system, random.totals(d_eta))
        through_rows = to_rows((d_values + 1, d_scores + random.times(adjoint_effects), d_weights))
        d_etas, d_shared = jax.tree.map(jnp.add, through_rows, (d_etas, d_shared))
        d_covariances = [
            (d + matmul((a / 2 + b)[:, :, None], a[:, None, :])).sum(0) for d, a, b in zip(d_groups, alpha, adjoint)
        ]
        effects = effects_of(covariances, alpha)
        value = inner(alpha, effects) / 2 - values.sum() - adjustment
        found = _Found(
            value, etas[0], effects, weights, system, [-2 * d for d in d_groups], [-d for d in d_covariances]
        )
        return -problem.pull_back(d_etas, d_shared, d_theta + to_theta(d_covariances)[0]), found

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        problem, random = self.problem, self.random
        alpha = self.modes(x) if warm is None else find_modes(problem, random, self.rows, x, warm)
        if exact:
            gradient, along, found = jax.linearize(self._at, x, alpha, has_aux=True)
        else:
            gradient, found = self._at(x, alpha)

        def hessian() -> Array:
            _, disturb = jax.linearize(lambda x: self._mode_equation(x, alpha)[0], x)

            def column(change: Array) -> Array:
                return along(change, elimination.solve(random, found.system, disturb(change))[0])

            size = problem.n_rows * max(f.width for f in random.factors) + random.work
            return map_tangents(column, len(x), size, problem.free)

        def information() -> Array:
            design, theta = problem.predictors[0], problem.split(x).theta
            given = conditional_information(problem, self.rows, x, random.times(found.effects))
            links = design.by_group(random, found.weights)
            solved = elimination.solve(random, found.system, links)[1]
            absorbed = sum(jnp.tensordot(a, b, [(0, 1), (0, 1)]) for a, b in zip(links, solved))
            own = elimination.covariance_information(random, theta, found.precisions, found.d_covariances)
            width = design.width
            return block_diagonal([given[:width, :width] - absorbed, given[width:, width:], own])

        by_products = ByProducts(found.effects, found.weights.sum() / problem.observations.counts.sum())
        warm = Warm.of(random, found.eta, found.system, alpha)
        return Evaluation(x, found.value, gradient, hessian if exact else information, warm, by_products)

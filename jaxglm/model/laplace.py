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

A border's columns join Z, as `model/border.py` describes. The likelihood then does not depend on their entries of x,
and an evaluation puts their modes there. `marginal.py` moves them from that joint mode to the likelihood's maximum.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.model import elimination, quadrature
from jaxglm.model.average_information import average_information
from jaxglm.model.blocks import block_diagonal, contract
from jaxglm.model.density import Rows, expansion, log_densities, prepare_rows
from jaxglm.model.implicit import implicit_root
from jaxglm.model.independent import row_sums
from jaxglm.model.latent import Latent, System, absorbed, inner
from jaxglm.model.modes import Warm, find_modes
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.runtime.tiles import map_tangents


class _Found(NamedTuple):
    """`precisions` and `d_covariances` are as `elimination.covariance_information` takes them."""

    value: Array
    eta: Array
    priors: list[Array]
    effects: list[Array]
    weights: Array
    system: System
    precisions: list[Array]
    d_covariances: list[Array]


class _Point(NamedTuple):
    """The modes and their factorisation, with the transposed derivatives of the priors and of the rows' expansion."""

    system: System
    alpha: list[Array]
    priors: list[Array]
    to_theta: Any
    to_rows: Any


class Laplace:
    """The objective of `glmer`, and of a `gam` that is not linear."""

    joint = 1.0  # the weight of the joint log-density

    def __init__(self, problem: Problem, rows: Rows | None = None) -> None:
        self.problem, self.latent, self.random = problem, Latent(problem), problem.random
        self.rows = rows or prepare_rows(problem.family, problem.observations)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        square = self.problem.border and jnp.zeros((self.problem.border.width,) * 2)
        by_products = ByProducts(self.random and self.random.zeros(), jnp.zeros(()), square, None, square)
        by_products = by_products._replace(kriging=self.random and self.random.kriging_weights())
        return Warm.cold(self.latent, self.problem.split(x).theta), by_products

    def logdet(self, system: System) -> Array:
        """The part of the log determinant that the objective counts."""
        return system.logdet

    def _predictors(self, x: Array, alpha: list[Array]) -> tuple[Array, ...]:
        problem, latent = self.problem, self.latent
        effects = latent.effects(latent.priors(problem.split(x).theta), alpha)
        return problem.shifted(problem.linear_predictors(latent.origin(x)), latent.times(effects))

    def _penalty(self, x: Array, alpha: list[Array]) -> tuple[Any, Any, Any]:
        latent = self.latent
        return latent.penalty(x, latent.effects(latent.priors(self.problem.split(x).theta), alpha))

    def _mode_equation(self, x: Array, alpha: list[Array]) -> tuple[list[Array], Array]:
        _, scores, weights = expansion(
            self.problem, self.rows, self._predictors(x, alpha), self.problem.split(x).shared
        )
        return self.latent.residual(scores, alpha, self._penalty(x, alpha)[1]), weights

    def modes(self, x: Array, warm: Warm | None = None) -> list[Array]:
        """alpha. From a cold start it is differentiable in x and the problem."""
        if warm is not None:
            return find_modes(self.latent, self.rows, x, warm)

        def residual(alpha: list[Array], inputs: tuple[Problem, Rows, Array]) -> list[Array]:
            return Laplace(*inputs[:2])._mode_equation(inputs[2], alpha)[0]

        def cancel(alpha: list[Array], inputs: tuple[Problem, Rows, Array], change: list[Array]) -> list[Array]:
            model, x = Laplace(*inputs[:2]), inputs[2]
            priors = model.latent.priors(model.problem.split(x).theta)
            system = model.latent.factorise(model._mode_equation(x, alpha)[1], priors, model._penalty(x, alpha)[2])
            return model.latent.solve(system, change)[0]

        inputs = (self.problem, self.rows, x)
        problem, rows, fixed = lax.stop_gradient(inputs)
        alpha = find_modes(Latent(problem), rows, fixed, self.cold(x, False)[0])
        return implicit_root(alpha, inputs, residual, cancel)

    def correction(self, etas: tuple[Array, ...], shared: Array, theta: Array, local: Any) -> tuple[Array, Any]:
        """Each group's part of the quadrature's correction, and the gradient of their sum in the four arguments."""
        problem, random, rule = self.problem, self.random, self.problem.rule
        assert random is not None and rule is not None
        factor = random.factors[rule.factor]

        def by_row(etas: tuple[Array, ...], shared: Array, theta: Array, local: Any) -> Any:
            spreads = quadrature.row_spreads(random, factor, random.roots(theta)[rule.factor], local[2])
            inputs = etas, jnp.broadcast_to(shared[:, None], (len(shared), problem.n_rows)), spreads
            return inputs, quadrature.Quadratic.of(factor, spreads, local)

        def densities(inputs: Any, node: Array) -> Array:
            etas, shared, spreads = inputs
            change = contract(spreads, jnp.expand_dims(node, range(1, spreads.ndim)), 0)
            return log_densities(problem, self.rows, problem.shifted(etas, change), shared)

        inputs, pull_back = jax.vjp(by_row, etas, shared, theta, local)
        value, gradient = quadrature.correction(rule, factor, densities, *inputs)
        return value, pull_back(gradient)

    def drift(self, x: Array, effects: list[Array]) -> tuple[Array, Array]:
        """What the quadrature's correction adds to the objective and to its gradient, given the modes at x."""
        problem, latent = self.problem, self.latent
        _, shared, theta = problem.split(x)
        priors, to_theta = jax.vjp(latent.priors, theta)
        etas = problem.with_effects(problem.linear_predictors(x), effects)
        local, to_rows = jax.vjp(lambda *at: expansion(problem, self.rows, *at), etas, shared)
        correction, slopes = self.correction(etas, shared, theta, local)
        system, zeros = latent.factorise(local[2], priors), jax.tree.map(jnp.zeros_like, latent.by_group(priors))
        point = _Point(system, latent.totals(local[1]), priors, to_theta, to_rows)
        return -correction.sum(), self._along_modes(point, slopes, zeros, 0.0)[0]

    def _along_modes(self, point: _Point, slopes: Any, d_groups: Any, joint: float) -> tuple[Array, list[Array]]:
        """The gradients in x and in the priors of minus (A + `joint` times the joint log-density), by the adjoint.

        `slopes` are A's partial derivatives in (etas, shared, theta, local), and `d_groups` in each group's covariance.
        """
        problem, latent, (system, alpha, priors, to_theta, to_rows) = self.problem, self.latent, point
        d_etas, d_shared, d_theta, (d_values, d_scores, d_weights) = slopes
        d_eta = problem.targeted(to_rows((d_values, d_scores, d_weights))[0]) + problem.targeted(d_etas)
        adjoint, adjoint_effects = latent.solve(system, latent.totals(d_eta))
        through_rows = to_rows((d_values + joint, d_scores + latent.times(adjoint_effects), d_weights))
        d_etas, d_shared = jax.tree.map(jnp.add, through_rows, (d_etas, d_shared))
        d_priors = latent.prior_gradient(priors, d_groups, [joint / 2 * a + b for a, b in zip(alpha, adjoint)], alpha)
        gradient = problem.pull_back(d_etas, d_shared, d_theta + to_theta(d_priors)[0])
        return -gradient, jax.tree.map(jnp.negative, d_priors)

    def _at(self, x: Array, alpha: list[Array]) -> tuple[Array, _Found]:
        """The objective's gradient, given the modes, and what else is found on the way."""
        problem, latent = self.problem, self.latent
        _, shared, theta = problem.split(x)
        priors, to_theta = jax.vjp(latent.priors, theta)
        etas = self._predictors(x, alpha)
        local, to_rows = jax.vjp(lambda *at: expansion(problem, self.rows, *at), etas, shared)
        values, _, weights = local

        def determinant_term(weights: Array, by_group: list[Array]) -> tuple[Array, System]:
            system = latent.eliminate(weights, by_group, self._penalty(x, alpha)[2])
            return -self.logdet(system) / 2, system

        # A, and its gradient in (etas, shared, theta, local) and in each group's covariance.
        (adjustment, system), (d_weights, d_groups) = jax.value_and_grad(determinant_term, (0, 1), has_aux=True)(
            weights, latent.by_group(priors)
        )
        d_etas, d_shared, d_theta, d_local = jax.tree.map(jnp.zeros_like, (etas, shared, theta, local))
        if problem.rule is not None:
            correction, (d_etas, d_shared, d_theta, d_local) = self.correction(etas, shared, theta, local)
            adjustment += correction.sum()
        if problem.border:  # a flat prior has no normalising constant to cancel the integral's
            adjustment += problem.reml * problem.border.n_flat(latent.estimated) * jnp.log(2 * jnp.pi) / 2
        slopes = d_etas, d_shared, d_theta, (*d_local[:2], d_local[2] + d_weights)
        point = _Point(system, alpha, priors, to_theta, to_rows)
        gradient, d_priors = self._along_modes(point, slopes, d_groups, self.joint)
        effects, precisions = latent.effects(priors, alpha), jax.tree.map(lambda d: -2 * d, d_groups)
        value = self.joint * (inner(latent.pulls(alpha), effects) / 2 - values.sum()) - adjustment
        return gradient, _Found(value, problem.targeted(etas), priors, effects, weights, system, precisions, d_priors)

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        return self.evaluate_at(x, self.modes(x, warm), exact)

    def evaluate_at(self, x: Array, alpha: list[Array], exact: bool) -> Evaluation:
        """Given the modes."""
        problem, latent, random = self.problem, self.latent, self.random
        if exact:
            gradient, along, found = jax.linearize(self._at, x, alpha, has_aux=True)
        else:
            gradient, found = self._at(x, alpha)

        def hessian() -> Array:
            _, disturb = jax.linearize(lambda x: self._mode_equation(x, alpha)[0], x)

            def column(change: Array) -> Array:
                return along(change, latent.solve(found.system, disturb(change))[0])

            size = problem.n_rows * max(f.width for f in random.factors) + random.work if random else 0
            size += problem.n_rows * problem.border.width if problem.border else 0
            return map_tangents(column, len(x), size, problem.searched)

        first = found.weights if found.weights.ndim == 1 else found.weights[0, 0]
        by_products = ByProducts(
            random and found.effects[: latent.n_factors], first.sum() / problem.observations.counts.sum()
        )
        by_products = by_products._replace(kriging=random and random.kriging_weights(problem.split(x).theta, alpha))
        at = x
        if (step := found.system.border) is not None:
            by_products = by_products._replace(precision=step.information, covariance=step.posterior)
            at = latent.origin(x).at[: len(step.inverse)].add(found.effects[-1])
        curvature = hessian if exact else partial(self._information, at, alpha, found)
        warm = Warm.of(latent, found.eta, found.system, found.priors, alpha)
        return Evaluation(at, found.value, gradient, curvature, warm, by_products)

    def _information(self, x: Array, alpha: list[Array], found: _Found) -> Array:
        """A cheap stand-in for the Hessian, in blocks: the targeted predictors, the rest of the density, and theta."""
        problem, random, border = self.problem, self.random, self.problem.border
        theta, owners = problem.split(x).theta, [j for j, p in enumerate(problem.predictors) for _ in range(p.width)]
        inside = np.isin([*owners, *[-1] * problem.n_shared], problem.targets)
        if border and border.width == len(inside):
            blocks = [jnp.zeros((len(inside),) * 2)]
        else:
            given = row_sums(problem, self.rows, x, 2, shift=random and random.times(found.effects))[2]
            blocks = [jnp.where(inside == inside[:, None], given, 0)]
        if random and (not border or border.n_predictors < len(problem.targets)):
            links, embed = self.latent.links(found.weights, problem.targets), np.eye(len(inside))[inside]
            blocks[0] -= embed.T @ absorbed(links, elimination.solve(random, found.system.random, links)[1]) @ embed
        if random and random.is_related:
            count, own = len(random.factors), theta[: random.n_params]
            modes = found.system.random, found.weights, alpha[:count], found.d_covariances[:count]
            blocks.append(average_information(random, own, *modes)[0])
        elif random:
            slopes = (part[: len(random.factors)] for part in (found.precisions, found.d_covariances))
            blocks.append(elimination.covariance_information(random, theta[: random.n_params], *slopes))
        if border and found.system.border:
            blocks.append(border.curvature(theta[problem.smoothing_part], found.system.border, alpha[-1]))
        return block_diagonal(blocks)

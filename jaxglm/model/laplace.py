"""The Laplace approximation to a mixed model's likelihood, with its exact gradient and Hessian.

The log-likelihood is the joint log-density at the modes plus an adjustment: minus half a log-determinant, and the
quadrature's correction if any. The joint density is flat in the modes, so only the adjustment feels them move, and
one adjoint solve accounts for that.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model import elimination, quadrature
from jaxglm.model.blocks import block_diagonal, matmul
from jaxglm.model.density import Rows, expansion, log_densities, prepare_rows
from jaxglm.model.implicit import implicit_root
from jaxglm.model.independent import conditional_information
from jaxglm.model.modes import Warm, effects_of, find_modes, inner
from jaxglm.model.objective import Evaluation
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.tiles import map_tangents


class Laplace:
    """The objective of `glmer`."""

    def __init__(self, problem: Problem, rows: Rows | None = None) -> None:
        assert problem.random is not None
        self.problem = problem
        self.random: RandomEffects = problem.random
        self.rows = rows or prepare_rows(problem.family, problem.observations)

    def cold(self, x: Array, exact: bool) -> tuple[Any, dict[str, Any]]:
        effects = [jnp.zeros((f.n_groups, f.width)) for f in self.random.factors]
        return Warm.cold(self.random, self.problem.n_rows), {"effects": effects}

    def _predictors(self, x: Array, alpha: list[Array]) -> tuple[Array, ...]:
        fixed, *others = self.problem.linear_predictors(x)
        effects = effects_of(self.random.covariances(self.problem.split(x).theta), alpha)
        return (fixed + self.random.times(effects), *others)

    def _mode_equation(self, x: Array, alpha: list[Array]) -> tuple[list[Array], Array]:
        _, slopes, weights = expansion(
            self.problem, self.rows, self._predictors(x, alpha), self.problem.split(x).shared
        )
        return [total - a for total, a in zip(self.random.totals(slopes), alpha)], weights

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

    def _adjustment(
        self, etas: tuple[Array, ...], shared: Array, theta: Array, covariances: list[Array], local: Any
    ) -> Any:
        values, slopes, weights = local
        products = elimination.cross_products(self.random, weights)
        system = elimination.eliminate(self.random, products, covariances)
        adjustment = -system.logdet / 2
        if self.problem.nagq > 1:

            def remainder(change: Array) -> Array:
                moved = log_densities(self.problem, self.rows, (etas[0] + change, *etas[1:]), shared)
                return moved - values - change * (slopes - weights * change / 2)

            (root,) = self.random.roots(theta)
            adjustment += quadrature.correction(self.random, root, products.chain, remainder, self.problem.nagq)
        return adjustment, system

    def _at(self, x: Array, alpha: list[Array]) -> tuple[Array, dict[str, Any]]:
        """The gradient, given the modes, and what else is found on the way."""
        problem, random = self.problem, self.random
        _, shared, theta = problem.split(x)
        covariances, to_theta = jax.vjp(random.covariances, theta)
        etas = self._predictors(x, alpha)
        local, to_rows = jax.vjp(lambda *at: expansion(problem, self.rows, *at), etas, shared)
        values, slopes, weights = local
        by_group = elimination.by_group(random, covariances)
        (adjustment, system), (d_etas, d_shared, d_theta, d_groups, d_local) = jax.value_and_grad(
            self._adjustment, (0, 1, 2, 3, 4), has_aux=True
        )(etas, shared, theta, by_group, local)

        pull = to_rows(d_local)[0][0] + d_etas[0]
        adjoint, adjoint_effects = elimination.solve(random, system, random.totals(pull))
        via_rows = to_rows((d_local[0] + 1, d_local[1] + random.times(adjoint_effects), d_local[2]))
        d_etas, d_shared = jax.tree.map(jnp.add, via_rows, (d_etas, d_shared))
        d_covariances = [
            (d + matmul((a / 2 + b)[:, :, None], a[:, None, :])).sum(0) for d, a, b in zip(d_groups, alpha, adjoint)
        ]
        effects = effects_of(covariances, alpha)
        rest = {
            "value": inner(alpha, effects) / 2 - values.sum() - adjustment,
            "eta": etas[0],
            "effects": effects,
            "weights": weights,
            "system": system,
            "precisions": [-2 * d for d in d_groups],
            "slopes": [-d for d in d_covariances],
        }
        return -problem.pull_back(d_etas, d_shared, d_theta + to_theta(d_covariances)[0]), rest

    def evaluate(self, x: Array, exact: bool, warm: Any = None, improve: Any = False) -> Evaluation:
        problem, random = self.problem, self.random
        alpha = self.modes(x) if warm is None else find_modes(problem, random, self.rows, x, warm)
        if exact:
            gradient, along, rest = jax.linearize(self._at, x, alpha, has_aux=True)
        else:
            gradient, rest = self._at(x, alpha)

        def hessian() -> Array:
            _, disturb = jax.linearize(lambda x: self._mode_equation(x, alpha)[0], x)

            def column(change: Array) -> Array:
                return along(change, elimination.solve(random, rest["system"], disturb(change))[0])

            size = problem.n_rows * max(f.width for f in random.factors) + random.work
            return map_tangents(column, len(x), size, problem.free)

        def information() -> Array:
            design, theta = problem.predictors[0], problem.split(x).theta
            given = conditional_information(problem, self.rows, x, random.times(rest["effects"]))
            links = design.by_group(random, rest["weights"])
            solved = elimination.solve(random, rest["system"], links)[1]
            absorbed = sum(jnp.tensordot(a, b, [(0, 1), (0, 1)]) for a, b in zip(links, solved))
            own = elimination.covariance_information(random, theta, rest["precisions"], rest["slopes"])
            width = design.width
            return block_diagonal([given[:width, :width] - absorbed, given[width:, width:], own])

        warm = Warm.of(random, rest["eta"], rest["system"])
        return Evaluation(
            x, rest["value"], gradient, hessian if exact else information, warm, {"effects": rest["effects"]}
        )

"""All the coefficients that a likelihood integrates out: the random effects, and then the border's.

Their values are lists, with an array for each grouping factor and one more for a border. Values by row are as
`RandomEffects.targets` describes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.border import Eliminated
from jaxglm.model.penalty import with_derivatives
from jaxglm.model.predictor import joint_gram
from jaxglm.model.problem import Problem
from jaxglm.model.random_factor import MEAN_ONLY


class System(NamedTuple):
    """A factorisation of D + [Z X]'W[Z X] S.

    Attributes:
        moves: The alpha and the effects that solve the random effects' system for each column of Z'WX.
    """

    logdet: Array
    random: Any
    border: Eliminated | None = None
    moves: Any = None


def inner(left: Sequence[Array], right: Sequence[Array]) -> Array:
    products = [(a * b).sum() for a, b in zip(left, right)]
    return sum(products[1:], products[0])


class Latent:
    """Those of a problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.random, self.border = problem, problem.random, problem.border
        self.n_factors = len(self.random.factors) if self.random else 0
        self.size = (self.random.n_effects if self.random else 0) + (self.border.width if self.border else 0)
        if self.border:
            self.predictors = problem.predictors[: self.border.n_predictors]
            self.estimated = problem.free[: self.border.width]

    def zeros(self) -> list[Array]:
        return [*(self.random.zeros() if self.random else ()), *([jnp.zeros(self.border.width)] if self.border else ())]

    def origin(self, x: Array) -> Array:
        """x without its penalised coefficients. The flat ones are found as changes from theirs, a feasible start."""
        if not self.border:
            return x
        return jnp.where(jnp.pad(self.estimated & self.border.penalised, (0, len(x) - self.border.width)), 0, x)

    def priors(self, theta: Array) -> list[Array]:
        """S: each factor's covariance, and the border's variances."""
        covariances = self.random.covariances(theta) if self.random else []
        return [*covariances, self.border.variances(theta[self.problem.smoothing_part])] if self.border else covariances

    def by_group(self, priors: list[Array]) -> list[Array]:
        """The priors as `eliminate` takes them."""
        return [*(elimination.by_group(self.random, priors) if self.random else ()), *priors[self.n_factors :]]

    def effects(self, priors: list[Array], alpha: list[Array]) -> list[Array]:
        """S alpha."""
        found = self.random.effects(priors[: self.n_factors], alpha) if self.random else []
        return [*found, priors[-1] * alpha[-1]] if self.border else found

    def pulls(self, alpha: list[Array]) -> list[Array]:
        """D alpha: minus the log prior's gradient in the effects."""
        return [*alpha[:-1], jnp.where(self.border.penalised, alpha[-1], 0)] if self.border else alpha

    def penalty(self, x: Array, effects: list[Array]) -> tuple[Any, Any, Any]:
        """The problem's penalty at these effects, with its gradient and Hessian in the border's coefficients.

        They are 0, None and None unless it reads those.
        """
        problem, origin = self.problem, self.origin(x)
        if not (self.border and problem.penalty and problem.penalty.reads_coefficients):
            return 0.0, None, None
        value, gradient, hessian = with_derivatives(
            lambda coefs: problem.penalty(problem, origin.at[: len(coefs)].add(coefs)), effects[-1]
        )
        return value, jnp.where(self.estimated, gradient, 0), hessian

    def residual(self, scores: Array, alpha: list[Array], slope: Any) -> list[Array]:
        """The joint log-density's gradient in the effects, given the rows' scores and the penalty's `slope`."""
        found = [total - pull for total, pull in zip(self.totals(scores), self.pulls(alpha))]
        return found if slope is None else [*found[:-1], found[-1] - slope]

    def prior_gradient(
        self, priors: list[Array], by_group: list[Array], left: list[Array], right: list[Array]
    ) -> list[Array]:
        """As `RandomEffects.covariance_gradient`, for single vectors."""
        lefts, rights = ([a[..., None] for a in side[: self.n_factors]] for side in (left, right))
        found = (
            self.random.covariance_gradient(by_group[: self.n_factors], lefts, rights, priors) if self.random else []
        )
        return [*found, by_group[-1] + left[-1] * right[-1]] if self.border else found

    def times(self, effects: list[Array]) -> Array:
        """What the effects add to the predictors."""
        if not self.border:
            return self.random.times(effects)  # type: ignore[union-attr]
        parts = [p.times(coef) for p, coef in zip(self.predictors, self.problem.split(effects[-1]).coefs)]
        parts += [jnp.zeros_like(parts[0])] * (len(self.problem.targets) - len(parts))
        shift = parts[0] if self.problem.targets == MEAN_ONLY else jnp.stack(parts)
        return shift + self.random.times(effects) if self.random else shift

    def totals(self, values: Array) -> list[Array]:
        """The transpose of `times`."""
        found = self.random.totals(values) if self.random else []
        if not self.border:
            return found
        totals = jnp.concatenate([p.totals(v) for p, v in zip(self.predictors, jnp.atleast_2d(values))])
        return [*found, jnp.where(self.estimated, totals, 0)]

    def links(self, weights: Array, predictors: Sequence[int]) -> list[Array]:
        """Z'WX for the columns of these predictors, which are among the targets."""
        assert self.random is not None
        own = [weights] if weights.ndim == 1 else [weights[self.problem.targets.index(j)] for j in predictors]
        parts = [self.problem.predictors[j].by_group(self.random, w) for j, w in zip(predictors, own)]
        return [jnp.concatenate(by_predictor, axis=2) for by_predictor in zip(*parts)]

    def eliminate(self, weights: Array, by_group: list[Array], bend: Any = None) -> System:
        random, system, moves = self.random, None, None
        if random:
            products = elimination.cross_products(random, weights)
            system = elimination.eliminate(random, products, by_group[: self.n_factors])
            if not self.border:
                return System(system.logdet, system)
        assert self.border is not None
        count = len(self.predictors)
        information = joint_gram(self.predictors, weights[None, None] if weights.ndim == 1 else weights[:count, :count])
        if random and system:
            links = self.links(weights, range(count))
            moves = elimination.solve(random, system, links)
            information -= absorbed(links, moves[1])
        step = self.border.eliminate(information, by_group[-1], self.estimated, self.problem.reml, bend)
        return System(step.logdet + system.logdet if system else step.logdet, system, step, moves)

    def factorise(self, weights: Array, priors: list[Array], bend: Any = None) -> System:
        return self.eliminate(weights, self.by_group(priors), bend)

    def left_to_border(self, system: System, rhs: list[Array]) -> Array:
        """What the random effects leave of the border's right-hand side."""
        solved = system.moves[1] if system.moves else ()
        left = rhs[-1] - sum(jnp.tensordot(own, moved, 2) for own, moved in zip(rhs, solved))
        return jnp.where(self.estimated, left, 0)

    def solve(self, system: System, rhs: list[Array]) -> tuple[list[Array], list[Array]]:
        """alpha and the effects."""
        found = elimination.solve(self.random, system.random, rhs[: self.n_factors]) if self.random else ([], [])
        if system.border is None:
            return found
        left = self.left_to_border(system, rhs)
        alpha, coefs = system.border.inverse @ left, system.border.posterior @ left
        moves: Any = system.moves or ([], [])
        alphas, effects = ([a - m @ coefs for a, m in zip(own, moved)] for own, moved in zip(found, moves))
        return [*alphas, alpha], [*effects, coefs]


def absorbed(links: list[Array], solved: list[Array]) -> Array:
    """What the random effects take from X'WX."""
    parts = [jnp.tensordot(a, b, [(0, 1), (0, 1)]) for a, b in zip(links, solved)]
    return sum(parts[1:], parts[0])

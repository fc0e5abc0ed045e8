"""The exact likelihood of a Gaussian model, by ML or REML, from cross-products formed once.

With V = W^-1 + Z S Z' and r the least-squares residual, everything follows from log det V and the small matrix
R = [X r]' V^-1 [X r]. The parameters are beta, log sigma, and theta, which gives S relative to sigma^2.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model import elimination
from jaxglm.model.blocks import block_diagonal, matmul
from jaxglm.model.inverses import invert_positive
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.runtime.tiles import map_tangents


class _Found(NamedTuple):
    """`precisions` and `d_covariances` are as `elimination.covariance_information` takes them."""

    x: Array
    value: Array
    scaled_squares: Array
    rounding: Any = 0.0
    effects: Any = None
    precisions: Any = None
    d_covariances: Any = None


class Sums(NamedTuple):
    """All that the likelihood needs of the rows.

    Attributes:
        origin: The least-squares coefficients. Working from their residual r keeps a large mean or a close fit from
            cancelling digits.
        gram: [X r]' W [X r].
        products: Z'WZ.
        rhs: Z'W [X r].
    """

    n_obs: Array
    log_weights: Array
    least_variance: Array
    origin: Array
    gram: Array
    products: Any = None
    rhs: Any = None

    @staticmethod
    def of(problem: Problem) -> "Sums":
        random, design, (y, _, prior, counts) = problem.random, problem.predictors[0], problem.observations
        weights, n_obs, log_weights = counts, counts.sum(), jnp.zeros(())
        if prior is not None:
            weights, n_obs = counts * prior, jnp.where(prior > 0, counts, 0).sum()
            log_weights = (counts * jnp.log(jnp.where(prior > 0, prior, 1))).sum()
        gram, target = design.gram(weights), y - problem.offset
        origin = lax.stop_gradient(_invert(gram, problem.free[: design.width])[0] @ design.totals(weights * target))
        residual = target - design.times(origin)
        border = jnp.append(design.totals(weights * residual), (weights * residual) @ residual)
        gram = jnp.concatenate([jnp.concatenate([gram, border[None, :-1]]), border[:, None]], axis=1)
        least_variance = lax.stop_gradient(1e-32 * (weights * target) @ target / n_obs + 1e-290)
        sums = Sums(n_obs, log_weights, least_variance, origin, gram)
        if random is None:
            return sums
        parts = zip(design.by_group(random, weights), random.totals(weights * residual))
        rhs = [jnp.concatenate([columns, own[..., None]], axis=2) for columns, own in parts]
        return sums._replace(products=elimination.cross_products(random, weights), rhs=rhs)


def _invert(gram: Array, estimated: Array) -> tuple[Array, Array]:
    both = estimated[None] & estimated[:, None]
    inverse, logdet = invert_positive(jnp.where(both, gram, jnp.eye(len(gram))))
    return jnp.where(both, inverse, 0), logdet


class Linear:
    """The objective of `lm` and `lmer`. For REML it lacks the log-determinant of the columns' standardisation."""

    def __init__(self, problem: Problem, sums: Sums | None = None) -> None:
        self.problem, self.random, self.sums = problem, problem.random, sums or Sums.of(problem)
        self.estimated = problem.free[: problem.predictors[0].width]
        self.n_left = self.sums.n_obs - problem.reml * self.estimated.sum(dtype=float)

    def reduce(self, covariances: list[Array]) -> tuple[Array, tuple[Array, list[Array], list[Array]]]:
        """log det V; then R, and alpha and b for each of its columns. `covariances` are by group."""
        assert self.random is not None
        system = elimination.eliminate(self.random, self.sums.products, covariances)
        alpha, effects = elimination.solve(self.random, system, self.sums.rhs)
        explained = sum(_flat(rhs).T @ _flat(b) for rhs, b in zip(self.sums.rhs, effects))
        return system.logdet, (self.sums.gram - explained, alpha, effects)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        precision = jnp.zeros((len(self.sums.origin),) * 2)
        if self.random is None:
            return (), ByProducts(precision=precision)
        slopes = jnp.zeros((self.random.n_params, *precision.shape)) if exact else None
        return (), ByProducts(self.random.zeros(), None, precision, slopes)

    def _at(self, x: Array, theta: Array, profile: Any) -> tuple[tuple[Array, Array], _Found]:
        """The gradient and the precision of beta, which the Hessian differentiates in theta; then the rest."""
        problem, random = self.problem, self.random
        (beta,), (log_sigma,), _ = problem.split(x)
        logdet, reduced = jnp.zeros(()), self.sums.gram
        if random is not None:
            covariances, to_theta = jax.vjp(random.covariances, theta)
            by_group = elimination.by_group(random, covariances)
            (logdet, (reduced, alpha, effects)), precisions = jax.value_and_grad(self.reduce, has_aux=True)(by_group)
        inverse, logdet_fixed = _invert(reduced[:-1, :-1], self.estimated)
        if profile is not False:
            best = beta + inverse @ (reduced[:-1] @ jnp.append(self.sums.origin - beta, 1))
            beta = lax.stop_gradient(jnp.where(profile, best, beta))
        contrast = jnp.append(self.sums.origin - beta, 1)
        moments = reduced @ contrast
        squares = contrast @ moments
        if random is not None:  # what is left after this much cancellation is only rounding
            squares = jnp.where(squares < 1e-14 * self.sums.gram[-1, -1], jnp.nan, squares)
        if profile is not False:
            best = jnp.log(jnp.maximum(squares / self.n_left, self.sums.least_variance)) / 2
            log_sigma = lax.stop_gradient(jnp.where(profile & problem.free[len(beta)], best, log_sigma))
        scale = jnp.exp(-2 * log_sigma)
        constant = self.n_left * jnp.log(2 * jnp.pi) - self.sums.log_weights
        value = self.n_left * log_sigma + (constant + logdet + scale * squares + problem.reml * logdet_fixed) / 2
        gradient = jnp.append(-scale * moments[:-1], self.n_left - scale * squares)
        found = _Found(jnp.concatenate([beta, log_sigma[None], theta]), value, scale * squares)
        if random is not None:
            # dR = -alpha' dS alpha, so the solves need no reverse pass.
            weight = scale * jnp.outer(contrast, contrast) + problem.reml * block_diagonal([inverse, jnp.zeros((1, 1))])
            d_covariances = [(p - matmul(a @ weight, a.mT)).sum(0) / 2 for p, a in zip(precisions, alpha)]
            gradient = jnp.concatenate([gradient, *to_theta(d_covariances)])
            found = _Found(
                *found[:3],
                1e-15 * scale * self.sums.gram[-1, -1],
                [b @ contrast for b in effects],
                precisions,
                d_covariances,
            )
        return (gradient, scale * reduced[:-1, :-1]), found

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        random, theta, width = self.random, self.problem.split(x).theta, len(self.sums.origin)
        precision_slopes = None
        if exact and random is not None:
            (gradient, precision), along, found = jax.linearize(lambda t: self._at(x, t, profile), theta, has_aux=True)
            size = random.work + random.n_effects * width
            border, precision_slopes = map_tangents(along, len(theta), size)
        else:
            (gradient, precision), found = self._at(x, theta, profile)

        def curvature() -> Array:
            edge = jnp.append(-2 * gradient[:width], 2 * found.scaled_squares)
            top = jnp.concatenate([jnp.concatenate([precision, edge[None, :-1]]), edge[:, None]], axis=1)
            if random is None:
                return top
            rows = border if exact else self._information_rows(theta, found.precisions, found.d_covariances)
            return jnp.concatenate([jnp.concatenate([top, rows[:, : width + 1].T], axis=1), rows])

        by_products = ByProducts(found.effects, None, precision, precision_slopes)
        return Evaluation(found.x, found.value, gradient, curvature, (), by_products, found.rounding)

    def _information_rows(self, theta: Array, precisions: list[Array], d_covariances: list[Array]) -> Array:
        assert self.random is not None
        (with_sigma,) = jax.vjp(self.random.covariances, theta)[1]([p.sum(0) for p in precisions])
        own = elimination.covariance_information(self.random, theta, precisions, d_covariances)
        return jnp.concatenate([jnp.zeros((len(theta), len(self.sums.origin))), with_sigma[:, None], own], axis=1)


def _flat(by_group: Array) -> Array:
    return by_group.reshape(-1, by_group.shape[-1])

"""The exact likelihood of a Gaussian model, by ML or REML, from cross-products formed once.

With V = W^-1 + Z S Z' and r the least-squares residual, everything follows from log det V and the small matrix
R = [X r]' V^-1 [X r]. The parameters are beta, log sigma, and theta, which gives S relative to sigma^2.

With smooths, beta is a border (see `model/border.py`) whose variances are relative to sigma^2 too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model import elimination
from jaxglm.model.average_information import average_information
from jaxglm.model.blocks import block_diagonal
from jaxglm.model.inverses import invert_positive
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.runtime.tiles import map_tangents


class _Found(NamedTuple):
    """`precisions` and `d_covariances` are as `elimination.covariance_information` takes them.

    `system` is the factorisation, and `alpha` that of the residuals.
    """

    x: Array
    value: Array
    scaled_squares: Array
    rounding: Any = 0.0
    effects: Any = None
    precisions: Any = None
    d_covariances: Any = None
    system: Any = None
    alpha: Any = None
    border: Any = None


class _Coefficients(NamedTuple):
    """beta, and its part in the criterion.

    Attributes:
        contrast: c, with [X r] c the residuals.
        moments: R c.
        logdet: What integrating beta out adds to log det V, and `spread` the derivative of that in X'V^-1 X.
        border: With smooths, the border's factorisation and its alpha.
    """

    beta: Array
    contrast: Array
    moments: Array
    squares: Array
    logdet: Array
    spread: Array
    border: Any = None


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
        random, design, (y, _, prior, counts, _) = problem.random, problem.predictors[0], problem.observations
        weights, n_obs, log_weights = counts, counts.sum(), jnp.zeros(())
        if prior is not None:
            weights, n_obs = counts * prior, jnp.where(prior > 0, counts, 0).sum()
            log_weights = (counts * jnp.log(jnp.where(prior > 0, prior, 1))).sum()
        gram, target = design.gram(weights), y - problem.offset
        origin = lax.stop_gradient(invert_estimated(gram, _unpenalised(problem))[0] @ design.totals(weights * target))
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


def _unpenalised(problem: Problem) -> Array:
    estimated = problem.free[: problem.predictors[0].width]
    return estimated & ~problem.border.penalised if problem.border else estimated


def invert_estimated(gram: Array, estimated: Array) -> tuple[Array, Array]:
    both = estimated[None] & estimated[:, None]
    inverse, logdet = invert_positive(jnp.where(both, gram, jnp.eye(len(gram))))
    return jnp.where(both, inverse, 0), logdet


class Linear:
    """The objective of `lm` and `lmer`. For REML it lacks the log-determinant of the columns' standardisation."""

    def __init__(self, problem: Problem, sums: Sums | None = None) -> None:
        self.problem, self.random, self.sums = problem, problem.random, sums or Sums.of(problem)
        self.estimated = problem.free[: problem.predictors[0].width]
        self.n_left = self.sums.n_obs - problem.reml * _unpenalised(problem).sum(dtype=float)

    def reduce(self, covariances: list[Array]) -> tuple[Array, tuple[Array, list[Array], list[Array]]]:
        """log det V; then R, and alpha and b for each of its columns. `covariances` are by group."""
        logdet, (*found, _) = self._reduce(covariances)
        return logdet, tuple(found)

    def _reduce(self, covariances: list[Array]) -> tuple[Array, Any]:
        assert self.random is not None
        system = elimination.eliminate(self.random, self.sums.products, covariances)
        alpha, effects = elimination.solve(self.random, system, self.sums.rhs)
        explained = sum(_flat(rhs).T @ _flat(b) for rhs, b in zip(self.sums.rhs, effects))
        return system.logdet, (self.sums.gram - explained, alpha, effects, system)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        precision = jnp.zeros((len(self.sums.origin),) * 2)
        by_products = ByProducts(self.random and self.random.zeros(), None, precision)
        if exact and (n_theta := len(self.problem.split(x).theta)):
            by_products = by_products._replace(precision_slopes=jnp.zeros((n_theta, *precision.shape)))
        kriging = self.random and self.random.kriging_weights()
        return (), by_products._replace(covariance=self.problem.border and precision, kriging=kriging)

    def _coefficients(self, reduced: Array, beta: Array, theta: Array, profile: Any) -> _Coefficients:
        problem, origin = self.problem, self.sums.origin
        if problem.border:
            variances = problem.border.variances(theta[problem.smoothing_part])
            step = problem.border.eliminate(reduced[:-1, :-1], variances, self.estimated, problem.reml)
            held = jnp.append(jnp.where(self.estimated, 0, -beta), 1)
            moments = reduced @ held
            change = step.posterior @ moments[:-1]
            contrast, squares = held - jnp.append(change, 0), held @ moments - change @ moments[:-1]
            rest = step.logdet, step.counted_posterior, (step, step.inverse @ moments[:-1])
            return _Coefficients(origin - contrast[:-1], contrast, jnp.zeros_like(moments), squares, *rest)
        inverse, logdet = invert_estimated(reduced[:-1, :-1], self.estimated)
        if profile is not False:
            best = beta + inverse @ (reduced[:-1] @ jnp.append(origin - beta, 1))
            beta = lax.stop_gradient(jnp.where(profile, best, beta))
        contrast = jnp.append(origin - beta, 1)
        moments = reduced @ contrast
        return _Coefficients(beta, contrast, moments, contrast @ moments, problem.reml * logdet, problem.reml * inverse)

    def _at(self, x: Array, theta: Array, profile: Any) -> tuple[tuple[Array, Array], _Found]:
        """The gradient and the precision of beta, which the Hessian differentiates in theta; then the rest."""
        problem, random = self.problem, self.random
        (beta,), (log_sigma,), _ = problem.split(x)
        logdet, reduced = jnp.zeros(()), self.sums.gram
        if random is not None:
            covariances, to_theta = jax.vjp(random.covariances, theta[: random.n_params])
            by_group = elimination.by_group(random, covariances)
            (logdet, rest), precisions = jax.value_and_grad(self._reduce, has_aux=True)(by_group)
            reduced, alpha, effects, system = rest
        fixed = self._coefficients(reduced, beta, theta, profile)
        contrast, squares = fixed.contrast, fixed.squares
        if len(theta):  # what is left after this much cancellation is only rounding
            squares = jnp.where(squares < 1e-14 * self.sums.gram[-1, -1], jnp.nan, squares)
        if profile is not False:
            best = jnp.log(jnp.maximum(squares / self.n_left, self.sums.least_variance)) / 2
            log_sigma = lax.stop_gradient(jnp.where(profile & problem.free[len(beta)], best, log_sigma))
        scale = jnp.exp(-2 * log_sigma)
        constant = self.n_left * jnp.log(2 * jnp.pi) - self.sums.log_weights
        value = self.n_left * log_sigma + (constant + logdet + scale * squares + fixed.logdet) / 2
        gradients = [-scale * fixed.moments[:-1], (self.n_left - scale * squares)[None]]
        rounding = 1e-15 * scale * self.sums.gram[-1, -1] if len(theta) else 0.0
        found = _Found(jnp.concatenate([fixed.beta, log_sigma[None], theta]), value, scale * squares, rounding)
        if random is not None:
            # dR = -alpha' dS alpha, so the solves need no reverse pass.
            weight = scale * jnp.outer(contrast, contrast) + block_diagonal([fixed.spread, jnp.zeros((1, 1))])
            doubled = random.covariance_gradient(precisions, [a @ -weight for a in alpha], alpha, covariances)
            d_covariances = jax.tree.map(lambda d: d / 2, doubled)
            gradients += to_theta(d_covariances)
            found = _Found(*found[:4], [b @ contrast for b in effects], precisions, d_covariances)
            if random.is_related:
                found = found._replace(system=system, alpha=[a @ contrast for a in alpha])
        if problem.border:
            step, scaled_alpha = fixed.border[0], fixed.border[1] * jnp.exp(-log_sigma)
            d_variances = ((step.counted_inverse * step.information).sum(1) - scaled_alpha**2) / 2
            gradients += jax.vjp(problem.border.variances, theta[problem.smoothing_part])[1](d_variances)
            found = found._replace(border=(step, scaled_alpha, step.posterior / scale))
        return (jnp.concatenate(gradients), scale * reduced[:-1, :-1]), found

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        random, theta, width = self.random, self.problem.split(x).theta, len(self.sums.origin)
        precision_slopes = None
        if exact and len(theta):
            (gradient, precision), along, found = jax.linearize(lambda t: self._at(x, t, profile), theta, has_aux=True)
            size = random.work + random.n_effects * width if random else width**2
            theta_rows, precision_slopes = map_tangents(along, len(theta), size)
        else:
            (gradient, precision), found = self._at(x, theta, profile)

        def curvature() -> Array:
            edge = jnp.append(-2 * gradient[:width], 2 * found.scaled_squares)
            top = jnp.concatenate([jnp.concatenate([precision, edge[None, :-1]]), edge[:, None]], axis=1)
            if not len(theta):
                return top
            rows = theta_rows if exact else self._information_rows(theta, found)
            return jnp.concatenate([jnp.concatenate([top, rows[:, : width + 1].T], axis=1), rows])

        by_products = ByProducts(found.effects, None, precision, precision_slopes, found.border and found.border[2])
        by_products = by_products._replace(kriging=random and random.kriging_weights(theta, found.alpha))
        return Evaluation(found.x, found.value, gradient, curvature, (), by_products, found.rounding)

    def _information_rows(self, theta: Array, found: _Found) -> Array:
        """A cheap stand-in for theta's rows of the Hessian."""
        random, border, blocks, with_sigma = self.random, self.problem.border, [], []
        if random and random.is_related:
            (_, _, prior, counts, _), (log_sigma,) = self.problem.observations, self.problem.split(found.x).shared
            weights, alpha = counts if prior is None else counts * prior, [a / jnp.exp(log_sigma) for a in found.alpha]
            modes = found.system, weights, alpha, found.d_covariances
            block, column = average_information(random, theta[: random.n_params], *modes)
            blocks, with_sigma = [block], [column]
        elif random:
            own = theta[: random.n_params]
            to_theta = jax.vjp(lambda own: elimination.by_group(random, random.covariances(own)), own)[1]
            with_sigma += to_theta(found.precisions)
            blocks.append(elimination.covariance_information(random, own, found.precisions, found.d_covariances))
        if border:
            (step, alpha, _), own = found.border, theta[self.problem.smoothing_part]
            with_sigma += jax.vjp(border.variances, own)[1](alpha**2)
            blocks.append(border.curvature(own, step, alpha))
        columns = [jnp.zeros((len(theta), len(self.sums.origin))), jnp.concatenate(with_sigma)[:, None]]
        return jnp.concatenate([*columns, block_diagonal(blocks)], axis=1)


def _flat(by_group: Array) -> Array:
    return by_group.reshape(-1, by_group.shape[-1])

"""The exact likelihood, by ML or REML, of a Gaussian model whose residuals have a covariance R.

With V = R + Z S Z', U = V^-1 and e = y - X beta, minus twice the log-likelihood is

    n log 2 pi + log det V + e'U e,    and under REML also    log det X'UX - p log 2 pi.

Whitening turns R into I, after which `Linear.reduce` gives all of these from cross-products. Unlike there, the
cross-products depend on the parameters, and S is in absolute units. The *variance parameters* are all of x after beta.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.model.blocks import block_diagonal
from jaxglm.model.linear import Sums, invert_estimated
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.model.residuals.blocks import Blocks
from jaxglm.model.residuals.directions import Directions
from jaxglm.model.residuals.shortcuts import Grid, Surface, has_few_steps, is_on_a_grid, series_surface, step_sums
from jaxglm.model.residuals.whitened import Placed, reduce, root_weights, whitener_at
from jaxglm.runtime.tiles import map_tangents


class Work(NamedTuple):
    """What does not depend on the parameters.

    Attributes:
        origin: The coefficients of least squares, whose residuals r stand in for y so that large means do not cancel.
        placed: The rows in their places. It holds no columns where `step_sums` replace them.
    """

    n_obs: Array
    log_weights: Array
    origin: Array
    placed: Placed
    step_sums: Any = None

    @staticmethod
    def of(problem: Problem) -> "Work":
        sums = least_squares(problem)
        work = Work(sums.n_obs, sums.log_weights, sums.origin, Placed.of(problem, sums.origin))
        if not has_few_steps(problem):
            return work
        by_step = step_sums(problem.residuals.arrangement, work.placed)
        return work._replace(placed=work.placed.mapped(lambda rows: rows[:0]), step_sums=by_step)


class _Found(NamedTuple):
    """`contrast` is the c with [X r] c = e, and `covariance` that of beta."""

    beta: Array
    contrast: Array
    score: Array
    precision: Array
    covariance: Array
    effects: Any
    kriging: Any
    rounding: Array


class Correlated:
    """The objective of `gls`, `mmrm`, and `lmer` with a residual structure."""

    def __init__(self, problem: Problem, work: Work) -> None:
        self.problem, self.work, self.width = problem, work, problem.predictors[0].width
        self.estimated = problem.free[: self.width]

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        random, precision = self.problem.random, jnp.zeros((self.width, self.width))
        slopes = jnp.zeros((len(x) - self.width, *precision.shape)) if exact else None
        return (), ByProducts(
            random and random.zeros(), None, precision, slopes, kriging=random and random.kriging_weights()
        )

    def _by_rows(self, x: Array) -> Any:
        whitener = whitener_at(self.problem, x)
        return whitener.logdet, self.work.placed.mapped(whitener.whiten).cross_products()

    def _value(self, variances: Array, beta: Array, surface: Surface, profile: Any) -> tuple[Array, _Found]:
        problem, work, x = self.problem, self.work, jnp.concatenate([beta, variances])
        logdet, products = surface(x)
        reduced = reduce(problem, work.placed.random, products, problem.split(x).theta)
        covariance, logdet_fixed = invert_estimated(reduced.gram[:-1, :-1], self.estimated)
        if profile is not False:
            best = beta + covariance @ (reduced.gram[:-1] @ jnp.append(work.origin - beta, 1))
            beta = lax.stop_gradient(jnp.where(profile, best, beta))
        contrast = jnp.append(work.origin - beta, 1)
        moments = reduced.gram @ contrast
        constant = (work.n_obs - problem.reml * self.estimated.sum(dtype=float)) * jnp.log(2 * jnp.pi)
        total = constant - work.log_weights + logdet + reduced.logdet + contrast @ moments + problem.reml * logdet_fixed
        effects = kriging = None
        if random := problem.random:
            alpha, effects = ([each @ contrast for each in part[: len(random.factors)]] for part in reduced[2:])
            kriging = random.kriging_weights(problem.split(x).theta, alpha)
        rounding = 1e-15 * products[0][-1, -1]
        score, precision = moments[:-1], reduced.gram[:-1, :-1]
        return total / 2, _Found(beta, contrast, score, precision, covariance, effects, kriging, rounding)

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        problem, work, width = self.problem, self.work, self.width
        x, grid, size = jnp.asarray(x), None, evaluation_size(problem)
        surface: Surface = self._by_rows
        if work.step_sums is not None:
            surface = series_surface(problem, work.step_sums, work.n_obs)
        elif exact and is_on_a_grid(problem):
            grid = Grid.at(problem, work.placed.columns, x)
            surface, size = grid.surface(), width**2

        def slopes(variances: Array) -> tuple[tuple[Array, Array], tuple[Array, _Found]]:
            (value, found), rest = jax.value_and_grad(self._value, has_aux=True)(variances, x[:width], surface, profile)
            return (jnp.concatenate([-found.score, rest]), found.precision), (value, found)

        precision_slopes = None
        if exact:
            (gradient, _), along, (value, found) = jax.linearize(slopes, x[width:], has_aux=True)
            rows, precision_slopes = map_tangents(along, len(x) - width, size)
        else:
            (gradient, _), (value, found) = slopes(x[width:])
        x = jnp.concatenate([found.beta, x[width:]])

        def curvature() -> Array:
            if not exact and work.step_sums is not None:  # average information would need the rows
                return self.evaluate(x, True).curvature()
            if not exact:
                return block_diagonal([found.precision, self._average_information(x, gradient, found)])
            hessian = jnp.concatenate([jnp.concatenate([found.precision, rows[:, :width].T], axis=1), rows])
            if grid is None:
                return hessian
            spread = block_diagonal([problem.reml * found.covariance, jnp.zeros((1, 1))])
            return hessian + grid.bend(jnp.outer(found.contrast, found.contrast) + spread)

        by_products = ByProducts(found.effects, None, found.precision, precision_slopes, kriging=found.kriging)
        return Evaluation(x, value, gradient, curvature, (), by_products, found.rounding)

    def _average_information(self, x: Array, gradient: Array, found: _Found) -> Array:
        """h'P h / 2, with a column h = G U e for each variance parameter, and P = U - U X (X'UX)^-1 X'U."""
        problem, width = self.problem, self.width
        directions = Directions(problem, self.work.placed, x, found.contrast[:, None])
        moved = map_tangents(
            lambda unit: directions.moved(jnp.pad(unit, (width, 0)))[0],
            len(x) - width,
            evaluation_size(problem) // width,
        )
        gram = directions.reduced(jnp.concatenate([directions.whitened.columns[:-1], moved])).gram
        information = (gram[width:, width:] - gram[width:, :width] @ found.covariance @ gram[:width, width:]) / 2
        # Where a variance is the square of a parameter near 0 the information vanishes, but the slope over it does not.
        variances, squared = x[width:], np.append(np.ones(problem.residual_part.start), problem.residuals.is_squared())
        near = np.pad(squared > 0, (len(variances) - len(squared), 0)) & (jnp.abs(variances) < 0.1)
        bend = jnp.where(near, gradient[width:] * variances / (variances**2 + 1e-300), 0)
        return information + jnp.diag(jnp.maximum(bend - jnp.diagonal(information), 0))


def least_squares(problem: Problem) -> Sums:
    """The sums of the fixed effects alone, with the prior weights."""
    return Sums.of(replace(problem, random=None))


def evaluation_size(problem: Problem) -> int:
    """Roughly the numbers that one evaluation touches."""
    random, width, arrangement = problem.random, problem.predictors[0].width, problem.residuals.arrangement
    size = random.work + random.n_effects * width if random else width**2
    if has_few_steps(problem):
        return size
    n_entries = arrangement.n_entries if isinstance(arrangement, Blocks) else 0
    return size + len(problem.residuals.rows) * width + n_entries


def hessian_size(problem: Problem) -> int:
    """Roughly the numbers that the exact Hessian touches: one evaluation's for each variance parameter."""
    return (len(problem.free) - problem.predictors[0].width) * evaluation_size(problem)


def has_cheap_hessian(problem: Problem) -> bool:
    """Whether the exact Hessian costs about as little as average information."""
    return has_few_steps(problem) or is_on_a_grid(problem)


def starts(problem: Problem) -> tuple[Array, Array]:
    """A good start, and a plainer one without correlation. Any random effects begin with half of the variance."""
    residuals, design, (y, _, _, counts, _) = problem.residuals, problem.predictors[0], problem.observations
    sums = least_squares(problem)
    left = residuals.placed((root_weights(problem) * (y - problem.offset - design.times(sums.origin)))[None])[0]
    variance = ((left * jnp.exp(-residuals.log_ratios(residuals.guess))) ** 2).sum() / sums.n_obs + sums.least_variance
    log_sigma = jnp.log(variance / 2 if problem.random else variance) / 2
    if problem.modelled:
        sigma = problem.predictors[1].project(log_sigma * jnp.ones_like(counts), counts)
    else:
        sigma = log_sigma[None]
    first = jnp.concatenate([sums.origin, sigma, problem.theta_start()[: problem.residual_part.start]])
    return jnp.append(first, residuals.guess), jnp.append(first, residuals.independence())

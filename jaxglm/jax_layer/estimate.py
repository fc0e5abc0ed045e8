"""`estimate`: the maximum likelihood as a pure function of a `Model`, with one implicit derivative."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxglm.errors import InputError
from jaxglm.jax_layer.checks import require_x64
from jaxglm.jax_layer.model import Model
from jaxglm.jax_layer.optax_search import descend_with
from jaxglm.jax_layer.prepared import check_shapes, prepare, with_held
from jaxglm.model.implicit import implicit_root
from jaxglm.model.inverses import invert
from jaxglm.model.objectives import objective_of
from jaxglm.model.params import Params
from jaxglm.model.problem import Problem
from jaxglm.runtime.shards import on_each_shard
from jaxglm.solve.newton import Solution
from jaxglm.solve.search import attempts, search
from jaxglm.solve.stages import MAX_EVALUATIONS, climb, stages

_OPTAX_STEPS = 20_000


class Estimate(NamedTuple):
    """The result of `estimate`. Check `converged`: under `jit` and `vmap` nothing can warn.

    Attributes:
        params: The maximiser.
        vcov: The inverse observed information, in the order of `jax.flatten_util.ravel_pytree(params)`: the fixed
            effects come first. In a Gaussian model they are uncorrelated with the rest, as in `lmer`, and so
            are coefficients that are integrated out, as in `gam`. A parameter that is held has a variance of 0.
        decrement: Twice the log-likelihood that one more Newton step would gain.
    """

    params: Params
    vcov: Array
    loglik: Array
    converged: Array
    decrement: Array
    iterations: Array

    @property
    def beta(self) -> Array:
        return self.params.beta

    @property
    def se(self) -> Array:
        """The standard errors of `beta`."""
        return jnp.sqrt(jnp.diagonal(self.vcov, axis1=-2, axis2=-1)[..., : self.beta.shape[-1]])


def estimate(
    model: Model, optimizer: Any = None, *, start: Params | None = None, max_iter: int | None = None
) -> Estimate:
    """Maximise `model.loglik`. Works under `jit`, `vmap`, `shard_map`, `grad`, `hessian` and their compositions.

    Derivatives with respect to the model's arrays come from the implicit function theorem at the maximum, so they
    cost the same however many iterations it took.

    Args:
        model: The model and its data.
        optimizer: An Optax optimiser to use in place of Newton's method. It works on standardised parameters.
        start: Where to start, such as an earlier estimate's `params`.
        max_iter: The most evaluations of the likelihood. Setting it also turns off the tries from other starts.
    """
    require_x64()
    if not isinstance(model, Model):
        raise InputError(f"estimate takes a jg.Model, such as fit.model, not a {type(model).__name__}.")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be an Optax optimiser, such as optax.lbfgs(), not {optimizer!r}.")
    return _estimate(replace(model.observed(), moved=False), start, max_iter, optimizer)


def _score(x: Array, problem: Problem) -> Array:
    return objective_of(problem).evaluate(with_held(problem, x), exact=False).gradient


def _inverse(hessian: Array, problem: Problem) -> Array:
    """In the parameters that the search moves, with 0 for those that are held or integrated out."""
    if problem.held is None and problem.border is None:
        return _ridged_inverse(hessian)
    moves = problem.searched[None] & problem.searched[:, None]
    return jnp.where(moves, _ridged_inverse(jnp.where(moves, hessian, jnp.eye(len(hessian)))), 0)


def _ridged_inverse(hessian: Array) -> Array:
    # A singular covariance leaves directions in theta along which nothing changes; the ridge ignores them.
    scale = jax.lax.stop_gradient(jax.lax.rsqrt(jnp.abs(jnp.diagonal(hessian)) + 1e-200))
    ridged = hessian * scale[None] * scale[:, None] + 1e-14 * jnp.eye(len(hessian))
    return invert(ridged)[0] * scale[None] * scale[:, None]


def _cancel(x: Array, problem: Problem, change: Array) -> Array:
    """The step dx = -H^-1 change, which brings the score back to 0 after it has changed by this much."""
    return -_inverse(objective_of(problem).evaluate(x, exact=True).curvature(), problem) @ change


def _search(problem: Problem, start: Array | None, max_iter: Any) -> Solution:
    plan, table = stages(problem, start is not None), attempts(problem, start is not None)

    @jax.jit  # so that it is traced once
    def from_start(problem: Problem, start: Array, budget: Array) -> Solution:
        return climb(problem, start, budget, plan=plan)

    return search(
        problem,
        jnp.full(len(problem.free), jnp.nan) if start is None else start,
        jnp.asarray(MAX_EVALUATIONS if max_iter is None else max_iter, jnp.int32),
        lambda problem, start, budget, rival: from_start(problem, start, budget),
        table if max_iter is None else table[:1],
    )


@partial(jax.jit, static_argnames="optimizer")
def _estimate(model: Model, start: Params | None, max_iter: Any, optimizer: Any) -> Estimate:
    return on_each_shard(partial(_maximum, optimizer=optimizer), model, start, max_iter)


def _maximum(model: Model, start: Params | None, max_iter: Any, optimizer: Any) -> Estimate:
    if start is not None:
        check_shapes(model, start)
    prepared = prepare(model)
    problem = prepared.problem
    frozen, first = jax.lax.stop_gradient((problem, None if start is None else prepared.to_x(start)))
    if optimizer is None:
        solution = _search(frozen, first, max_iter)
    else:
        solution = descend_with(optimizer, frozen, first, _OPTAX_STEPS if max_iter is None else max_iter)
    x = with_held(problem, implicit_root(solution.x, problem, _score, _cancel))

    # The search is not differentiated, so the likelihood and its Hessian are evaluated again at the differentiable x.
    # jit drops whatever the caller does not use.
    end = objective_of(problem).evaluate(x, exact=True)
    hessian = end.curvature()
    if problem.is_linear or problem.residuals is not None:
        is_beta = jnp.arange(len(x)) < problem.predictors[0].width
        hessian = jnp.where(is_beta[None] == is_beta[:, None], hessian, 0)
    covariance = _inverse(hessian, problem)
    if problem.border:  # the objective has put the modes of these coefficients in x
        inside = slice(problem.border.width)
        x, covariance = end.x, covariance.at[inside, inside].set(end.by_products.covariance)
    jacobian = jax.jacfwd(lambda x: ravel_pytree(prepared.to_params(x))[0])(x)
    vcov = jnp.where(solution.at_edge, jnp.nan, jacobian @ covariance @ jacobian.T)
    # An estimate that runs to infinity gains nothing more, but its steps stay long.
    mean, step = frozen.predictors[0], problem.split(solution.step).coefs[0]
    settled = (jnp.abs(step).max(initial=0) < 1e-2) & (jnp.abs(mean.times(step)).max() < 0.1 * mean.unit)
    converged = solution.converged & settled & _full_rank(prepared.roots)
    return Estimate(
        prepared.to_params(x), vcov, prepared.loglik(end.value), converged, solution.decrement, solution.evaluations
    )


def _full_rank(roots: list[Array]) -> Array:
    return jnp.concatenate([jnp.abs(jnp.diagonal(root)) > 1e-12 * jnp.abs(root).sum(0) for root in roots]).all()

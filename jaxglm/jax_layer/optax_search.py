"""Driving a fit with an Optax optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution
from jaxglm.solve.stages import descend

_TOLERANCE = 1e-11
_CONVERGED = 1e-5  # first-order methods with a fixed step size hover; this is 0.003 standard errors


def descend_with(optimizer: Any, problem: Problem, start: Array | None, max_steps: Any) -> Solution:
    """Run `optimizer` until the decrement is tiny. Newton's method supplies the start and judges the end."""
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    objective = objective_of(problem)
    cold = objective.cold(jnp.zeros(len(problem.free)), False)[0]

    @jax.custom_jvp
    def loss(x: Array) -> Array:
        return objective.evaluate(x, False, cold).value

    @loss.defjvp
    def loss_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        here = objective.evaluate(primals[0], False, cold)
        return here.value, jnp.where(problem.searched, here.gradient, 0) @ tangents[0]

    unknown = jnp.full(len(problem.free), jnp.nan)
    first = descend(problem, unknown if start is None else start, 1, 0.0, 1, method="scoring")

    def step(state: Any) -> Any:
        """`best` is the point with the `least` decrement so far, which is measured by the information at the start."""
        x, inner, best, least, count = state
        value, gradient = jax.value_and_grad(loss)(x)
        updates, inner = optimizer.update(gradient, inner, x, value=value, grad=gradient, value_fn=loss)
        decrement = gradient @ first.inverse @ gradient
        best, least = jnp.where(decrement < least, x, best), jnp.fmin(decrement, least)
        return x + updates, inner, best, least, count + 1

    def searching(state: Any) -> Array:
        x, _, _, least, count = state
        return (least > _TOLERANCE) & (count < max_steps) & jnp.isfinite(x).all()

    state = (first.x, optimizer.init(first.x), first.x, jnp.full((), jnp.inf), jnp.int32(0))
    _, _, best, _, count = jax.lax.while_loop(searching, step, state)
    return descend(problem, best, 0, _CONVERGED, 1, method="newton")._replace(evaluations=count)

"""The working linear model of a large additive model, whose smoothness gives the real search its start.

It is the quadratic expansion of the log-likelihood about the present predictor: a response eta + s / W with weights W
and sigma 1. One pass over the rows forms its cross-products, and after that its whole search costs next to nothing.
Repeating this is Gu's performance iteration. It ends very near the maximum, since it leaves out only how W moves.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import resolve
from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.linear import Linear
from jaxglm.model.problem import Observations, Problem
from jaxglm.runtime.programs import program
from jaxglm.solve.newton import minimise
from jaxglm.solve.start import completed

_LEAST_WORK = 2e8  # rows times squared columns; below it the steps that this saves do not repay its compilation
_MOST_PASSES, _MAX_EVALUATIONS = 10, 30
_SETTLED = 0.03  # the root mean square change in the standardised predictor; the next is about its square


def is_worth_working(problem: Problem) -> bool:
    border, family = problem.border, problem.family
    plain = family.classical and len(problem.predictors) == 1 and family.link.unitless and problem.penalty is None
    return bool(plain and border and border.n_params and problem.n_rows * border.width**2 >= _LEAST_WORK)


def working_start(problem: Problem, start: np.ndarray) -> np.ndarray:
    """A start near the maximum, or the given one if the iteration does not settle."""
    x, effects = start, problem.random and problem.random.zeros(np)
    for _ in range(_MOST_PASSES):
        x, effects, change = _improved(problem, x, effects)
        if not change > _SETTLED:
            return x if np.isfinite(change) else start
    return start


@program
def _improved(problem: Problem, x: Array, effects: Any) -> tuple[Array, Any, Array]:
    x = completed(problem, x)[0]
    (_, shared, theta), counts = problem.split(x), problem.observations.counts
    etas = problem.with_effects(problem.linear_predictors(x), effects)
    _, scores, weights = expansion(problem, prepare_rows(problem.family, problem.observations), etas, shared)
    weights = jnp.maximum(weights, 1e-10)
    width, is_theta = problem.predictors[0].width, np.arange(len(x)) >= len(x) - len(theta)
    working = replace(
        problem,
        observations=Observations(etas[0] + scores / weights, None, weights, counts),
        family=resolve("gaussian"),
        free=jnp.concatenate([problem.free[:width], jnp.zeros(1, bool), problem.free[is_theta]]),
        held=None,
        rule=None,
    )
    first = jnp.concatenate([x[:width], jnp.zeros(1), theta])
    end = minimise(Linear(working), first, first, working.searched, "scoring", _MAX_EVALUATIONS, 1e-7)
    x, effects = jnp.concatenate([end.x[:width], shared, end.x[width + 1 :]]), end.by_products.effects
    change = problem.with_effects(problem.linear_predictors(x), effects)[0] - etas[0]
    return x, effects, jnp.sqrt(change**2 @ counts / counts.sum())

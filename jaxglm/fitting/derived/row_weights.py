"""The row weights W of a fit at its maximum, with which the information is X'WX and Z'WZ."""

from typing import Any

import numpy as np
from jax import Array

from jaxglm.model.density import expansion, prepare_rows
from jaxglm.model.independent import expected_weights
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program


def row_weights(problem: Problem, x: np.ndarray, effects: Any, *, expected: bool = False) -> np.ndarray:
    """Each padded row's observed or `expected` information about its predictors, at x and the modes `effects`.

    A linear model's weights are relative to sigma, as its theta is, so they are the prior weights.
    """
    if problem.is_linear:
        _, _, weights, counts, _ = problem.observations
        return np.asarray(counts) * (1.0 if weights is None else np.asarray(weights))
    return _curvatures(problem, x, effects, expected=expected)


@program
def _curvatures(problem: Problem, x: Array, effects: Any, *, expected: bool) -> Array:
    etas, shared = problem.with_effects(problem.linear_predictors(x), effects), problem.split(x).shared
    if expected:
        return expected_weights(problem, etas, shared)
    return expansion(problem, prepare_rows(problem.family, problem.observations), etas, shared)[2]

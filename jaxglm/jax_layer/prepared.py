"""A `Model` as the solver's problem while tracing, and the maps between `Params` and the solver's x."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.model.arrays import ModelArrays, as_problem, criterion
from jaxglm.model.inverses import one_at_a_time
from jaxglm.model.params import Params
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.model.problem import Problem
from jaxglm.runtime.tiles import pad_rows, tiled


class Prepared(NamedTuple):
    """`roots[j]` maps the coefficients of predictor j to their part of x, and `undo[j]` maps them back."""

    problem: Problem
    roots: list[Array]
    undo: list[Array]

    def with_callers_theta(self) -> "Prepared":
        """For evaluating at given `Params`, whose theta then needs no conversion. Not for a search."""
        random = self.problem.random
        return self._replace(problem=replace(self.problem, random=random and random.with_callers_theta()))

    def to_x(self, params: Params) -> Array:
        names, modelled, random = self.problem.family.extra_names, self.problem.modelled, self.problem.random
        expected = jax.eval_shape(self.to_params, jnp.zeros(len(self.problem.free)))
        if not isinstance(params, Params) or _shapes(params) != _shapes(expected):
            raise InputError(f"The parameters must be a jg.Params with these shapes: {_shapes(expected)}.")
        coefs = [params.beta, *(params.extra[names[j]] for j in modelled)]
        shared = [params.extra[name] for name in self.problem.family.params if names.index(name) not in modelled]
        theta = params.theta if random is None or random.unscalings else random.standardised_theta(params.theta)
        return jnp.concatenate([*(root @ coef for root, coef in zip(self.roots, coefs)), *shared, theta])

    def to_params(self, x: Array) -> Params:
        names, random, (coefs, shared, theta) = (
            self.problem.family.extra_names,
            self.problem.random,
            self.problem.split(x),
        )
        beta, *others = (undo @ coef for undo, coef in zip(self.undo, coefs))
        extra = {names[j]: coef for j, coef in zip(self.problem.modelled, others)}
        owners = np.array([name for name in names if name not in extra])
        if random is not None and not random.unscalings:
            theta = random.theta_of(random.callers_roots(theta), theta)
        return Params(beta, extra | {str(name): shared[owners == name] for name in dict.fromkeys(owners)}, theta)

    def loglik(self, value: Array) -> Array:
        return criterion(self.problem, self.roots[0], value)


def _shapes(params: Params) -> dict[str, Any]:
    extra = {name: np.shape(values) for name, values in params.extra.items()}
    return {"beta": np.shape(params.beta), "extra": extra, "theta": np.shape(params.theta)}


@one_at_a_time
def _triangles(matrix: Array) -> tuple[Array, Array]:
    root = jnp.linalg.qr(matrix, mode="r")
    return root, jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)))


def prepare(model: ModelArrays, standardise: bool = True) -> Prepared:
    """The standardisation is a constant, to which the results are invariant."""
    model = replace(model, y=jnp.asarray(model.y))
    n_rows, predictors, roots, undo = len(model.y), [], [], []
    for matrix in map(jnp.asarray, model.matrices):
        root = inverse = identity = jnp.eye(matrix.shape[1])
        if standardise:
            root, inverse = _triangles(jax.lax.stop_gradient(matrix) / n_rows**0.5)
            matrix = matrix @ inverse
        predictors.append(Predictor(Stored(pad_rows(matrix.T, tiled(n_rows))), identity, 1.0))
        roots.append(root)
        undo.append(inverse)
    problem = as_problem(model, predictors, [np.ones(predictor.width, bool) for predictor in predictors], standardise)
    unit = problem.predictors[0].unit
    return Prepared(problem, [roots[0] / unit, *roots[1:]], [undo[0] * unit, *undo[1:]])

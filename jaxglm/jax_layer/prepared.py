"""A `Model` as the solver's problem while tracing, and the maps between `Params` and the solver's x."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.model.arrays import ModelArrays, as_problem, criterion
from jaxglm.model.blocks import block_diagonal
from jaxglm.model.inverses import one_at_a_time
from jaxglm.model.params import Params
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.model.problem import Problem
from jaxglm.model.smoothing_units import smoothing_units
from jaxglm.runtime.tiles import pad_rows, tiled


@dataclass(frozen=True)
class TracedArrays(ModelArrays):
    """The fields of a `Model`.

    Attributes:
        penalties: For each integrated predictor, the diagonals of its smooths' penalties, one a row.
        correlation_names: Those of the parameters of any `matern` fields, and then of the residual structure.
        moved: Whether the rows are not those that the model was built on.
    """

    penalties: tuple[Any, ...] = ()
    correlation_names: tuple[str, ...] = field(default=(), metadata={"static": True})
    moved: bool = field(default=False, metadata={"static": True})

    @property
    def n_smoothing(self) -> int:
        return sum(own.shape[-2] for own in self.penalties)


class Prepared(NamedTuple):
    """`roots[j]` maps the coefficients of predictor j to their part of x, and `undo[j]` maps them back.

    A smoothing parameter is 1 / sqrt(lambda) in `Params`. That times `smoothing_units` is the sinh of its entry of x.
    """

    problem: Problem
    roots: list[Array]
    undo: list[Array]
    smoothing_units: Any = None

    def with_callers_theta(self) -> "Prepared":
        """For evaluating at given `Params`, whose theta then needs no conversion. Not for a search."""
        random = self.problem.random
        return self._replace(problem=replace(self.problem, random=random and random.with_callers_theta()))

    def to_x(self, params: Params) -> Array:
        problem = self.problem
        names, modelled, random = problem.family.extra_names, problem.modelled, problem.random
        coefs = [params.beta, *(params.extra[names[j]] for j in modelled)]
        shared = [params.extra[name] for name in problem.family.params if names.index(name) not in modelled]
        own, residual, smoothing = self._parts(params.theta)
        if random is not None and not random.unscalings:
            own = random.standardised_theta(own)
        if problem.residuals is not None:
            residual = problem.residuals.standardised_theta(residual)
        if problem.border:
            smoothing = jnp.arcsinh(smoothing * self.smoothing_units)
        parts = (root @ coef for root, coef in zip(self.roots, coefs))
        return with_held(problem, jnp.concatenate([*parts, *shared, own, residual, smoothing]))

    def to_params(self, x: Array) -> Params:
        problem = self.problem
        names, random, (coefs, shared, theta) = problem.family.extra_names, problem.random, problem.split(x)
        beta, *others = (undo @ coef for undo, coef in zip(self.undo, coefs))
        extra = {names[j]: coef for j, coef in zip(problem.modelled, others)}
        owners = np.array([name for name in names if name not in extra])
        extra |= {str(name): shared[owners == name] for name in dict.fromkeys(owners)}
        own, residual, smoothing = self._parts(theta)
        if random is not None and not random.unscalings:
            own = random.callers_theta(own)
        if problem.residuals is not None:
            residual = problem.residuals.callers_theta(residual)
        if problem.border:
            smoothing = jnp.sinh(smoothing) / self.smoothing_units
        return Params(beta, extra, jnp.concatenate([own, residual, smoothing]))

    def _parts(self, theta: Array) -> tuple[Array, Array, Array]:
        """The random terms', the residual structure's and the smooths'."""
        middle = self.problem.residual_part
        return theta[: middle.start], theta[middle], theta[middle.stop :]

    def loglik(self, value: Array) -> Array:
        n_counted = self.problem.border.n_predictors if self.problem.border else 1
        return criterion(self.problem, block_diagonal(self.roots[:n_counted]), value)


def with_held(problem: Problem, x: Array) -> Array:
    """x with the values of `fixed=` in their places."""
    if problem.held is None:
        return x
    shared = problem.positions.shared
    return x.at[shared].set(jnp.where(problem.free[shared], x[shared], problem.held))


def check_shapes(model: TracedArrays, params: Any) -> None:
    sizes = Counter(model.family.extra_names) | Counter({name: m.shape[1] for name, m in model.submodels.items()})
    n_theta = sum(part.n_params for part in (model.random, model.residuals) if part) + model.n_smoothing
    expected = {"beta": model.X.shape[1:], "extra": {name: (n,) for name, n in sizes.items()}, "theta": (n_theta,)}
    if isinstance(params, Params) and isinstance(params.extra, dict):
        extra = {name: np.shape(values) for name, values in params.extra.items()}
        if {"beta": np.shape(params.beta), "extra": extra, "theta": np.shape(params.theta)} == expected:
            return
    raise InputError(f"The parameters must be a jg.Params with these shapes: {expected}.")


@one_at_a_time
def triangles(matrix: Array) -> tuple[Array, Array]:
    """The R of a QR decomposition, and its inverse."""
    root = jnp.linalg.qr(matrix, mode="r")
    return root, jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)))


def _standardiser(matrix: Array, penalties: Any) -> tuple[Array, Array]:
    """R and its inverse, where the columns of matrix @ R^-1 are orthonormal over the rows.

    Penalised columns are only scaled, so that their penalties stay diagonal.
    """
    scaled = jax.lax.stop_gradient(matrix) / len(matrix) ** 0.5
    if penalties is not None:
        penalised, sizes = (penalties > 0).any(0), jnp.linalg.norm(scaled, axis=0)
        sizes = jnp.where(penalised, jnp.where(sizes > 0, sizes, 1), 0)
        scaled = jnp.vstack([jnp.where(penalised[None], 0, scaled), jnp.diag(sizes)])
    return triangles(scaled)


def prepare(model: TracedArrays, standardise: bool = True) -> Prepared:
    """The solver's problem, with orthonormal columns if `standardise`.

    No result depends on that change of units, so it is treated as a constant when differentiating.
    """
    model = replace(model, y=jnp.asarray(model.y))
    predictors, roots, undo, given = [], [], [], jax.lax.stop_gradient(model.penalties)
    for index, matrix in enumerate(map(jnp.asarray, model.matrices)):
        root = inverse = identity = jnp.eye(matrix.shape[1])
        if standardise:
            root, inverse = _standardiser(matrix, given[index] if index < len(given) else None)
            matrix = matrix @ inverse
        predictors.append(Predictor(Stored(pad_rows(matrix.T, tiled(len(matrix)))), identity, 1.0))
        roots.append(root)
        undo.append(inverse)
    free = [np.ones(predictor.width, bool) for predictor in predictors]
    penalties = [own / jnp.diagonal(root)[None] ** 2 for own, root in zip(given, roots)]
    problem = as_problem(model, predictors, free, standardise, penalties)
    roots = [root / predictor.unit for root, predictor in zip(roots, problem.predictors)]
    undo = [inverse * predictor.unit for inverse, predictor in zip(undo, problem.predictors)]
    problem = replace(problem, penalty=model.penalty and model.penalty.after(undo))
    if problem.border is None:
        return Prepared(problem, roots, undo)
    scales = jnp.concatenate([jnp.diagonal(root) for root in roots[: len(given)]])
    return Prepared(problem, roots, undo, smoothing_units(problem.border, scales, given))

"""`Model`: a likelihood and its data as a pytree, in the caller's rows, columns and units."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.families import Family, Link, resolve
from jaxglm.model.checks import as_rows, check_options, intercepts, is_concrete, require_x64
from jaxglm.model.inverses import one_at_a_time
from jaxglm.model.likelihood import objective_of
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.model.problem import Observations, Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.sampling import draw_response
from jaxglm.model.tiles import pad_rows, tiled
from jaxglm.model.units import predictor_unit


class Params(NamedTuple):
    """A model's parameters, all unconstrained.

    Attributes:
        beta: The fixed effects.
        extra: For each extra parameter of the family, a vector on its link scale: one value, or the coefficients
            of its submodel. `Model.family_params` gives the natural scale.
        theta: The covariance parameters. `Model.covariances` gives what they mean.
    """

    beta: Array
    extra: dict[str, Array]
    theta: Array


@register_dataclass
@dataclass(frozen=True)
class Model:
    """A GLM or mixed model. Build it with `from_formula` or `from_arrays`, or take a fit's `model`.

    Attributes:
        X: The model matrix, without aliased columns; `names` labels its columns if it came from a formula.
        y: The response: for a family with `trials`, the count of successes.
        submodels: A model matrix for each extra parameter that has its own predictor.
    """

    X: Any
    y: Any
    trials: Any
    weights: Any
    offset: Any
    submodels: dict[str, Any]
    random: RandomEffects | None
    family: Family = field(metadata={"static": True})
    reml: bool = field(default=False, metadata={"static": True})
    nagq: int = field(default=1, metadata={"static": True})
    firth: bool = field(default=False, metadata={"static": True})
    names: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    @staticmethod
    def from_formula(formula: str, data: Any, family: Any = "gaussian", link: Any = None, **options: Any) -> "Model":
        """The model that `glm` or `glmer` would fit, with the same options; by ML unless `reml=True`."""
        from jaxglm.fitting.setup import Setup, Specification

        return Setup.build(Specification.of("model", formula, family, link, **options), data).model()

    @staticmethod
    def from_arrays(
        X: Any,
        y: Any,
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        groups: Sequence[Any] = (),
        *,
        trials: Any = None,
        weights: Any = None,
        offset: Any = None,
        submodels: dict[str, Any] | None = None,
        reml: bool = False,
        nagq: int = 1,
    ) -> "Model":
        """A model with a random intercept for each array of labels in `groups`.

        Every other array may be a tracer. X must have full column rank and include its own intercept.
        """
        require_x64()
        family = resolve(family, link)
        if np.ndim(X) != 2 or not 0 < np.shape(X)[1] <= np.shape(X)[0]:
            raise InputError(f"X must be a matrix with at least as many rows as columns, but has shape {np.shape(X)}.")
        n_rows, concrete = np.shape(X)[0], is_concrete(y, trials)
        if family.ordinal and family.traits.levels is None:
            if not concrete:
                raise InputError("With a traced y, give the number of levels: jg.families.ordinal().with_levels(k).")
            family = family.with_levels(int(np.max(y)) + 1)
        groupings = [intercepts(labels, n_rows, family.is_linear and not submodels) for labels in groups]
        unit = predictor_unit(family, np.asarray(y, float)) if concrete and (submodels or not family.is_linear) else 1.0
        random = RandomEffects.build(groupings, unit) if groupings else None
        extras = {
            name: as_rows(f"submodels[{name!r}]", matrix, n_rows, 2) for name, matrix in (submodels or {}).items()
        }
        check_options(family, tuple(extras), random, reml, nagq)
        model = Model(as_rows("X", X, n_rows, 2), None, None, None, None, extras, random, family, reml, nagq)
        model = model.replace(y=y, trials=trials, weights=weights, offset=offset)
        if concrete:
            family.check_response(np.asarray(y, float), None if trials is None else np.asarray(trials, float), "y")
        return model

    def replace(self, **arrays: Any) -> "Model":
        """The same model with another `y`, `X`, `trials`, `weights` or `offset`. The number of rows stays."""
        require_x64()
        if unknown := arrays.keys() - {"y", "X", "trials", "weights", "offset"}:
            raise InputError(f"replace takes y, X, trials, weights and offset, not {min(unknown)}.")
        if arrays.get("trials") is not None and not self.family.uses_trials:
            raise InputError(f"The {self.family.name} family has no trials. For an exposure, use offset=log(exposure).")
        changes: dict[str, Any] = {
            name: as_rows(name, value, self.X.shape[-2], 1 + (name == "X"))
            if value is not None or name in ("y", "X")
            else None
            for name, value in arrays.items()
        }
        if "X" in arrays and np.shape(arrays["X"]) != self.X.shape:
            changes["names"] = None
        return dataclasses.replace(self, **changes)

    def loglik(self, params: Params) -> Array:
        """The log-likelihood with the random effects integrated out, or the model's REML or Firth criterion."""
        require_x64()
        return _loglik(self, params)

    def sample(self, key: Array, params: Params) -> Array:
        """A new response, with new random effects. Rows of weight 0 keep theirs."""
        require_x64()
        return _sample(self, key, params)

    def effects(self, params: Params) -> list[Array]:
        """The conditional modes of each grouping factor, shaped (groups, k), in the order of its sorted labels."""
        require_x64()
        return _effects(self, params)

    def covariances(self, params: Params) -> list[Array]:
        """The covariance matrix of each grouping factor's effects."""
        require_x64()
        if self.random is None:
            return []
        scale = jnp.exp(2 * params.extra["sigma"][0]) if self.family.is_linear and not self.submodels else 1.0
        pairs = zip(self.random.factors, self.random.covariances(params.theta))
        return [scale * factor.scaling @ covariance @ factor.scaling.T for factor, covariance in pairs]

    def family_params(self, params: Params) -> dict[str, Array]:
        """The extra parameters on their natural scale: one value a row for those with a submodel."""
        require_x64()
        raw = [self.submodels[n] @ v if n in self.submodels else v for n, v in params.extra.items()]
        by_name = {n: iter([r] if n in self.submodels else r) for n, r in zip(params.extra, raw)}
        return self.family.natural(tuple(next(by_name[name]) for name in self.family.extra_names))

    def __repr__(self) -> str:
        groups = "" if self.random is None else f", {len(self.random.factors)} grouping factor(s)"
        return f"Model({self.family.name}, {self.family.link.name} link, X of shape {np.shape(self.X)}{groups})"


class Prepared(NamedTuple):
    """A model as a problem. `roots[j]` maps the coefficients of predictor j to their part of x, `undo[j]` back."""

    problem: Problem
    roots: list[Array]
    undo: list[Array]

    def to_x(self, params: Params) -> Array:
        names, modelled = self.problem.family.extra_names, self.problem.modelled
        expected = jax.eval_shape(self.to_params, jnp.zeros(len(self.problem.free)))
        if not isinstance(params, Params) or _shapes(params) != _shapes(expected):
            raise InputError(f"The parameters must be a jg.Params with these shapes: {_shapes(expected)}.")
        coefs = [params.beta, *(params.extra[names[j]] for j in modelled)]
        shared = [params.extra[name] for name in self.problem.family.params if names.index(name) not in modelled]
        return jnp.concatenate([*(root @ coef for root, coef in zip(self.roots, coefs)), *shared, params.theta])

    def to_params(self, x: Array) -> Params:
        names, (coefs, shared, theta) = self.problem.family.extra_names, self.problem.split(x)
        beta, *others = (undo @ coef for undo, coef in zip(self.undo, coefs))
        extra = {names[j]: coef for j, coef in zip(self.problem.modelled, others)}
        owners = np.array([name for name in names if name not in extra])
        return Params(beta, extra | {str(name): shared[owners == name] for name in dict.fromkeys(owners)}, theta)

    def loglik(self, value: Array) -> Array:
        """From the objective, whose REML and Firth determinants are of standardised columns."""
        logdet = jnp.log(jnp.abs(jnp.diagonal(self.roots[0]))).sum()
        return (self.problem.firth - self.problem.reml) * logdet - value


def _shapes(params: Params) -> dict[str, Any]:
    extra = {name: np.shape(values) for name, values in params.extra.items()}
    return {"beta": np.shape(params.beta), "extra": extra, "theta": np.shape(params.theta)}


@one_at_a_time
def _triangles(matrix: Array) -> tuple[Array, Array]:
    root = jnp.linalg.qr(matrix, mode="r")
    return root, jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)))


def prepare(model: Model, standardise: bool = True) -> Prepared:
    """Pad and standardise while tracing. The standardisation is a constant, to which the results are invariant."""
    n_rows = len(model.y)

    def pad(rows: Any) -> Any:
        return pad_rows(jnp.asarray(rows), tiled(n_rows))

    def predictor(matrix: Array, unit: Any) -> tuple[Predictor, Array, Array]:
        root = undo = identity = jnp.eye(matrix.shape[1])
        columns = matrix.T
        if standardise:
            root, undo = _triangles(jax.lax.stop_gradient(matrix))
            root, undo = root / (unit * n_rows**0.5), undo * (unit * n_rows**0.5)
            columns = undo.T @ columns
        return Predictor(Stored(pad(columns)), identity, unit), root, undo

    names = model.family.extra_names
    modelled = tuple(j for j, name in enumerate(names) if name in model.submodels)
    mean = predictor(model.X, predictor_unit(model.family, jax.lax.stop_gradient(model.y)))
    predictors, roots, undo = zip(mean, *(predictor(model.submodels[names[j]], 1.0) for j in modelled))
    random = model.random and model.random.map_rows(pad)
    size = sum(p.width for p in predictors) + len(names) - len(modelled) + (random.n_params if random else 0)
    counts = (jnp.arange(tiled(n_rows)) < n_rows).astype(jnp.float64)
    observations = jax.tree.map(pad, Observations(model.y, model.trials, model.weights, counts))
    offset = jnp.zeros_like(counts) if model.offset is None else pad(model.offset)
    free, reml = np.ones(size, bool), float(model.reml)
    problem = Problem(
        observations, offset, predictors, random, free, reml, model.family, modelled, model.nagq, model.firth
    )
    return Prepared(problem, list(roots), list(undo))


def _evaluate(model: Model, params: Params) -> tuple[Prepared, Any]:
    prepared = prepare(model, standardise=model.family.is_linear or model.firth)
    return prepared, objective_of(prepared.problem).evaluate(prepared.to_x(params), exact=False)


@jax.jit
def _loglik(model: Model, params: Params) -> Array:
    prepared, evaluation = _evaluate(model, params)
    return prepared.loglik(evaluation.value)


@jax.jit
def _effects(model: Model, params: Params) -> list[Array]:
    if model.random is None:
        return []
    effects = _evaluate(model, params)[1].by_products["effects"]
    return [b @ factor.scaling.T for b, factor in zip(effects, model.random.factors)]


@jax.jit
def _sample(model: Model, key: Array, params: Params) -> Array:
    prepared = prepare(model, standardise=False)
    drawn = draw_response(prepared.problem, prepared.to_x(params), key)[: len(model.y)]
    return drawn if model.weights is None else jnp.where(model.weights > 0, drawn, model.y)

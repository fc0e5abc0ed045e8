"""`Model`: a likelihood and its data as a pytree, in the caller's rows, columns and units."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.families import Family, Link, resolve
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.jax_layer.checks import as_rows, intercepts, is_concrete, require_x64
from jaxglm.jax_layer.prepared import Prepared, prepare
from jaxglm.model.arrays import ModelArrays
from jaxglm.model.checks import check_options
from jaxglm.model.objective import Evaluation
from jaxglm.model.objectives import objective_of
from jaxglm.model.params import Params
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.sampling import draw_response


@register_dataclass
@dataclass(frozen=True)
class Model(ModelArrays):
    """A GLM or mixed model. Build it with `from_formula` or `from_arrays`, or take a fit's `model`.

    Attributes:
        X: The model matrix, without aliased columns; `names` labels its columns if it came from a formula.
        y: The response: for a family with `trials`, the count of successes.
        submodels: A model matrix for each extra parameter that has its own predictor.
    """

    @staticmethod
    def of(arrays: ModelArrays) -> "Model":
        return Model(**vars(arrays))

    @staticmethod
    def from_formula(formula: str, data: Any, family: Any = "gaussian", link: Any = None, **options: Any) -> "Model":
        """The model that `glm` or `glmer` would fit, with the same options.

        It is by ML unless `reml=True`, and by Laplace's approximation unless you pass `nagq`. With `nagq="auto"` the
        model is fitted once, to choose its nodes.
        """
        setup = Setup.build(Specification.of("model", formula, family, link, **{"nagq": 1} | options), data)
        return Model.of((Likelihood.maximised(setup).setup if setup.specification.nagq == "auto" else setup).arrays())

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
        random = RandomEffects.build(groupings) if groupings else None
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
        scale = jnp.exp(2 * params.extra["sigma"][0]) if self.is_linear else 1.0
        return [scale * covariance for covariance in self.random.covariances(params.theta)]

    def family_params(self, params: Params) -> dict[str, Array]:
        """The extra parameters on their natural scale: one value a row for those with a submodel."""
        require_x64()
        raw = [self.submodels[n] @ v if n in self.submodels else v for n, v in params.extra.items()]
        by_name = {n: iter([r] if n in self.submodels else r) for n, r in zip(params.extra, raw)}
        return self.family.natural(tuple(next(by_name[name]) for name in self.family.extra_names))

    def __repr__(self) -> str:
        groups = "" if self.random is None else f", {len(self.random.factors)} grouping factor(s)"
        return f"Model({self.family.name}, {self.family.link.name} link, X of shape {np.shape(self.X)}{groups})"


def _evaluate(model: Model, params: Params) -> tuple[Prepared, Evaluation]:
    prepared = prepare(model, standardise=model.family.is_linear or model.firth).with_callers_theta()
    return prepared, objective_of(prepared.problem).evaluate(prepared.to_x(params), exact=False)


@jax.jit
def _loglik(model: Model, params: Params) -> Array:
    prepared, evaluation = _evaluate(model, params)
    return prepared.loglik(evaluation.value)


@jax.jit
def _effects(model: Model, params: Params) -> list[Array]:
    if model.random is None:
        return []
    prepared, evaluation = _evaluate(model, params)
    assert prepared.problem.random is not None
    return [b @ factor.scaling.T for b, factor in zip(evaluation.by_products.effects, prepared.problem.random.factors)]


@jax.jit
def _sample(model: Model, key: Array, params: Params) -> Array:
    prepared = prepare(model, standardise=False).with_callers_theta()
    drawn = draw_response(prepared.problem, prepared.to_x(params), key)[: len(model.y)]
    return drawn if model.weights is None else jnp.where(model.weights > 0, drawn, model.y)

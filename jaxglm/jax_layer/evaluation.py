"""What a `Model` gives at a point: its likelihood, its conditional modes, new responses and predictions."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.errors import InputError
from jaxglm.families.distribution import Raw
from jaxglm.jax_layer.prepared import Prepared, TracedArrays, check_shapes, prepare
from jaxglm.model.inverses import invert
from jaxglm.model.objective import Evaluation
from jaxglm.model.objectives import objective_of
from jaxglm.model.params import Params
from jaxglm.model.sampling import draw_response


def _given_coefficients(model: TracedArrays, params: Params) -> tuple[TracedArrays, Params]:
    """The plain likelihood, with the mean's fixed part as an offset, so that a few rows need not determine it."""
    offset = model.X @ params.beta + (0.0 if model.offset is None else model.offset)
    terms: dict[str, Any] = {"reml": False, "firth": False, "integrated": 0, "penalties": (), "penalty": None}
    plain = replace(model, X=jnp.ones((len(offset), 1)), offset=offset, **terms)
    return plain, Params(jnp.zeros(1), params.extra, params.theta[: len(params.theta) - model.n_smoothing])


def _evaluate(model: TracedArrays, params: Params) -> tuple[Prepared, Evaluation]:
    check_shapes(model, params)
    if model.moved:
        model, params = _given_coefficients(model, params)
    inverts_columns = model.family.is_linear or model.firth or model.integrated > 0
    prepared = prepare(model, standardise=inverts_columns and not model.moved).with_callers_theta()
    return prepared, objective_of(prepared.problem).evaluate(prepared.to_x(params), exact=False)


@jax.jit
def loglik(model: TracedArrays, params: Params) -> Array:
    prepared, evaluation = _evaluate(model, params)
    return prepared.loglik(evaluation.value)


@jax.jit
def modes(model: TracedArrays, params: Params) -> list[Array]:
    if model.random is None:
        return []
    prepared, evaluation = _evaluate(model, params)
    assert prepared.problem.random is not None
    return [b @ factor.scaling.T for b, factor in zip(evaluation.by_products.effects, prepared.problem.random.factors)]


@jax.jit
def sample(model: TracedArrays, key: Array, params: Params) -> Array:
    check_shapes(model, params)
    prepared = prepare(model, standardise=False).with_callers_theta()
    drawn = draw_response(prepared.problem, prepared.to_x(params), key)[..., : len(model.X)]
    if model.weights is None:
        return drawn
    return jnp.where(jnp.broadcast_to(model.weights > 0, drawn.shape), drawn, model.y)


def predictors(model: TracedArrays, params: Params, effects: Any) -> tuple[Array, Raw]:
    """The first predictor and the family's raw parameters. A group beyond the end of `effects` has effects of 0."""
    check_shapes(model, params)
    names = [model.family.extra_names[j] for j in model.modelled]
    etas = [model.X @ params.beta + (0.0 if model.offset is None else model.offset)]
    etas += [model.submodels[name] @ params.extra[name] for name in names]
    if effects is not None:
        factors = model.random.factors if model.random else ()
        if [jnp.shape(own)[1:] for own in effects] != [(factor.width,) for factor in factors]:
            shapes = ", ".join(f"(groups, {factor.width})" for factor in factors)
            raise InputError(f"effects must be a list as from model.effects(params), with the shapes [{shapes}].")
        for factor, own in zip(factors, effects):
            by_row = jnp.take(own @ invert(factor.scaling)[0].T, factor.codes, axis=0, mode="fill", fill_value=0)
            for target, column, effect in zip(factor.targets, factor.z, by_row.T):
                etas[target] += column * effect
    # A name can occur several times among the extra parameters, as an ordinal model's thresholds do.
    values = {name: iter(own) for name, own in params.extra.items()}
    values |= {name: iter([own]) for name, own in (*zip(names, etas[1:]), *model.held.items())}
    extras = (next(values[name]) for name in model.family.extra_names)
    return etas[0], (*extras, *(model.columns[name] for name in model.family.columns))


@partial(jax.jit, static_argnames="type")
def predict(model: TracedArrays, params: Params, effects: Any, type: str) -> Array:
    family, (eta, raw) = model.family.uncensored, predictors(model, params, effects)
    raw = tuple(jnp.broadcast_to(values, eta.shape) for values in raw)
    if type == "link":
        return jnp.stack([eta, *raw[: len(family.means) - 1]], axis=1) if family.means else eta
    if family.has_levels:
        return jax.vmap(family.level_probabilities)(eta, raw)
    return jax.vmap(lambda eta, raw, weight: family.expected(eta, raw, None, weight))(eta, raw, model.weights)

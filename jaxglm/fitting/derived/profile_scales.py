"""The functions that a profile needs: the likelihood, and each parameter on a scale where it is near a parabola."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.naming import Parameter, coefficient_maps, natural_values
from jaxglm.fitting.parameters import ParameterTable
from jaxglm.fitting.record import Record
from jaxglm.model.blocks import block_diagonal
from jaxglm.model.problem import Easing, Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.programs import program
from jaxglm.runtime.trust_region import Landscape, Local, Scale, Surface, linear_quantity

_SMALL_VARIANCE = 0.05  # of a standardised effect; the scale is linear in the variance below it, logarithmic above
_SHRINK = 0.99
_BARRIER = 1e-7  # lets a profile feel an edge of the link's domain, where the likelihood does not bend but only stops


def landscape(fit: Record, holding_extras: bool = False) -> Landscape:
    """Minus the log-likelihood around its maximum, with a classical model's extra parameter held if asked."""
    problem, x = fit.likelihood.problem, np.asarray(fit.likelihood.solution.x)
    free = np.asarray(problem.free)
    if holding_extras:
        x, free = np.append(x[:-1], fit.estimates.raw_extras[-1]), np.append(free[:-1], False)
    problem = problem if fit.is_mixed else replace(problem, easing=Easing(barrier=_BARRIER))

    def surface(x: np.ndarray) -> Local:
        at: Any = evaluate(problem, x)
        return Local(x, float(at.value), at.gradient, at.curvature)

    best = surface(x)
    size = np.clip((np.abs(np.diagonal(best.hessian)) + 1e-300) ** -0.5, 1, np.maximum(np.abs(x), 1))
    return Landscape(surface, best, size * free)


def scale_of(table: ParameterTable, row: Parameter, size: np.ndarray) -> Scale:
    """A parameter that is not aliased, as a function of a `landscape`'s x. `size` is a large change in x."""
    setup = table.fit.likelihood.setup
    family, (coefs, shared, _) = setup.problem.family, setup.problem.positions

    def linear(where: np.ndarray, weights: np.ndarray, then: Callable[[float], float] = float) -> Scale:
        direction, unit = np.zeros(len(size)), np.linalg.norm(weights * size[where])
        direction[where] = weights / unit
        return Scale(linear_quantity(direction), lambda value: then(unit * value))

    if row.kind == "coef":
        index = list(table.fit.estimates.predictors).index(row.owner)
        return linear(coefs[index], setup.columns[index].to_coef[row.position - coefs[index][0]])
    if row.kind == "structure":
        return _bounded_scale(table, row)
    if row.kind != "extra":
        return _covariance_scale(table, row)
    if family.ordinal:
        return Scale(_on(shared, _threshold, np.eye(len(shared))[row.entry], family=family), float)
    return linear(shared[[setup.shared_names.index(row.owner)]], np.ones(1), _inverse_link(family, row.owner))


def _inverse_link(family: Family, name: str) -> Callable[[float], float]:
    """From an extra parameter's link scale to its own."""
    link = family.params[name]
    with_numpy = link.built_in and link.name == "log"  # the common case needs no compilation
    return lambda raw: float(np.exp(raw) if with_numpy else _inverse(float(raw), link=link))


@program
def _inverse(raw: Array, *, link: Any) -> Array:
    return link.inverse(raw)


def _bounded_scale(table: ParameterTable, row: Parameter) -> Scale:
    """The log of a positive parameter, or Fisher's z across a finite range, stopped short of infinity at its ends."""
    problem, (low, high) = table.fit.likelihood.problem, row.bounds
    bare: dict[str, Any] = dict.fromkeys(("observations", "offset", "penalty"))
    bare |= {name: (part := getattr(problem, name)) and part.without_rows() for name in ("random", "residuals")}
    maps, x = coefficient_maps(table.fit.likelihood.setup), np.asarray(table.fit.likelihood.solution.x)
    arguments = (x, replace(problem, **bare), maps, np.int32(row.position), float(low), float(high))
    quantity = _on(problem.positions.theta, _within_bounds, *arguments, is_finite=bool(np.isfinite(high)))
    if not np.isfinite(high):
        return Scale(quantity, lambda g: low + np.exp(g))
    end = np.arctanh(_SHRINK)
    return Scale(quantity, lambda g: low + (high - low) * np.clip(np.tanh(g) / _SHRINK / 2 + 0.5, 0, 1), (-end, end))


@program
def _within_bounds(
    theta: Array, x: Array, problem: Problem, maps: Any, position: Array, low: Array, high: Array, *, is_finite: bool
) -> Array:
    def function(theta: Array) -> Array:
        above = natural_values(problem, maps, x.at[len(x) - len(theta) :].set(theta))[position] - low
        return jnp.arctanh(_SHRINK * (2 * above / (high - low) - 1)) if is_finite else jnp.log(above)

    return _derivatives(function, theta, jax.jacfwd)


def _covariance_scale(table: ParameterTable, row: Parameter) -> Scale:
    """An SD is profiled as log(1 + variance / a small variance), and a correlation as Fisher's z."""
    likelihood = table.fit.likelihood
    problem, random, solution = likelihood.problem, likelihood.problem.random, likelihood.solution
    assert random is not None
    shared, theta = problem.positions.shared, problem.positions.theta[: random.n_params]
    where, sigma = (np.append(shared, theta), np.exp(solution.x[shared[0]])) if problem.is_linear else (theta, 1.0)
    index, widths = [group.name for group in likelihood.groups].index(row.owner), [f.width for f in random.factors]
    # Each effect in the caller's units, as a combination of all the standardised ones.
    effects = np.pad(random.factors[index].scaling, [(0, 0), (sum(widths[:index]), sum(widths[index + 1 :]))])

    bare = random.without_rows()

    def quantity(pair: np.ndarray, shrink: float) -> Surface:
        return _on(where, _spread, pair, shrink, np.log(sigma), bare)

    if row.kind == "sd":
        unit = np.linalg.norm(effects[row.entry[0]]) * _SMALL_VARIANCE**0.5
        return Scale(
            quantity(effects[list(row.entry)] / unit, 0.0), lambda g: sigma * unit * np.expm1(g) ** 0.5, (0, np.inf)
        )
    term = next(t for t in random.terms() if t.factor == index and row.entry[0] < t.effects.stop)
    first = term.effects.start
    lowest, sharing = term.structure.correlation_range((row.entry[0] - first, row.entry[1] - first), term.k)
    sharing = [first + j for j in sharing]
    # Of the effects that share the correlation, take the two largest: the others may have vanished.
    pair = effects[sorted(sharing, key=np.linalg.norm(solution.roots[index], axis=1).__getitem__)[-2:]]
    pair = pair / np.linalg.norm(pair, axis=1, keepdims=True)
    # Fisher's z, stopped short of infinity. An uncentred slope has all of its range close to 1 or -1.
    shrink = 1 - max(0.1 * (1 - abs(pair[0] @ pair[1])), 1e-14)
    bounds = (np.arctanh(shrink * lowest), np.arctanh(shrink))

    def natural(g: float) -> float:
        return lowest if g <= bounds[0] else 1.0 if g >= bounds[1] else np.tanh(g) / shrink

    sds = (
        j for j, own in enumerate(table.rows) if (own.kind, own.owner) == ("sd", row.owner) and own.entry[0] in sharing
    )
    return Scale(quantity(pair, shrink), natural, bounds, tuple(sds), len(sharing) - 1)


def _on(where: np.ndarray, compiled: Callable[..., Any], *args: Any, **static: Any) -> Surface:
    """Turn a compiled function of the entries `where` of x, which returns `_derivatives`, into a `Surface` over x."""

    def quantity(x: np.ndarray) -> Local:
        packed = compiled(x[where], *args, **static)
        gradient, hessian = np.zeros(len(x)), np.zeros((len(x), len(x)))
        gradient[where] = packed[1 : 1 + len(where)]
        hessian[where[:, None], where] = packed[1 + len(where) :].reshape(len(where), -1)
        return Local(x, float(packed[0]), gradient, hessian)

    return quantity


def _derivatives(function: Callable[[Array], Array], at: Array, differentiate: Any = jax.grad) -> Array:
    """The value, gradient and Hessian in one flat array, which a compiled program returns more quickly than three.

    Forward differentiation keeps the NaN slopes of values that the function does not use out of the result.
    """

    def slope(at: Array) -> tuple[Array, Array]:
        gradient = differentiate(function)(at)
        return gradient, jnp.append(function(at), gradient)

    hessian, first = jax.jacfwd(slope, has_aux=True)(at)
    return jnp.append(first, hessian)


@program
def _spread(at: Array, rows: Array, shrink: Array, log_sigma: Array, random: RandomEffects) -> Array:
    """log(1 + variance) of the first row's effect if `shrink` is 0, else the shrunk z of the two rows' correlation."""

    def function(at: Array) -> Array:
        left, right = rows @ block_diagonal(random.roots(at[len(at) - random.n_params :]))
        relative = jnp.exp(2 * (at[0] - log_sigma)) if len(at) > random.n_params else 1.0
        product, norms = left @ right, jnp.where(shrink > 0, (left @ left) * (right @ right), 1.0)
        return jnp.log1p((shrink == 0) * relative * product) + jnp.arctanh(shrink * product / jnp.sqrt(norms))

    return _derivatives(function, at)


@program
def _threshold(raw: Array, chosen: Array, *, family: Family) -> Array:
    return _derivatives(lambda raw: family.natural(tuple(raw))["thresholds"] @ chosen, raw)

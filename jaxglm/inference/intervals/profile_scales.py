"""Each named parameter as a function of the solver's x, on a scale where its profile is smooth and near a parabola."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.fitting.parameters import Parameters
from jaxglm.fitting.setup import Setup
from jaxglm.inference.intervals.profile_search import linear_quantity
from jaxglm.inference.intervals.trust_region import Local, Surface
from jaxglm.model.blocks import block_diagonal
from jaxglm.model.covariance import STRUCTURES
from jaxglm.model.random_effects import RandomEffects
from jaxglm.solve.newton import Solution
from jaxglm.solve.programs import program

_SMALL_VARIANCE = 0.05  # of a standardised effect; the scale is linear in the variance below it, logarithmic above


class Scale(NamedTuple):
    """`natural(quantity(x))` is the parameter, and `bounds` are the ends of the quantity's range.

    A correlation has no effect on the likelihood once `spare` of the SDs at the positions `sds` are 0.
    """

    quantity: Surface
    natural: Callable[[float], float]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    sds: tuple[int, ...] = ()
    spare: int = 1


def scales(setup: Setup, named: Parameters, solution: Solution, size: np.ndarray) -> list[Scale]:
    """One for each of `named`, as functions of the whole of x. `size` is a large change in each entry."""
    problem, x, found = setup.problem, solution.x, []
    coefs, shared, _ = problem.split(np.arange(len(x)))

    def linear(where: np.ndarray, weights: np.ndarray, then: Callable[[float], float] = float) -> Scale:
        direction, unit = np.zeros(len(x)), np.linalg.norm(weights * size[where])
        direction[where] = weights / unit
        return Scale(linear_quantity(direction), lambda value: then(unit * value))

    for where, columns in zip(coefs, setup.columns):
        found += [linear(where, row) for row in columns.to_coef]
    if problem.random is not None:
        found += _covariance_scales(setup, named, solution)
    family = problem.family
    if family.ordinal:
        chosen = np.eye(len(shared))
        return found + [Scale(_on(shared, _threshold, row, family=family), float) for row in chosen]
    for j, name in enumerate(named.plain_names[len(found) :]):
        found.append(linear(shared[j : j + 1], np.ones(1), inverse_link(family, name)))
    return found


def inverse_link(family: Family, name: str) -> Callable[[float], float]:
    """From an extra parameter's link scale to its own."""
    link = family.params[name]
    with_numpy = link.built_in and link.name == "log"  # the common case needs no compilation
    return lambda raw: float(np.exp(raw) if with_numpy else _inverse(float(raw), link=link))


@program
def _inverse(raw: Array, *, link: Any) -> Array:
    return link.inverse(raw)


def _covariance_scales(setup: Setup, named: Parameters, solution: Solution) -> list[Scale]:
    problem, random, x = setup.problem, setup.random, solution.x
    assert random is not None
    _, shared, theta = problem.split(np.arange(len(x)))
    where, sigma = (np.append(shared, theta), np.exp(x[shared[0]])) if problem.is_linear else (theta, 1.0)
    # Without rows or groups, the program depends on the structures alone.
    factors = tuple(replace(f, codes=None, z=None, scaling=None, n_groups=0) for f in random.factors)
    bare = RandomEffects(factors, None)  # type: ignore[arg-type]
    log_sigma, n_effects = np.log(sigma), sum(f.width for f in random.factors)

    def quantity(rows: np.ndarray, shrink: float) -> Surface:
        return _on(where, _spread, rows, shrink, log_sigma, random=bare)

    def sd(row: np.ndarray) -> Scale:
        unit = np.linalg.norm(row) * _SMALL_VARIANCE**0.5
        return Scale(
            quantity(np.stack([row, row]) / unit, 0.0), lambda g: sigma * unit * np.expm1(g) ** 0.5, (0, np.inf)
        )

    def correlation(pair: np.ndarray, lowest: float, sds: list[int], spare: int) -> Scale:
        pair = pair / np.linalg.norm(pair, axis=1, keepdims=True)
        # Fisher's z, stopped short of infinity. An uncentred slope has all of its range close to 1 or -1.
        shrink = 1 - max(0.1 * (1 - abs(pair[0] @ pair[1])), 1e-14)
        bounds = (np.arctanh(shrink * lowest), np.arctanh(shrink))

        def natural(g: float) -> float:
            return lowest if g <= bounds[0] else 1.0 if g >= bounds[1] else np.tanh(g) / shrink

        return Scale(quantity(pair, shrink), natural, bounds, tuple(sds), spare)

    found, start, first = [], sum(columns.predictor.width for columns in setup.columns), 0
    position = {int(index): j for j, index in enumerate(named.positions)}
    for factor, root in zip(random.factors, solution.by_products["roots"]):
        width = factor.width
        rows = np.pad(factor.scaling, [(0, 0), (first, n_effects - first - width)])
        ends = np.cumsum([k for _, k in factor.terms])
        for index in (
            named.positions[(named.positions >= start) & (named.positions < start + width * (1 + width))] - start
        ):
            if index < width:
                found.append(sd(rows[index]))
                continue
            pair = list(divmod(index - width, width))
            term = int(np.searchsorted(ends, pair[0], "right"))
            (structure, k), effects, lowest = factor.terms[term], pair, -1.0
            if structure == STRUCTURES["cs"]:
                effects, lowest = list(range(ends[term] - k, ends[term])), -1 / (k - 1)
                pair = sorted(effects, key=np.linalg.norm(root, axis=1).__getitem__)[-2:]  # others may have vanished
            sds = [position[start + i] for i in effects if start + i in position]
            found.append(correlation(rows[pair], lowest, sds, len(effects) - 1))
        start, first = start + width * (1 + width), first + width
    return found


def _on(where: np.ndarray, compiled: Callable[..., Any], *args: Any, **static: Any) -> Surface:
    """A function of the entries `where` as one of the whole of x."""

    def quantity(x: np.ndarray) -> Local:
        packed = compiled(x[where], *args, **static)
        gradient, hessian = np.zeros(len(x)), np.zeros((len(x), len(x)))
        gradient[where], hessian[where[:, None], where] = packed[1 : 1 + len(where)], _square(packed[1 + len(where) :])
        return Local(x, float(packed[0]), gradient, hessian)

    return quantity


def _square(flat: np.ndarray) -> np.ndarray:
    return flat.reshape(round(len(flat) ** 0.5), -1)


def _derivatives(function: Callable[[Array], Array], at: Array) -> Array:
    """The value, gradient and Hessian end to end: one array leaves a program sooner than three."""

    def slope(at: Array) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(function)(at)
        return gradient, jnp.append(value, gradient)

    hessian, first = jax.jacfwd(slope, has_aux=True)(at)
    return jnp.append(first, hessian)


@program
def _spread(at: Array, rows: Array, shrink: Array, log_sigma: Array, *, random: RandomEffects) -> Array:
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

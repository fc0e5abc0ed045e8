"""A family's log-density over many rows, with what depends on the data alone computed once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.model.problem import Observations, Problem

_COSTLY = {"lgamma", "digamma", "log", "log1p", "exp", "expm1", "pow", "scan", "while"}


class Rows(NamedTuple):
    """The observations and their precomputed terms, such as log(y!)."""

    observations: Observations
    constants: list[Array]


def _is_costly(equation: Any) -> bool:
    inner = (getattr(value, "jaxpr", value) for value in equation.params.values())
    return equation.primitive.name in _COSTLY or any(_is_costly(e) for j in inner for e in getattr(j, "eqns", ()))


def _without_log_exp(equations: list[Any]) -> list[Any]:
    """Under a log link, log(mu) is eta. XLA sees that in the value but not in its derivatives."""
    exponents = {e.outvars[0]: e.invars for e in equations if e.primitive is lax.exp_p}
    return [
        e.replace(primitive=lax.copy_p, invars=exponents[e.invars[0]], params={})
        if e.primitive is lax.log_p and not isinstance(e.invars[0], Literal) and e.invars[0] in exponents
        else e
        for e in equations
    ]


@lru_cache(maxsize=256)
def _staged(family: Family, has_trials: bool, has_weights: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Cut one observation's density into `constants(*data)` and `density(*data, eta, *raw, *constants)`.

    XLA does not move work out of loops, and a log-factorial costs twenty times the rest of a Poisson density.
    """
    n_data = 1 + has_trials + has_weights

    def whole(y: Array, *rest: Array) -> Array:
        trials, weight = rest[0] if has_trials else None, rest[n_data - 2] if has_weights else None
        return family.log_density(y, rest[n_data - 1], rest[n_data:], trials, weight)

    scalar = jax.ShapeDtypeStruct((), jnp.float64)
    closed = jax.make_jaxpr(whole)(*[scalar] * (n_data + 1 + len(family.extra_names)))
    if (shapes := [f"shape {value.shape}" for value in closed.out_avals]) != ["shape ()"]:
        raise InputError(
            f"The {family.name} family's logpdf must return one number for one row, but for scalar "
            f"{', '.join(['y', 'mu', *family.params])} it returned {' and '.join(shapes) or None}."
        )
    jaxpr = closed.jaxpr
    moving, early, late = set(jaxpr.invars[n_data:]), [], []
    costly: set[Any] = set()
    for equation in _without_log_exp(jaxpr.eqns):
        inputs = {v for v in equation.invars if not isinstance(v, Literal)}
        if inputs & moving or equation.effects:
            moving.update(equation.outvars)
            late.append(equation)
            continue
        early.append(equation)
        if inputs & costly or _is_costly(equation):
            costly.update(equation.outvars)
        else:
            late.append(equation)
    used = [v for equation in late for v in equation.invars] + list(jaxpr.outvars)
    saved = list(dict.fromkeys(v for v in used if not isinstance(v, Literal) and v in costly))
    unnamed = jaxpr.debug_info.with_unknown_names()
    before = jaxpr.replace(invars=jaxpr.invars[:n_data], outvars=saved, eqns=early, debug_info=unnamed)
    after = jaxpr.replace(invars=[*jaxpr.invars, *saved], eqns=late, debug_info=unnamed)
    return jaxpr_as_fun(ClosedJaxpr(before, closed.consts)), jaxpr_as_fun(ClosedJaxpr(after, closed.consts))


def _stages(family: Family, observations: Observations) -> tuple[Callable[..., Any], Callable[..., Any], list[Array]]:
    y, trials, weights, _ = observations
    data = [column for column in (y, trials, weights) if column is not None]
    return (*_staged(family, trials is not None, weights is not None), data)


def prepare_rows(family: Family, observations: Observations) -> Rows:
    constants, _, data = _stages(family, observations)
    return Rows(observations, jax.vmap(constants)(*data))


def log_densities(problem: Problem, rows: Rows, etas: tuple[Array, ...], shared: Array) -> Array:
    """Each row's log-density times its count."""
    _, density, data = _stages(problem.family, rows.observations)
    raw = problem.raw(etas, shared)
    axes = [0] * (len(data) + 1) + [0 if jnp.ndim(value) else None for value in raw] + [0] * len(rows.constants)
    (values,) = jax.vmap(density, axes)(*data, etas[0], *raw, *rows.constants)
    return values * rows.observations.counts


def expansion(problem: Problem, rows: Rows, etas: tuple[Array, ...], shared: Array) -> tuple[Array, Array, Array]:
    """Each row's log-density, its slope in the mean's predictor, and minus its curvature there."""
    ones = jnp.ones_like(etas[0])

    def with_slope(eta: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda eta: log_densities(problem, rows, (eta, *etas[1:]), shared), (eta,), (ones,))

    (values, slopes), (_, curvatures) = jax.jvp(with_slope, (etas[0],), (ones,))
    return values, slopes, -curvatures

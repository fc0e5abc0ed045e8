"""A family's log-density over many rows, with what depends on the data alone computed once."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.model.problem import Observations, Problem
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.model.rewriting import contains, rewritten, variables
from jaxglm.runtime.programs import snapshot

_COSTLY = {"lgamma", "digamma", "log", "log1p", "exp", "expm1", "pow", "scan", "while"}


class Rows(NamedTuple):
    """The observations and their precomputed terms, such as log(y!)."""

    observations: Observations
    constants: list[Array]


def _data(observations: Observations) -> list[Array]:
    y, trials, weights, _, columns = observations
    return [*(column for column in (y, trials, weights) if column is not None), *columns]


@lru_cache(maxsize=256)
def _traced(family: Family, has_trials: bool, has_weights: bool) -> tuple[ClosedJaxpr, int]:
    """One observation's density as a function of its `_data`, eta and the extra parameters; and how many are data."""
    n_data = 1 + has_trials + has_weights + len(family.columns)

    def whole(*values: Array) -> Array:
        (y, *others), (eta, *extras) = values[:n_data], values[n_data:]
        trials, weight = (others.pop(0) if given else None for given in (has_trials, has_weights))
        return family.log_density(y, eta, (*extras, *others), trials, weight)

    scalar = jax.ShapeDtypeStruct((), jnp.float64)
    response = scalar if family.response_width == 1 else jax.ShapeDtypeStruct((family.response_width,), jnp.float64)
    return rewritten(snapshot(whole, response, *[scalar] * (n_data + len(family.extra_names))), n_data), n_data


@lru_cache(maxsize=256)
def _staged(family: Family, has_trials: bool, has_weights: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Cut one observation's density into `constants(*data)` and `density(*data, eta, *extras, *constants)`.

    XLA does not move work out of loops, and a log-factorial costs twenty times the rest of a Poisson density.
    """
    closed, n_data = _traced(family, has_trials, has_weights)
    if (shapes := [f"shape {value.shape}" for value in closed.out_avals]) != ["shape ()"]:
        raise InputError(
            f"The {family.name} family's logpdf must return one number for one row, but for scalar "
            f"{', '.join(['y', 'mu', *family.params])} it returned {' and '.join(shapes) or None}."
        )
    jaxpr = closed.jaxpr
    moving, early, late = set(jaxpr.invars[n_data:]), [], []
    costly: set[Any] = set()
    for equation in jaxpr.eqns:
        inputs = set(variables(equation.invars))
        if inputs & moving or equation.effects:
            moving.update(equation.outvars)
            late.append(equation)
            continue
        early.append(equation)
        if inputs & costly or contains(equation, _COSTLY):
            costly.update(equation.outvars)
        else:
            late.append(equation)
    used = [v for equation in late for v in equation.invars] + list(jaxpr.outvars)
    saved = [v for v in variables(used) if v in costly]
    unnamed = jaxpr.debug_info.with_unknown_names()
    before = jaxpr.replace(invars=jaxpr.invars[:n_data], outvars=saved, eqns=early, debug_info=unnamed)
    after = jaxpr.replace(invars=[*jaxpr.invars, *saved], eqns=late, debug_info=unnamed)
    return jaxpr_as_fun(ClosedJaxpr(before, closed.consts)), jaxpr_as_fun(ClosedJaxpr(after, closed.consts))


def _kind(family: Family, observations: Observations) -> tuple[Family, bool, bool]:
    return family, observations.trials is not None, observations.weights is not None


def prepare_rows(family: Family, observations: Observations) -> Rows:
    constants, _ = _staged(*_kind(family, observations))
    return Rows(observations, jax.vmap(constants, -1, -1)(*_data(observations)))


def log_densities(problem: Problem, rows: Rows, etas: tuple[Array, ...], shared: Array) -> Array:
    """Each row's log-density times its count."""
    _, density = _staged(*_kind(problem.family, rows.observations))
    arguments = [*_data(rows.observations), etas[0], *problem.extras(etas, shared), *rows.constants]
    (values,) = jax.vmap(density, [-1 if jnp.ndim(value) else None for value in arguments])(*arguments)
    for limit, side in problem.family.edges:
        # Bounded far from the edge, so that a small height hardly moves a maximum that lies inside.
        gap = jnp.where(problem.easing.barrier > 0, side * _beyond(problem, rows, etas, shared, limit), 1.0)
        values += problem.easing.barrier * (jnp.log(gap) - jnp.log1p(gap))
    return values * rows.observations.counts


def _beyond(problem: Problem, rows: Rows, etas: tuple[Array, ...], shared: Array, limit: float) -> Array:
    """How far each row's predictor, or a curve's value, lies above an edge."""
    if not problem.family.means:
        return (etas[0] - limit) / problem.predictors[0].unit
    eta, *raw = jnp.broadcast_arrays(etas[0], *problem.extras(etas, shared), *rows.observations.columns)
    distance = jax.vmap(problem.family.link_value)(eta, tuple(raw)) - limit
    # A curve may be on the edge whatever its parameters, as at a dose of 0. Such a row is put inside.
    return jnp.where(distance == 0, 1 - 2 * limit, distance)


def rounding_errors(family: Family, rows: Rows, eta: Array, raw: Array) -> Array:
    """A bound on each row's rounding error: the log-density is a sum, whose terms can be huge and cancel."""
    closed, _ = _traced(*_kind(family, rows.observations))
    sums = {e.outvars[0]: e.invars for e in closed.jaxpr.eqns if e.primitive in (lax.add_p, lax.sub_p, lax.neg_p)}
    terms = [v for v in closed.jaxpr.outvars if not isinstance(v, Literal)]
    for term in terms:
        terms += [v for v in sums.pop(term, ()) if not isinstance(v, Literal)]
    jaxpr = closed.jaxpr.replace(outvars=terms, debug_info=closed.jaxpr.debug_info.with_unknown_names())

    def of_row(*values: Array) -> Array:
        return 1e-13 * jnp.abs(jnp.array(jaxpr_as_fun(ClosedJaxpr(jaxpr, closed.consts))(*values, *raw))).sum()

    return jax.vmap(of_row, -1)(*_data(rows.observations), eta)


def expansion(problem: Problem, rows: Rows, etas: tuple[Array, ...], shared: Array) -> tuple[Array, Array, Array]:
    """Each row's log-density, and its score s and curvature W (minus the second derivative) in `problem.targets`."""
    ones = jnp.ones_like(etas[0])

    def along(function: Callable[[tuple[Array, ...]], Any], j: int) -> Callable[[tuple[Array, ...]], Any]:
        """Rows are independent, so moving a whole predictor by 1 gives every row's derivative."""
        return lambda at: jax.jvp(lambda eta: function((*at[:j], eta, *at[j + 1 :])), (at[j],), (ones,))

    targets, scores, bends = problem.targets, {}, {}
    for i, j in combinations_with_replacement(targets, 2):
        with_slope = along(lambda at: log_densities(problem, rows, at, shared), i)
        (values, scores[i]), (_, bends[i, j]) = along(with_slope, j)(etas)
    if targets == MEAN_ONLY:
        return values, scores[0], -bends[0, 0]
    weights = -jnp.array([[bends[min(i, j), max(i, j)] for j in targets] for i in targets])
    return values, jnp.stack([scores[i] for i in targets]), weights

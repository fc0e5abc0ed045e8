"""Rewriting a traced density into an equal one whose derivatives cost less.

People write a density as a textbook prints it, with terms such as log(y / mu), (y / mu)^k and log Gamma(y + k). Under a
log link mu is exp(eta), so the first is log y - eta, and log y is computed only once. XLA finds few such identities in
a value, and none in its derivatives.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from jaxglm.families.quick_functions import log_beta, log_gamma, power, power_of_sign
from jaxglm.families.special import Real, is_constant, log_or_zero
from jaxglm.runtime.programs import snapshot

_GAMMA_ORDERS = {"lgamma": 0, "digamma": 1}
_REWRITTEN = {"exp", "log", "pow", *_GAMMA_ORDERS}


class _Value(NamedTuple):
    """An `array` that is known to equal factor * exp(exponent). What `moves` depends on the parameters."""

    array: Real
    moves: bool
    factor: Real
    exponent: Real

    @staticmethod
    def plain(array: Real, moves: bool) -> "_Value":
        return _Value(array, moves, array, 0.0)

    @property
    def is_plain(self) -> bool:
        return is_constant(self.exponent, 0)


def rewritten(closed: ClosedJaxpr, n_data: int) -> ClosedJaxpr:
    """The same function. Its first `n_data` arguments are data, and what depends on them alone stays as written."""

    def function(*arrays: Real) -> list[Real]:
        arguments = [_Value.plain(array, index >= n_data) for index, array in enumerate(arrays)]
        return [value.array for value in _evaluate(closed, arguments)]

    found = snapshot(function, *(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in closed.in_avals))
    equations = _needed(_without_repeats(found.jaxpr.eqns), found.jaxpr.outvars)
    return ClosedJaxpr(found.jaxpr.replace(eqns=equations), found.consts)


def contains(equation: Any, primitives: set[str]) -> bool:
    """Whether the equation, or any function that it calls, applies one of these."""
    inner = (getattr(value, "jaxpr", value) for value in equation.params.values())
    called = (each for jaxpr in inner for each in getattr(jaxpr, "eqns", ()))
    return equation.primitive.name in primitives or any(contains(each, primitives) for each in called)


def variables(atoms: Sequence[Any]) -> list[Any]:
    """Each of these once, without the literals."""
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def _evaluate(closed: ClosedJaxpr, arguments: list[_Value]) -> list[_Value]:
    jaxpr = closed.jaxpr
    constants = [_Value.plain(array, False) for array in closed.consts]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments]))

    def read(atom: Any) -> _Value:
        return _Value.plain(atom.val, False) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        moves = any(operand.moves for operand in operands)
        if name == "jit" and moves and equation.params["name"] == "_betaln" and _is_double(equation.outvars):
            # JAX 0.12 gives it this name, and so many cases that it takes ten seconds to compile.
            results = [_Value.plain(log_beta(*(operand.array for operand in operands)), True)]
        elif name == "jit" and moves and contains(equation, _REWRITTEN):
            results = _evaluate(equation.params["jaxpr"], operands)
        else:
            arrays = _alone(equation, jaxpr)(*(known[variable].array for variable in variables(equation.invars)))
            results = [_Value.plain(array, moves) for array in arrays]
            if moves and _is_double(equation.outvars):
                results = [_improved(name, equation.params, operands, results[0])]
        known.update(zip(equation.outvars, results))
    return list(map(read, jaxpr.outvars))


def _is_double(outputs: Sequence[Any]) -> bool:
    return [getattr(output.aval, "dtype", None) for output in outputs] == [np.float64]


def _alone(equation: Any, jaxpr: Jaxpr) -> Any:
    """One equation of `jaxpr`, as a function of its variables."""
    parts = {"constvars": [], "invars": variables(equation.invars), "outvars": equation.outvars, "eqns": [equation]}
    alone = jaxpr.replace(**parts, effects=equation.effects, debug_info=jaxpr.debug_info.with_unknown_names())
    return jaxpr_as_fun(ClosedJaxpr(alone, []))


def _improved(name: str, params: dict[str, Any], operands: list[_Value], result: _Value) -> _Value:
    """The `result` of an operation by a cheaper way, or with what is known of its logarithm."""
    if name == "exp":
        return _Value(result.array, True, 1.0, operands[0].array)
    if name in _GAMMA_ORDERS:
        return _Value.plain(log_gamma(_GAMMA_ORDERS[name], operands[0].array), True)
    if name == "pow":
        return _power(*operands)
    if all(operand.is_plain for operand in operands):
        return result
    a, b = operands[0], operands[-1]
    if name == "log":
        logarithm = a.exponent if is_constant(a.factor, 1) else jnp.log(a.factor) + a.exponent
        return _Value.plain(jnp.broadcast_to(logarithm, result.array.shape), True)
    if name == "mul":
        factor, exponent = a.factor * b.factor, a.exponent + b.exponent
    elif name == "div":
        factor, exponent = (
            a.factor if is_constant(b.factor, 1) else jnp.divide(a.factor, b.factor),
            a.exponent - b.exponent,
        )
    elif name == "integer_pow" and is_constant(a.factor, 1):
        factor, exponent = 1.0, params["y"] * a.exponent
    else:
        return result
    return _Value(result.array, True, factor, exponent)


def _power(base: _Value, exponent: _Value) -> _Value:
    if not isinstance(exponent.array, jax.Array) and np.ndim(exponent.array) == 0 and exponent.array in range(-8, 9):
        whole = int(exponent.array)
        return _improved("integer_pow", {"y": whole}, [base], _Value.plain(lax.integer_pow(base.array, whole), True))
    order, log_size = jnp.asarray(exponent.array, float), base.exponent
    if not is_constant(base.factor, 1):
        log_size = log_or_zero(jnp.abs(base.factor)) + log_size
    factor = jnp.where(base.exponent == -np.inf, 0.0, base.factor)
    log_size = jnp.where(factor == 0, 0.0, log_size)
    return _Value(power(factor, base.exponent, order, log_size), True, power_of_sign(factor, order), order * log_size)


def _without_repeats(equations: list[Any]) -> list[Any]:
    """What is computed twice becomes a copy, so that it is differentiated once."""
    originals: dict[Any, Any] = {}
    seen: dict[Any, Any] = {}
    kept = []
    for equation in equations:
        inputs = [v if isinstance(v, Literal) else originals.get(v, v) for v in equation.invars]
        operands = tuple((repr(v.val), v.aval) if isinstance(v, Literal) else v for v in inputs)
        key = equation.primitive, operands, tuple(equation.params.items())
        # The rules of a function with its own derivatives cannot be compared.
        is_plain = len(equation.outvars) == 1 and not (equation.effects or equation.primitive.name.startswith("custom"))
        if is_plain and seen.setdefault(key, equation.outvars[0]) is not equation.outvars[0]:
            originals[equation.outvars[0]] = seen[key]
            kept.append(equation.replace(primitive=lax.copy_p, invars=[seen[key]], params={}))
        else:
            kept.append(equation.replace(invars=inputs))
    return kept


def _needed(equations: list[Any], results: Sequence[Any]) -> list[Any]:
    wanted, kept = set(variables(results)), []
    for equation in reversed(equations):
        if equation.effects or wanted.intersection(equation.outvars):
            wanted.update(variables(equation.invars))
            kept.append(equation)
    return kept[::-1]

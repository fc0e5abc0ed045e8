"""The operators and functions that a curve may apply to its parameters, on JAX values.

Ordinary curves pass through an infinity on some rows: `1 / (1 + (ec50 / dose)^h)` does at a dose of 0. The value is
then a finite limit and its derivatives are 0, but the chain rule gives 0 times infinity. So each operation that can
meet an infinity holds its result constant on such a row.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxglm.design.functions import NUMPY_FUNCTIONS, SPECIAL_FUNCTIONS

_HUGE = 1e75  # The fourth power of anything larger overflows, and Laplace's Hessian needs derivatives of order 4.


def _guarded(operation: Callable[..., Any], *operands: Any, smooth: Any = True) -> Any:
    """The operation, with derivatives of 0 where an operand or the result is not finite, or it is not `smooth`."""
    plain = operation(*(jax.lax.stop_gradient(jnp.asarray(operand, float)) for operand in operands))
    regular = reduce(operator.and_, (jnp.abs(value) < _HUGE for value in (plain, *operands)), smooth)
    return jnp.where(regular, operation(*(jnp.where(regular, operand, 1.0) for operand in operands)), plain)


multiply, divide = partial(_guarded, jnp.multiply), partial(_guarded, jnp.divide)


def exp(x: Any) -> Any:
    return _guarded(jnp.exp, x)


def power(x: Any, y: Any) -> Any:
    if isinstance(y, float) and y.is_integer() and abs(y) < 100:  # a whole power is smooth at 0, and below it
        return _guarded(lambda x: jax.lax.integer_pow(x, int(y)), x)
    return _guarded(jnp.power, x, y, smooth=x != 0)


def _log(x: Any, base: Any = None) -> Any:
    return _guarded(jnp.log, x) if base is None else divide(_log(x), _log(base))


def plogis(q: Any, location: Any = 0.0, scale: Any = 1.0) -> Any:
    return jax.nn.sigmoid(divide(q - location, scale))


def _pnorm(q: Any, mean: Any = 0.0, sd: Any = 1.0) -> Any:
    return _guarded(special.ndtr, divide(q - mean, sd))


def _dnorm(x: Any, mean: Any = 0.0, sd: Any = 1.0) -> Any:
    return divide(exp(-0.5 * power(divide(x - mean, sd), 2.0)), sd) / np.sqrt(2 * np.pi)


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if function in (jnp.sqrt, jnp.cbrt):  # a root has an infinite slope at 0
        return lambda x: _guarded(function, x, smooth=x != 0)
    return lambda x: _guarded(function, x)


def _as_number(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: jnp.asarray(test(*operands), float)


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": multiply,
    "/": divide,
    "^": power,
    "%%": jnp.mod,
    "%/%": jnp.floor_divide,
}
_TESTS = {"<": jnp.less, "<=": jnp.less_equal, ">": jnp.greater, ">=": jnp.greater_equal}
_TESTS |= {"==": jnp.equal, "!=": jnp.not_equal}
_TESTS |= dict.fromkeys(["&", "&&"], jnp.logical_and) | dict.fromkeys(["|", "||"], jnp.logical_or)
INFIX = ARITHMETIC | {symbol: _as_number(test) for symbol, test in _TESTS.items()}
PREFIX: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "!": _as_number(jnp.logical_not)}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(jnp, own)) for name, own in NUMPY_FUNCTIONS.items()},
    **{name: _of_one(getattr(special, own)) for name, own in SPECIAL_FUNCTIONS.items()},
    # A later entry replaces one above, where a curve needs more arguments than a formula.
    "log": _log,
    **dict.fromkeys(["pmin", "np.minimum"], lambda x, *more: reduce(jnp.minimum, more, x)),
    **dict.fromkeys(["pmax", "np.maximum"], lambda x, *more: reduce(jnp.maximum, more, x)),
    **dict.fromkeys(["ifelse", "np.where"], lambda test, yes, no: jnp.where(test != 0, yes, no)),
    "np.power": power,
    "atan2": lambda y, x: jnp.arctan2(y, x),
    "plogis": plogis,
    "pnorm": _pnorm,
    "dnorm": _dnorm,
    "gamma": _of_one(special.gamma),
    "I": lambda x: x,
}
WITH_CORNERS = frozenset(["abs", "np.abs", "pmin", "np.minimum", "pmax", "np.maximum"])
PERIODIC = frozenset(["sin", "cos", "np.sin", "np.cos"])

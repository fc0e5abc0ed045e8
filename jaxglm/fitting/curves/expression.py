"""The right side of a nonlinear formula as a JAX function, by walking its tree. None of the text is run."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.errors import ConcretizationTypeError, TracerArrayConversionError

from jaxglm.design.syntax import Node
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.fitting.curves.operations import ARITHMETIC, FUNCTIONS, INFIX, PERIODIC, PREFIX, WITH_CORNERS
from jaxglm.fitting.curves.self_starting import SELF_STARTING, SelfStarting

_CONSTANTS = ("pi", "np.pi", "Inf", "np.inf", "TRUE", "FALSE", "True", "False")


class SelfStartingCall(NamedTuple):
    """A call such as `SSlogis(log(x), top, mid, 2)`.

    Attributes:
        parameters: The user's name for each argument that is a bare name, here `{"Asym": "top", "xmid": "mid"}`.
        is_complete: Whether every parameter of the curve is a bare name, and no two are the same.
    """

    curve: SelfStarting
    input: Node
    parameters: dict[str, str]
    is_complete: bool


def self_starting_calls(node: Node, functions: Mapping[str, Any]) -> list[SelfStartingCall]:
    calls = []
    for call in node.walk():
        if call.kind == "call" and call.value in SELF_STARTING and call.value not in functions:
            curve = SELF_STARTING[call.value]
            arguments = _bound(call, curve.function)
            own = list(arguments)[list(arguments).index("input") + 1 :]
            names = {role: arguments[role].value for role in own if arguments[role].kind == "name"}
            calls.append(SelfStartingCall(curve, arguments["input"], names, len(set(names.values())) == len(own)))
    return calls


class Expression:
    """A curve, called with its `parameters` and then its `columns`. Equal curves share compiled programs.

    A column is a name, or the text of a part that the design computes from the table, such as `state == "treated"`.
    """

    def __init__(self, node: Node, parameters: Sequence[str], functions: Mapping[str, Any]) -> None:
        self.node, self.text, self.parameters = node, node.text, tuple(parameters)
        called = {call.value for call in node.walk() if call.kind == "call"}
        self.functions = {name: functions[name] for name in sorted(called & functions.keys())}
        self.self_starting = self_starting_calls(node, self.functions)
        self._data = {part.text: _column_name(part) for part in self._parts_of_data(node)}
        self.columns = tuple(self._data.values())
        waves = (call for call in node.walk() if call.kind == "call" and call.value in PERIODIC - self.functions.keys())
        self.phases = [call.children[0] for call in waves if not set(parameters).isdisjoint(call.names)]
        """The arguments of sines and cosines that have a parameter."""
        self._key = (self.text, self.parameters, tuple(self.functions.items()))

    def __hash__(self) -> int:
        return hash(self._key[:2])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._key == other._key

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.node, self.parameters, self.functions)

    def __call__(self, *values: Any, part: Node | None = None) -> Any:
        """The value of the curve, or of a `part` of it."""
        named = dict(zip((*self.parameters, *self.columns), values, strict=True))
        return jnp.asarray(self._value(part or self.node, named), float)

    def corners(self) -> Iterator[Node]:
        """The parts at which the curve can have a corner or a jump, such as `pmax(x - k, 0)` or `x < k`."""
        for node in self.node.walk():
            is_test = node.kind == "chain" and node.value[0] not in ARITHMETIC
            if is_test or (node.kind == "call" and node.value in WITH_CORNERS):
                yield node

    def _function(self, name: str) -> Any:
        if name in self.functions:
            return self.functions[name]
        return SELF_STARTING[name].function if name in SELF_STARTING else FUNCTIONS.get(name)

    def _parts_of_data(self, node: Node) -> Iterator[Node]:
        """The parts that the design is to compute. Any other part that the curve cannot compute is refused."""
        if node.kind == "dot":
            raise InputError("'.' has no meaning in a curve. Write out the curve's columns and parameters.")
        if set(self.parameters).isdisjoint(node.names) and self._needs_the_table(node):
            yield node
            return
        if node.kind == "call":
            self._check_call(node)
        elif node.kind == "chain" and (unknown := set(node.value) - INFIX.keys()):
            raise InputError(f"{node.text[:200]} applies {min(unknown)} to a parameter, which is a single number.")
        for child in node.children:
            if child.kind == "constant" and isinstance(child.value, str) and node.value not in self.functions:
                raise InputError(f"{node.text[:200]} needs numbers, but gets the text {child.text}.")
            yield from self._parts_of_data(child)

    def _needs_the_table(self, node: Node) -> bool:
        """Whether it is a column, a test that may compare labels, or a call that only a formula knows."""
        if node.kind == "call":
            return self._function(node.value) is None
        if node.kind == "chain":
            return node.value[0] not in ARITHMETIC
        return node.kind == "name" or (node.kind == "unary" and node.value == "!")

    def _check_call(self, node: Node) -> None:
        name = node.value
        if not callable(function := self._function(name)):
            hint = {"min": " Did you mean pmin?", "max": " Did you mean pmax?"}.get(name)
            raise InputError(
                f"The curve calls {name}() with a parameter, and that is not a known function of parameters."
                f"{hint or suggest(name, [*FUNCTIONS, *SELF_STARTING])} "
                f"Pass your own, written in JAX, as functions={{{name!r}: ...}}."
            )
        if name not in self.functions:
            _bound(node, function)

    def _value(self, node: Node, named: Mapping[str, Any]) -> Any:
        if node.text in self._data:
            return named[self._data[node.text]]
        if node.kind in ("constant", "name"):
            return node.value if node.kind == "constant" else named[node.value]
        values = [self._value(child, named) for child in node.children]
        if node.kind == "call":
            return self._call(node, values)
        first, *others = values
        if node.kind == "chain":
            for symbol, operand in zip(node.value, others):
                first = INFIX[symbol](first, operand)
        return PREFIX[node.value](first) if node.kind == "unary" else first

    def _call(self, node: Node, values: list[Any]) -> Any:
        if node.value not in self.functions:
            return _applied(self._function(node.value), node, values)
        # The parser reads every number as a float, but the user's function may need a whole one as a count or an index.
        values = [int(v) if isinstance(v, float) and v.is_integer() and abs(v) < 2**53 else v for v in values]
        try:
            result = jnp.asarray(_applied(self.functions[node.value], node, values), float)
        except (TracerArrayConversionError, ConcretizationTypeError) as error:
            raise InputError(
                f"The curve's function {node.value} must be written in JAX: use jax.numpy and jax.scipy in place of "
                "NumPy, SciPy and math, and jnp.where in place of `if`."
            ) from error
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"Cannot compute {node.text[:200]}, one row at a time: {error}.") from error
        if result.ndim > max(map(jnp.ndim, (v for v in values if not isinstance(v, str | None))), default=0):
            raise InputError(f"{node.text[:200]} must give one number a row, but gives shape {result.shape}.")
        return result


def _column_name(part: Node) -> str:
    """Inside `I()` the design reads `pi` as the constant, unless the table has a column of that name."""
    return f"I({part.text})" if part.text in _CONSTANTS else part.title


def _applied(function: Callable[..., Any], call: Node, values: Sequence[Any]) -> Any:
    pairs = list(zip(call.keywords, values))
    return function(*(v for key, v in pairs if key is None), **{key: v for key, v in pairs if key is not None})


def _bound(call: Node, function: Callable[..., Any]) -> dict[str, Any]:
    """The call's arguments by the function's names for them, in the function's order."""
    signature = inspect.signature(function)
    try:
        return dict(_applied(signature.bind, call, call.children).arguments)
    except TypeError as error:
        usage = f"{call.value}({', '.join(signature.parameters)})"
        raise InputError(f"Cannot compute {call.text[:200]}: {error}. It is called as {usage}.") from None

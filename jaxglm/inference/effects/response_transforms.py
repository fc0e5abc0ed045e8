"""Reading a response such as `log(y + 1/2)` as a list of steps, each of which has an exact inverse."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxglm.design import censoring_form, syntax
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.syntax import Node
from jaxglm.design.values import ARITHMETIC
from jaxglm.families.censored import is_censored
from jaxglm.fitting import Record


class _Inverse(NamedTuple):
    """The inverse of a function, its slope, and the range of values that the function takes."""

    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    low: float = -np.inf
    high: float = np.inf


_INVERSES = {
    "log": _Inverse(np.exp, np.exp),
    "log1p": _Inverse(np.expm1, np.exp),
    "exp": _Inverse(np.log, np.reciprocal, 0),
    "expm1": _Inverse(np.log1p, lambda z: 1 / (1 + z), -1),
    "asin": _Inverse(np.sin, np.cos, -np.pi / 2, np.pi / 2),
    "acos": _Inverse(np.cos, lambda z: -np.sin(z), 0, np.pi),
    "atan": _Inverse(np.tan, lambda z: np.cos(z) ** -2, -np.pi / 2, np.pi / 2),
    "asinh": _Inverse(np.sinh, np.cosh),
    "acosh": _Inverse(np.cosh, np.sinh, 0),
    "atanh": _Inverse(np.tanh, lambda z: np.cosh(z) ** -2),
    "sinh": _Inverse(np.arcsinh, lambda z: 1 / np.hypot(1, z)),
    "tanh": _Inverse(np.arctanh, lambda z: 1 / (1 - z**2), -1, 1),
    "qlogis": _Inverse(special.expit, lambda z: special.expit(z) * special.expit(-z)),
    "plogis": _Inverse(special.logit, lambda z: 1 / (z * (1 - z)), 0, 1),
    "qnorm": _Inverse(special.ndtr, lambda z: np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)),
    "pnorm": _Inverse(special.ndtri, lambda z: np.exp(special.ndtri(z) ** 2 / 2) * np.sqrt(2 * np.pi), 0, 1),
}
_POWERS = {"sqrt": 0.5, "cbrt": 1 / 3, "square": 2.0}
_LOG_BASES = {"log2": 2.0, "log10": 10.0}
# These have no inverse and need none, since what they give is in the units of what they take.
_KEEP_UNITS = {
    *("I", "abs", "round", "floor", "ceil", "ceiling", "trunc", "pmin", "pmax", "minimum", "maximum"),
    *("ifelse", "where", "is.na", "as.numeric", "as.double", "as.integer", "as.logical"),
}


class Step(NamedTuple):
    """z = a x + b for "affine"; x to the power a for "power" and, keeping x's sign, "odd"; else a named function."""

    kind: str
    a: float = 1.0
    b: float = 0.0

    @property
    def inverse(self) -> _Inverse:
        kind, a, b = self
        if kind == "affine":
            return _Inverse(lambda z: (z - b) / a, lambda z: np.full(z.shape, 1 / a))
        if kind in ("power", "odd"):
            low = 0 if kind == "power" else -np.inf
            return _Inverse(lambda z: np.copysign(abs(z) ** (1 / a), z + 0.0), lambda z: abs(z) ** (1 / a - 1) / a, low)
        return _INVERSES[kind]


class Transform(NamedTuple):
    """The steps from the outermost inwards, and the expression that is left.

    It is `complete` if that is a measurement in its own right, such as `y`, `y / area` or `pmax(y, 0.1)`.
    """

    steps: tuple[Step, ...]
    inner: str
    complete: bool = True


def transform_of(fit: Record) -> Transform:
    """The transform in the fit's response. Counts of successes, proportions of them and labels never have one."""
    left, response = fit.formula.left, fit.design.response
    assert left is not None and response is not None
    if is_censored(fit.family):
        return _of_censored(fit, left)
    if fit.family.mean_is_probability or fit.response_levels is not None or response.values.ndim > 1:
        return Transform((), left.title)
    return _of_expression(fit, left)


def as_fitted(fit: Record) -> str:
    """The response in the units of the model: for `Surv(log(y), seen)`, that is `log(y)`."""
    return _named([node.text for node in censored_values(fit)] or [str(fit.formula.response)])


def _named(ends: list[str]) -> str:
    return ends[0] if len(ends) == 1 else f"({', '.join(ends)}]"


def censored_values(fit: Record) -> list[Node]:
    """The arguments of `Surv` that hold a row's value, or the two ends of its range. Empty for other responses."""
    left = fit.formula.left
    if left is None or (form := censoring_form(left, fit.recipe.functions)) is None:
        return []
    given = {keyword: child for keyword, child in zip(left.keywords, left.children) if keyword is not None}
    unnamed = (child for keyword, child in zip(left.keywords, left.children) if keyword is None)
    given |= zip([slot for slot in ("time", "time2", "event") if slot not in given], unnamed)
    data = [given[slot] for slot in ("time", "time2", "event") if slot in given]
    return data[:2] if form.startswith("interval") else [data[form == "counting"]]


def _of_censored(fit: Record, left: Node) -> Transform:
    """The transform inside `Surv`, as in `Surv(log(y), seen)`. Both ends of an interval must have the same one."""
    ends = [_of_expression(fit, node) for node in censored_values(fit)]
    # A mere change of units, as in `Surv(days / 365.25, status)`, is how the caller wants the times.
    if all(end.complete and all(step.kind == "affine" for step in end.steps) for end in ends):
        return Transform((), left.title)
    if len({end.steps for end in ends}) > 1:
        return Transform((), left.title, False)
    return Transform(ends[0].steps, _named([end.inner for end in ends]), all(end.complete for end in ends))


def _of_expression(fit: Record, left: Node) -> Transform:
    reader = _Reader(fit)
    steps, inner = reader.peeled(left)
    return Transform(tuple(steps), inner.title, reader.is_measurement(inner, len(reader.columns(inner)) > 1))


_Peeled = tuple[list[Step], Node]


class _Reader:
    def __init__(self, fit: Record) -> None:
        self.design, self.recipe = fit.design, fit.recipe

    def columns(self, node: Node) -> set[str]:
        """The columns by which the value varies from row to row. A summary such as `mean(y)` is a constant."""
        if node.kind == "name":
            return {node.value} & self.recipe.memory.kinds.keys()
        if "value" in self.recipe.memory.constants.get(node.text, ()):
            return set()
        return set().union(*map(self.columns, node.children))

    def _values(self, node: Node) -> np.ndarray:
        evaluator = Evaluator(self.design.table, self.recipe.functions, self.recipe.memory)
        return self.design.kept(np.asarray(evaluator.variable(node, constant=True), float))

    def _number(self, node: Node) -> float:
        return float(self._values(node)[0])

    def _function(self, node: Node) -> str | None:
        """A call's name in R's spelling; None for the caller's own function."""
        return None if node.value in self.recipe.functions else node.value.removeprefix("np.").replace("arc", "a")

    def is_measurement(self, node: Node, several_columns: bool) -> bool:
        varying = [child for child in node.children if self.columns(child)]
        if not self.columns(node) or (node.kind == "chain" and node.value[0] not in ARITHMETIC):
            return True
        if node.kind == "call" and self._function(node) not in _KEEP_UNITS:
            return False
        if node.kind == "chain" and not several_columns:
            divides = any(op == "/" and self.columns(child) for op, child in zip(node.value, node.children[1:]))
            if len(varying) > 1 or divides or "^" in node.value:
                return False
        return all(self.is_measurement(child, several_columns) for child in varying)

    def peeled(self, node: Node) -> _Peeled:
        steps: list[Step] = []
        while found := self._outermost(node):
            steps, node = steps + found[0], found[1]
        return steps, node

    def _outermost(self, node: Node) -> _Peeled | None:
        if node.kind == "brackets" or (node.kind == "unary" and node.value in "+-"):
            return [Step("affine", -1.0)] * (node.value == "-"), node.children[0]
        if node.kind == "chain":
            *earlier, last = node.children
            first = syntax.chain(list(node.value[:-1]), earlier) if len(earlier) > 1 else earlier[0]
            return self._arithmetic(node.value[-1], first, last)
        return self._call(node) if node.kind == "call" else None

    def _call(self, node: Node) -> _Peeled | None:
        function, varying = self._function(node), [child for child in node.children if self.columns(child)]
        if len(varying) != 1:
            return None
        (inner,), others = varying, [child for child in node.children if child is not varying[0]]
        if function == "scale":
            constants = self.recipe.memory.constants[node.text]
            return [Step("affine", 1 / constants["scale"], -constants["center"] / constants["scale"])], inner
        if function == "power":
            return self._arithmetic("^", *node.children)
        keyword = node.keywords[node.children.index(inner)]
        if function == "log" and others and (keyword == "x" or (keyword is None and _first_unnamed(node) is inner)):
            return [Step("affine", 1 / math.log(self._number(others[0]))), Step("log")], inner
        if others:
            return None
        if function in _LOG_BASES:
            return [Step("affine", 1 / math.log(_LOG_BASES[function])), Step("log")], inner
        if function in _POWERS:
            return self._power(inner, _POWERS[function])
        return ([Step(function)], inner) if function in _INVERSES else ([], inner) if function == "I" else None

    def _arithmetic(self, operator: str, first: Node, last: Node) -> _Peeled | None:
        if operator not in ("+", "-", "*", "/", "^"):
            return None
        if self.columns(first) and self.columns(last):
            return self._quotient(first, last) if operator == "/" else None
        if self.columns(first):
            c = self._number(last)
            if operator == "^":
                return self._power(first, c)
            a, b = (1 / c, 0.0) if operator == "/" else {"+": (1.0, c), "-": (1.0, -c), "*": (c, 0.0)}[operator]
            return ([Step("affine", a, b)], first) if a else None
        c = self._number(first)
        if operator == "^":
            return ([Step("exp"), Step("affine", math.log(c))], last) if 0 < c != 1 else None
        if operator == "/":
            return self._power(last, -1.0, Step("affine", c)) if c else None
        a, b = {"+": (1.0, c), "-": (-1.0, c), "*": (c, 0.0)}[operator]
        return ([Step("affine", a, b)], last) if a else None

    def _power(self, base: Node, power: float, *outer: Step) -> _Peeled | None:
        """An even or a negative power can be undone only if the base has one sign throughout the data."""
        if power == 0:
            return None
        values = self._values(base)
        values = values[~np.isnan(values)]  # the open end of a censored range
        if power == 1 or values.min(initial=0) >= 0:
            return [*outer, *[Step("power", power)] * (power != 1)], base
        if power > 0 and power % 2:
            return [*outer, Step("odd", power)], base
        if values.max() <= 0:
            return [*outer, Step("affine", (-1.0) ** power), Step("power", power), Step("affine", -1.0)], base
        return None

    def _quotient(self, above: Node, below: Node) -> _Peeled | None:
        """(a y + b) / (c y + d), as in a logit that is written out, is a / c + (b - a d / c) / (c y + d)."""
        (top, one), (bottom, other) = self.peeled(above), self.peeled(below)
        if one.text != other.text or any(step.kind != "affine" for step in top + bottom):
            return None
        (a, b), (c, d) = _composed(top), _composed(bottom)
        return self._power(below, -1.0, Step("affine", b - a * d / c, a / c)) if b * c != a * d else None


def _first_unnamed(call: Node) -> Any:
    """The argument that is matched to `x` by position, if `x` is not named."""
    unnamed = [child for child, keyword in zip(call.children, call.keywords) if keyword is None]
    return None if "x" in call.keywords else unnamed[0]


def _composed(steps: list[Step]) -> tuple[float, float]:
    a, b = 1.0, 0.0
    for step in steps:
        a, b = a * step.a, a * step.b + b
    return a, b

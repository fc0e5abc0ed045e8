"""The value of an expression on a table, by walking its tree. Only listed functions are called."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import values
from jaxglm.design.bases import Constants
from jaxglm.design.columns import Column, parse_numbers, refuse_numbers_as_text, to_column
from jaxglm.design.factor import LOGICAL_LEVELS, Factor, Levels
from jaxglm.design.functions import FACTOR_MAKERS, FUNCTIONS, Learned
from jaxglm.design.labels import tidy_label
from jaxglm.design.syntax import Node
from jaxglm.design.table import Table, suggest, unknown_column
from jaxglm.design.terms import SMOOTHS
from jaxglm.errors import InputError
from jaxglm.habits import model_advice

_CONSTANTS = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NA", "NaN", "np.nan"], math.nan),
    **dict.fromkeys(["Inf", "np.inf"], math.inf),
    **dict.fromkeys(["pi", "np.pi"], math.pi),
    **dict.fromkeys(["NULL", "None"], None),
}
_TRUTH = {"False": 0, "FALSE": 0, "0": 0, "True": 1, "TRUE": 1, "1": 1}
_NUMBER_MAKERS = ("as.numeric", "as.double", "as.integer")


@dataclass(frozen=True)
class Memory:
    """What evaluation learnt from the data of the fit, so that new data are read in the same way."""

    kinds: dict[str, str] = field(default_factory=dict)  # by column: "number", a Factor's kind, or "label"
    constants: dict[str, Constants] = field(default_factory=dict)  # by the text of a call
    zones: dict[str, str] = field(default_factory=dict)  # by column, for timestamps that had a time zone
    orders: dict[str, Levels] = field(default_factory=dict)  # by the text of a factor whose level order was used
    old_rules: bool = False  # those of the fit's `Table`

    def label_columns(self, variables: Iterable[Node]) -> list[str]:
        """The columns that these variables read as labels: factors, text, booleans, and the x of `factor(x)`."""
        names = []
        for node in (inner for variable in variables for inner in variable.walk()):
            if node.kind == "name" and self.kinds.get(node.value, "number") != "number":
                names.append(node.value)
            elif node.kind == "call" and node.value in FACTOR_MAKERS:
                names += [child.value for child in node.children if child.kind == "name" and child.value in self.kinds]
        return list(dict.fromkeys(names))


class Evaluator:
    """Evaluates variables on one table. Given a `memory`, it replays that; otherwise it fills a new one."""

    def __init__(self, table: Table, functions: Mapping[str, Any], memory: Memory | None = None) -> None:
        self.table, self.functions = table, functions
        self.learning = memory is None
        self.memory = Memory(old_rules=table.old_rules) if memory is None else memory
        self._undefined: set[str] = set()  # variables that took the log of a negative number, or the like

    def variable(self, node: Node, *, constant: bool = False) -> Column:
        """The values of a variable, with a row for each row of the table. `constant` allows a single number."""
        if node.kind == "name" and (not constant or self._is_column(node.value)):
            value = self.column(node.value)
        else:
            value = self._computed(node)
            if constant and isinstance(value, float | bool):
                value = np.full(self.table.n_rows, float(value))
            if not isinstance(value, np.ndarray | Factor):
                absent = [name for name in node.names if name not in self.table]
                raise unknown_column(absent[0], self.table.names, self.table.advice) if absent else _not_a_column(node)
            if isinstance(value, np.ndarray) and value.shape[1:] == (1,):
                value = value[:, 0]
        if self.learning and isinstance(value, Factor) and _passes_column(node):
            refuse_numbers_as_text(value, node.names[0])
        return value

    def grouping(self, node: Node) -> Factor:
        """The values of a variable as labels."""
        if node.kind == "name":
            return self._labels(node.value)
        value = self._computed(node)
        if not (isinstance(value, Factor) or np.ndim(value) == 1 and isinstance(value, np.ndarray)):
            raise _not_a_column(node)
        return values.as_factor(value)

    def column(self, name: str) -> Column:
        """A column, which on new data is brought to the kind that it had in the fit."""
        if self.learning:
            column = self.table.column(name)
            self.memory.kinds[name] = column.kind if isinstance(column, Factor) else "number"
            if zone := self.table.zones.get(name):
                self.memory.zones[name] = zone
            return column
        kind = self.memory.kinds.get(name, "number")
        if kind == "number":
            column = self.table.column(name)
            is_naive = name in self.table.zones and self.table.zones[name] is None
            if is_naive and name in self.memory.zones:
                raise InputError(
                    f"Column {name!r} had the time zone {self.memory.zones[name]} in the fit, and here has none. Give "
                    "it one, as by .tz_localize()."
                )
            if not isinstance(column, Factor):
                return column
            return values.numbers(column) if column.kind == "logical" else parse_numbers(column, f"Column {name!r}")
        factor = self.table.factor(name)
        if kind != "logical":
            return replace(factor, kind=kind)
        factor = factor.drop_unused()
        if not _TRUTH.keys() >= set(factor.levels):
            raise InputError(f"Column {name!r} must be True or False, but it holds {factor.levels.preview()}.")
        truth = np.array([_TRUTH[level] for level in factor.levels], dtype=np.int32)
        return Factor(factor.lookup(truth, -1), LOGICAL_LEVELS, kind=kind)

    def may_be_undefined(self, node: Node) -> bool:
        """Whether a NaN in a fit's variable may come from `log(-1)` or the like, and so be an error.

        An expression that mentions NA is taken to make missing values on purpose.
        """
        return self.learning and node.text in self._undefined and {"NA", "NaN", "np.nan"}.isdisjoint(node.names)

    def _labels(self, name: str) -> Factor:
        factor = self.table.factor(name)
        if self.learning:
            self.memory.kinds.setdefault(name, "label")
        return factor

    def _computed(self, node: Node) -> Any:
        with np.errstate(all="ignore", invalid="call", call=lambda *_: self._undefined.add(node.text)):
            return self._value(node)

    def _value(self, node: Node) -> Any:
        if node.kind == "constant":  # text is spelt as the labels are, so that it matches them
            return tidy_label(node.value) if isinstance(node.value, str) and not self.memory.old_rules else node.value
        if node.kind == "name":
            return self.column(node.value) if self._is_column(node.value) else _CONSTANTS[node.value]
        if node.kind == "brackets":
            return self._value(node.children[0])
        if node.kind == "dot":
            raise InputError("'.' can only stand for terms on the right of a formula, or be used in update().")
        try:
            if node.kind == "call":
                return self._call(node)
            if node.kind == "unary":
                return values.prefix(node.value, self._value(node.children[0]))
            operands = map(self._value, node.children)
            if node.value[0] in values.ORDERINGS:
                operands = map(self._in_fitted_order, node.children, operands)
            result = next(operands)
            for operator, operand in zip(node.value, operands):
                result = values.infix(operator, result, operand)
            return result
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if node.value not in FACTOR_MAKERS:  # the likeliest cause deserves its own message
                for name in (child.value for child in node.children if child.kind == "name"):
                    if self.memory.kinds.get(name) == "text":
                        refuse_numbers_as_text(self.table.factor(name), name)
            raise InputError(f"Cannot compute {node.text[:200]}: {error}.") from error

    def _in_fitted_order(self, node: Node, value: Any) -> Any:
        """A value whose level order matters. New data may order the levels otherwise, or lack some."""
        if not isinstance(value, Factor) or value.kind != "factor":
            return value
        if self.learning:
            self.memory.orders.setdefault(node.text, value.levels)
            return value
        return replace(recode_seen(value, self.memory.orders[node.text], node.title), ordered=True)

    def _call(self, node: Node) -> Any:
        name = node.value
        if name in self.functions:
            return self._call_own(node)
        if name == "Surv":
            raise InputError("Surv() must be the whole left side of the formula, as in Surv(log(time), status) ~ x.")
        if name in SMOOTHS:
            raise InputError(
                f"{node.text} is a smooth, which must be a term of its own in a formula of jg.gam. For a curve in each "
                'level of f, write f + s(x, by = f), or s(x, f, bs = "fs") for many levels.'
            )
        if name not in FUNCTIONS:
            hint = model_advice(name) or suggest(name, [*FUNCTIONS, *self.functions])
            raise InputError(
                f"The formula calls {name}(), which is not a known function.{hint} "
                f"Pass your own as functions={{{name!r}: ...}}."
            )
        function = FUNCTIONS[name]
        arguments, options = self._arguments(node)
        if isinstance(function, Learned):
            x = values.vector(_pop_subject(arguments, options))
            if self.learning:
                self.memory.constants[node.text] = _checked_call(function.learn, _present(x), *arguments, **options)
            return function.apply(x, **self.memory.constants[node.text])
        if name == "relevel" and not self.learning:  # the recipe has the order, and new data may lack the reference
            return replace(values.as_factor(_pop_subject(arguments, options)), kind="factor")
        if name in FACTOR_MAKERS and "labels" in options and "levels" not in options and len(arguments) < 2:
            # labels= alone names the levels by position, so they must be those of the fit.
            factor = replace(values.as_factor(_pop_subject(arguments, options)).drop_unused(), kind="factor")
            factor = self._in_fitted_order(node._replace(text=f"levels({node.text})"), factor)
            arguments = [factor, list(factor.levels)]
        return _checked_call(function, *arguments, **options)

    def _arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        arguments, options = [], {}
        children = node.children[:1] if node.value == "C" else node.children  # C's second names a contrast
        for keyword, child in zip(node.keywords, children):
            value = self._as_labels(child) if node.value in FACTOR_MAKERS else self._value(child)
            if keyword == "sep" and child.kind == "constant":
                value = child.value
            if node.value in _NUMBER_MAKERS:
                value = self._in_fitted_order(child, value)
            if keyword is None or node.value == "cbind":  # there a keyword only names the column
                arguments.append(value)
            else:
                options[keyword.lower().replace(".", "_")] = value
        return arguments, options

    def _as_labels(self, node: Node) -> Any:
        """Read a bare column straight as labels, since float64 would merge large identifiers."""
        return self._labels(node.value) if node.kind == "name" and self._is_column(node.value) else self._value(node)

    def _is_column(self, name: str) -> bool:
        """A column of the fit's table hides a constant such as `T` or `pi`."""
        return name not in _CONSTANTS or name in (self.table if self.learning else self.memory.kinds)

    def _call_own(self, node: Node) -> Any:
        given = [
            _for_caller(child.value if child.kind == "constant" else self._value(child)) for child in node.children
        ]
        arguments = [value for keyword, value in zip(node.keywords, given) if keyword is None]
        options = {keyword: value for keyword, value in zip(node.keywords, given) if keyword is not None}
        with np.errstate(invalid="ignore"):  # a NaN from the caller's function is taken to be meant
            result = self.functions[node.value](*arguments, **options)
        shape = np.shape(result)
        if not shape:
            return float(result)
        if len(shape) > 2 or shape[0] != self.table.n_rows or 0 in shape[1:]:
            raise ValueError(f"it returned shape {shape}, but the table has {self.table.n_rows:,} rows")
        if len(shape) == 2:
            return np.array(result, dtype=np.float64)
        series = pd.Series(result if isinstance(result, pd.Series | pd.Categorical) else np.array(result), copy=True)
        return to_column(series, node.text)


def recode_seen(factor: Factor, levels: Levels, name: str, advice: str = "") -> Factor:
    """New values under the levels of the fit; one that the fit never saw is an error."""
    recoded = factor.recode(levels)
    unseen = (recoded.codes < 0) & (factor.codes >= 0)
    if unseen.any():
        shown = factor.levels.take(np.unique(factor.codes[unseen])).preview()
        raise InputError(f"{name} has levels that the fit never saw: {shown}. It saw {levels.preview()}.{advice}")
    return recoded


def _pop_subject(arguments: list[Any], options: dict[str, Any]) -> Any:
    """Take out the argument that a function acts on."""
    return options.pop("x", None) if "x" in options or not arguments else arguments.pop(0)


def _passes_column(node: Node) -> bool:
    """Whether the variable is a column as it stands, perhaps inside I()."""
    while node.kind == "brackets" or node.kind == "call" and node.value == "I" and node.children:
        node = node.children[0]
    return node.kind == "name"


def _not_a_column(node: Node) -> InputError:
    return InputError(f"{node.text[:200]} does not give one value for each row of the table.")


def _present(x: np.ndarray) -> np.ndarray:
    """The values that are not missing, from which a transform learns its constants."""
    if math.isfinite(x.sum()):
        return x
    present = x[~np.isnan(x)]
    if not len(present):
        raise ValueError("all values are missing")
    if np.isinf(present).any():
        raise ValueError("some values are infinite")
    return present


def _checked_call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a listed function, so that a wrong argument is reported without the function's private name."""
    try:
        return function(*arguments, **options)
    except TypeError:
        inspect.signature(function).bind(*arguments, **options)
        raise


def _for_caller(value: Any) -> Any:
    """A value as the caller's own function receives it."""
    if isinstance(value, Factor):
        return value.to_pandas() if value.kind != "logical" else values.numbers(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # so that it can be a degree or a count
    return value.copy() if isinstance(value, np.ndarray) else value

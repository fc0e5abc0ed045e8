"""R's operators and coercions, on the values that an expression can have.

A value is a float64 array with a row for each row of the table, a `Factor` (logical vectors are factors too), or a
constant: a float, a bool, a string, None, or a list of them made by `c()`. A misuse raises `ValueError` with the
reason, and the evaluator adds the expression.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxglm.design.factor import Factor, Levels, cross, factorize, label_of, logical
from jaxglm.design.limits import MAX_COLUMNS

ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
ORDERINGS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_COMPARISONS = {"==": np.equal, "!=": np.not_equal, **ORDERINGS}


def is_labelled(value: Any) -> bool:
    """Whether the value is text or categories, on which arithmetic has no meaning."""
    return isinstance(value, str) or isinstance(value, Factor) and value.kind != "logical"


def numbers(value: Any) -> Any:
    """The value as a float or an array of them. A logical is 0 or 1."""
    if is_labelled(value):
        shown = repr(value) if isinstance(value, str) else value.levels.preview(4)
        raise ValueError(f"it needs numbers, but gets text or categories ({shown})")
    if isinstance(value, Factor):
        return value.lookup([0.0, 1.0], np.nan)
    if isinstance(value, list) or value is None:
        raise ValueError("it needs a column or a single number")
    return value if isinstance(value, np.ndarray) else float(value)


def vector(value: Any) -> np.ndarray:
    """The value as one numeric column."""
    if np.ndim(result := numbers(value)) != 1:
        raise ValueError("it needs a single column of the table")
    return result


def as_factor(value: Any) -> Factor:
    return value if isinstance(value, Factor) else factorize(vector(value))


def as_list(value: Any) -> list[Any]:
    """A constant as a list of constants."""
    if isinstance(value, np.ndarray | Factor):
        raise ValueError("it needs constants such as c(1, 2), but gets a column")
    return value if isinstance(value, list) else [] if value is None else [value]


def elementwise(function: Any, *operands: Any) -> Any:
    """A NumPy function of numeric values; as in R, a column pairs with each column of a matrix."""
    if any(isinstance(operand, list) for operand in operands):
        return function(*(np.array([numbers(item) for item in as_list(operand)]) for operand in operands)).tolist()
    result = function(*(np.transpose(numbers(operand)) for operand in operands))
    return result.T if np.ndim(result) else float(result)


def _truth(truth: Any, missing: Any) -> Any:
    if np.ndim(truth) > 1:
        raise ValueError("it needs a single column of the table")
    return logical(truth, missing) if np.ndim(truth) else np.nan if missing else bool(truth)


def prefix(operator: str, operand: Any) -> Any:
    if operator == "!":
        return _truth(np.equal(value := numbers(operand), 0), np.isnan(value))
    return elementwise(np.negative if operator == "-" else np.positive, operand)


def infix(operator: str, left: Any, right: Any) -> Any:
    if operator in ARITHMETIC:
        return elementwise(ARITHMETIC[operator], left, right)
    if operator in _COMPARISONS:
        if is_labelled(left) or is_labelled(right):
            left, right = _ranks(left, right, operator in ORDERINGS)
        left, right = numbers(left), numbers(right)
        return _truth(_COMPARISONS[operator](left, right), np.isnan(left) | np.isnan(right))
    if operator == "%in%":
        factor = as_factor(left)
        return logical(factor.lookup(_levels_of(as_list(right)).find(factor.levels) >= 0, False))
    if operator == ":":
        return cross([left, right]) if isinstance(left, Factor) and isinstance(right, Factor) else _range(left, right)
    # One known operand can settle & or |, whatever the other is.
    left, right = numbers(left), numbers(right)
    missing = np.isnan(left) | np.isnan(right)
    if operator in ("&", "&&"):
        false = np.equal(left, 0) | np.equal(right, 0)
        return _truth(~false, missing & ~false)
    true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return _truth(true, missing & ~true)


def _levels_of(constants: list[Any]) -> Levels:
    return Levels(list(dict.fromkeys(map(label_of, constants))))


def _ranks(left: Any, right: Any, ordering: bool) -> list[Any]:
    """Two labelled operands as positions in one list of labels."""
    sides = [as_factor(side) if isinstance(side, np.ndarray) else side for side in (left, right)]
    factors = [side for side in sides if isinstance(side, Factor)]
    labels = [label for factor in factors for label in factor.levels]
    levels = _levels_of(labels + [side for side in sides if not isinstance(side, Factor)])
    if any(isinstance(side, list) for side in sides):
        raise ValueError("use %in% to compare with several values")
    if ordering and not (factors and all(factor.ordered and factor.levels == levels for factor in factors)):
        raise ValueError("text and categories can only be ordered as an ordered factor, against one of its levels")
    return [
        side.lookup(levels.find(side.levels).astype(float), np.nan)
        if isinstance(side, Factor)
        else levels.index(label_of(side))
        for side in sides
    ]


def _range(start: Any, stop: Any) -> list[float]:
    if not (isinstance(start, float) and isinstance(stop, float) and abs(stop - start) < MAX_COLUMNS):
        raise ValueError(f"inside a function ':' needs two factors, or two numbers less than {MAX_COLUMNS:,} apart")
    return (start + np.copysign(np.arange(int(abs(stop - start)) + 1), stop - start)).tolist()

"""The functions that a formula may call. A name that is not here, or in the caller's `functions=`, is refused.

Arguments have R's names, in lower case and with `_` for a dot.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import bases
from jaxglm.design.columns import parse_numbers
from jaxglm.design.factor import Factor, Levels, cross, label_of, logical
from jaxglm.design.limits import MAX_BASIS_COLUMNS, MAX_COLUMNS
from jaxglm.design.values import as_factor, as_list, elementwise, is_labelled, numbers, vector


class Learned(NamedTuple):
    """A function whose constants come from the data of the fit and are then fixed."""

    learn: Callable[..., bases.Constants]
    apply: Callable[..., Any]


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: elementwise(function, x)


def _log(x: Any, base: Any = None) -> Any:
    return elementwise(np.log, x) if base is None else elementwise(lambda a, b: np.log(a) / np.log(b), x, base)


def _round(x: Any, digits: float = 0) -> Any:
    unit = 10.0 ** bases.whole_number(digits, "digits", -15, 15)

    def nearer(x: np.ndarray) -> np.ndarray:
        # 3.15 is stored just below the tie, so R gives 3.1; np.round scales it onto the tie and gives 3.2.
        down, up = np.floor(x * unit) / unit, np.ceil(x * unit) / unit
        chosen = np.select([x - down < up - x, x - down > up - x], [down, up], np.round(x * unit) / unit)
        return chosen if unit >= 1 else np.round(chosen)  # 1 / 1e-5 is just below 100000

    return elementwise(nearer, x)


def _special(name: str, x: Any) -> Any:
    from scipy import special

    return elementwise(getattr(special, name), x)


def _combine(*items: Any) -> list[Any]:
    combined: list[Any] = []
    for item in items:
        combined += as_list(item)
        if len(combined) > MAX_COLUMNS:
            raise ValueError(f"it can hold at most {MAX_COLUMNS:,} values")
    return combined


def _seq(start: Any = None, to: Any = None, by: Any = None, length_out: Any = None, **named: Any) -> list[float]:
    start = named.pop("from", start)
    if named or not (isinstance(start, float) and isinstance(to, float)) or None not in (by, length_out):
        raise ValueError("it needs the numbers from and to, and may have by or length.out")
    if length_out is not None:
        return np.linspace(start, to, bases.whole_number(length_out, "length.out", 1, MAX_COLUMNS)).tolist()
    by = np.copysign(1.0, to - start) if by is None else float(by)
    if not 0 <= (steps := (to - start) / by) < MAX_COLUMNS:
        raise ValueError(f"by must lead from {start:g} to {to:g} in fewer than {MAX_COLUMNS:,} steps")
    values = start + by * np.arange(int(steps + 1e-10) + 1)
    return values.clip(min(start, to), max(start, to)).tolist()  # rounding must not overshoot the end


def _cbind(*columns: Any) -> np.ndarray:
    parts = [numbers(column) for column in columns]
    n_rows = max((len(part) for part in parts if np.ndim(part)), default=None)
    if n_rows is None or sum(part.shape[1] if np.ndim(part) == 2 else 1 for part in parts) > MAX_BASIS_COLUMNS:
        raise ValueError(f"it needs from 1 to {MAX_BASIS_COLUMNS} columns of the table")
    return np.vstack([part.T if np.ndim(part) else np.full(n_rows, part) for part in parts]).T


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    condition = vector(test)
    if not (is_labelled(yes) or is_labelled(no)):
        chosen = vector(np.where(condition != 0, numbers(yes), numbers(no)))
        chosen[np.isnan(condition)] = np.nan
        both_logical = all(isinstance(branch, bool | Factor) for branch in (yes, no))
        return logical(chosen == 1, np.isnan(chosen)) if both_logical else chosen
    first, second = (_as_branch(branch, len(condition)) for branch in (yes, no))
    levels = Levels(sorted({*first.levels, *second.levels}))
    codes = np.where(condition != 0, first.recode(levels).codes, second.recode(levels).codes)
    return Factor(np.where(np.isnan(condition), -1, codes), levels)


def _as_branch(value: Any, n_rows: int) -> Factor:
    if isinstance(value, str):
        return Factor(np.zeros(n_rows, dtype=np.int32), Levels([value]))
    return as_factor(np.full(n_rows, value) if isinstance(value, float) else value)


def _is_na(x: Any) -> Factor:
    return logical(x.codes < 0 if isinstance(x, Factor) else np.isnan(vector(x)))


def _factor(x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Factor:
    factor = as_factor(x)
    factor = factor.drop_unused() if levels is None else factor.recode(_distinct_levels(levels, "levels"))
    if labels is not None:
        if len(names := _distinct_levels(labels, "labels")) != len(factor.levels):
            raise ValueError(f"there are {len(names)} labels for {len(factor.levels)} levels")
        factor = replace(factor, levels=names)
    return replace(factor, ordered=factor.ordered if ordered is None else bool(ordered), kind="factor")


def _distinct_levels(constants: Any, name: str) -> Levels:
    labels = list(map(label_of, as_list(constants)))
    if len(set(labels)) < len(labels):
        raise ValueError(f"the {name} must all differ")
    return Levels(labels)


def _relevel(x: Any, ref: Any) -> Factor:
    factor = as_factor(x)
    if factor.ordered:
        raise ValueError("an ordered factor has no reference level; use factor(x, ordered = FALSE) first")
    label = label_of(as_list(ref)[0])
    if isinstance(ref, float):  # as in R, a number is a position
        label = factor.levels[bases.whole_number(ref, "ref (a position; quote a label)", 1, len(factor.levels)) - 1]
    if label not in factor.levels:
        raise ValueError(f"{label!r} is not one of the levels, which are {factor.levels.preview()}")
    levels = Levels([label, *(level for level in factor.levels if level != label)])
    return replace(factor.recode(levels), kind="factor")


def _interaction(*arguments: Any, sep: str = ".", drop: bool = True) -> Factor:
    del drop  # unused levels always go
    factors = [as_factor(argument) for argument in arguments]
    crossed = cross(factors[::-1]).drop_unused()  # the first factor varies fastest
    example = np.empty(len(crossed.levels) + 1, dtype=np.intp)
    example[crossed.codes] = np.arange(len(crossed))
    labels = [sep.join(factor.levels[factor.codes[row]] for factor in factors) for row in example[:-1]]
    if len(set(labels)) < len(labels):
        raise ValueError(f"different combinations get the same label with sep = {sep!r}; choose another sep")
    return Factor(crossed.codes, Levels(labels))


def _as_numeric(x: Any) -> Any:
    if not isinstance(x, Factor) or x.kind == "logical":
        return numbers(x)
    return parse_numbers(x, "Its argument") if x.kind == "text" else x.lookup(np.arange(len(x.levels)) + 1.0, np.nan)


def _as_character(x: Any) -> Factor:
    factor = as_factor(x)
    return replace(factor.recode(Levels(sorted(factor.levels))), ordered=False, kind="text")


def _summary(function: Callable[..., Any]) -> Learned:
    """A statistic of a column, such as the mean in `I(x - mean(x))`. Missing values are always left out."""

    def learn(x: np.ndarray, *, na_rm: bool = True) -> bases.Constants:
        return {"value": float(function(x))}

    return Learned(learn, lambda x, value: value)


def _learn_quantile(x: np.ndarray, probs: Any = None, na_rm: bool = True) -> bases.Constants:
    probs = [0, 0.25, 0.5, 0.75, 1] if probs is None else probs
    return {"value": np.quantile(x, probs if isinstance(probs, float) else as_list(probs)).tolist()}


_NUMPY_NAMES = ["exp", "expm1", "log2", "log10", "log1p", "sqrt", "abs", "sign", "floor", "trunc"]
_NUMPY_NAMES += ["sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
_NUMPY_ONLY = ["log", "ceil", "square", "cbrt", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]

# The functions of one number, by their names in a formula, with their names in NumPy or in scipy.special. JAX has
# the same names, so a nonlinear mean takes its functions from these tables too.
NUMPY_FUNCTIONS = {
    **{name: name for name in _NUMPY_NAMES},
    **{f"np.{name}": name for name in _NUMPY_NAMES + _NUMPY_ONLY},
    "ceiling": "ceil",
}
SPECIAL_FUNCTIONS = {"qlogis": "logit", "plogis": "expit", "qnorm": "ndtri", "pnorm": "ndtr", "lgamma": "gammaln"}

FUNCTIONS: dict[str, Callable[..., Any] | Learned] = {
    **{name: _of_one(getattr(np, own)) for name, own in NUMPY_FUNCTIONS.items()},
    **{name: partial(_special, own) for name, own in SPECIAL_FUNCTIONS.items()},
    **dict.fromkeys(["pmin", "np.minimum"], lambda x, *more: reduce(partial(elementwise, np.minimum), more, x)),
    **dict.fromkeys(["pmax", "np.maximum"], lambda x, *more: reduce(partial(elementwise, np.maximum), more, x)),
    **dict.fromkeys(["ifelse", "np.where"], _ifelse),
    "round": _round,
    **dict.fromkeys(["as.numeric", "as.double"], _as_numeric),
    **dict.fromkeys(["ordered", "as.ordered"], partial(_factor, ordered=True)),
    **dict.fromkeys(["factor", "droplevels", "C"], _factor),
    "as.factor": lambda x: replace(as_factor(x), kind="factor"),
    "as.integer": lambda x: elementwise(np.trunc, _as_numeric(x)),
    "as.logical": lambda x: logical(vector(x) != 0, np.isnan(vector(x))),
    "as.character": _as_character,
    "np.power": lambda x, y: elementwise(np.power, x, y),
    "log": _log,
    "I": lambda x: x,
    "offset": lambda x: numbers(x),
    "c": _combine,
    "seq": _seq,
    "cbind": _cbind,
    "is.na": _is_na,
    "relevel": _relevel,
    "interaction": _interaction,
    "scale": Learned(bases.learn_scale, bases.apply_scale),
    "poly": Learned(bases.learn_poly, bases.apply_poly),
    "bs": Learned(bases.learn_bs, bases.apply_bs),
    "ns": Learned(bases.learn_ns, bases.apply_ns),
    "cut": Learned(bases.learn_cut, bases.apply_cut),
    "quantile": Learned(_learn_quantile, lambda x, value: value),
    **{name: _summary(getattr(np, name)) for name in ["mean", "median", "min", "max", "sum"]},
    "sd": _summary(partial(np.std, ddof=1)),
    "var": _summary(partial(np.var, ddof=1)),
}

# These read a column as labels, whatever its dtype.
FACTOR_MAKERS = frozenset(
    ["factor", "as.factor", "ordered", "as.ordered", "droplevels", "C", "relevel", "interaction", "as.character"]
)

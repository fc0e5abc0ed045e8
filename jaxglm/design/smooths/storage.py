"""A formula's smooths as JSON data, and back. A damaged entry raises LookupError, TypeError or ValueError."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.design.parser import parse_expression
from jaxglm.design.smooths.basis import Basis
from jaxglm.design.smooths.calls import MAX_LEVEL_POLYNOMIALS, MAX_ORDER, SmoothCall
from jaxglm.design.smooths.columns import Learnt, Smooths
from jaxglm.design.smooths.functions import Functions, Piecewise, Radial
from jaxglm.design.terms import SMOOTHS


def smooths_to_json(smooths: Smooths) -> dict[str, Any]:
    """The levels of a `by` factor share their margins, which are stored once."""
    margins = list(dict.fromkeys(margin for each in smooths.learnt if each.basis for margin in each.basis.margins))
    return {
        "margins": [{name: np.asarray(value).tolist() for name, value in vars(each).items()} for each in margins],
        "smooths": [
            {
                "label": each.label,
                "call": each.call.node.text,
                "groups": [node.text for node in each.call.groups],
                "level": each.level,
                "basis": each.basis
                and {
                    "margins": [margins.index(margin) for margin in each.basis.margins],
                    "mixing": each.basis.mixing.tolist(),
                    "penalties": each.basis.penalties.tolist(),
                },
            }
            for each in smooths.learnt
        ],
    }


def smooths_from_json(stored: Mapping[str, Any]) -> Smooths:
    margins = [_functions(each) for each in stored["margins"]]
    return Smooths(tuple(_learnt(each, margins) for each in stored["smooths"]))


def _learnt(stored: Mapping[str, Any], margins: list[Functions]) -> Learnt:
    node = parse_expression(stored["call"])
    _require(node.kind == "call" and node.value in SMOOTHS and isinstance(stored["label"], str))
    call, level = SmoothCall(node), stored["level"]
    call = call._replace(groups=tuple(each for each in call.arguments if each.text in stored["groups"]))
    _require(level is None or isinstance(level, int) and level >= 0 and call.by is not None)
    if stored["basis"] is None:
        _require(bool(call.groups))
        return Learnt(stored["label"], call, None)
    own = tuple(margins[index] for index in stored["basis"]["margins"])
    mixing = _numbers(stored["basis"]["mixing"], math.prod(each.width for each in own), None)
    penalties = _numbers(stored["basis"]["penalties"] or np.zeros((0, mixing.shape[1])), None, mixing.shape[1])
    _require(0 < sum(each.n_variables for each in own) == len(call.variables) and (penalties >= 0).all())
    _require(not call.groups or 1 <= len(penalties) - 1 <= MAX_LEVEL_POLYNOMIALS)
    return Learnt(stored["label"], call, Basis(own, mixing, penalties), level)


def _functions(stored: Mapping[str, Any]) -> Functions:
    if "breaks" in stored:
        breaks = _numbers(stored["breaks"], None)
        coefficients = _numbers(stored["coefficients"], None, None, len(breaks) + 1)
        _require(len(breaks) > 1 and (np.diff(breaks) >= 0).all())
        return Piecewise(breaks, coefficients, bool(stored["cyclic"]))
    centre, order = _numbers(stored["centre"], None), stored["order"]
    knots, exponents = (_numbers(stored[name], None, len(centre)) for name in ("knots", "exponents"))
    _require(isinstance(order, int) and len(centre) < 2 * order <= 2 * MAX_ORDER and (np.abs(exponents) < order).all())
    weights = _numbers(stored["weights"], len(knots) + len(exponents), None)
    return Radial(centre, knots, exponents.astype(int), weights, order)


def _numbers(stored: Any, *shape: int | None) -> np.ndarray:
    values = np.array(stored, dtype=np.float64)
    _require(values.ndim == len(shape) and all(want in (None, size) for want, size in zip(shape, values.shape)))
    _require(np.isfinite(values).all())
    return values


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("the parts of a smooth do not match")

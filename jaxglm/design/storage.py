"""A recipe as JSON data, and back. What is read is checked, and none of it is run."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.contrasts import Coding, checked_coding
from jaxglm.design.evaluate import Memory
from jaxglm.design.factor import CrossedLevels, Levels
from jaxglm.design.formula import parse
from jaxglm.design.functions import FUNCTIONS, Learned
from jaxglm.design.parser import parse_expression
from jaxglm.design.random_terms import group_names
from jaxglm.design.recipe import Recipe
from jaxglm.design.smooths import smooths_from_json, smooths_to_json
from jaxglm.design.syntax import Node
from jaxglm.design.terms import SMOOTHS
from jaxglm.errors import InputError

_KINDS = ("number", "factor", "text", "logical", "label")
_BUILT_IN = {*FUNCTIONS, *SMOOTHS, "Surv"}
_ZONE = "zone of "  # A file keeps each column's time zone among the constants, under this and the column's name.


def recipe_to_json(recipe: Recipe, also_called: Iterable[str] = ()) -> dict[str, Any]:
    """Plain lists, dicts, strings and numbers. The caller's functions are named but not stored.

    `also_called` names any that the model calls outside the recipe's formulas, as a nonlinear mean does.
    """
    called = {node.value for node in _calls(recipe)} | {bar.structure for bar in recipe.bars} | {*also_called}
    zones = {_ZONE + name: {"name": zone} for name, zone in recipe.memory.zones.items()}
    return {
        "formula": recipe.formula.text,
        "submodels": dict(recipe.submodels),
        "first": recipe.first,
        "copies": list(recipe.copies),
        "columns": dict(recipe.columns),
        "expressions": list(recipe.expressions),
        "functions": sorted(called & recipe.functions.keys()),
        "weights_column": recipe.weights_column,
        "offset_column": recipe.offset_column,
        "has_array_offset": recipe.has_array_offset,
        "kinds": dict(recipe.memory.kinds),
        "constants": copy.deepcopy(recipe.memory.constants) | zones,
        "orders": _each(recipe.memory.orders, _levels_to_json),
        "old_rules": recipe.memory.old_rules,
        "codings": {
            label: {
                "levels": _levels_to_json(coding.levels),
                "scheme": coding.scheme.tolist() if coding.name == "custom" else coding.name,
                "names": coding.column_names and list(coding.column_names),
            }
            for label, coding in recipe.codings.items()
        },
        "smooths": _each(recipe.smooths, smooths_to_json),
        "widths": dict(recipe.widths),
        "steps": _each(recipe.steps, _levels_to_json),
        "groups": _each(recipe.groups, _levels_to_json),
        "column_levels": _each(recipe.column_levels, _levels_to_json),
        "response_levels": None if recipe.response_levels is None else _levels_to_json(recipe.response_levels),
    }


def recipe_from_json(stored: Mapping[str, Any], functions: Mapping[str, Any] | None = None) -> Recipe:
    """The inverse of `recipe_to_json`. It checks what it reads and runs none of it."""
    functions = dict(functions or {})
    try:
        absent = [name for name in _texts(stored["functions"]) if name not in functions]
        # A function passed now must not take the place of a built-in one that the fit used.
        kept = {name: f for name, f in functions.items() if name in stored["functions"] or name not in _BUILT_IN}
        recipe = _read(stored, kept)
        _check_complete(recipe)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The saved recipe is damaged: {reason}") from error
    if absent:
        example = ", ".join(f"{name!r}: ..." for name in absent)
        raise InputError(f"The formula uses your own {', '.join(absent)}; pass functions={{{example}}} again.")
    return recipe


def _read(stored: Mapping[str, Any], functions: dict[str, Any]) -> Recipe:
    response_levels = stored["response_levels"]
    return Recipe(
        formula=parse(stored["formula"]).given(functions),
        submodels=_each(stored["submodels"], lambda text: parse(text).text),
        first=_typed(stored.get("first"), str | None),
        copies=tuple(_texts(stored.get("copies", []))),
        columns=_each(stored.get("columns", {}), lambda text: _typed(text, str)),
        expressions=tuple(_texts(stored.get("expressions", []))),
        functions=functions,
        weights_column=_typed(stored["weights_column"], str | None),
        offset_column=_typed(stored["offset_column"], str | None),
        has_array_offset=_typed(stored["has_array_offset"], bool),
        memory=_memory(stored),
        codings={label: _coding(label, coding) for label, coding in _typed(stored["codings"], dict).items()},
        smooths=_each(stored.get("smooths", {}), smooths_from_json),
        widths=_each(stored["widths"], lambda width: _typed(width, int)),
        steps=_each(stored["steps"], _levels_from_json),
        groups=_each(stored["groups"], _levels_from_json),
        column_levels=_each(stored["column_levels"], _levels_from_json),
        response_levels=None if response_levels is None else _levels_from_json(response_levels),
    )


def _memory(stored: Mapping[str, Any]) -> Memory:
    constants = _each(stored["constants"], lambda own: _each(own, _constant))
    return Memory(
        kinds=_each(stored["kinds"], lambda kind: _KINDS[_KINDS.index(kind)]),
        constants={text: own for text, own in constants.items() if not text.startswith(_ZONE)},
        zones={key.removeprefix(_ZONE): own["name"] for key, own in constants.items() if key.startswith(_ZONE)},
        orders=_each(stored["orders"], _levels_from_json),
        old_rules=_typed(stored["old_rules"], bool),
    )


def _coding(label: str, stored: Mapping[str, Any]) -> Coding:
    levels, names = _levels_from_json(stored["levels"]), stored["names"]
    scheme = pd.DataFrame(stored["scheme"], list(levels), _texts(names)) if names else stored["scheme"]
    return checked_coding(label, levels, scheme)


def _check_complete(recipe: Recipe) -> None:
    """Every part of the formulas must find what `apply` and `predictors` will look up."""
    terms = [*recipe.fixed_terms(recipe.formulas), *(term for bar in recipe.bars for term in bar.terms)]
    nodes = [*(node for term in terms for node in term.nodes), *recipe.formula.offset_nodes]
    nodes += map(parse_expression, recipe.columns.values())
    absent = {label for term in terms for label in term.variables} - recipe.codings.keys() - recipe.widths.keys()
    absent |= {name for name, formula in recipe.formulas.items() if formula.smooth_nodes} ^ recipe.smooths.keys()
    absent |= set(group_names(recipe.bars).values()) - recipe.groups.keys()
    absent |= set(recipe.memory.label_columns(nodes)) - recipe.column_levels.keys()
    used = [*nodes, *(node for bar in recipe.bars for node in bar.grouping.nodes)]
    used += map(parse_expression, recipe.expressions)
    for node in (inner for outer in used for inner in outer.walk() if inner.kind == "call"):
        is_learned = isinstance(FUNCTIONS.get(node.value), Learned) and node.value not in recipe.functions
        if is_learned and node.text not in recipe.memory.constants:
            absent.add(node.text)
    if absent:
        raise KeyError(min(absent))


def _calls(recipe: Recipe) -> list[Node]:
    sides = [side for formula in recipe.formulas.values() for side in (formula.left, formula.right) if side is not None]
    sides += map(parse_expression, [*recipe.columns.values(), *recipe.expressions])
    return [node for side in sides for node in side.walk() if node.kind == "call"]


def _typed(value: Any, expected: Any) -> Any:
    if not isinstance(value, expected):
        raise TypeError(f"an entry is of the wrong type, {type(value).__name__}")
    return value


def _each(entries: Any, convert: Any) -> dict[str, Any]:
    return {_typed(key, str): convert(value) for key, value in _typed(entries, dict).items()}


def _texts(values: Any) -> list[str]:
    if not set(map(type, _typed(values, list))) <= {str} or len(set(values)) < len(values):
        raise ValueError("a list of names holds a repeat or something that is not text")
    return values


def _constant(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) or math.isfinite(_typed(item, int | float)) for item in items):
        raise ValueError("a constant is not finite")
    return copy.copy(value)


def _levels_to_json(levels: Levels) -> Any:
    if isinstance(levels, CrossedLevels):
        return {"parts": [_levels_to_json(part) for part in levels.parts], "codes": levels.values.T.tolist()}
    return list(levels)


def _levels_from_json(stored: Any) -> Levels:
    if not isinstance(stored, dict):
        return Levels(_texts(stored))
    parts = tuple(_levels_from_json(part) for part in _typed(stored["parts"], list))
    codes = np.array(stored["codes"]).T
    sizes = [len(part) for part in parts]
    if codes.dtype.kind != "i" or codes.shape[1:] != (len(parts),) or not np.all((codes >= 0) & (codes < sizes)):
        raise ValueError("the levels of an interaction do not match its factors")
    return CrossedLevels(parts, codes)

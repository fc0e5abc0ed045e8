"""A call of `nls` or `nlmer` as an ordinary model: a family, a main formula and a submodel for each parameter."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.design import Formula, Recipe, parse
from jaxglm.design.parser import parse_sides, replace_dot
from jaxglm.design.sources import as_table
from jaxglm.design.syntax import Node
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.families import Family, FamilyLike, resolve
from jaxglm.families.curve import about_curve, curve_of
from jaxglm.fitting.curves.expression import Expression, self_starting_calls

_HABITS = {
    r"~[^~]*~": "For lme4's y ~ curve ~ (Asym | g), write y ~ curve with submodels={'Asym': '~ 1 + (1 | g)'}.",
    r"\w\[": "For R's Vm[group], write Vm with submodels={'Vm': '~ 0 + group'}.",
}


class CurveModel(NamedTuple):
    """What a `Specification` needs.

    Attributes:
        formula: The response and the formula of the first parameter, `family.means[0]`.
        submodels: The formula of each other parameter of the curve, and of any of the family's that has one.
        start: By the name of a parameter, of one of its coefficients, or of an extra parameter.
    """

    formula: Formula
    family: Family
    submodels: dict[str, str]
    start: dict[str, Any]


def read_curve(
    formula: Any, data: Any, family: FamilyLike, start: Any, submodels: Any, functions: Any, offset: Any = None
) -> CurveModel:
    """The model of a call. Its parameters are the names in `start`, and then those of self-starting calls."""
    left, right = _sides(formula)
    inner, start = resolve(family), _read_start(start)
    submodels, functions = _by_name("submodels", submodels), _by_name("functions", functions)
    if offset is not None:
        raise InputError("A curve takes no offset=. Add that column to the curve itself, as in 'y ~ a * x^b + known'.")
    named = [_parameter_in(key, right) for key in start if key in right.names or key not in inner.params]
    parameters = tuple(dict.fromkeys([*named, *_self_started(right, functions)]))
    _check_names(Expression(right, parameters, functions), left, as_table(data).names)
    if unused := [name for name in submodels if name not in (*parameters, *inner.params)]:
        raise InputError(
            f"submodels names {unused[0]!r}, which the curve does not have as a parameter. "
            f"The parameters are {', '.join([*parameters, *inner.params])}."
        )
    first, *others = (_right_side(name, submodels.get(name, "~ 1")) for name in parameters)
    extras = {name: text for name, text in submodels.items() if name not in parameters}
    return CurveModel(
        parse(f"{left.text} ~ {first}"),
        curve_family(right.text, parameters, inner, functions),
        {name: f"~ {text}" for name, text in zip(parameters[1:], others)} | extras,
        start,
    )


def curve_family(text: str, parameters: Sequence[str], inner: Family, functions: Mapping[str, Any] | None) -> Family:
    """The family of a curve with this `text` and these `parameters`, which is all that a file need keep of it."""
    curve = Expression(parse_sides(f"~ {text}")[1], parameters, functions or {})
    return about_curve(inner, curve, curve.parameters, curve.columns)


def as_typed(formula: Formula, family: Family) -> Formula:
    """The main formula, printing as the user wrote the model. Its terms remain those of the first parameter."""
    curve = curve_of(family)
    return formula if curve is None else replace(formula, text=f"{formula.response} ~ {curve.text}")


def start_from(family: Family, predictors: Iterable[Any]) -> dict[str, dict[str, float]] | None:
    """A `start` from a fit's `Coefficients`, in order, for any formulas of the parameters. None without a curve."""
    if curve_of(family) is None:
        return None
    return {name: dict(zip(own.names, own.finite.tolist())) for name, own in zip(family.means, predictors)}


def updated_call(
    recipe: Recipe, family: Family, start: Mapping[str, Any], formula: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The `formula`, `family`, `start` and `submodels` of a call that repeats a fit with these changes.

    A `.` in the new formula is the old response or curve. Parameters that the new curve still has keep their
    formulas and the `start`, unless the new curve starts them itself.
    """
    curve, old = curve_of(family), recipe.formula
    left, right = parse_sides(". ~ ." if formula is None else _text(formula))
    response = old.response if left is None or left.kind == "dot" else replace_dot(left.text, f"({old.response})")
    text = f"{response} ~ {curve.text if right.kind == 'dot' else replace_dot(right.text, f'({curve.text})')}"
    new, given = _sides(text)[1], _read_start(options.get("start"))

    restarted = {key if key in (*family.means, *family.params) else _parameter_in(key, new) for key in given}
    if right.kind != "dot":
        restarted |= set(_self_started(new, _by_name("functions", options.get("functions", recipe.functions))))
    kept = {name: value for name, value in start.items() if name in new.names and name not in restarted}
    # The order of `start` is that of the parameters. It stays as it was, unless every parameter is started anew.
    order = dict.fromkeys(name for name in start if name in kept or name in given) if kept else {}

    inner = resolve(options.get("family", family.uncensored.without_curve))
    formulas = {curve.parameters[0]: f"~ {old.right.text}"} | recipe.submodels
    submodels = {name: own for name, own in formulas.items() if name in new.names or name in inner.params}
    changed = {"formula": text, "family": inner, "start": order | kept | given}
    return changed | {"submodels": options.get("submodels", submodels)}


def _text(formula: Any) -> str:
    if not isinstance(formula, str | Formula):
        raise InputError(f"The formula must be text such as 'y ~ a * x^b', not {type(formula).__name__}.")
    return str(formula)


def _sides(formula: Any) -> tuple[Node, Node]:
    try:
        left, right = parse_sides(_text(formula))
    except InputError as error:
        for pattern, advice in _HABITS.items():
            if isinstance(formula, str) and re.search(pattern, formula):
                raise InputError(f"{advice} {error}") from None
        raise
    if left is None:
        raise InputError(f"The formula {formula} has no response. Write it as y ~ a * x^b.")
    for node in right.walk():
        if node.kind == "brackets" and node.children[0].kind == "chain" and _is_random_term(node.children[0]):
            raise InputError(
                f"{node.text} is a random effect, and belongs in the formula of one of the curve's parameters, as in "
                "jg.nlmer(..., submodels={'Asym': '~ 1 + (1 | g)'})."
            )
    return left, right


def _is_random_term(chain: Node) -> bool:
    """Whether it reads like `1 | g`. In a curve `|` can also be R's "or", but then its operands are comparisons."""
    return (
        chain.value[0] in ("|", "||")
        and chain.children[0].kind in ("constant", "name")
        and not chain.children[-1].depth
    )


def _by_name(role: str, given: Any) -> dict[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise InputError(f"{role} must be a dict whose keys are names, not {given!r}.")
    return dict(given or {})


def _read_start(start: Any) -> dict[str, Any]:
    """Each value is a number, or a parameter's coefficients in order or by name."""
    found: dict[str, Any] = {}
    for name, value in _by_name("start", start.to_dict() if isinstance(start, pd.Series) else start).items():
        by_name = isinstance(value, Mapping | pd.Series)
        try:
            numbers = np.array(list(dict(value).values()) if by_name else value, float)
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
            raise InputError(f"start must give {name!r} a finite number, or one for each coefficient, not {value!r}.")
        found[name] = dict(zip(value.keys(), numbers.tolist())) if by_name else numbers.tolist()
    return found


def _parameter_in(key: str, curve: Node) -> str:
    """The parameter of a name in `start`, which may be a coefficient's, such as `Vm:Intercept`."""
    for name in (key, key.partition(":")[0]):
        if name in curve.names:
            return name
    raise InputError(
        f"start names {key!r}, which the curve {curve.text[:200]} does not use.{suggest(key, curve.names)}"
    )


def _self_started(curve: Node, functions: Mapping[str, Any]) -> list[str]:
    """The names that stand for parameters in self-starting calls."""
    return [name for call in self_starting_calls(curve, functions) for name in call.parameters.values()]


def _check_names(curve: Expression, response: Node, columns: Sequence[str]) -> None:
    for name in curve.columns:
        if name in curve.node.names and name not in columns:
            raise InputError(
                f"The curve uses {name!r}, which is neither a column of the table nor a name in start."
                f"{suggest(name, [*columns, *curve.parameters])} If it is a parameter, add it as start={{{name!r}: 1}}."
            )
    if not curve.parameters:
        raise InputError(f"The curve {curve.text[:200]} has no parameters. Name each in start, with a rough value.")
    if shared := [name for name in response.names if name in curve.parameters and name not in columns]:
        raise InputError(f"The response {response.text} cannot depend on {shared[0]!r}, which is a parameter.")


def _right_side(name: str, text: Any) -> str:
    formula = parse(text)
    if formula.left is not None and formula.left.title != name:
        raise InputError(f"The submodel of {name!r} must be one-sided, as in '~ {formula.right.text}'.")
    if formula.offsets or formula.has_dot:
        fault = "'.'" if formula.has_dot else formula.offsets[0]
        raise InputError(f"The formula of {name!r} cannot have {fault}. Write out its terms, and offsets in the curve.")
    if not (formula.intercept or formula.terms or formula.random):
        raise InputError(f"The formula of {name!r} has no terms. To hold it at 0, write 0 in the curve in its place.")
    return formula.right.text

"""Formula and table in, design out: the first pass, which learns the recipe."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.design.columns import Column
from jaxglm.design.contrasts import choose_coding, scheme_name, subject_column
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.formula import Formula, expand_dot, parse
from jaxglm.design.frame import Frame
from jaxglm.design.gathering import TableValues, add_predictors, evaluate_further
from jaxglm.design.matrix import FactorPart, NumericPart, Part
from jaxglm.design.parser import parse_expression
from jaxglm.design.places import grouping_factor, with_listed_levels
from jaxglm.design.random_terms import bars_of, check_tags, group_names
from jaxglm.design.recipe import Design, Recipe
from jaxglm.design.response import evaluate_response, used_levels
from jaxglm.design.smooths import Smooths, check_knots, read_smooths
from jaxglm.design.sources import as_table
from jaxglm.design.steps import steps_of
from jaxglm.design.syntax import Node, quote_name
from jaxglm.design.table import Table, unknown_column
from jaxglm.design.terms import Bar
from jaxglm.errors import InputError


def build(
    formula: str | Formula,
    data: Any,
    *,
    submodels: Mapping[str, str | Formula] | None = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
    missing: str = "drop",
    subset: np.ndarray | None = None,
    over_steps: Collection[str] = (),
    columns: Collection[str] = (),
    variables: Collection[str] = (),
    first: str | None = None,
    copies: Collection[str] = (),
    levels: Mapping[str, Any] | None = None,
    smooths: bool | Mapping[str, Smooths] = False,
    knots: Mapping[str, Any] | None = None,
    select: bool = False,
) -> Design:
    """Evaluate a formula on a table.

    As in R, transforms see the whole table. Then rows go that are outside `subset` (positions), have a weight of 0
    or lack a value, and then the levels that no row uses any more.

    Args:
        over_steps: The covariance structures whose effects are successive times.
        columns: What the family reads: the names of numeric columns, or expressions.
        variables: Expressions that the fit needs and a prediction does not. A factor keeps its levels without rows.
        first: A prefix for the names of the main formula's random effects.
        copies: The names of submodels that repeat the main formula's right side, with correlated random effects.
        levels: For some grouping factors, all of their levels in order, including those without rows.
        smooths: Whether the formulas may hold smooths, for which `knots` and `select` are mgcv's arguments.
            The `smooths` of an earlier recipe are used as they are.
    """
    if missing not in ("drop", "raise"):
        raise InputError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    formula, table, functions = parse(formula), as_table(data), _named("functions", functions)
    if not table.n_rows:
        raise InputError("The table has no rows.")
    if formula.has_dot:
        formula = expand_dot(formula, table.names, formula.left)
    _check_formula(formula)
    formulas = _with_submodels(formula, _named("submodels", submodels), copies, table)
    formulas = {name: each.given(functions) for name, each in formulas.items()}
    if smooths is False:
        _refuse_smooths(formulas.values())
    readings = {name: _as_expression(name, table) for name in columns}
    table.detach(_names_read(formulas.values(), [*readings.values(), *variables], [weights, offset]))

    frame = Frame(Evaluator(table, functions))
    observed = None if formula.left is None else evaluate_response(formula.left, frame)
    calls = {
        name: read_smooths(own.smooth_nodes, frame.evaluator) for name, own in formulas.items() if own.smooth_nodes
    }
    check_knots(knots, [node for own in calls.values() for node in own.smoothed])
    bars = bars_of(formulas, calls)
    check_tags(bars, table)
    if "matern" in functions and any(bar.nu is not None for bar in bars):
        raise InputError("matern() is built in, for a field over coordinates. Give your own structure another name.")
    add_predictors(frame, formulas, calls, bars)
    further = evaluate_further(frame, readings, variables)
    offsets, row_weights = frame.offset(formula.offset_nodes, offset), frame.weights(weights)
    frame.select(subset, row_weights, missing)
    if not frame.n_rows:
        raise frame.no_rows_error()

    _check_contrasts(contrasts, frame)
    parts = {label: variable_part(label, frame, contrasts) for label in frame.variables}
    steps = {bar.label: steps_of(bar, frame, parts) for bar in bars if bar.structure in over_steps}
    _vet_labels(frame, formula, bars, observed)
    groups = _grouping_factors(bars, frame, _named("levels", levels))
    learnt = {} if isinstance(smooths, bool) else dict(smooths)
    for name, own in calls.items():
        if name in copies:
            learnt.setdefault(name, learnt[""])
        elif name not in learnt:
            learnt[name] = own.learn(frame, parts, formulas[name], knots=knots, select=select)
    recipe = Recipe(
        formula=formulas[""],
        submodels={name: submodel.text for name, submodel in formulas.items() if name},
        first=first,
        copies=tuple(copies),
        columns=readings,
        expressions=tuple(variables),
        functions=functions,
        weights_column=weights if isinstance(weights, str) else None,
        offset_column=offset if isinstance(offset, str) else None,
        has_array_offset=offset is not None and not isinstance(offset, str),
        memory=frame.evaluator.memory,
        codings={label: part.coding for label, part in parts.items() if isinstance(part, FactorPart)},
        widths={label: part.width for label, part in parts.items() if isinstance(part, NumericPart)},
        steps={label: times for label, times in steps.items() if times is not None},
        groups={name: factor.levels for name, factor in groups.items()},
        column_levels=_column_levels(frame, [*formula.offset_nodes, *map(parse_expression, readings.values())], parts),
        response_levels=None if observed is None else used_levels(observed, frame),
        smooths=learnt,
    )
    return recipe.assemble(frame, parts, bars, groups, TableValues(observed, offsets, row_weights, *further))


def _named(role: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{role} must be a dict whose keys are names, not {given!r}.")
    return dict(given)


def _check_formula(formula: Formula) -> None:
    if (response := formula.response) and any(term.variables == (response,) for term in formula.terms):
        raise InputError(f"The response {response} is also on the right of the formula; remove it there.")


def _refuse_smooths(formulas: Iterable[Formula]) -> None:
    for formula in formulas:
        if formula.smooth_nodes:
            raise InputError(
                f"{formula.smooth_nodes[0].text} is a smooth: use jg.gam, which takes the same formula. For a spline "
                "with fixed degrees of freedom, write ns(x, df=4)."
            )


def _names_read(formulas: Iterable[Formula], expressions: Iterable[str], arguments: Iterable[Any]) -> list[str]:
    """All that may be columns of the table. An argument such as `weights` names one if it is text."""
    names = [name for formula in formulas for name in formula.names]
    names += [name for text in expressions for name in parse_expression(text).names]
    return names + [given for given in arguments if isinstance(given, str)]


def _grouping_factors(bars: Iterable[Bar], frame: Frame, levels: Mapping[str, Any]) -> dict[str, Factor]:
    """Each has the levels that occur in the kept rows, unless `levels` lists them."""
    groups = {name: grouping_factor(grouping, frame).drop_unused() for grouping, name in group_names(bars).items()}
    for name, listed in levels.items():
        if name not in groups:
            known = f"Its grouping factors are {Levels(list(groups)).preview()}" if groups else "It has none"
            raise InputError(f"A matrix is given for {name!r}, which is no grouping factor of the model. {known}.")
        groups[name] = with_listed_levels(groups[name], listed, name)
    return groups


def _vet_labels(frame: Frame, formula: Formula, bars: Iterable[Bar], observed: Column | None) -> None:
    """Warn of doubtful labels in the text columns that the model reads as they stand."""
    uses: list[tuple[Node, Column | None, bool]]
    uses = [(node, frame.variables[label], True) for label, node in frame.nodes.items()]
    uses += [(node, frame.groupings.get(node.text), False) for bar in bars for node in bar.grouping.nodes]
    for node, value, is_term in [*uses, (formula.left, observed, False)]:
        if isinstance(value, Factor) and node is not None and node.kind == "name":
            frame.table.vet(node.value, frame.rows, is_term=is_term)


def _as_expression(text: str, table: Table) -> str:
    """What a family reads, as an expression.

    The text is taken as a column's name if the table has that column. So is text that cannot be parsed, because the
    error for an unknown column is then more helpful than the parser's.
    """
    with suppress(InputError):
        if text not in table and parse_expression(text).kind != "name":
            return text
    return quote_name(text)


def _with_submodels(
    main: Formula, submodels: Mapping[str, str | Formula], copies: Collection[str], table: Table
) -> dict[str, Formula]:
    """The main formula under "", then its copies, and then the submodels."""
    if "" in submodels or "" in copies:
        raise InputError("A submodel, or a level of the response that has one, cannot have an empty name.")
    if copies and main.offsets:
        raise InputError(f"The formula serves several predictors, so it cannot have {main.offsets[0]}.")
    if taken := submodels.keys() & copies:
        raise InputError(f"{min(taken)!r} follows the main formula, so it cannot have a submodel of its own.")
    copied = {name: parse(f"~ {main.right.text}") for name in copies}
    return {"": main, **copied, **{name: _submodel(name, text, main, table) for name, text in submodels.items()}}


def _submodel(name: str, text: str | Formula, main: Formula, table: Table) -> Formula:
    submodel = parse(text)
    if submodel.left is not None and submodel.left.title != name:
        raise InputError(f"The submodel of {name!r} must be one-sided, as in '~ {submodel.right.text}'.")
    if submodel.offsets:
        raise InputError(f"The submodel of {name!r} takes no offset, so not {submodel.offsets[0]}.")
    if not submodel.has_dot:
        return submodel
    # The dot stands for the main formula's fixed part, which leaves out the smooths that are random terms.
    curves = tuple(node for node in main.smooth_nodes if {"re", "fs"}.isdisjoint(_constants(node)))
    fixed = parse(replace(main, left=None, random=(), offset_nodes=(), smooth_nodes=curves).term_by_term())
    return expand_dot(submodel, table.names, main.left, fixed.right.text)


def _constants(call: Node) -> list[Any]:
    return [child.value for child in call.children if child.kind == "constant"]


def _check_contrasts(contrasts: Any, frame: Frame) -> None:
    """A key may be a variable that this model lacks, since refits of smaller models pass the same contrasts."""
    if isinstance(contrasts, str):
        scheme_name(contrasts)
    elif contrasts is not None:
        factors = {
            subject_column(node) for label, node in frame.nodes.items() if isinstance(frame.variables[label], Factor)
        }
        for key in _named("contrasts", contrasts):
            if key not in frame.table and not any(name in frame.table for name in _names_in(key)):
                raise unknown_column(key, frame.table.names)
            if isinstance(frame.variables.get(key), np.ndarray) and key not in factors:
                raise InputError(f"contrasts names {key!r}, which is numeric; write factor({key}) in the formula.")


def _names_in(label: str) -> tuple[str, ...]:
    return parse(f"~ {label}").right.names if label.endswith((")", "`")) else ()


def variable_part(label: str, frame: Frame, contrasts: Any) -> Part:
    """A variable on the kept rows. A factor loses its unused levels and gets its contrasts."""
    value = frame.variables[label]
    if not isinstance(value, Factor):
        return NumericPart(value, frame.rows)
    factor = value.take(frame.rows)
    if factor.kind != "logical":  # as in R, a logical has both levels even if one never occurs
        factor = factor.drop_unused()
    return FactorPart(factor.codes, choose_coding(frame.nodes[label], factor, contrasts))


def _column_levels(frame: Frame, further: list[Node], parts: Mapping[str, Part]) -> dict[str, Levels]:
    """The labels, in the kept rows, of each column that a term reads as labels."""
    levels = {}
    for name in frame.evaluator.memory.label_columns([*frame.nodes.values(), *further]):
        if isinstance(part := parts.get(quote_name(name)), FactorPart):
            levels[name] = part.coding.levels
        else:
            levels[name] = frame.table.factor(name).take(frame.rows).drop_unused().levels
    return levels

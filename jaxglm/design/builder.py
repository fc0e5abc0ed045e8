"""Formula and table in, design out: the first pass, which learns the recipe."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.design.columns import Column
from jaxglm.design.contrasts import choose_coding, scheme_name, subject_column
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor, Levels, cross
from jaxglm.design.formula import Formula, expand_dot, parse
from jaxglm.design.frame import Frame
from jaxglm.design.matrix import FactorPart, NumericPart, Part
from jaxglm.design.recipe import Design, Recipe, add_predictors, group_names
from jaxglm.design.sources import as_table
from jaxglm.design.steps import steps_of
from jaxglm.design.syntax import quote_name
from jaxglm.design.table import Table, unknown_column
from jaxglm.design.values import numbers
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
) -> Design:
    """Evaluate a formula on a table.

    As in R, transforms see the whole table. Then rows go that are outside `subset` (positions), have a weight of 0
    or lack a value, and then the levels that no row uses any more. `over_steps` names the covariance
    structures whose effects are successive times.
    """
    if missing not in ("drop", "raise"):
        raise InputError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    formula, table, functions = parse(formula), as_table(data), _named("functions", functions)
    if not table.n_rows:
        raise InputError("The table has no rows.")
    if formula.has_dot:
        formula = expand_dot(formula, table.names, formula.left)
    _check_formula(formula)
    extra = {name: _submodel(name, text, formula, table) for name, text in _named("submodels", submodels).items()}

    sides = [side for each in (formula, *extra.values()) for side in (each.left, each.right) if side is not None]
    table.detach(
        [*(name for side in sides for name in side.names), *(n for n in (weights, offset) if isinstance(n, str))]
    )

    frame = Frame(Evaluator(table, functions))
    observed = None if formula.left is None else frame.evaluate(formula.left)
    add_predictors(frame, formula, formula.random, extra.values())
    offsets, row_weights = frame.offset(formula.offset_nodes, offset), frame.weights(weights)
    frame.select(subset, row_weights, missing)
    if not frame.n_rows:
        raise frame.no_rows_error()

    _check_contrasts(contrasts, frame)
    parts = {label: variable_part(label, frame, contrasts) for label in frame.variables}
    steps = {bar.label: steps_of(bar, frame, parts) for bar in formula.random if bar.structure in over_steps}
    _vet_labels(frame, formula, observed)
    groups = {
        name: cross([frame.groupings[label].take(frame.rows) for label in grouping.variables]).drop_unused()
        for grouping, name in group_names(formula.random).items()
    }
    observed = None if observed is None else _response(observed, frame, str(formula.response))
    recipe = Recipe(
        formula=formula,
        submodels={name: submodel.text for name, submodel in extra.items()},
        functions=functions,
        weights_column=weights if isinstance(weights, str) else None,
        offset_column=offset if isinstance(offset, str) else None,
        has_array_offset=offset is not None and not isinstance(offset, str),
        memory=frame.evaluator.memory,
        codings={label: part.coding for label, part in parts.items() if isinstance(part, FactorPart)},
        widths={label: part.width for label, part in parts.items() if isinstance(part, NumericPart)},
        steps={label: levels for label, levels in steps.items() if levels is not None},
        groups={name: factor.levels for name, factor in groups.items()},
        column_levels=_column_levels(frame, formula, parts),
        response_levels=observed.levels if isinstance(observed, Factor) else None,
    )
    return recipe.assemble(frame, parts, formula.random, groups, observed, offsets, row_weights)


def _named(role: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{role} must be a dict whose keys are names, not {given!r}.")
    return dict(given)


def _check_formula(formula: Formula) -> None:
    if (response := formula.response) and any(term.variables == (response,) for term in formula.terms):
        raise InputError(f"The response {response} is also on the right of the formula; remove it there.")


def _vet_labels(frame: Frame, formula: Formula, observed: Column | None) -> None:
    """Warn of doubtful labels in the text columns that the model reads as they stand."""
    uses = [(node, frame.variables[label], True) for label, node in frame.nodes.items()]
    uses += [(node, frame.groupings[node.text], False) for bar in formula.random for node in bar.grouping.nodes]
    for node, value, is_term in [*uses, (formula.left, observed, False)]:
        if isinstance(value, Factor) and node is not None and node.kind == "name":
            frame.table.vet(node.value, frame.rows, is_term=is_term)


def _submodel(name: str, text: str | Formula, main: Formula, table: Table) -> Formula:
    submodel = parse(text)
    if submodel.left is not None and submodel.left.title != name:
        raise InputError(f"The submodel of {name!r} must be one-sided, as in '~ {submodel.right.text}'.")
    if unsupported := [*submodel.offsets, *(bar.label for bar in submodel.random)]:
        raise InputError(f"The submodel of {name!r} takes fixed effects only, so not {unsupported[0]}.")
    if not submodel.has_dot:
        return submodel
    fixed = parse(replace(main, left=None, random=(), offset_nodes=()).term_by_term())
    return expand_dot(submodel, table.names, main.left, fixed.right.text)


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
    value = frame.variables[label]
    if not isinstance(value, Factor):
        return NumericPart(value, frame.rows)
    factor = value.take(frame.rows)
    if factor.kind != "logical":  # as in R, a logical has both levels even if one never occurs
        factor = factor.drop_unused()
    return FactorPart(factor.codes, choose_coding(frame.nodes[label], factor, contrasts))


def _response(value: Column, frame: Frame, label: str) -> Column:
    if isinstance(value, Factor) and value.kind != "logical":
        factor = value.take(frame.rows)
        used = factor.drop_unused()
        # If only the second of two levels occurs, dropping the first would turn all successes into failures.
        return factor if len(used.levels) == 1 and len(factor.levels) == 2 else used
    values = numbers(value)
    if values.ndim == 2 and values.shape[1] != 2:
        raise InputError(
            f"The response {label} has {values.shape[1]} columns; it takes one, or cbind(successes, failures)."
        )
    return frame.kept(values)


def _column_levels(frame: Frame, formula: Formula, parts: Mapping[str, Part]) -> dict[str, Levels]:
    """The labels, in the kept rows, of each column that a term reads as labels."""
    levels = {}
    for name in frame.evaluator.memory.label_columns([*frame.nodes.values(), *formula.offset_nodes]):
        if isinstance(part := parts.get(quote_name(name)), FactorPart):
            levels[name] = part.coding.levels
        else:
            levels[name] = frame.table.factor(name).take(frame.rows).drop_unused().levels
    return levels
